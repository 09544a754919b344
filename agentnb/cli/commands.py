"""The commands and their options. Each imports what it needs, so that `--help` is instant."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer
from typer import Exit as Done

import agentnb
from agentnb.cli.terminal import columns, say, write, write_json

app = Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

File = Annotated[Path, Argument(metavar="FILE", help="A workflow: our JSON or YAML, or an EvoAgentX or Oxy file.")]
Inputs = Annotated[
    list[str] | None,
    Option("--input", "-i", metavar="NAME=VALUE", help="An input. VALUE may be @FILE, or @- for standard input."),
]
Outputs = Annotated[
    list[str] | None, Option("--output", "-o", metavar="NODE=FILE", help="Write a value to a file, by its ending.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Trust = Annotated[bool, Option("--trust", help="Let the workflow run code and reach beyond its folder.")]
Model = Annotated[str | None, Option("--model", metavar="NAME", help="A model in place of every other.")]
Sample = Annotated[int | None, Option(min=1, metavar="N", help="Run on the first N rows, and preview side effects.")]
Seed = Annotated[int | None, Option(metavar="N", help="Draw the sample at random, the same for the same N.")]
Budget = Annotated[
    str | None, Option(metavar="LIMIT", help="Pause before spending more: dollars, or such as calls=100,tokens=50000.")
]
Executor = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler, such as tcp://10.0.0.5:8786.")]
Replay = Annotated[Path | None, Option(metavar="FILE", help="Answer every call from a recording.")]
Record = Annotated[Path | None, Option(metavar="FILE", help="Write the model and tool calls, for --replay.")]
Cache = Annotated[bool, Option("--cache/--no-cache", help="Reuse stored replies, or ask afresh.")]
Wait = Annotated[bool, Option("--wait", help="Poll the run's batches until it ends.")]
Lock = Annotated[bool, Option("--lock", help="Exit with 4 while another run of this graph holds the lock.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="No progress, prints or summary. Warnings still show.")]


def _print_version(asked: bool) -> None:
    if asked:
        write(f"agentnb {agentnb.__version__}")
        raise Done


@app.callback()
def _agentnb(version: Annotated[bool, Option("--version", callback=_print_version, is_eager=True)] = False) -> None:
    """Run and inspect LLM workflows.

    Exit status: 0 completed, 1 failed, 2 bad file or call, 3 paused, 4 locked, 130 interrupted, 143 terminated.
    """


@app.command()
def run(
    file: File,
    inputs: Inputs = None,
    outputs: Outputs = None,
    as_json: Json = False,
    trust: Trust = False,
    model: Model = None,
    targets: Annotated[list[str] | None, Option("--target", metavar="NODE", help="Run only what NODE needs.")] = None,
    sample: Sample = None,
    seed: Seed = None,
    budget: Budget = None,
    replay: Replay = None,
    record: Record = None,
    executor: Executor = None,
    cache: Cache = True,
    store: Annotated[bool, Option("--store/--no-store", help="Keep the run, or write nothing to the store.")] = True,
    quiet: Quiet = False,
    batch: Annotated[bool, Option("--batch", help="Send requests through the provider's batch API.")] = False,
    wait: Wait = False,
    lock: Lock = False,
    trace: Annotated[bool, Option("--trace", help="Send OpenTelemetry spans to OTEL_EXPORTER_OTLP_ENDPOINT.")] = False,
    trace_content: Annotated[bool, Option("--trace-content", help="Likewise, with prompts and replies.")] = False,
) -> None:
    """Run a workflow, and print the values of its end nodes."""
    from agentnb.cli import arguments, outcome
    from agentnb.cli.lock import alone

    graph = agentnb.load(file, trust)
    report = outcome.Report(arguments.outputs(graph, outputs, targets), record, as_json, quiet, trust, wait)
    with alone(graph.name, lock):
        started = graph.start(
            arguments.inputs(graph, inputs),
            targets=targets or None,
            sample=sample,
            seed=seed,
            model=model,
            cache=cache,
            store=store,
            budget=arguments.budget(budget),
            executor=executor,
            replay=replay,
            batch=batch,
            trace="content" if trace_content else trace,
        )
        raise Done(report.follow(started))


@app.command()
def resume(
    id: Annotated[str, Argument(metavar="ID", help="A run's id, the start of one, or `last`.")],
    approve: Annotated[
        list[str] | None, Option(metavar="NODE[:ROW|@INDEX]", help="Approve one row, or all that wait in NODE.")
    ] = None,
    reject: Annotated[list[str] | None, Option(metavar="NODE[:ROW|@INDEX]", help="Reject, likewise.")] = None,
    edit: Annotated[
        list[str] | None, Option(metavar="NODE[:ROW|@INDEX]=TEXT", help="Approve, with edited text.")
    ] = None,
    where: Annotated[
        str | None, Option(metavar="CONDITION", help="Of a whole NODE, answer only the rows whose `item` meets this.")
    ] = None,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Why. An agent is told it.")] = None,
    ask: Annotated[bool, Option("--ask", help="Ask each question that waits, in the terminal.")] = False,
    outputs: Outputs = None,
    as_json: Json = False,
    trust: Trust = False,
    model: Model = None,
    budget: Budget = None,
    record: Record = None,
    executor: Executor = None,
    quiet: Quiet = False,
    rerun: Annotated[
        list[str] | None, Option(metavar="NODE[:ROW]", help="Redo a node or a row, with its side effects.")
    ] = None,
    wait: Wait = False,
    lock: Lock = False,
) -> None:
    """Go on with a run that paused, failed, was stopped or crashed."""
    from agentnb.cli import approvals, arguments, outcome
    from agentnb.cli.lock import alone

    opened = outcome.open_run(id, trust, bool(rerun))
    report = outcome.Report(arguments.outputs(opened.graph, outputs), record, as_json, quiet, trust, wait)
    limit = arguments.budget(budget)
    with alone(opened.graph.name, lock):
        approvals.answer(opened, approve or [], reject or [], edit or [], where, reason)
        if ask:
            approvals.ask(opened)
        for node, rows in (arguments.place(arguments.as_text(each)) for each in rerun or ()):
            opened.rerun(node, rows or None)
        if opened.status != "completed" or model or rerun:
            opened.resume(budget=limit, model=model, executor=executor)
        raise Done(report.follow(opened))


@app.command("eval")
def evaluate(
    file: File,
    node: Annotated[str, Argument(metavar="NODE", help="The node to score.")],
    expected: Annotated[
        list[str] | None,
        Option(metavar="OUTPUT=COLUMN", help="The input's column with the right answers, or @FILE, a table of them."),
    ] = None,
    labels: Annotated[
        str | None, Option(metavar="FILE", help="A table like graph.labels(). By default, those in the store.")
    ] = None,
    part: Annotated[str | None, Option(metavar="dev|test", help="Score only this half of the labels.")] = None,
    rubric: Annotated[str | None, Option(metavar="TEXT", help="Have a model judge each answer by this.")] = None,
    judge: Annotated[str | None, Option(metavar="NAME", help="The model that judges.")] = None,
    ordered: Annotated[bool, Option("--ordered/--no-ordered", help="Whether the order of a list counts.")] = True,
    threshold: Annotated[
        float | None,
        Option("--min-accuracy", "--threshold", min=0, max=1, metavar="SHARE", help="Exit with 1 under this."),
    ] = None,
    rows: Annotated[Path | None, Option(metavar="FILE", help="Write each row with its score.")] = None,
    inputs: Inputs = None,
    as_json: Json = False,
    trust: Trust = False,
    model: Model = None,
    sample: Sample = None,
    seed: Seed = None,
    budget: Budget = None,
    replay: Replay = None,
    record: Record = None,
    cache: Cache = True,
    quiet: Quiet = False,
) -> None:
    """Run what a node needs, and score its own answers: pins do not apply."""
    from agentnb.cli import arguments, outcome, score

    graph = agentnb.load(file, trust)
    report = outcome.Report({}, record, as_json, quiet, trust)
    exam = score.Exam(
        node,
        arguments.expected(expected),
        rubric,
        judge,
        ordered,
        threshold,
        rows and arguments.value_file(rows),
        None if labels is None else agentnb.read_table(labels.removeprefix("@")),
        part,
    )
    exam.check(graph)
    started = graph.start(
        arguments.inputs(graph, inputs),
        targets=[node],
        sample=sample,
        seed=seed,
        model=model,
        cache=cache,
        budget=arguments.budget(budget),
        replay=replay,
        pins=not any(holder.workflow.pins for _, holder, _ in graph.plan.walk()),
    )
    raise Done(exam.mark(started, report))


@app.command()
def check(file: File, inputs: Inputs = None, trust: Trust = False) -> None:
    """List a workflow's problems and needs. Nothing runs."""
    from agentnb.cli import arguments, overview

    graph = agentnb.load(file, trust)

    write(overview.check(graph, file, arguments.inputs(graph, inputs)))


