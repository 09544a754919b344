"""Which label is for which row of a run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from agentnb.base.errors import brief
from agentnb.evaluation.cases import Cases
from agentnb.evaluation.labelling.label import Index, Label, id_of, spelt
from agentnb.evaluation.labelling.subjects import subjects_of
from agentnb.values.types import is_table, plain, rows_of, unpacked
from agentnb.views.wording import count


class AnswerKey:
    """Labels, laid against the cases of a run. Rows are positions in `cases.each`."""

    def __init__(self, cases: Cases, labels: Iterable[Label]) -> None:
        self.cases, self.labels, self.subjects = cases, list(labels), subjects_of(cases)
        index, used = Index(self.labels), Counter[int]()
        self.by_row: dict[int, Label] = {}
        """A label fits all equal rows, but is one person's one answer. It stands here only as often as it was drawn."""
        self.skipped: dict[int, Label] = {}
        """The rows that a reviewer left without an answer."""
        self._met: set[int] = set()
        for row, subject in enumerate(self.subjects if self.labels else ()):
            if not (found := index.matching(subject)):
                continue
            self._met.update(map(id, found))
            label = max(found, key=lambda each: bool(each.outputs))
            if used[id(label)] < max(label.draws, 1) and not cases.each[row].skipped:
                used[id(label)] += 1
                (self.by_row if label.outputs else self.skipped)[row] = label

    @cached_property
    def examples(self) -> set[int]:
        """The labelled rows that the node is shown, with their answers, as examples."""
        examples: Any = getattr(self.cases.node, "examples", None)
        if isinstance(examples, str):
            examples = self.cases.view.values_at(self.cases.path, self.cases.each[0].rows or None).get(examples)
        records = rows_of(examples) if is_table(examples) else plain(unpacked(examples))
        if not isinstance(records, list) or not records:
            return set()
        known: dict[tuple[str, ...], set[tuple[str, ...]]] = {}
        found = set()
        for row in self.by_row:
            read = self.subjects[row].read
            if (names := tuple(name for name in read if name in records[0])) not in known:
                known[names] = {tuple(spelt(record.get(name)) for name in names) for record in records}
            if names and tuple(spelt(read[name]) for name in names) in known[names]:
                found.add(row)
        return found

    def strays(self) -> Iterator[str]:
        """What there is to say of the labels that fit no row. In a sample, most are simply for other rows."""
        lost = [label for label in self.labels if label.outputs and id(label) not in self._met]
        keys = {id_of(subject.key): row for row, subject in enumerate(self.subjects) if lost and subject.key}
        rows = [(label, keys.get(id_of(label.key))) for label in lost]
        stale = [label for label, row in rows if row is not None and row not in self.by_row]
        gone = [label for label, row in rows if row is None]
        if stale:
            yield (
                f"{count(len(stale), 'label')} went stale: what {self.cases.path!r} reads has changed since, as for "
                f"{brief(stale[0].key, 80)}. Stale labels are kept, and not scored. Label those rows again."
            )
        if gone and not self.cases.view.sample:
            cause = "is no longer there" if gone[0].key else "is no longer there, or has changed and left it stale"
            yield (
                f"No row of {self.cases.path!r} fits {count(len(gone), 'label')}, such as the one for "
                f"{brief(gone[0].held, 80)}: its row {cause}. Such labels are kept, and not scored."
            )

    @property
    def unmet(self) -> int:
        """How many labels fit no row."""
        return sum(bool(label.outputs) and id(label) not in self._met for label in self.labels)
