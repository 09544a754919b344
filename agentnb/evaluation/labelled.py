"""`run.evaluate` against labels: a headline from the random ones alone, with all that is left out of it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from agentnb.base.errors import GraphError
from agentnb.evaluation import reports, statistics
from agentnb.evaluation.cases import Cases
from agentnb.evaluation.labelling.label import Label
from agentnb.evaluation.labelling.sample import Sample
from agentnb.evaluation.labelling.stored import Labelled
from agentnb.evaluation.labelling.tables import check_part, from_table
from agentnb.evaluation.sameness import Labels
from agentnb.evaluation.scoring import Evaluation, Scoring, warn_of
from agentnb.views.run import Viewable
from agentnb.views.wording import count

if TYPE_CHECKING:
    import pandas as pd


def evaluate(run: Viewable, path: str, scoring: Scoring, table: Any = None, part: str | None = None) -> Headline:
    if scoring.expected is not None:
        raise GraphError("expected= says what is right, and so do labels= and part=. Give one of them.")
    check_part(part)
    evaluation = headline(run, Cases(run.view, path), scoring, table, part)
    warn_of(evaluation._doubts)
    return evaluation


def headline(run: Viewable, cases: Cases, scoring: Scoring, table: Any = None, part: str | None = None) -> Headline:
    """A `table` of labels gives the same figure with any store, and leaves no trace in it."""
    stored = Labelled.in_run(run, cases.path)
    is_improved = stored.is_improved
    if table is None:
        labels, part = stored.all(skipped=True), part or ("test" if is_improved else None)
    else:
        labels = from_table(cases.plan, cases.path, table, cases)
    sample = Sample(cases, labels, part, cases.output_names)
    picked = None
    if sample.picked and (
        cases.view.options.pins or not all(cases.is_helped(cases.each[row]) for row in sample.picked)
    ):
        picked = AgainstLabels(cases, scoring, sample.picked)
    sample.require(run, f", of which {picked.scores['accuracy']:.0%} are answered rightly" if picked else "")
    looks = stored.note_look() if table is None and part == "test" else 0
    return Headline(sample, scoring, picked, is_improved, looks)


class AgainstLabels(Evaluation):
    """The score of some labelled rows."""

    def __init__(self, cases: Cases, scoring: Scoring, given: dict[int, Label]) -> None:
        self._given = given
        names = [name for name in cases.output_names if any(name in label.outputs for label in given.values())]
        rows = [given[row].outputs if row in given else {} for row in range(len(cases.each))]
        super().__init__(cases, scoring, {name: [outputs.get(name) for outputs in rows] for name in names})

    def _has_answer(self, row: int) -> bool:
        return row in self._given

    def _left_out(self, scorable: int) -> Iterator[str]:
        return iter(())

    def _labels_of(self, output: str) -> Labels:
        labels, cases = super()._labels_of(output), self._cases
        labels.count_none(
            [self._given[row].outputs.get(output, ...) is None for row in self._scored],
            [cases.outputs(cases.each[row]).get(output, ...) is None for row in self._scored],
        )
        return labels

    def _summarize(self) -> dict[str, Any]:
        scores = super()._summarize()
        low, high = statistics.safe_interval(scores["accuracy"] * scores["rows"], scores["rows"])
        return scores | {"interval": (float(low), float(high))}

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The scored rows on their own index, with `expected`, `actual`, `score`, `error` and `_part`."""
        table = self._table(self._scored)
        return table.assign(_part=[self._given[row].part for row in self._scored])


class Headline(AgainstLabels):
    """How well a node does on rows that were drawn at random and that it was not fitted to.

    `picked` is the evaluation of the rows that a person chose, or `None`. `scores` also counts the rows that were
    `picked`, `skipped` or used as `examples`, the `looks` at `test`, and the further labels `to_halve` the interval.
    """

    def __init__(
        self, sample: Sample, scoring: Scoring, picked: Evaluation | None, is_improved: bool, looks: int
    ) -> None:
        self.picked, self._sample, self._looks = picked, sample, looks
        super().__init__(sample.cases, scoring, sample.drawn)
        self._doubts += sample.doubts()
        if is_improved and sample.part != "test":
            self._doubts += ["improve has fitted a node to the 'dev' labels, so they flatter it. Use part='test'."]
        rows, accuracy = self.scores["rows"], self.scores["accuracy"]
        # Only about half of new labels fall in a part.
        more = (statistics.rows_to_halve(accuracy, rows) - rows) * (2 if sample.part else 1)
        counts = {"picked": len(sample.picked), "skipped": sample.skipped, "examples": len(sample.examples)}
        self.scores |= {name: each for name, each in (counts | {"looks": looks}).items() if each} | {"to_halve": more}
        self._notes += [*self._use_of_test(is_improved), *sample.notes(), *self._if_skipped_wrong(), self._advice()]

    def _use_of_test(self, is_improved: bool) -> Iterator[str]:
        if self._looks:
            why = "improve has used the 'dev' labels, so this is 'test' alone. " * is_improved
            yield (
                f"{why}'test' has been looked at {count(self._looks, 'time')}. "
                "Each choice that is made by its score makes that score more flattering."
            )

    def _if_skipped_wrong(self) -> Iterator[str]:
        if skipped := self._sample.skipped:
            worst = self.scores["accuracy"] * self.scores["rows"] / (self.scores["rows"] + skipped)
            yield f"If the node is wrong on every skipped row, its accuracy is {worst:.1%}."

    def _advice(self) -> str:
        key, more = self._sample.key, self.scores["to_halve"]
        total = sum(bool(label.draws) for label in (*key.by_row.values(), *key.skipped.values())) + more
        advice = f"About {more:,} more labels would halve the interval"
        if total <= len(self._cases.each):
            return f"{advice}: run.review({self.node!r}, rows={total})."
        return f"{advice}, which is more than this {'sample' if self._cases.view.sample else 'table'} has left."

    @property
    def _subtitle(self) -> str:
        part = f" of {self._sample.part!r}" if self._sample.part else ""
        return f"{count(self.scores['rows'], 'randomly drawn row')}{part} scored against labels"

    def _figures(self) -> list[Markup]:
        each = super()._figures()
        if self.picked:
            scores = self.picked.scores
            each.append(
                reports.figure("Picked rows", f"{scores['accuracy']:.1%}", f"of {scores['rows']:,}, kept apart")
            )
        if self._sample.skipped:
            each.append(reports.figure("Skipped", f"{self._sample.skipped:,}", "in review"))
        return each

    def __repr__(self) -> str:
        sample, parts = self._sample, [super().__repr__()]
        if sample.part:
            parts.append(f"{sample.part} only" + f", looked at {count(self._looks, 'time')}" * bool(self._looks))
        if self.picked:
            parts.append(f"{self.picked.scores['accuracy']:.1%} on {count(self.picked.scores['rows'], 'picked row')}")
        parts += [f"{sample.skipped:,} skipped"] * bool(sample.skipped)
        parts += [f"{count(len(sample.examples), 'example')} left out"] * bool(sample.examples)
        return "; ".join([*parts, f"about {self.scores['to_halve']:,} more labels would halve the interval"])
