"""Items in portions that each fit one prompt. Sizes are those of the rendered text, so what it leaves out is free."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from agentnb.base.errors import NodeError, brief
from agentnb.templates import file_marks
from agentnb.values.files import File
from agentnb.values.passages import Indivisible, beginning, pieces
from agentnb.values.types import Row


class Texts(tuple[str, ...]):
    """Prints as one text, and loops as a list."""

    def __str__(self) -> str:
        return "\n\n".join(self)


class Portions:
    """`render` gives the prompt for some items, which `hold` makes into what the template sees."""

    def __init__(self, render: Callable[[Any], str], hold: Callable[[list[Any]], Any], size: int) -> None:
        self._render, self._hold, self.size = render, hold, size

    def prompt(self, items: list[Any]) -> str:
        return self._render(self._hold(items))

    def length(self, items: list[Any]) -> int:
        """How many characters they add to the prompt."""
        return len(self.prompt(items)) - self._own_length

    @cached_property
    def _own_length(self) -> int:
        """Without even a table's header. If the prompt needs a first item, its own words count as the items'."""
        for nothing in (Texts(), self._hold([])):
            with suppress(NodeError):
                return len(self._render(nothing))
        return 0

    def of(self, items: list[Any]) -> Iterator[list[Any]]:
        """In order, each as full as it can be, so that more items at the end change only the last."""
        start, count = 0, 1
        while start < len(items):
            if count := self._most(items, start, count):
                yield items[start : start + count]
            else:
                yield from ([piece] for piece in self.pieces(items[start]))
            start += (count := max(count, 1))

    def _most(self, items: list[Any], start: int, guess: int) -> int:
        """Searches outward from `guess`, since one portion is much like the last."""

        def length(count: int) -> int:
            return self.length(items[start : start + count])

        fits, too_many, step = 0, len(items) - start + 1, 1
        count = min(guess, too_many - 1)
        while fits < count < too_many:
            if length(count) <= self.size:
                fits, count = count, count + step
            else:
                too_many, count = count, count - step
            step *= 2
        return fits + bisect_right(range(fits + 1, too_many), self.size, key=length)

    def pieces(self, item: Any) -> list[Any]:
        try:
            return list(pieces(item, self._length_of_one, self.size))
        except Indivisible:
            raise self._no_room(item) from None

    def beginning(self, item: Any, size: int) -> Any:
        try:
            return beginning(item, self._length_of_one, size)
        except Indivisible:
            raise self._no_room(item) from None

    def _length_of_one(self, item: Any) -> int:
        return self.length([item])

    def _no_room(self, item: Any) -> NodeError:
        return NodeError(
            f"size={self.size:,} is too small for {brief(repr(item), 60)}, which takes {self.length([item]):,} "
            "characters of the prompt and cannot be cut short enough. Raise size."
        )

    def without_gaps(self, items: list[Any]) -> list[Any]:
        """Those that are there, and have every cell that the prompt prints."""
        harmless: set[tuple[Any, ...]] = {()}

        def is_whole(item: Any) -> bool:
            empty = tuple(name for name, cell in item.items() if cell is None) if isinstance(item, Row) else ()
            if empty not in harmless:
                try:
                    self.prompt([item])
                except NodeError:
                    return not self._can_print([Row(item | dict.fromkeys(empty, ""))])
                harmless.add(empty)
            return item is not None

        return list(filter(is_whole, items))

    def prints_files(self, items: list[Any]) -> bool:
        """Whether the first item that holds a file adds that to the prompt."""
        for item in items:
            own = [each for each in (item.values() if isinstance(item, dict) else [item]) if isinstance(each, File)]
            if own:
                return any(part in own for part in file_marks.parts_of(self.prompt([item])))
        return False

    def _can_print(self, items: list[Any]) -> bool:
        try:
            return self.length(items) > 0
        except NodeError:
            return False
