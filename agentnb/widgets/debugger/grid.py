"""A table of any size. The kernel keeps it, and the browser gets a page."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import anywidget
import traitlets

from agentnb.spec.secrets import redact
from agentnb.tables.writing import csv_bytes
from agentnb.views.marks import GLYPHS
from agentnb.views.markup import plain
from agentnb.views.paging import Query, can_fail, cell_text
from agentnb.widgets.debugger import parts

if TYPE_CHECKING:
    import pandas as pd

PAGE_ROWS = 10
MOST_COLUMNS = 100


@dataclass
class Sheet:
    """A table on show. The callbacks take a row's position in it."""

    table: pd.DataFrame
    code: str
    name: str
    """Of its CSV file."""
    actions: dict[str, Callable[[int], None]] = field(default_factory=dict)
    """Buttons on each row."""
    tag: Callable[[int], str] = lambda position: ""
    edition: Hashable = None
    """Changes when a position stops meaning the same row, so that a click that was under way is dropped."""


class Grid(anywidget.AnyWidget):
    _esm = parts.asset("grid.js")

    page = traitlets.Dict().tag(sync=True)

    def __init__(self, download: Callable[[str, Callable[[], bytes]], None], on_pick: Callable[[], None]) -> None:
        super().__init__()
        self._download, self._on_pick = download, on_pick
        self._lock = threading.RLock()
        self._sheet: Sheet | None = None
        self._query, self._first, self._edition = Query(), 0, 0
        self._positions: Sequence[int] | pd.Index[int] = ()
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
            if self.picked and (self.picked[0] >= len(sheet.table) or self.picked[1] >= len(sheet.table.columns)):
                self.picked = None
            self._positions = self._query.positions(sheet.table)
            self._send_page(sheet)

    def hear(self, message: dict[str, Any]) -> None:
        with self._lock:
            sheet, action = self._sheet, message["action"]
            if sheet is None:
                return
            if action == "download":
                self._download(f"{sheet.name}.csv", partial(_csv, sheet.table, list(self._positions)))
            elif action == "query":
                self._query, self._first = replace(self._query, **message["query"]), 0
                self._positions = self._query.positions(sheet.table)
            elif action == "turn":
                self._first = message["first"]
            elif message["edition"] != self._edition:
                return
            elif action == "pick":
                self.picked = message["row"], message["column"]
            self._send_page(sheet)
        # Outside the lock, since these take the inspector's.
        if action == "pick":
            self._on_pick()
        elif action in sheet.actions:
            sheet.actions[action](message["row"])

    def _send_page(self, sheet: Sheet) -> None:
        table, found = sheet.table, len(self._positions)
        self._first = max(0, min(self._first, (found - 1) // PAGE_ROWS * PAGE_ROWS))
        positions = [int(position) for position in self._positions[self._first : self._first + PAGE_ROWS]]
        part = table.iloc[positions]
        statuses = list(part["_status"]) if can_fail(table) else [None] * len(part)
        rows = [
            {"position": position, "label": cell_text(label), "cells": list(map(cell_text, cells))}
            | {"tag": sheet.tag(position)}
            | ({"status": status, "glyph": GLYPHS[status]} if isinstance(status, str) and status in GLYPHS else {})
            for position, status, (label, *cells) in zip(
                positions, statuses, part.iloc[:, :MOST_COLUMNS].itertuples(name=None), strict=True
            )
        ]
        columns = [
            {"name": plain(name), "type": str(dtype), "numeric": dtype.kind in "iuf"}
            for name, dtype in table.dtypes.iloc[:MOST_COLUMNS].items()
        ]
        self.page = {
            "edition": self._edition,
            "columns": columns,
            "hiddenColumns": len(table.columns) - len(columns),
            "rows": rows,
            "first": self._first,
            "size": PAGE_ROWS,
            "found": found,
            "total": len(table),
            "query": asdict(self._query),
            "canFail": can_fail(table),
            "picked": self.picked,
            "actions": list(sheet.actions),
            "code": plain(sheet.code + self._query.code(table)),
        }


def _csv(table: pd.DataFrame, positions: list[int]) -> bytes:
    return redact(csv_bytes(table.iloc[positions]).decode()).encode()
