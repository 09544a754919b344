"""The cells of a text file or a sheet, before anything is known of their meaning."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Texts = Any
"""An Arrow array of `TEXT`, whole or in chunks, in which an empty cell is null. pyarrow has no types to offer."""

# Among numbers or dates these are gaps. Among words they are words: NA is also Namibia.
GAPS = ["NA", "N/A", "n/a", "na", "n.a.", "NaN", "nan", "NaT", "<NA>", "null", "NULL", "None", r"\N", "-", "–", "—"]
GAPS += ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"]
_SPACES = " \t\xa0\u202f"
TEXT = pa.large_string()

T = TypeVar("T")
U = TypeVar("U")
_WORTH_THREADS = 100_000


class Grid(ABC):
    """`lengths` counts each row's cells. `place` names a row, by position, as the user would look for it."""

    def __init__(self, lengths: Any, place: Callable[[int], int], unit: str) -> None:
        self.lengths, self._place, self.unit = lengths, place, unit

    def __len__(self) -> int:
        return len(self.lengths)

    def number(self, row: int) -> int:
        return int(self._place(row))

    def place(self, row: int) -> str:
        return f"{self.unit} {self.number(row)}"

    @abstractmethod
    def filled(self, beyond: int = 0) -> Any:
        """For each row, how many of its cells hold something, leaving out the first `beyond`."""

    @abstractmethod
    def row(self, row: int) -> list[str]: ...

    @abstractmethod
    def column(self, position: int, rows: Any) -> Texts:
        """`rows` are in ascending order."""

    def is_tidy(self, position: int) -> bool:
        """Whether a column is known to be as `tidy` says."""
        return False


class Rows(Grid):
    """Rows of any length."""

    def __init__(self, rows: Iterable[list[str]], place: Callable[[int], int], unit: str) -> None:
        # In batches, so that a million rows are never Python objects all at once.
        rows, kind = iter(rows), pa.large_list(TEXT)
        batches = [pa.array(batch, kind) for batch in iter(lambda: list(islice(rows, 500)), [])]
        whole = pa.chunked_array(batches, kind).combine_chunks()
        super().__init__(np.diff(whole.offsets.to_numpy()), place, unit)
        self._starts, self._cells = whole.offsets.to_numpy()[:-1], whole.flatten()
        self._filled_before = np.r_[0, np.cumsum(_written(self._cells))]

    def filled(self, beyond: int = 0) -> Any:
        ends = self._starts + self.lengths
        return self._filled_before[ends] - self._filled_before[np.minimum(self._starts + beyond, ends)]

    def row(self, row: int) -> list[str]:
        return [cell.strip() for cell in self._cells.slice(self._starts[row], self.lengths[row]).to_pylist()]

    def column(self, position: int, rows: Any) -> Texts:
        return self._cells.take(pa.array(self._starts[rows] + position, mask=self.lengths[rows] <= position))


class Rectangle(Grid):
    """Lines of one length, kept by column."""

    def __init__(self, columns: list[Texts], tidy: list[bool], place: Callable[[int], int]) -> None:
        super().__init__(np.broadcast_to(len(columns), len(columns[0])), place, "line")
        self._columns, self._tidy = columns, tidy
        self._written = np.array(at_once(lambda pair: _written(*pair), zip(columns, tidy, strict=True)))

    def is_tidy(self, position: int) -> bool:
        return self._tidy[position]

    def filled(self, beyond: int = 0) -> Any:
        return self._written[beyond:].sum(axis=0, dtype=np.min_scalar_type(len(self._columns)))

    def row(self, row: int) -> list[str]:
        return [cells[row].as_py().strip() for cells in self._columns]

    def column(self, position: int, rows: Any) -> Texts:
        cells = self._columns[position]
        if not len(rows):
            return cells[:0]
        return cells.slice(rows[0], len(rows)) if rows[-1] - rows[0] < len(rows) else cells.take(rows)


