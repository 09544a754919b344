"""`run.evaluate`: a score for each row of a node, and the figures that follow from those."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from agentnb.base.errors import GraphError, warn
from agentnb.base.markup import NOTHING, tag
from agentnb.evaluation import caveats, judges, reports, statistics
from agentnb.evaluation.cases import Case, Cases, table_for, unwrapped
from agentnb.evaluation.expected import by_output, right_answers
from agentnb.evaluation.judges import Mark
from agentnb.evaluation.labelling.outputs import Output, outputs_in
from agentnb.evaluation.sameness import Labels
from agentnb.models.model import Model
from agentnb.values.types import Row, is_table, table_of
from agentnb.views.run import RunView
from agentnb.views.wording import count

if TYPE_CHECKING:
    import pandas as pd

_LABELS_SHOWN = 12


@dataclass(frozen=True)
class Scoring:
    """How to score: by equality with `expected`, unless there is a `scorer` or a `rubric`."""

    expected: Any = None
    scorer: Callable[..., Any] | None = None
    rubric: str | None = None
    judge: Model | str | None = None
    ordered: bool = True

    def __post_init__(self) -> None:
        judges.check_scoring(self.scorer, self.rubric, self.judge)

    def __bool__(self) -> bool:
        return self.expected is not None or not self.by_equality

    @property
    def by_equality(self) -> bool:
        return self.scorer is None and self.rubric is None

    def cases(self, view: RunView, path: str) -> Cases:
        cases = Cases(view, path)
        if isinstance(self.expected, Mapping) and self.expected:
            cases.split(list(self.expected))
        return cases

    def columns(self, cases: Cases) -> list[str]:
        """The columns of the input that hold expected values."""
        if self.expected is None or is_table(self.expected):
            return []
        return [given for given in by_output(cases, self.expected).values() if isinstance(given, str)]


def evaluate(view: RunView, node: str, scoring: Scoring) -> Evaluation:
    evaluation = Evaluation(scoring.cases(view, node), scoring)
    warn_of(evaluation._doubts)
    return evaluation


def warn_of(doubts: list[str]) -> None:
    for doubt in dict.fromkeys(doubts):
        warn(doubt)


class Evaluation:
    """How well one node did. Failed rows count as wrong; skipped rows and those with no expected value are left out.

    `scores` has `accuracy`, its 95% `interval`, `macro_f1` for labels, `precision` and `recall` for lists, and how many
    `rows` were scored and `failed`.
    `pinned` is there if a person answered for some, and `sample` if the run was one.
    """

    def __init__(self, cases: Cases, scoring: Scoring, answers: dict[str, list[Any]] | None = None) -> None:
        self.node = cases.path
        self._cases, self._scoring = cases, scoring
        self._answers = right_answers(cases, scoring.expected) if answers is None else answers
        scorable = [row for row, case in enumerate(cases.each) if not case.skipped and self._has_answer(row)]
        helped = {row for row in scorable if cases.is_helped(cases.each[row])}
        # Where pins do not apply, one has answered only because a recording could not.
        self._scored = scorable if cases.view.options.pins else [row for row in scorable if row not in helped]
        self._helped, self._unrecorded = len(helped), len(scorable) - len(self._scored)
        self._notes = list(self._left_out(len(scorable)))
        if not self._scored:
            why = " ".join([*self._notes, *self._flattery()]) or "It has no rows."
            raise GraphError(f"Node {self.node!r} has no row to score. {why}")
        self._labels = {output: self._labels_of(output) for output in self._answers if scoring.by_equality}
        self._doubts = [*(doubt for labels in self._labels.values() for doubt in labels.doubts()), *self._flattery()]
        given = scoring.expected.values() if isinstance(scoring.expected, Mapping) else [scoring.expected]
        self._skew = caveats.sorted_sample(cases, list(given))
        self._doubts += filter(None, [self._skew])
        self._marks = self._mark()
        self.scores: dict[str, Any] = self._summarize()

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The input's rows on their own index, with `expected`, `actual`, `score` and `error`."""
        return self._table(range(len(self._cases.each)))

    def _table(self, rows: Sequence[int]) -> pd.DataFrame:
        each, added = [self._cases.each[row] for row in rows], dict[str, list[Any]]()
        for output, values in self._answers.items():
            suffix = f"_{output}" if len(self._answers) > 1 else ""
            added[f"expected{suffix}"] = [values[row] for row in rows]
            added[f"actual{suffix}"] = [self._cases.outputs(case).get(output) for case in each]
        added = added or {"actual": [self._actual(case) for case in each]}
        marks = [self._marks.get(row) for row in rows]
        added["score"] = [mark and mark.score for mark in marks]
        if self._scoring.rubric:
            added["reason"] = [mark and mark.reason for mark in marks]
        added["error"] = [case.error for case in each]
        if any(origins := [case.given_by_hand for case in each]):
            added["_origin"] = origins
        moved = self._scoring.columns(self._cases)
        return table_for(each, [column for column in self._cases.columns if column not in moved], added)

    @property
    def wrong(self) -> pd.DataFrame:
        """The rows that score under 1."""
        return self.rows[self.rows["score"] < 1]

    @cached_property
    def by_label(self) -> pd.DataFrame:
        """A row for each label: `precision`, `recall`, `f1`, and the `rows` that truly have it.

        If several outputs are labels, the column `output` says whose each is.
        """
        import pandas as pd

        if not (outputs := [each for each in self._labels.values() if each.categorical and each.pairs]):
            raise GraphError("by_label needs an output that is a label or a boolean, scored without scorer or rubric.")
        records = [
            ({"output": each.output} if len(outputs) > 1 else {}) | record
            for each in outputs
            for record in statistics.by_label(each.pairs, each.order)
        ]
        index = [label for each in outputs for label in each.order]
        return table_of(records).set_axis(pd.Index(index, name=outputs[0].output if len(outputs) == 1 else "label"))

    def __repr__(self) -> str:
        scores, (low, high) = self.scores, self.scores["interval"]
        f1 = f", macro F1 {scores['macro_f1']:.2f}" if "macro_f1" in scores else ""
        f1 += "".join(f", {name} {scores[name]:.1%}" for name in ("precision", "recall") if name in scores)
        skew = ", but for the first rows of a sorted table only" * bool(self._skew)
        return (
            f"{reports.named(self._cases)}: "
            f"accuracy {scores['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%}{skew}){f1}, "
            f"{scores['rows']:,} rows, {scores['failed']:,} failed{self._caveat}"
        )

    @property
    def _caveat(self) -> str:
        """What must be said wherever the score is given in a line."""
        if self._unrecorded:
            return f", {self._unrecorded:,} pinned and left out"
        if self._helped:
            return f", {self._helped:,} pinned or set by hand and counted as the node's own"
        return ", helped by pins" * bool(self._cases.pins_behind)

    def _figures(self) -> list[Markup]:
        scores, (low, high) = self.scores, self.scores["interval"]
        interval = f"95% interval {low:.0%} to {high:.0%}" + ", for the first rows only" * bool(self._skew)
        each = [reports.figure("Accuracy", f"{scores['accuracy']:.1%}", interval)]
        for name, score in scores.items():
            if name.endswith("_accuracy"):
                each.append(reports.figure(name.removesuffix("_accuracy"), f"{score:.1%}", "accuracy"))
            elif name.endswith(("precision", "recall")):
                output, _, measure = name.rpartition("_")
                each.append(reports.figure(output or measure.title(), f"{score:.1%}", f"{measure} of the items"))
            elif name.endswith("macro_f1"):
                each.append(
                    reports.figure(
                        name.removesuffix("macro_f1").removesuffix("_") or "Macro F1",
                        f"{score:.2f}",
                        "macro F1" * (name != "macro_f1"),
                    )
                )
        if scores["failed"]:
            each.append(reports.figure("Failed", f"{scores['failed']:,}", "counted as wrong", "bad"))
        if self._helped:
            remark = "left out" if self._unrecorded else "not the node's own work"
            each.append(reports.figure("Pinned or set", f"{self._helped:,}", remark, "bad"))
        return each

    @property
    def _subtitle(self) -> str:
        return f"{count(self.scores['rows'], 'row')} scored"

    def _repr_html_(self) -> str:
        cases = self._cases
        wrong = [row for row, mark in self._marks.items() if mark.score < 1]
        columns: dict[str, Callable[[int], Any]] = reports.about(cases)
        if self._answers:
            columns["expected"] = lambda row: reports.cell(self._expected(row))
        columns["actual"] = lambda row: reports.outcome(cases.each[row]) or reports.cell(self._actual(cases.each[row]))
        if self._scoring.scorer:
            columns["score"] = lambda row: f"{self._marks[row].score:.2g}"
        if self._scoring.rubric:
            columns["reason"] = lambda row: reports.cell(self._marks[row].reason)
        return reports.report(
            reports.named(cases),
            self._subtitle,
            reports.figures(*self._figures()),
            reports.remarks(self._doubts, self._notes),
            *(_confusions(labels) for labels in self._labels.values() if labels.categorical and labels.pairs),
            reports.listed("Wrong", wrong, columns, ".wrong"),
        )

    @cached_property
    def _unordered(self) -> set[tuple[str, int]]:
        """The outputs and rows whose lists may come in any order."""
        return {
            (output, row)
            for output, labels in self._labels.items()
            for row, ordered in zip(self._scored, labels.ordered, strict=True)
            if not ordered
        }

    def _has_answer(self, row: int) -> bool:
        return not self._answers or any(values[row] is not None for values in self._answers.values())

    def _expected(self, row: int) -> Any:
        return unwrapped({output: values[row] for output, values in self._answers.items()})

    def _actual(self, case: Case) -> Any:
        """The outputs that are expected, or else the whole value."""
        if not self._answers:
            return case.result.value if case.completed else None
        return unwrapped({output: self._cases.outputs(case).get(output) for output in self._answers})

    def _labels_of(self, output: str) -> Labels:
        expected = [self._answers[output][row] for row in self._scored]
        actual = [self._cases.outputs(self._cases.each[row]).get(output) for row in self._scored]
        choices = self._allowed[output].choices if output in self._allowed else ()
        return Labels(self._cases.node, output, expected, actual, self._scoring.ordered, choices)

    @cached_property
    def _allowed(self) -> dict[str, Output]:
        return outputs_in(self._cases) if getattr(self._cases.node, "choices", None) else {}

    def _mark(self) -> dict[int, Mark]:
        """By the position of each scored case."""
        scoring, marks = self._scoring, dict.fromkeys(self._scored, Mark(0.0))
        if scoring.by_equality:
            for at, row in enumerate(self._scored):
                right = all(each.expected[at] in (None, each.actual[at]) for each in self._labels.values())
                marks[row] = Mark(float(right))
            return marks
        answered = {row: case for row in self._scored if (case := self._cases.each[row]).completed}
        expected = {row: {"expected": self._expected(row)} if self._answers else {} for row in answered}
        if scoring.scorer:
            for row, case in answered.items():
                item = case.inputs["item"] if case.inputs.keys() == {"item"} else Row(case.inputs)
                offered = {"actual": self._actual(case)} | expected[row] | {"item": item}
                marks[row] = judges.by_function(scoring.scorer, offered, case.name)
        elif scoring.rubric:
            material = [
                {"input": unwrapped(self._cases.read(case))} | expected[row] | {"answer": self._actual(case)}
                for row, case in answered.items()
            ]
            verdicts, note = judges.by_model(self._cases.view, self.node, scoring.rubric, scoring.judge, material)
            marks |= dict(zip(answered, verdicts, strict=True))
            self._notes.append(note)
        return marks

    def _summarize(self) -> dict[str, Any]:
        accuracy, rows = fmean(mark.score for mark in self._marks.values()), len(self._marks)
        scores: dict[str, Any] = {"accuracy": accuracy, "interval": statistics.interval(accuracy, rows)}
        for output, labels in self._labels.items():
            if pairs := labels.pairs:
                prefix = f"{output}_" if len(self._labels) > 1 else ""
                scores.setdefault(f"{prefix}accuracy", fmean(one == two for one, two in pairs))
                if labels.categorical:
                    scores[f"{prefix}macro_f1"] = statistics.macro_f1(pairs)
                elif overlap := labels.overlap:
                    scores[f"{prefix}precision"], scores[f"{prefix}recall"] = overlap
        scores |= {"rows": rows, "failed": sum(bool(self._cases.each[row].error) for row in self._scored)}
        caveat = {"pinned": self._helped, "sample": self._cases.view.options.sample}
        return scores | {name: number for name, number in caveat.items() if number}

    def _left_out(self, scorable: int) -> Iterator[str]:
        each = self._cases.each
        if skipped := sum(case.skipped for case in each):
            yield f"Left out, because the node skipped them: {skipped:,} of {len(each):,} rows."
        if unlabelled := len(each) - skipped - scorable:
            yield f"Left out, because they have no expected value: {unlabelled:,} of {len(each):,} rows."

    def _flattery(self) -> Iterator[str]:
        """Reasons why the score is better than the node."""
        cases, scored = self._cases, [self._cases.each[row] for row in self._scored]
        yield from caveats.by_hand(cases, scored)
        if self._unrecorded:
            yield caveats.unrecorded(self._unrecorded, len(cases.each))
        for column in self._scoring.columns(cases) if scored else ():
            if cases.node.has_prompt and column in cases.read(scored[0]):
                yield f"The prompt of {self.node!r} reads {column!r}, so the model sees the expected answer."
        if is_table(table := self._scoring.expected) and "_drawn" in table and (table["_drawn"] == "picked").any():
            yield "Some of these labels were picked, so the score does not hold for other rows. Pass them as labels=."


