"""Running from a magic: the options of a run, and `--run`."""

from __future__ import annotations

from typing import Any

from IPython.display import display

from agentnb.formats.arguments import REFERENCE, json_or_text, read_input
from agentnb.graph import Graph
from agentnb.magic.options import resolved
from agentnb.magic.session import Session
from agentnb.record.results import NodeStatus, RunStatus
from agentnb.run import Run, RunFailed
from agentnb.views.shown import legible, printed
from agentnb.widgets.live import show


def run_arguments(session: Session, graph: Graph, options: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `Graph.run`, from options as they were typed."""
    typed = options.pop("input", {})
    numbers = {name: json_or_text(str(options[name])) for name in ("sample", "seed", "budget") if name in options}
    inputs = resolved(typed, session.variable)
    for name, text in typed.items() if isinstance(typed, dict) else ():
        if isinstance(text, str) and not REFERENCE.fullmatch(text):
            inputs[name] = read_input(graph.workflow, name, text)
    arguments: dict[str, Any] = resolved(options | numbers, session.variable)
    return arguments | {"inputs": inputs}


def try_out(session: Session, graph: Graph, names: list[str], options: dict[str, Any]) -> None:
    """Run these nodes, reusing what is unchanged upstream, and show what came of them."""
    options.pop("run", None)
    try:
        run = graph.run(**run_arguments(session, graph, options), targets=names or None, reuse="recent")
    except RunFailed as error:
        _report(error.run, names)
        raise
    _report(run, names)


def _report(run: Run, names: list[str]) -> None:
    show(run.graph, static=True, focus=names[0] if len(names) == 1 else None)
    for name in names:
        print(printed(run.view, name), end="")
        status, is_last = run.statuses[name], set(run.graph.plan.after[name]).isdisjoint(names)
        if status is NodeStatus.COMPLETED and is_last:
            display(run.show(name))
        elif status is NodeStatus.SKIPPED:
            print(f"Node {name!r} was skipped:", run.summary().set_index("node").loc[name, "reason"])
        elif status is NodeStatus.FAILED and run.view.counts(name) is not None:
            display(legible(run.rows(name)))
    if run.status is RunStatus.PAUSED:
        print(f"The run is paused. {run.reason}")
        if not (questions := run.questions()).empty:
            display(legible(questions))
