"""The sets of examples that a search tries, and keeping each row's own answer from it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import chain, zip_longest
from typing import Any

from agentnb.base.errors import NodeError
from agentnb.evaluation.improvement.task import Known, Record, Task, item_of, rows_in
from agentnb.evaluation.labelling.label import id_of
from agentnb.nodes.llm import LLM
from agentnb.spec import tags
from agentnb.spec.node import ITEM
from agentnb.views.wording import count

_NEAREST = (8, 4)
_FEWEST_FIXED, _MOST_FIXED = 8, 32


class Pool:
    """The rows of `dev`, as examples."""

    def __init__(self, task: Task, replies: Mapping[Known, Record]) -> None:
        """An example needs every output. Those that nobody labelled come from `replies`, where the model was right."""
        self._task, names = task, task.node.shape.names if task.node.shape else []
        answers = ((row, replies.get(row, {}) | row.outputs) for row in task.dev)
        self._records = {
            row: self._record(row, {name: answer[name] for name in names})
            for row, answer in answers
            if answer.keys() >= set(names) and self._can_be_asked(row)
        }

    def _can_be_asked(self, row: Known) -> bool:
        """One example with a gap where the prompt needs a value would fail every row."""
        try:
            tags.prompt(self._task.node.prompt, self._task.values | {ITEM: item_of(row.inputs)})
        except NodeError:
            return False
        return True

    def _record(self, row: Known, outputs: Record) -> Record:
        # Beside the row's own columns, the answer would be printed with them, or take the place of one.
        is_whole = self._task.node.fields_read(ITEM) is None and row.inputs.keys() != {ITEM}
        clashes = row.inputs.keys() & {*outputs, *self._task.values}
        return ({ITEM: row.inputs} if is_whole or clashes else row.inputs) | outputs

    def variants(self) -> Iterator[tuple[str, LLM]]:
        """The node with each choice of examples, the most promising first."""
        task, node = self._task, self._task.node
        own = [each for each, row in zip(task.examples, rows_in(task.examples, task.dev), strict=True) if not row]
        every, spread = [*own, *self._records.values()], self._spread()
        nearest = [
            (f"the nearest {k} of {count(len(every), 'example')}", node.replace(examples=every, nearest=k))
            for k in _NEAREST
            if len(every) > k
        ]
        least = max(len(set(map(self._answer, spread))), _FEWEST_FIXED)
        # At most half, so that each has a stand-in.
        sizes = dict.fromkeys(min(size, _MOST_FIXED, len(spread) // 2) for size in (least, 2 * least))
        kept = [] if node.nearest else own
        sets = ([*kept, *(self._records[row] for row in spread[:size])] for size in sizes if size)
        fixed = [(count(len(each), "example"), node.replace(examples=each, nearest=None)) for each in sets]
        return filter(None, chain.from_iterable(zip_longest(nearest, fixed)))

    def _spread(self) -> list[Known]:
        """One row of each answer, the commonest first, then another of each."""
        by_answer: dict[str, list[Known]] = {}
        for row in self._records:
            by_answer.setdefault(self._answer(row), []).append(row)
        groups = sorted(by_answer.values(), key=len, reverse=True)
        return [row for turn in zip_longest(*groups) for row in turn if row]

    def _answer(self, row: Known) -> str:
        return id_of(self._task.answer(row))

    def fairly(self, node: LLM, rows: list[Known]) -> Iterator[tuple[LLM, list[Known]]]:
        """How to ask about `rows`. Those among the fixed examples get other rows of the same answers in their place."""
        examples: list[Any] = self._task.examples if isinstance(node.examples, str) else node.examples or []
        shown = [None] * len(examples) if node.nearest else rows_in(examples, self._task.dev)
        own = set(shown)
        if others := [row for row in rows if row not in own]:
            yield node, others
        if len(others) < len(rows):
            spare, swapped = [row for row in self._records if row not in own], []
            for example, row in zip(examples, shown, strict=True):
                if not row:
                    swapped.append(example)
                elif twin := next((each for each in spare if self._answer(each) == self._answer(row)), None):
                    spare.remove(twin)
                    swapped.append(self._records[twin])
            yield node.replace(examples=swapped or None), [row for row in rows if row in own]