@dataclass(frozen=True)
class Column:
    name: str
    cells: Texts
    place: Callable[[int], str]
    longer_header: list[int] = field(default_factory=list)
    """The `header` option that would make its first cell part of its name."""
    is_tidy: bool = False

    @cached_property
    def shapes(self) -> Texts:
        """Its distinct cells once every digit but 0 is 1. A million numbers have few, and a spelling shows in them."""
        chunks = []
        for chunk, data in _buffers(self.cells):
            above_one = data - np.uint8(ord("1"))  # A lower byte wraps round to a high one.
            buffers = [*chunk.buffers()[:2], pa.py_buffer(data - above_one * (above_one < 9))]
            chunks.append(pa.Array.from_buffers(TEXT, len(chunk), buffers, offset=chunk.offset))
        return pa.chunked_array(chunks, TEXT).unique()

    def is_shaped(self, pattern: str) -> bool:
        """`every`, for a pattern that tells no digits apart but 0."""
        return every(self.cells[:50], pattern) and every(self.shapes, pattern)

    def first(self, chosen: Any) -> str:
        """The first of the `chosen` cells, and where it is, for a message."""
        row = pc.index(chosen, True).as_py()
        return f"{self.cells[row].as_py()[:40]!r} ({self.place(row)})"


def matches(cells: Texts, pattern: str) -> Any:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def _top_first(cells: Texts) -> list[Texts]:
    """A look at the top spares reading the rest of most columns."""
    return [cells[:50], cells] if len(cells) > 1000 else [cells]


def every(cells: Texts, pattern: str) -> bool:
    """Whether all that is not a gap matches."""
    return all(pc.all(matches(part, pattern), min_count=0).as_py() for part in _top_first(cells))


def some(cells: Texts, pattern: str) -> bool:
    """Whether `pattern` is found anywhere in any cell."""
    return any(pc.any(pc.match_substring_regex(part, pattern), min_count=0).as_py() for part in _top_first(cells))


def blank(cells: Texts, chosen: Any) -> Texts:
    # With one null in place of an array of them, pyarrow 23 garbles the texts of a slice.
    return pc.if_else(chosen, pa.nulls(len(cells), cells.type), cells) if pc.any(chosen).as_py() else cells


def _buffers(cells: Texts) -> Iterator[tuple[Texts, Any]]:
    """Each chunk, and the bytes in which its cells lie."""
    for chunk in getattr(cells, "chunks", [cells]):
        yield chunk, np.frombuffer(chunk.buffers()[2] or b"\0", np.uint8)


def at_once(function: Callable[[T], U], parts: Iterable[T]) -> list[U]:
    """`map`, on every core, for work in Arrow or NumPy."""
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(function, parts))


def cast(cells: Texts, kind: pa.DataType) -> Any:
    if len(cells) < _WORTH_THREADS:
        return cells.cast(kind)
    return pa.chunked_array(at_once(lambda chunk: chunk.cast(kind), getattr(cells, "chunks", [cells])), kind)


def highest_byte(cells: Texts) -> int:
    """No cell has a higher one. This is quick to find, and rules out a search."""
    return max((int(data.max()) for _, data in _buffers(cells)), default=0)


def tidy(cells: Texts) -> bool:
    """Whether no cell can have a space at either end, or an apostrophe in front. Only those bytes are looked at."""
    for chunk, data in _buffers(cells):
        if data.view(np.int8).min() > ord("'"):  # Plain ASCII, without either.
            continue
        offsets = np.frombuffer(chunk.buffers()[1], np.int64)[chunk.offset : chunk.offset + len(chunk) + 1]
        first, last = (data.take(places, mode="clip").tobytes() for places in (offsets[:-1], offsets[1:] - 1))
        if b"'" in first or any(space[0] in first or space[-1] in last for space in map(str.encode, _SPACES)):
            return False
    return True


def trimmed(cells: Texts) -> Texts:
    """Without the spaces round each cell, unless it has several lines, whose indents belong together."""
    return pc.if_else(pc.match_substring(cells, "\n"), cells, pc.utf8_trim(cells, _SPACES))


def _written(cells: Texts, is_tidy: bool = False) -> Any:
    return pc.binary_length(cells if is_tidy else pc.utf8_trim(cells, _SPACES)).to_numpy() > 0
