"""Cutting what is too long, at the places where a reader would."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from agentnb.values.excerpts import Excerpt

# After a paragraph, a sentence, a line, a word. Text from a PDF has a line break in the middle of most sentences.
_BREAKS = [
    re.compile(each) for each in (r"\n[^\S\n]*\n\s*|\f", r"[.!?…।؟][\"'”’)]*\s+|[。！？]\s*", r"\n", r"\s+|[，、]")
]
_WORD = re.compile(r"(?<=\s)\S")

Length = Callable[[Any], int]


class Indivisible(ValueError):
    """No piece of a value is short enough."""


def spans(text: str, size: int, overlap: int = 0) -> Iterator[tuple[int, int]]:
    """The start and end of each passage. They cover the text, and none depends on what comes after its own reach."""
    start = 0
    while len(text) - start > size:
        end = _last_break(text, start + (size + overlap) // 2 + 1, start + size)
        yield start, end
        start = word.start() if (word := _WORD.search(text, end - overlap, end)) else end - overlap
    if text:
        yield start, len(text)


def _last_break(text: str, earliest: int, latest: int) -> int:
    for pattern in _BREAKS:
        if ends := [found.end() for found in pattern.finditer(text, earliest - 1, latest)]:
            return ends[-1]
    return next((at for at in range(latest, earliest - 1, -1) if not _belong_together(text[at - 1], text[at])), latest)


def _belong_together(one: str, two: str) -> bool:
    return unicodedata.category(two)[0] == "M" or "\u200d" in (one, two)


def pieces(value: Any, length: Length, size: int) -> Iterator[Any]:
    """A text, list, record or excerpt as several of its kind, none with a `length` over `size`.

    Each piece of a record has a part of one long field, and all of the short ones.
    """
    if (whole := length(value)) <= size:
        yield value
    elif isinstance(value, dict):
        rest, long = _long_fields(value, length, size)
        for name in long:
            parts = pieces(value[name], _as_field(rest, name, length), size)
            yield from (type(value)(rest | {name: part}) for part in parts)
    elif isinstance(value, Excerpt):
        cut = partial(Excerpt, value)
        yield from map(cut, pieces(value.parts, lambda parts: length(cut(parts)), size))
    elif isinstance(value, list) and len(value) == 1:
        yield from ([part] for part in pieces(value[0], lambda part: length([part]), size))
    elif isinstance(value, str | list) and len(value) > 1 and (empty := length(value[:0])) < size:
        most = max(len(value) * (size - empty) // (whole - empty), 1)
        evenly = ((at, at + most) for at in range(0, len(value), most))
        for start, end in spans(value, most) if isinstance(value, str) else evenly:
            yield from pieces(value[start:end], length, size)
    else:
        raise Indivisible


def _long_fields(record: dict[Any, Any], length: Length, size: int) -> tuple[dict[Any, Any], list[Any]]:
    """`record` with its long fields empty, and their names. The others take at most half of the room."""
    empty = {name: part[:0] for name, part in record.items() if isinstance(part, str | list)}
    empty |= {name: Excerpt(part, "") for name, part in record.items() if isinstance(part, Excerpt)}
    least = length(bare := type(record)(record | empty))
    if not empty or least >= size:
        raise Indivisible
    short = least + (size - least) / (2 * len(empty))
    if not (long := [name for name in empty if _as_field(bare, name, length)(record[name]) > short]):
        raise Indivisible
    return type(record)(record | {name: empty[name] for name in long}), long


def _as_field(record: dict[Any, Any], name: Any, length: Length) -> Length:
    return lambda part: length(type(record)(record | {name: part}))
