"""`graph.consistency`: how often a node agrees with itself over several runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TYPE_CHECKING, Any, Generic

from markupsafe import Markup

from agentnb import launch
from agentnb.base import progress_line
from agentnb.base.errors import GraphError
from agentnb.base.markup import joined
from agentnb.engine.controller import Controller
from agentnb.evaluation import caveats, judges, reports
from agentnb.evaluation.cases import Case, Cases, Unfinished, table_for, unwrapped
from agentnb.evaluation.row_pairs import pair
from agentnb.evaluation.sameness import fingerprint, in_any_order
from agentnb.evaluation.scoring import warn_of
from agentnb.evaluation.trials import R, finish, trial_options, without_saving
from agentnb.models.budget import Budget
from agentnb.models.model import Model
from agentnb.spec.plan import Plan
from agentnb.spec.workflow import Workflow
from agentnb.store.database import open_store
from agentnb.values.types import rows_of
from agentnb.values.votes import Vote
from agentnb.views.run import RunView
from agentnb.views.wording import count

if TYPE_CHECKING:
    import pandas as pd


_RUNS_AT_ONCE = 4


@dataclass(repr=False, eq=False)
class Consistency(Generic[R]):
    """How often the answers of `node` agree with one another."""

    node: str
    scores: dict[str, Any]
    """Its `consistency` is the share of pairs of runs that agree, averaged over rows."""
    rows: pd.DataFrame
    """For each input, the `answer` that most others agree with, its `score`, and all `answers`."""
    runs: list[R]
    """One for each sample."""
    _cases: Cases
    _notes: list[str]
    _doubts: list[str]

    def __repr__(self) -> str:
        scores = self.scores
        return (
            f"{reports.named(self._cases)}: consistency {scores['consistency']:.1%} over {scores['runs']} runs, "
            f"{scores['rows']:,} rows, {scores['failed']:,} failed answers"
        )

    def _repr_html_(self) -> str:
        scores, cases, rows = self.scores, self._cases, rows_of(self.rows)

        def answers(row: int) -> Markup:
            counts = Counter("no answer" if each is None else reports.cell(each) for each in rows[row]["answers"])
            return joined(reports.quiet(f"{times} × ") + f"{text}\n" for text, times in counts.most_common(5))

        columns = reports.about(cases) | {"answers": answers, "score": lambda row: f"{rows[row]['score']:.0%}"}
        split = sorted((row for row in range(len(rows)) if rows[row]["score"] < 1), key=lambda row: rows[row]["score"])
        each = [reports.figure("Consistency", f"{scores['consistency']:.1%}", "of pairs of runs agree")]
        if scores["failed"]:
            each.append(reports.figure("Failed", f"{scores['failed']:,}", "agree with none", "bad"))
        return reports.report(
            reports.named(cases),
            f"{scores['runs']} runs of {count(scores['rows'], 'row')}",
            reports.figures(*each),
            reports.remarks(self._doubts, self._notes),
            reports.listed("Not unanimous", split, columns, ".rows"),
        )


@progress_line.hosting()
def consistency(
    plan: Plan,
    node: str,
    inputs: Mapping[str, Any] | None,
    run_of: Callable[[Controller, Workflow], R],
    *,
    n: int = 10,
    scorer: Callable[[Any, Any], Any] | None = None,
    rubric: str | None = None,
    judge: Model | str | None = None,
    ordered: bool = True,
    concurrency: int | None = None,
    sample: int | None = None,
    seed: int | None = None,
    model: Model | str | None = None,
    budget: Budget | float | None = None,
    cache: bool = True,
) -> Consistency[R]:
    """Equal answers agree. Others do if `scorer(one, other)` or a judge says so. A failed one agrees with none."""
    if type(n) is not int or n < 2:
        raise GraphError(f"n is a number of runs, at least 2, not {n!r}.")
    judges.check_scoring(scorer, rubric, judge)
    workflow = plan.workflow
    plan, options = Plan(without_saving(plan)), trial_options(node, sample, seed, model, budget)
    given, store, trials = launch.gather_inputs(plan, inputs), open_store(), list[Controller]()
    # Draws start at 1, which leaves the replies of ordinary runs alone.
    for draw in range(1, n + 1):
        trials.append(launch.launch(plan, given, replace(options, draw=draw), cache=cache, store=store))
        if draw == n or draw % (concurrency or _RUNS_AT_ONCE) == 0:
            finish(*trials)
    cases, answers = _answers(trials, node)
    votes, notes = _votes(cases, answers, scorer, rubric, judge, ordered)
    columns: dict[str, list[Any]] = {"answer": [], "score": [], "answers": [], "error": []}
    for found, vote in zip(answers.values(), votes, strict=True):
        values = [case.result.value if case and case.completed else None for case in found]
        columns["answer"].append(next((values[run] for run in vote.winners if values[run] is not None), None))
        columns["score"].append(vote.consistency)
        columns["answers"].append(values)
        errors = (case.error if case else trial.record.reason for case, trial in zip(found, trials, strict=True))
        columns["error"].append(next(filter(None, errors), None))
    failed = sum(not case or bool(case.error) for found in answers.values() for case in found)
    scores = {"consistency": fmean(columns["score"]), "runs": n, "rows": len(answers), "failed": failed}
    scores |= {"sample": sample} if sample else {}
    warn_of(doubts := [*filter(None, [caveats.sorted_sample(cases)])])
    cases.each = [cases.each[row] for row in answers]
    rows = table_for(cases.each, cases.columns, columns)
    return Consistency(node, scores, rows, [run_of(trial, workflow) for trial in trials], cases, notes, doubts)


def _answers(trials: list[Controller], node: str) -> tuple[Cases, dict[int, list[Case | None]]]:
    """The first run's cases and, by position among those, what each run made of it. `None` if it never got there."""
    found: list[Cases | None] = []
    for trial in trials:
        try:
            found.append(Cases(RunView(trial), node))
        except Unfinished:
            if trial.record.status != "failed" or (trial is trials[-1] and not any(found)):
                raise
            found.append(None)
    first = next(filter(None, found))
    answers: dict[int, list[Case | None]] = {row: [None] * len(trials) for row in range(len(first.each))}
    for run, cases in enumerate(found):
        if cases:
            for row, own in pair(first, cases, (), overlap=False):
                answers[row][run] = cases.each[own]
    answers = {row: each for row, each in answers.items() if not all(case and case.skipped for case in each)}
    if not any(case and case.completed for each in answers.values() for case in each):
        raise GraphError(f"Node {node!r} gave no answer in any run. {trials[0].record.reason}".strip())
    return first, answers


