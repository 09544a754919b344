"""What can be learnt of a notebook's cells from outside the kernel: which were deleted, and what is saved."""

from __future__ import annotations

import json
import os
import time
from datetime import datetime
from functools import lru_cache
from typing import Any

from agentnb.base import notebook
from agentnb.magic.statements import statements

_IN_TRANSIT = 1.0
"""Seconds that a reply may take to reach the browser."""


class Deletions:
    """JupyterLab names the deleted cells in every request, until one of those is answered.

    It also names a cell that was pasted back. If that one runs, the requests that wait behind it are out of date.
    """

    def __init__(self) -> None:
        self._clock_ahead = float("inf")
        """The kernel's of the browser's: the least that a request has seemed to wait."""
        self._back: dict[str, float] = {}
        """When each cell that ran while named as deleted had finished."""

    def told_by(self, request: dict[str, Any], running: str | None) -> list[str]:
        date, now = request.get("header", {}).get("date"), time.time()
        sent = date.timestamp() if isinstance(date, datetime) else now
        self._clock_ahead = min(self._clock_ahead, now - sent)
        named = request.get("metadata", {}).get("deletedCells") or ()
        sent += self._clock_ahead - _IN_TRANSIT
        self._back = {cell: ran for cell, ran in self._back.items() if cell in named and sent < ran}
        if running and running in named:
            self._back[running] = now
        return [cell for cell in named if cell not in self._back]

    def finished(self, cell: str | None) -> None:
        if cell in self._back:
            self._back[cell] = time.time()


def saved_version() -> tuple[str, int] | None:
    """Changes whenever the notebook is saved."""
    try:
        return (path, os.stat(path).st_mtime_ns) if (path := notebook.file()) else None
    except OSError:
        return None


@lru_cache(maxsize=1)
def saved_statements(version: tuple[str, int]) -> set[str] | None:
    """`None` if the file cannot be read, as while it is being written."""
    try:
        with open(version[0], encoding="utf-8") as file:
            sources = ["".join(cell["source"]) for cell in json.load(file)["cells"] if cell["cell_type"] == "code"]
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return {text for source in sources for text in statements(source).values()}
