"""Where candidates are scored: on `dev` while the budget lasts, and at the end on `test`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from agentnb.base.errors import NodeError
from agentnb.engine.state.options import Options
from agentnb.evaluation.cases import Cases
from agentnb.evaluation.comparing import Comparison
from agentnb.evaluation.improvement.examples import Pool
from agentnb.evaluation.improvement.purse import NOTHING, OutOfBudget, times
from agentnb.evaluation.improvement.runner import Runner
from agentnb.evaluation.improvement.task import FEWEST, Known, Record, Task
from agentnb.evaluation.labelled import AgainstLabels
from agentnb.evaluation.labelling.label import Label
from agentnb.evaluation.scoring import Evaluation, Scoring
from agentnb.models.budget import Spend
from agentnb.models.model import Model
from agentnb.nodes.llm import LLM
from agentnb.record.results import Address
from agentnb.spec.node import ITEM, Node
from agentnb.spec.plan import Plan
from agentnb.spec.workflow import Workflow
from agentnb.values.files import File
from agentnb.values.types import table_of
from agentnb.views.run import RunView

_PROBE = 4
"""A candidate answers this many rows first, which shows what the rest would cost."""
_MOST_ROWS, _ENOUGH_ROWS, _PASSES = 150, 20, 5
"""Candidates are scored on as many rows as leave room for `_PASSES` of them."""
_MARGIN = 1.1
"""On what is set aside for the final comparison, for longer rows and retries."""
ONE_REWRITE = 1.3
"""In passes over the rows: one to score it, and a little for the teacher and for those that fail early."""
_ROWS = "rows__"
_IN_TURN = "{% for part in request %}{{ part }}{% endfor %}"
_OF_ITS_PLACE = {*Node.model_fields} - {"name", "concurrency", "requests_per_minute", "retries", "timeout"}
_OF_MANY_ROWS = {"rows_per_call", "shortcut", "agreement"}
"""With these, a row's answer would depend on the rows beside it, and on their examples."""


class Outcome(NamedTuple):
    is_right: bool
    value: Record | None
    error: str | None = None


@dataclass(eq=False)
class Candidate:
    node: LLM
    change: str
    dropped: str = ""
    """Why it cannot be chosen."""
    outcomes: dict[Known, Outcome] = field(default_factory=dict)
    spend: Spend = NOTHING
    dearest: Spend = NOTHING
    """What must be left for one of its requests to go out."""

    @property
    def right(self) -> int:
        return sum(each.is_right for each in self.outcomes.values())

    @property
    def rate(self) -> Spend:
        """What a row takes."""
        return times(self.spend, 1 / len(self.outcomes)) if self.outcomes else Spend(calls=1)