def _confusions(labels: Labels) -> Markup:
    counts, order = Counter(labels.pairs), labels.order
    if len(order) > _LABELS_SHOWN:
        worst = [(pair, times) for pair, times in counts.most_common() if pair[0] != pair[1] and times > 1]
        rows = [[reports.cell(one), _label(two), f"{times:,}"] for (one, two), times in worst[: reports.ROWS_SHOWN]]
        listed = reports.table(["expected", "actual", "rows"], rows, right=["rows"])
        return (
            reports.section("Most confused", f"of {len(order):,} labels of {labels.output}", listed)
            if rows
            else NOTHING
        )
    columns = [*order, *[None] * any(actual is None for _, actual in counts)]
    lines = [
        tag(
            "tr", tag("th", "expected ↓  actual →"), *(tag("th", _label(each)) for each in columns), tag("th", "recall")
        )
    ]
    for expected in order:
        if total := sum(counts[expected, actual] for actual in columns):
            boxes = (_box(counts[expected, actual], total, expected == actual) for actual in columns)
            recall = tag("th", f"{counts[expected, expected] / total:.0%}")
            lines.append(tag("tr", tag("th", _label(expected)), *boxes, recall))
    return reports.section("Confusion matrix", f"of {labels.output}", tag("table", *lines, kind="matrix"))


def _label(label: Any) -> Any:
    return tag("i", "no answer") if label is None else reports.cell(label, 40)


def _box(times: int, total: int, right: bool) -> Markup:
    if not times:
        return tag("td", reports.quiet("·"))
    colour = "45,164,78" if right else "229,83,75"
    return tag("td", f"{times:,}", style=f"background:rgba({colour},{0.12 + 0.48 * times / total:.2f})")
