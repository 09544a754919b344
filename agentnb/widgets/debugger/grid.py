"""A table of any size. The kernel keeps it, and the browser gets a page."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import anywidget
import traitlets

from agentnb.base.markup import plain
from agentnb.base.secrets import redact
from agentnb.tables.writing import csv_bytes
from agentnb.values.types import is_missing
from agentnb.views import previews
from agentnb.views.marks import GLYPHS
from agentnb.views.paging import Pages, Query, can_fail, cell_text
from agentnb.widgets.debugger import parts

if TYPE_CHECKING:
    import pandas as pd

PAGE_ROWS = 10
MOST_COLUMNS = 100
Download = Callable[[str, Callable[[], bytes], str], None]
"""Takes a file's name, its maker, and the Python that gives its table."""


@dataclass
class Sheet:
    """A table on show. The callbacks take a row's position in it."""

    pages: Pages
    code: str
    name: str
    """Of its CSV file."""
    tag: Callable[[int], str] = lambda position: ""
    numbered: bool = False
    """Whether a position in it is what `row=` takes, and so is shown beside the index."""
    labelled: bool = True
    """Whether its index is shown. Beside a column called `row`, a mere count would be taken for that."""
    edition: Hashable = None
    """Changes when a position stops meaning the same row, so that a click that was under way is dropped."""


class Grid(anywidget.AnyWidget):
    _esm = parts.asset("grid.js") + "export default { render: ({ model, el }) => void mountGrid(model, el) };"

    page = traitlets.Dict().tag(sync=True)

    def __init__(self, download: Download, on_pick: Callable[[], None]) -> None:
        super().__init__()
        self._download, self._on_pick = download, on_pick
        self._lock = threading.RLock()
        self._sheet: Sheet | None = None
        self._query, self._first, self._edition = Query(), 0, 0
        self._positions: Sequence[int] | pd.Index[int] = ()
        self._columns: list[Any] = []
        """Those of the page on show."""
        self.picked: tuple[int, int] | None = None
        self.on_msg(lambda _, message, buffers: self.hear(message))

    def show(self, sheet: Sheet) -> None:
        """A new version of the same table keeps its page, filter and order."""
        with self._lock:
            old, self._sheet = self._sheet, sheet
            if old is None or old.code != sheet.code:
                self._query, self._first = Query(), 0
            if old is None or (old.code, old.edition) != (sheet.code, sheet.edition):
                self._edition, self.picked = self._edition + 1, None
            self._positions = sheet.pages.matching(self._query)
            self._send_page(sheet)

    def found(self) -> list[int]:
        """The positions of the rows that the filter leaves, on all pages."""
        with self._lock:
            return [int(position) for position in self._positions]

    def cell(self) -> tuple[Any, Any] | None:
        """The column and the value of the picked cell."""
        with self._lock:
            if not self._sheet or not self.picked:
                return None
            row, name = self._sheet.pages.page([self.picked[0]]), self._columns[self.picked[1]]
            column = self._column_in(row, self.picked[1])
            value = None if column is None else row.iloc[:, column].tolist()[0]
            return name, None if value is None or is_missing(value) else value

    def _column_in(self, table: pd.DataFrame, column: int) -> int | None:
        """Where another part of the table has a column of the page on show."""
        names, name = list(table.columns), self._columns[column]
        return column if names[column : column + 1] == [name] else names.index(name) if name in names else None

    def hear(self, message: dict[str, Any]) -> None:
        with self._lock:
            sheet, action = self._sheet, message["action"]
            if sheet is None:
                return
            if action == "download":
                self._download(f"{sheet.name}.csv", partial(_csv, sheet, self._positions), self.page["code"])
            elif action == "query":
                self._query, self._first = replace(self._query, **message["query"]), 0
                if (column := message["query"].get("sort")) is not None and column < len(self._columns):
                    self._query = replace(self._query, sort=self._column_in(sheet.pages.whole(), column))
                self._positions = sheet.pages.matching(self._query)
            elif action == "turn":
                self._first = message["first"]
            elif message["edition"] != self._edition:
                return
            elif action == "pick":
                self.picked = message["row"], message["column"]
            self._send_page(sheet)
        # Outside the lock, since it takes the inspector's.
        if action == "pick":
            self._on_pick()

    def _send_page(self, sheet: Sheet) -> None:
        found = len(self._positions)
        self._first = max(0, min(self._first, (found - 1) // PAGE_ROWS * PAGE_ROWS))
        positions = [int(position) for position in self._positions[self._first : self._first + PAGE_ROWS]]
        part = sheet.pages.page(positions)
        self._columns = list(part.columns)
        if self.picked and (self.picked[0] >= sheet.pages.length or self.picked[1] >= len(part.columns)):
            self.picked = None
        statuses = list(part["_status"]) if can_fail(part) else [None] * len(part)
        rows = [
            {"position": position, "cells": list(map(cell_text, cells)), "tag": sheet.tag(position)}
            | {"pictures": list(map(previews.thumbnail, cells))}
            | {"label": cell_text(label) if sheet.labelled else ""}
            | ({"status": status, "glyph": GLYPHS[status]} if isinstance(status, str) and status in GLYPHS else {})
            for position, status, (label, *cells) in zip(
                positions, statuses, part.iloc[:, :MOST_COLUMNS].itertuples(name=None), strict=True
            )
        ]
        columns = [
            {"name": plain(name), "type": str(dtype), "numeric": dtype.kind in "iuf"}
            for name, dtype in part.dtypes.iloc[:MOST_COLUMNS].items()
        ]
        self.page = {
            "edition": self._edition,
            "columns": columns,
            "hiddenColumns": len(part.columns) - len(columns),
            "rows": rows,
            "first": self._first,
            "size": PAGE_ROWS,
            "found": found,
            "total": sheet.pages.length,
            "numbered": sheet.numbered and _has_own_labels(part, positions),
            "query": asdict(self._query),
            "canFail": can_fail(part),
            "picked": self.picked,
            "code": plain(sheet.code + self._query.code(part if self._query.sort is None else sheet.pages.whole())),
        } | self._beside(positions)

    def _beside(self, positions: Sequence[int]) -> dict[str, Any]:
        """What else a page carries."""
        return {}


def _has_own_labels(part: pd.DataFrame, positions: Sequence[int]) -> bool:
    return list(map(repr, part.index.tolist())) != list(map(repr, positions))


def _csv(sheet: Sheet, found: Sequence[int] | pd.Index[int]) -> bytes:
    table = sheet.pages.page(positions := [int(position) for position in found]).copy(deep=False)
    numbers: dict[str, Any] = {"row": positions} if sheet.numbered else {}
    if sheet.numbered and _has_own_labels(table, positions) and not any(table.index.names):
        numbers["index"] = list(table.index)
    for place, (name, cells) in enumerate(numbers.items()):
        while name in table.columns or name in table.index.names:
            name = f"_{name}"
        table.insert(place, name, cells)
    return redact(csv_bytes(table).decode()).encode()