@app.command()
def show(
    file: File,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Write a picture (.svg, .dot), cells (.ipynb) or .json."),
    ] = None,
    trust: Trust = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a file that is not an earlier export.")] = False,
) -> None:
    """List a workflow's nodes, draw it, or convert it. Nothing runs."""
    from agentnb.cli import overview

    graph = agentnb.load(file, trust)
    if output:
        graph.save(output, overwrite=overwrite)
        say(f"Wrote {output}")
    else:
        write(overview.outline(graph))


@app.command()
def runs(
    graph: Annotated[str | None, Argument(metavar="GRAPH", help="Only the runs of this graph.")] = None,
    as_json: Json = False,
) -> None:
    """List the stored runs, newest first."""
    from agentnb.values.plain import for_files

    found = agentnb.runs(graph)
    if as_json:
        write_json(for_files(found))
    elif found.empty:
        say("There is no stored run here. The store is .agentnb/ in the working folder, or AGENTNB_HOME.")
    else:
        write(
            columns(
                [
                    list(found.columns),
                    *found.round({"spent": 4, "seconds": 1}).astype(object).fillna("").itertuples(index=False),
                ]
            )
        )


@app.command()
def size(as_json: Json = False) -> None:
    """Say how much the store holds."""
    held = agentnb.store_size()
    if as_json:
        write_json(held)
    else:
        counts = [(name, f"{number:,}") for name, number in held.items() if name != "bytes"]
        write(columns([*counts, ("size", f"{held['bytes'] / 1e6:,.1f} MB")]))


@app.command()
def prune(
    keep: Annotated[int, Option(min=0, metavar="N", help="Keep the N newest runs of each graph.")] = 5,
    days: Annotated[float, Option(min=0, metavar="N", help="Keep whatever is younger than N days.")] = 0,
    replies: Annotated[bool, Option("--replies", help="Also delete model replies, which were paid for.")] = False,
) -> None:
    """Delete old runs from the store."""
    from agentnb.views.wording import count

    before = agentnb.store_size()["bytes"]
    gone = agentnb.prune(keep=keep, days=days, replies=replies)
    write(f"Deleted {count(gone, 'run')}, which freed {max(0, before - agentnb.store_size()['bytes']) / 1e6:,.1f} MB.")


@app.command()
def schema() -> None:
    """Print the JSON Schema of the workflow format."""
    from agentnb.formats.schema import json_schema

    write_json(json_schema())
