"""A table filtered and sorted for viewing, with the line of Python that does the same."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from agentnb.base.markup import plain
from agentnb.values.types import is_missing, is_series, is_table
from agentnb.views.wording import count

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")
LONGEST_CELL = 160
LONGEST_TEXT = 200_000
READ_AT_ONCE = 2000


class Pages:
    """A table that is read a page at a time, and whole only to search or sort it."""

    def __init__(
        self,
        length: int,
        read: Callable[[Sequence[int]], pd.DataFrame],
        failed: Callable[[], Sequence[int]] | None = None,
    ) -> None:
        self.length, self._read, self.failed = length, read, failed
        # A page lacks the columns that only other rows have, so a small table is better read at once.
        self._whole = read(range(length)) if length <= READ_AT_ONCE else None

    @classmethod
    def of(cls, table: pd.DataFrame) -> Pages:
        pages = cls(len(table), lambda positions: table)
        pages._whole = table
        return pages

    @classmethod
    def of_each(cls, things: Sequence[T], table: Callable[[list[T]], pd.DataFrame]) -> Pages:
        """With a row for each of `things`."""
        return cls(len(things), lambda positions: table([things[at] for at in positions]).set_axis(list(positions)))

    def whole(self) -> pd.DataFrame:
        if self._whole is None:
            self._whole = self._read(range(self.length))
        return self._whole

    def page(self, positions: Sequence[int]) -> pd.DataFrame:
        return self._read(positions) if self._whole is None else self._whole.iloc[list(positions)]

    def matching(self, query: Query) -> Sequence[int] | pd.Index[int]:
        if query.text or query.sort is not None or (query.failed_only and not self.failed):
            return query.positions(self.whole())
        return self.failed() if query.failed_only and self.failed else range(self.length)


@dataclass(frozen=True)
class Query:
    text: str = ""
    """Keeps the rows in which some cell holds this, in any case."""
    failed_only: bool = False
    sort: int | None = None
    """A column's position."""
    descending: bool = False

    def positions(self, table: pd.DataFrame) -> pd.Index[int]:
        """Which rows of `table` are on view, in order."""
        view = table.reset_index(drop=True)
        if self.failed_only and can_fail(table):
            view = view.query("_status == 'failed'")
        if self.text and len(view):
            found = view.astype(str).apply(lambda column: column.str.contains(self.text, case=False, regex=False))
            view = view[found.any(axis=1)]
        if self.sort is None or self.sort >= len(table.columns):
            return view.index
        column = view.iloc[:, self.sort]
        column = column.astype(str) if _sorts_as_text(table.iloc[:, self.sort]) else column
        return column.sort_values(ascending=not self.descending, kind="stable").index

    def code(self, table: pd.DataFrame) -> str:
        """What to write after `table` for the same rows."""
        code = ""
        if self.failed_only and can_fail(table):
            code += """.query("_status == 'failed'")"""
        if self.text:
            holds = f"c.str.contains({literal(self.text)}, case=False, regex=False)"
            code += f".loc[lambda t: t.astype(str).apply(lambda c: {holds}).any(axis=1)]"
        if self.sort is None or self.sort >= len(table.columns):
            return code
        options = ["ascending=False"] * self.descending + ['kind="stable"']
        options += ["key=lambda c: c.astype(str)"] * _sorts_as_text(table.iloc[:, self.sort])
        name = table.columns[self.sort]
        if isinstance(name, str) and [*table.columns, *table.index.names].count(name) == 1:
            return f"{code}.sort_values({literal(name)}, {', '.join(options)})"
        order = f"t.iloc[:, {self.sort}].reset_index(drop=True).sort_values({', '.join(options)}).index"
        return f"{code}.iloc[lambda t: {order}]"


def can_fail(table: pd.DataFrame) -> bool:
    return list(table.columns).count("_status") == 1


def _sorts_as_text(column: pd.Series[Any]) -> bool:
    from pandas.api.types import infer_dtype

    return column.dtype == object and infer_dtype(column).startswith(("mixed", "unknown"))


def literal(value: Any) -> str:
    """Text or a position, as a person would type it in Python."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def cell_text(value: Any) -> str | None:
    """A cell on one line. `None` is a gap."""
    if value is None or is_missing(value):
        return None
    if is_table(value):
        return f"{count(len(value), 'row')} × {count(len(value.columns), 'column')}"
    if isinstance(value, float):
        return f"{value:.12g}" if abs(value) >= 1e4 else f"{value:.6g}"
    shown = _json(value[:LONGEST_CELL] if isinstance(value, list) else value, None)
    # Secrets are masked before the cut, which could leave half of one.
    text = " ".join(plain(shown[:LONGEST_TEXT])[: LONGEST_CELL * 4].split())
    return text if len(text) <= LONGEST_CELL else text[: LONGEST_CELL - 1] + "…"


def whole_text(value: Any) -> str:
    if is_table(value) or is_series(value):
        return plain(value.to_string(max_rows=60))
    text = plain(_json(value, 2))
    rest = len(text) - LONGEST_TEXT
    return text if rest <= 0 else f"{text[:LONGEST_TEXT]}\n… and {count(rest, 'more character')}"


def _json(value: Any, indent: int | None) -> str:
    if isinstance(value, dict | list):
        try:
            return json.dumps(value, ensure_ascii=False, indent=indent, default=str)
        except (TypeError, ValueError):  # Keys that JSON has not, or a list that holds itself.
            pass
    return str(value)