def _votes(
    cases: Cases, answers: dict[int, list[Case | None]], scorer: Any, rubric: str | None, judge: Any, ordered: bool
) -> tuple[list[Vote], list[str]]:
    """For each row, the answers of its runs, judged."""
    votes, disputes = [], []
    spelt: Callable[[Any], Any] = (lambda value: value) if ordered else in_any_order
    for row, found in answers.items():
        prints = [fingerprint(spelt(case.result.value)) if case and not case.error else None for case in found]
        given = {each: case.result.value for each, case in zip(prints, found, strict=True) if case and case.completed}
        votes.append(vote := Vote(prints))
        for one, other in vote.verdicts:
            if one in given and other in given:
                disputes.append((vote, (one, other), cases.each[row], {"one": given[one], "other": given[other]}))
    marks, notes = [judges.Mark(0.0)] * len(disputes), []
    if scorer:
        marks = [judges.by_function(scorer, values, case.name) for _, _, case, values in disputes]
    elif rubric and disputes:
        material = [{"input": unwrapped(cases.read(case))} | values for _, _, case, values in disputes]
        question = f"The two answers, 'one' and 'other', agree with each other. For this task: {rubric}"
        marks, note = judges.by_model(cases.view, cases.path, question, judge, material)
        notes.append(note)
    for (vote, two, _, _), mark in zip(disputes, marks, strict=True):
        vote.verdicts[two] = mark.score
    return votes, notes
