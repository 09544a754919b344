"""Which of our magics a cell's text holds."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

from agentnb.base.errors import GraphError
from agentnb.magic.line import parse_line

Head = tuple[Any, ...]
"""What a statement is about, such as `("connect", "a", "b")`. It stays the same while the rest is edited."""

WHOLE_CELL: Head = ("%%",)
CELL_MAGIC = re.compile(r"(?P<above>(?:[ \t]*(?:#.*|%%(?!workflow\b).*)?\r?\n)*)%%workflow\b.*\n?")
"""Our first line, below any comments and such magics as `%%time`."""

_LINE_MAGIC = re.compile(r"^[ \t]*%workflow[ \t]+(.*)", re.MULTILINE)
_SUBJECTS = {"connect": 2, "set": 1, "tag": 1}


def statements(cell: str) -> dict[Head, str]:
    """The text of each one that declares something."""
    if CELL_MAGIC.match(cell):
        return {WHOLE_CELL: cell.replace("\r\n", "\n").strip()}
    return {head: line.strip() for line in _LINE_MAGIC.findall(cell) if (head := head_of(line))}


def head_of(text: str) -> Head | None:
    from agentnb.magic.vocabulary import COMMANDS

    with suppress(GraphError):
        line = parse_line(text.rstrip("\\\r "))
        first, *words = [word for word in line.words if word not in ("->", "→")] or ["help"]
        names = [word.partition("=")[0].rstrip(",") for word in words]
        into = [value.text for value in line.options.get("into", ())]
        if (first := first.lower()) in _SUBJECTS:
            return first, *names[: _SUBJECTS[first]], *into
        if first not in COMMANDS:
            return "node", *names[:1], *into
    return None


def with_magic_first(lines: list[str]) -> list[str]:
    """For IPython, which knows a cell magic only on the first line. Comments may stand above ours, and code may not."""
    at = next((number for number, line in enumerate(lines) if re.match(r"%%workflow\b", line)), 0)
    above = "".join(lines[:at])
    code = [line for line in lines[:at] if line.strip() and not line.lstrip().startswith("#")]
    if not code:
        return lines[at:]
    if code[0].startswith("%%") or above.count('"""') % 2 or above.count("'''") % 2:
        return lines
    message = f"%%workflow must begin its cell, and here it is on line {at + 1}. Put what is above it in another cell."
    return [f"raise __import__('agentnb').GraphError({message!r})\n"]
