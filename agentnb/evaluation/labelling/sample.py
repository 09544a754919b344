"""The labels that a figure may rest on, and what must be said of the others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property

from agentnb.base.errors import GraphError, listing
from agentnb.evaluation import caveats
from agentnb.evaluation.cases import Cases
from agentnb.evaluation.labelling import stored
from agentnb.evaluation.labelling.key import AnswerKey
from agentnb.evaluation.labelling.label import Label
from agentnb.views.run import Viewable
from agentnb.views.wording import count

FEW = 30
"""Under this many labels, a figure comes with a warning."""
_GROWN = 1.1


class Sample:
    """The labelled rows of one `part`, or of both, that say something about `outputs`."""

    def __init__(self, cases: Cases, labels: Iterable[Label], part: str | None, outputs: Iterable[str]) -> None:
        self.cases, self.part, self.key, self._outputs = cases, part, AnswerKey(cases, labels), list(outputs)
        mine = {row: label for row, label in self.key.by_row.items() if part in (None, label.part)}
        usable = {row: label for row, label in mine.items() if label.outputs.keys() & self._outputs}
        self._unusable = [label for row, label in mine.items() if row not in usable]
        self.examples = usable.keys() & self.key.examples
        self.drawn = {row: label for row, label in usable.items() if label.draws and row not in self.examples}
        """Only these stand for the table."""
        self.picked = {row: label for row, label in usable.items() if not label.draws and row not in self.examples}
        self.skipped = sum(part in (None, label.part) for label in self.key.skipped.values() if label.draws)

    def require(self, run: Viewable, remark: str = "") -> None:
        """Raise a `GraphError`, with every cause, if there is no figure to give. `remark` is about the picked rows."""
        if self.drawn:
            return
        path, review = self.cases.path, f"run.review({self.cases.path!r})"
        if not self.key.labels:
            raise GraphError(
                f"Node {path!r} has no labels. Make some with {review}.{_elsewhere(run, path)} Say what is right in "
                "another way with evaluate's expected={'output': 'column'}, scorer=function, or rubric='...'."
            )
        causes = [*self.key.strays(), *self._unusable_ones(), *self.notes()]
        if self.picked:
            causes += [
                f"Picked, and so unlike the other rows: {count(len(self.picked), 'label')}{remark}. If a table's rows "
                "were drawn at random, say so with a column _drawn that holds 'random'."
            ]
        if self.examples:
            causes += [f"Take examples from graph.labels({path!r}, part='dev') only."]
        where = f" in its {self.part!r} part" if self.part else ""
        raise GraphError(
            f"Too few labels for a figure: {path!r} has no randomly drawn label{where} that can be scored. "
            f"{' '.join([*causes, f'Draw some with {review}.'])}"
        )

    def doubts(self) -> Iterator[str]:
        """Reasons why the figure may mislead."""
        yield from self.key.strays()
        yield from self._unusable_ones()
        if len(self.drawn) < FEW:
            yield (
                f"Too few labels for a firm figure: it rests on {count(len(self.drawn), 'randomly drawn row')}. "
                f"Quote its interval, or label more with run.review({self.cases.path!r}, rows=...)."
            )
        sizes = [label.among for label in self.drawn.values() if label.among]
        if sizes and (early := [size for size in sizes if size * _GROWN < self.population]):
            yield (
                f"The table has grown to {self.population:,} rows since {count(len(early), 'label')} of this figure "
                f"were drawn from {max(early):,} or fewer. Those say nothing of the new rows."
            )
        taken = {label.part for row in self.examples if (label := self.key.by_row[row]).draws}
        if taken & {label.part for label in self.drawn.values()}:
            yield (
                "Some of the drawn rows became examples, and are left out. If they were chosen for being hard, the "
                "rest flatter the node. Take examples only from the 'dev' labels, and score with part='test'."
            )

    def notes(self) -> Iterator[str]:
        if self.examples:
            yield f"Left out, because the node is shown them as examples: {count(len(self.examples), 'labelled row')}."
        if self.skipped:
            yield f"Left out, because the reviewer skipped them: {count(self.skipped, 'randomly drawn row')}."
        if (sample := self.cases.view.sample) and self.key.unmet:
            yield f"Left out, because this {sample} does not hold their rows: {count(self.key.unmet, 'label')}."

    @cached_property
    def population(self) -> int:
        return caveats.population(self.cases)

    def _unusable_ones(self) -> Iterator[str]:
        had = dict.fromkeys(name for label in self._unusable for name in label.outputs)
        if gone := [name for name in had if name not in self.cases.output_names]:
            path, renaming = self.cases.path, {gone[0]: self._outputs[0]}
            yield (
                f"{path!r} no longer gives {listing(gone)}, the subject of {count(len(self._unusable), 'label')}. "
                f"If it was renamed: graph.add_labels({path!r}, graph.labels({path!r}).rename(columns={renaming}))."
            )


def _elsewhere(run: Viewable, path: str) -> str:
    """Where the labels may be, if the node or the graph had another name."""
    name, paths = run.graph.workflow.name, {each for each, _, _ in run.view.plan.walk()}
    for owner in stored.owners():
        if (owner.graph == name and owner.node not in paths) or (owner.graph != name and owner.node == path):
            holder = "graph" if owner.graph == name else f"Graph({owner.graph!r})"
            return (
                f" The store has labels of {owner.node!r} in the graph {owner.graph!r}. If that is this node, bring "
                f"them: graph.add_labels({path!r}, {holder}.labels({owner.node!r}))."
            )
    return ""