class Bench:
    """Making one scores the original. Raises `OutOfBudget` if that would leave too little for a search."""

    def __init__(self, task: Task, runner: Runner) -> None:
        self.task, self._runner, self._purse = task, runner, runner.purse
        self.model = Options().model_for(Plan(task.workflow), task.node.named_model(task.workflow))
        self.original = Candidate(task.node, "original")
        self.candidates = [self.original]
        self.system_message = ""
        self.pool = Pool(task, {})
        self.rows = task.dev[:FEWEST]
        """Those of `dev` that every candidate is scored on."""
        self._check_budget()
        self._ask(self.original, self.rows[:_PROBE])
        self._check_budget()
        room = self._purse.times_affordable(self.original.rate, self._set_aside(self.original)) + _PROBE
        size = min(max(room / _PASSES, min(room / 2.5, _ENOUGH_ROWS), FEWEST), _MOST_ROWS)
        self.rows = task.dev[: int(size)]
        self.score(self.original, self.rows)
        if not any(each.value for each in self.original.outcomes.values()):
            raise NodeError(f"Node {task.path!r} failed on every row. {self.original.outcomes[self.rows[0]].error}")
        self.pool = Pool(
            task, {row: each.value for row, each in self.original.outcomes.items() if each.value and each.is_right}
        )

    def _check_budget(self) -> None:
        least = times(self.original.rate, 2 * FEWEST - len(self.original.outcomes))
        if not self._purse.affords(needed := least.plus(self._set_aside(self.original))):
            what = f"the shortest search, and comparing two versions on the {len(self.task.test):,} test rows,"
            raise self._purse.too_small(needed, what)

    # How the search stands.

    @property
    def best(self) -> Candidate:
        """The most rows right. Among equals the original, or else the shortest."""
        whole = (each for each in self.candidates if self.is_whole(each) and not each.dropped)
        return max(
            whole, key=lambda each: (each.right, each is self.original, -each.spend.tokens), default=self.original
        )

    def is_whole(self, candidate: Candidate) -> bool:
        return len(candidate.outcomes) == len(self.rows)

    @property
    def is_perfect(self) -> bool:
        return self.best.right == len(self.rows)

    def has_room_for(self, candidates: float) -> bool:
        """Whether so many more, as dear as the best, could be scored."""
        return self._purse.affords(times(self.best.rate, candidates * len(self.rows)).plus(self._set_aside(self.best)))

    def _set_aside(self, candidate: Candidate) -> Spend:
        """For the final comparison, whether this candidate wins or the best so far."""
        rivals = [self.original, self.best, candidate]
        each_row = self.original.rate.plus(_most(each.rate for each in rivals))
        return times(each_row, _MARGIN * len(self.task.test)).plus(_most(each.dearest for each in rivals))

    # Asking.

    def add(self, node: LLM, change: str, dropped: str = "") -> Candidate:
        self.candidates.append(candidate := Candidate(node, change, dropped))
        return candidate

    def score(self, candidate: Candidate, rows: list[Known]) -> list[Outcome]:
        """Raises `OutOfBudget` as soon as it shows that the candidate could not be seen through to the end."""
        try:
            for part in (rows[: _PROBE * (not candidate.outcomes)], rows):
                if new := [row for row in dict.fromkeys(part) if row not in candidate.outcomes]:
                    rest = times(candidate.rate, len(self.rows) - len(candidate.outcomes))
                    if not self._purse.affords(needed := rest.plus(self._set_aside(candidate))):
                        raise self._purse.too_small(needed, f"scoring the {candidate.change} and the final comparison")
                    self._ask(candidate, new)
        except OutOfBudget:
            candidate.dropped = "beyond the budget"
            raise
        if self.is_whole(best := self.best):
            self._runner.standing = (
                f"{self.original.right / len(self.rows):.0%} → {best.right / len(self.rows):.0%} on dev"
            )
        return [candidate.outcomes[row] for row in rows]

    def _ask(self, candidate: Candidate, rows: list[Known]) -> None:
        for node, part in self.pool.fairly(candidate.node, rows):
            view, spend = self._run(node, part, candidate.change, self._set_aside(candidate))
            cases = Cases(view, node.name)
            scores = self._marked(cases, part).rows["score"]
            for row, case, score in zip(part, cases.each, scores, strict=True):
                candidate.outcomes[row] = Outcome(bool(score == 1), cases.outputs(case) or None, case.error)
            candidate.spend = candidate.spend.plus(spend)
            for call in (call for call in cases.calls() if call.messages):
                request = {"messages": call.messages, **(call.settings or {})}
                candidate.dearest = _most(
                    [candidate.dearest, self._purse.at_most(self.model, request)._replace(calls=0)]
                )
                if call.messages[0]["role"] == "system" and not self.system_message:
                    self.system_message = call.messages[0]["content"]

    def ask(self, teacher: Model, request: list[str | File]) -> str:
        set_aside = self._set_aside(self.best).plus(times(self.best.rate, len(self.rows)))
        most = self._purse.at_most(teacher, {"messages": [{"role": "user", "content": "".join(map(str, request))}]})
        if not self._purse.affords(needed := most.plus(set_aside)):
            raise self._purse.too_small(needed, "asking the teacher")
        node = LLM(name=f"teacher of {self.task.node.name}", prompt=_IN_TURN, model=teacher)
        plan = Plan(Workflow(self.task.workflow.name, nodes={node.name: node}))
        view, _ = self._runner.run(plan, {"request": request}, "the teacher", set_aside)
        return str(view.record.value(Address(node.name)))

    def compare(self) -> Comparison:
        """The only use of `test`."""
        test, best = self.task.test, self.best
        before = self._run(self.original.node, test, "the original on test", NOTHING)[0]
        after = before if best is self.original else self._run(best.node, test, "the best on test", NOTHING)[0]
        comparison = Comparison(before, after, name := best.node.name, Scoring(), False)
        comparison.before, comparison.after = (self._marked(Cases(view, name), test) for view in (before, after))
        return comparison

    def _run(self, node: LLM, rows: list[Known], doing: str, set_aside: Spend) -> tuple[RunView, Spend]:
        """The node alone, over these rows. No run is given a right answer."""
        kept = {name: getattr(node, name) for name in node.model_fields_set - _OF_ITS_PLACE - _OF_MANY_ROWS}
        alone = type(node)(**kept, for_each=_ROWS, on_error="continue")
        plan = Plan(replace(self.task.workflow, nodes={alone.name: alone}))
        inputs = {name: value for name, value in self.task.values.items() if name in plan.inputs}
        return self._runner.run(plan, inputs | {_ROWS: _items(rows)}, doing, set_aside)

    def _marked(self, cases: Cases, rows: list[Known]) -> Evaluation:
        labels = (Label(row.inputs, {}, self.task.answer(row), row.part) for row in rows)
        return AgainstLabels(cases, Scoring(), dict(enumerate(labels)))


def _items(rows: list[Known]) -> Any:
    if rows[0].inputs.keys() == {ITEM}:
        return [row.inputs[ITEM] for row in rows]
    table = table_of([row.inputs for row in rows])
    return table if rows[0].index is None else table.set_axis([row.index for row in rows])


def _most(spends: Iterable[Spend]) -> Spend:
    return Spend._make(map(max, zip(*spends, strict=True)))
