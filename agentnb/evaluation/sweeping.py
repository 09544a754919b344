"""`graph.sweep`: every combination of some variants, run and scored."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Generic

from agentnb import launch
from agentnb.base import progress_line
from agentnb.base.errors import GraphError, brief, listing, suggest
from agentnb.base.markup import joined, tag
from agentnb.engine.controller import Controller
from agentnb.engine.state.options import Options
from agentnb.evaluation import reports
from agentnb.evaluation.cases import Unfinished
from agentnb.evaluation.comparing import usage
from agentnb.evaluation.expected import right_answers
from agentnb.evaluation.plot import plot
from agentnb.evaluation.scoring import Evaluation, Scoring, warn_of
from agentnb.evaluation.trials import R, finish, trial_options, with_node, without_saving
from agentnb.models.budget import Budget
from agentnb.models.model import Model, checked_model
from agentnb.record.calls import Totals
from agentnb.record.record import Record
from agentnb.spec.plan import Plan
from agentnb.spec.workflow import Workflow
from agentnb.store.database import open_store
from agentnb.templates.jinja import lone
from agentnb.values.types import cells, is_table, rows_of, table_of
from agentnb.views.picture import as_image
from agentnb.views.run import RunView
from agentnb.views.wording import count, dollars

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class _Variant:
    labels: dict[str, Any]
    workflow: Workflow
    plan: Plan
    """What is run: `workflow`, saving nothing."""
    inputs: dict[str, Any]


@dataclass(repr=False, eq=False)
class Sweep(Generic[R]):
    """The variants of a graph side by side, with `node` scored in each."""

    node: str
    table: pd.DataFrame
    """A row for each variant."""
    runs: list[R]
    """In the order of `table`."""
    evaluations: list[Evaluation | None]
    """In the same order. `None` where there was no way to score."""
    spent: float | None
    """Dollars that the sweep itself paid, for the shared nodes too but not for a judge."""
    _keys: list[str]
    _sample: str

    @property
    def best(self) -> R:
        """The run with the highest accuracy, and among equals the cheapest. Its `.graph` is that variant."""
        if (row := self._best_row) is None:
            raise GraphError("No variant has a score. Give sweep expected=, scorer= or rubric=.")
        return self.runs[row]

    @property
    def _best_row(self) -> int | None:
        if not any(self.evaluations):
            return None
        return int(self.table.sort_values(["accuracy", "cost", "tokens"], ascending=[False, True, True]).index[0])

    def to_svg(self) -> str:
        """The plot of accuracy against cost; against tokens where prices are unknown or nothing."""
        if self._best_row is None:
            raise GraphError("There is nothing to plot. Give sweep expected=, scorer= or rubric=.")
        return str(plot(self.table, self._best_row, self._sample))

    def __repr__(self) -> str:
        skews = {each._skew for each in self.evaluations if each}
        remarks = [self._sample and f"On a {self._sample}.", *sorted(skews)]
        return "\n".join([self.table.to_string(max_colwidth=40), *filter(None, remarks)])

    def _repr_html_(self) -> str:
        rows, best = rows_of(self.table), self._best_row
        forms: dict[str, Callable[[Any], Any]] = {
            "accuracy": "{:.1%}".format,
            "macro_f1": "{:.2f}".format,
            "precision": "{:.1%}".format,
            "recall": "{:.1%}".format,
            "failed": "{:,}".format,
            "tokens": "{:,}".format,
            "cost": dollars,
            "seconds": reports.seconds,
        }
        names = [name for name in forms if name in self.table and (name != "failed" or any(cells(self.table[name])))]
        shown = {key: _told_apart([reports.text_of(row[key]) for row in rows]) for key in self._keys}
        lines = []
        for number, row in enumerate(rows):
            numbers = [reports.quiet("unknown") if row[name] is None else forms[name](row[name]) for name in names]
            if row.get("accuracy") is not None:
                accuracy = tag("b", numbers[0], kind="good") if number == best else numbers[0]
                numbers[0] = joined([accuracy, reports.quiet(f"\u2003{row.low:.0%} to {row.high:.0%}")])
            if row.cached:
                numbers[-1] = reports.quiet("reused")
            lines.append([number, *(shown[key][number] for key in self._keys), *numbers])
        header = [name.replace("macro_f1", "macro F1").replace("seconds", "model time") for name in names]
        errors = [
            f"Variant {number} did not finish. {reports.cell(row.error)}"
            for number, row in enumerate(rows)
            if row.get("error")
        ]
        doubts = [doubt for each in self.evaluations if each for doubt in each._doubts]
        legend = "bars are 95% intervals; the dashed line joins the variants that no cheaper one beats"
        return reports.report(
            self.node + f" ({self._sample})" * bool(self._sample),
            f"{count(len(rows), 'variant')}, {dollars(self.spent)}{' spent' * (self.spent is not None)}",
            reports.table(["", *self._keys, *header], lines, right=header),
            reports.remarks([*errors[:3], *doubts], []),
            ""
            if best is None
            else reports.section("Quality against cost", legend, as_image(self.to_svg(), "Accuracy against cost")),
        )


@progress_line.hosting()
def sweep(
    plan: Plan,
    variants: Mapping[str, Iterable[Any]],
    inputs: Mapping[str, Any] | None,
    run_of: Callable[[Controller, Workflow], R],
    *,
    node: str | None = None,
    expected: Any = None,
    scorer: Callable[..., Any] | None = None,
    rubric: str | None = None,
    judge: Model | str | None = None,
    ordered: bool = True,
    sample: int | None = None,
    seed: int | None = None,
    model: Model | str | None = None,
    budget: Budget | float | None = None,
    cache: bool = True,
) -> Sweep[R]:
    """Every variant is checked before any runs. `node` is the one to score, by default the last that is varied."""
    if not isinstance(variants, Mapping) or not variants:
        raise GraphError("A sweep needs values to try, such as {'triage.prompt': [one, another]}.")
    keys, given = list(variants), launch.gather_inputs(plan, inputs)
    grid = itertools.product(*(_choices(key, variants[key]) for key in keys))
    every = [_variant(plan, given, dict(zip(keys, choices, strict=True))) for choices in grid]
    varied = {path for key in keys for each in every for path in _varied_by(each.plan, key)}
    node = node or _last(plan, varied)
    if model is not None and any(key.rpartition(".")[2] in _MODEL_FIELDS for key in keys):
        raise GraphError("model= would override the models that the sweep varies. Leave it out.")
    options = trial_options(node, sample, seed, model, budget)
    if rubric is not None and judge is None:  # One judge for all, even where the models vary.
        holder, scored = plan.find(node)
        judge = options.model_for(holder, scored.named_model(holder.workflow) or None)
    scoring = Scoring(expected, scorer, rubric, judge, ordered)
    unread = given.keys() - {name for each in every for name in each.inputs}
    for each in every:
        launch.check(each.plan, each.inputs | {name: given[name] for name in unread}, options)

    store, records = open_store(), list[Record]()

    def run(variant: _Variant, targets: list[str], reuse: RunView | None) -> Controller:
        own = replace(options, targets=targets)
        trial = launch.launch(variant.plan, variant.inputs, own, store=store, reuse=reuse, paused=True)
        with trial.holding():
            # Not `cache=False` itself, which would also redo the shared nodes for each variant.
            trial.record.change(afresh={} if cache else {"": trial.record.created})
            trial.start()
        records.append(trial.record)
        finish(trial)
        return trial

    shared = _shared(every, varied, node)
    upstream = RunView(run(every[0], sorted(shared), None)) if shared else None
    if upstream and upstream.record.reason:
        raise GraphError(f"The nodes that all variants share did not finish. {upstream.record.reason}")
    if expected is not None and (idle := _without_work(every[0], node, shared)):
        right_answers(scoring.cases(RunView(run(idle, [node], upstream)), node), expected)
    runs, evaluations, rows = [], [], []
    for variant in every:
        runs.append(run_of(trial := run(variant, [node], upstream), variant.workflow))
        evaluation, outcome = _outcome(RunView(trial), node, scoring)
        evaluations.append(evaluation)
        rows.append(variant.labels | outcome)
    doubts = [warning for record in records for warning in record.warnings]
    doubts += [doubt for each in evaluations if each for doubt in each._doubts]
    warn_of(doubts + [f"Variant {n} has no score. {row['error']}" for n, row in enumerate(rows) if "error" in row][:1])
    table = table_of(rows, [*keys, *["accuracy", "low", "high"] * bool(scoring)]).astype(
        {"cost": float, "seconds": float}
    )
    spent = Totals.sum(record.totals() for record in records).spent
    return Sweep(node, table, runs, evaluations, spent, keys, RunView(trial).sample)


_MODEL_FIELDS = ("model", "temperature", "max_tokens")


def _choices(key: str, values: Any) -> list[tuple[Any, Any]]:
    """Each value with what the table shows for it. A dict names its values."""
    if isinstance(values, Mapping):
        choices = list(values.items())
    elif isinstance(values, str) or is_table(values) or not isinstance(values, Iterable):
        raise GraphError(f"The variants of {key!r} are a list of values, or a dict that names them.")
    else:
        choices = [(_label(value), value) for value in values]
    if not choices:
        raise GraphError(f"There is no value to try for {key!r}.")
    return choices


def _label(value: Any) -> Any:
    if isinstance(value, Model):
        return ", ".join([value.name, *(f"{k}={v}" for k, v in value.request().items() if k != "model")])
    if is_table(value) or (isinstance(value, list) and any(isinstance(each, dict) for each in value)):
        return f"{len(value):,} rows"
    if isinstance(value, str | int | float):
        return value
    return getattr(value, "__name__", None) or brief(value)


def _variant(plan: Plan, given: dict[str, Any], choices: dict[str, tuple[Any, Any]]) -> _Variant:
    inputs = dict(given)
    # A setting such as `temperature` applies to whichever model the variant has.
    for key, (_, value) in sorted(choices.items(), key=lambda each: each[0].endswith(_MODEL_FIELDS[1:])):
        if "." in key:
            path, _, field = key.rpartition(".")
            plan.find(path)
            plan = Plan(_edited(plan, path, field, value))
        elif key in plan.inputs or key in plan.workflow.variables:
            inputs[key] = value
        elif key == "model":
            plan = Plan(replace(plan.workflow, model=checked_model(value)))
        else:
            known = ["model", *plan.inputs, *(f"{path}.{node.main}" for path, _, node in plan.walk())]
            raise GraphError(f"A sweep varies 'node.field', an input or 'model', not {key!r}.{suggest(key, known)}")
    workflow, plan = plan.workflow, Plan(without_saving(plan))
    inputs = launch.gather_inputs(plan, inputs, warn=False)
    names = inputs.keys() if plan.open_readers else {*plan.inputs, *plan.workflow.variables}
    read = {name: value for name, value in inputs.items() if name in names}
    return _Variant({key: label for key, (label, _) in choices.items()}, workflow, plan, read)


def _edited(plan: Plan, path: str, field: str, value: Any) -> Workflow:
    holder, node = plan.find(path)
    if field == "name":
        raise GraphError(f"A sweep cannot vary the name of {node.name!r}.")
    if field in _MODEL_FIELDS[1:] and (model := Options().model_of(holder, node)):
        field, value = "model", model.replace(**{field: value})
    return with_node(plan, path, node.replace(**{field: value}))


def _varied_by(plan: Plan, key: str) -> list[str]:
    if "." in key:
        return [key.rpartition(".")[0]]
    if key in plan.inputs or key in plan.workflow.variables:
        return plan.inputs[key].readers if key in plan.inputs else []
    return [path for path, holder, node in plan.walk() if node.named_model(holder.workflow) is None]


def _last(plan: Plan, varied: set[str]) -> str:
    tops = {path: path.partition(".")[0] for path in varied}
    last = [path for path, top in tops.items() if plan.downstream([top]).isdisjoint({*tops.values()} - {top})]
    if len(last) != 1:
        raise GraphError(f"Say which node to score, with node=. The sweep varies {listing(sorted(varied)) or 'none'}.")
    return last[0]


def _shared(every: list[_Variant], varied: set[str], node: str) -> set[str]:
    """The nodes that every variant needs and none changes."""
    tops = {path.partition(".")[0] for path in (*varied, node)}
    return set.intersection(*(each.plan.needed_for([node]) - each.plan.downstream(tops) for each in every)) & {
        *every[0].plan.nodes
    }


def _without_work(variant: _Variant, name: str, shared: set[str]) -> _Variant | None:
    """The variant with every row of the scored node skipped, which shows for free whether `expected` fits."""
    plan, node = variant.plan, variant.plan.nodes.get(name)
    if not node or not node.for_each or not (node.output_names or node.gives_text) or name in plan.deciding:
        return None
    if not plan.needed_for([name]) & plan.nodes.keys() <= {name, *shared}:
        return None
    never = f"false and [item, ({lone(node.when) or node.when})]" if node.when else "false and item"
    return replace(variant, plan=Plan(_edited(plan, name, "when", never)))


def _outcome(view: RunView, node: str, scoring: Scoring) -> tuple[Evaluation | None, dict[str, Any]]:
    record = view.record
    cost = usage(list(filter(record.stands, record.calls())))
    try:
        cases = scoring.cases(view, node)
    except Unfinished as error:
        return None, cost | {"error": record.reason or str(error)}
    failed = {"failed": sum(bool(case.error) for case in cases.each)}
    if not scoring:
        return None, failed | cost
    evaluation = Evaluation(cases, scoring)
    scores = {name: score for name, score in evaluation.scores.items() if name not in ("interval", "rows", "sample")}
    return evaluation, scores | dict(zip(("low", "high"), evaluation.scores["interval"], strict=True)) | cost


def _told_apart(texts: list[str]) -> list[str]:
    """Long variants, each from about where they begin to differ."""
    same = next(
        (at for at, letters in enumerate(zip(*texts, strict=False)) if len({*letters}) > 1), min(map(len, texts))
    )
    start = texts[0].rfind(" ", 0, same - 20) + 1 if same > 60 and len({*texts}) > 1 else 0
    return [reports.cell("…" * bool(start) + " ".join(text[start:].split()), 110) for text in texts]
