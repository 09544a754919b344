"""Items in portions that each fit one prompt. Sizes are those of the rendered text, so what it leaves out is free."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from agentnb.base.errors import NodeError, brief
from agentnb.templates import file_marks
from agentnb.values.excerpts import Excerpt, files_in, with_excerpts
from agentnb.values.files import File
from agentnb.values.passages import Indivisible, pieces
from agentnb.values.types import Row

PICTURE = 5000
"""How many characters an attached picture or page counts as."""


class Texts(tuple[Any, ...]):
    """Prints as one text, and loops as a list."""

    def __str__(self) -> str:
        return "\n\n".join(map(str, self))


class Portions:
    """`render` gives the prompt for some items, which `hold` makes into what the template sees."""

    def __init__(self, render: Callable[[Any], str], hold: Callable[[list[Any]], Any], size: int) -> None:
        self._render, self._hold, self.size = render, hold, size

    def prompt(self, items: list[Any]) -> str:
        return self._render(self._hold(items))

    def length(self, items: list[Any]) -> int:
        """How many characters they add to the prompt."""
        return _length(self.prompt(items)) - self._own_length

    @cached_property
    def _own_length(self) -> int:
        """Without even a table's header. If the prompt needs a first item, its own words count as the items'."""
        for nothing in (Texts(), self._hold([])):
            with suppress(NodeError):
                return _length(self._render(nothing))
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
            return list(pieces(item, lambda piece: self.length([piece]), self.size))
        except Indivisible:
            pictures = f" A picture or a page counts as {PICTURE:,}." * bool(self.files_printed(item))
            raise NodeError(
                f"size={self.size:,} is too small for {brief(repr(item), 60)}, which takes {self.length([item]):,} "
                f"characters of the prompt and cannot be cut short enough.{pictures} Raise size."
            ) from None

    def without_gaps(self, items: list[Any]) -> list[Any]:
        """Those that are there, and have every cell that the prompt prints."""
        harmless: set[tuple[Any, ...]] = {()}
        rows = (item for item in items if isinstance(item, Row))
        usual = {name: cell for row in rows for name, cell in row.items() if cell is not None}

        def is_whole(item: Any) -> bool:
            empty = tuple(name for name, cell in item.items() if cell is None) if isinstance(item, Row) else ()
            if empty not in harmless:
                if not self._can_print(item):  # If filling its cells does not help, the fault is the prompt's.
                    return not self._can_print(Row(item | {name: usual.get(name, "") for name in empty}))
                harmless.add(empty)
            return item is not None

        return list(filter(is_whole, items))

    def _can_print(self, item: Any) -> bool:
        try:
            self.prompt([item])
        except NodeError:
            return False
        return True

    def files_printed(self, item: Any) -> list[File]:
        """Those of its own that it adds to the prompt."""
        if not (own := list(files_in(item))):
            return []
        printed = {part.path for part in file_marks.parts_of(self.prompt([item])) if isinstance(part, File)}
        return [file for file in own if file.path in printed]

    def without_repeats(self, item: Any) -> Any:
        """A row of a Files node holds its document twice. If the prompt prints its `text`, `file` is only a path."""
        file, text = (item.get("file"), item.get("text")) if isinstance(item, Row) else (None, None)
        if not isinstance(file, File) or not text or file not in self.files_printed(item):
            return item
        is_repeated = self.prompt([item]) != self.prompt([Row(item | {"text": ""})])
        return with_excerpts(item, {file: Excerpt(file, file.path)}) if is_repeated else item


def _length(prompt: str) -> int:
    return sum(len(part) if isinstance(part, str) else PICTURE for part in file_marks.parts_of(prompt))
