"""What a reader gives."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

BREAK = "\f"
"""Parts the pages of a text, and stands nowhere else in it."""
CELL_BREAK = " | "
_WIDEST = 100


class Page(NamedTuple):
    text: str
    is_scan: bool = False
    """Its words, if it has any, are in a picture."""
    doubt: str = ""
    """What the user should be told of how it was read."""


class Outline(NamedTuple):
    """What is known of a file without reading its text."""

    kind: str
    pages: int
    pixels: int = 0
    """Of an image's largest page."""
    characters: int = 0
    """Of the fullest of a PDF's first pages."""


def span(written: str | None) -> int:
    """How many rows or columns a merged cell covers."""
    return min(max(int(written), 1), _WIDEST) if written and written.isdecimal() else 1


def table_row(cells: Iterable[str]) -> str:
    """On one line. An empty cell keeps its place, so that the others stay under their headings."""
    texts = [" ".join(cell.split()) for cell in cells]
    return CELL_BREAK.join(texts).strip() if any(texts) else ""
