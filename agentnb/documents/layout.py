"""From pieces of text with their places on a page to lines, in which a label stands beside its value."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from statistics import median
from typing import NamedTuple

_GAP = 0.8
"""In heights of the text. Words that are further apart belong to different cells."""
_PROSE_LINES = _PROSE_WORDS = 5


class Piece(NamedTuple):
    """`top` is less than `bottom`."""

    text: str
    left: float
    top: float
    right: float
    bottom: float

    @property
    def middle(self) -> float:
        return (self.top + self.bottom) / 2

    @property
    def height(self) -> float:
        return self.bottom - self.top

    def is_level_with(self, other: Piece) -> bool:
        return abs(self.middle - other.middle) <= min(self.height, other.height) / 2

    def gap_to(self, other: Piece) -> float:
        """In heights of the text, on whichever side."""
        return max(other.left - self.right, self.left - other.right) / (max(self.height, other.height) or 1)


def phrases(words: Iterable[Piece]) -> list[Piece]:
    """Join the words that follow each other closely, both on the page and in the order in which it draws them."""
    found: list[list[Piece]] = []
    for word in words:
        if found and word.is_level_with(last := found[-1][-1]) and -0.3 < word.gap_to(last) < _GAP:
            found[-1].append(word)
        else:
            found.append([word])
    return [
        each[0]._replace(
            text=" ".join(word.text for word in each),
            left=min(each[0].left, each[-1].left),
            right=max(each[0].right, each[-1].right),
        )
        for each in found
    ]


def text_of(pieces: list[Piece]) -> str:
    """`pieces` come in the order in which they were drawn. Two spaces part the cells of a line."""
    lines: list[list[Piece]] = []
    for piece, _ in sorted(_with_columns_apart(pieces), key=lambda each: (each[1], each[0].middle)):
        if lines and piece.is_level_with(lines[-1][0]):
            lines[-1].append(piece)
        else:
            lines.append([piece])
    parts = []
    for above, line in zip([None, *lines], lines, strict=False):
        if above:
            parts.append("\n\n" if line[0].top - above[0].bottom > line[0].height else "\n")
        line = sorted(line, key=lambda piece: piece.left)
        for before, piece in zip([None, *line], line, strict=False):
            parts += ["" if not before else " " if before.gap_to(piece) < _GAP else "  ", piece.text]
    return "".join(parts)


def _with_columns_apart(pieces: list[Piece]) -> Iterator[tuple[Piece, float]]:
    """Each piece, and how far down it is read. A column of prose is read after the one to its left, not across."""
    columns: list[tuple[Piece, float]] = []
    for block in _blocks(pieces):
        after = None
        if len(block) >= _PROSE_LINES and median(len(piece.text.split()) for piece in block) >= _PROSE_WORDS:
            left, right = median(piece.left for piece in block), median(piece.right for piece in block)
            column = Piece("", left, block[0].top, right, block[-1].bottom)
            beside = (end for each, end in columns if each.right < left and _overlap(each, column))
            after = max(beside, default=None)
            columns.append((column, (after or column.bottom) + 0.001))
        yield from ((piece, after or piece.middle) for piece in block)


def _blocks(pieces: list[Piece]) -> list[list[Piece]]:
    """Runs of pieces that were drawn one under the other. A table that is drawn row by row has none."""
    blocks: list[list[Piece]] = []
    for piece in pieces:
        if blocks and piece.middle > (last := blocks[-1][-1]).middle and piece.gap_to(last) < 0:
            blocks[-1].append(piece)
        else:
            blocks.append([piece])
    return blocks


def _overlap(one: Piece, two: Piece) -> bool:
    return one.top < two.bottom and two.top < one.bottom
