"""What the command prints, and the statuses with which it ends."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any, TextIO

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Exit(IntEnum):
    COMPLETED = 0
    FAILED = 1
    BAD_CALL = 2
    PAUSED = 3
    LOCKED = 4
    INTERRUPTED = 130
    TERMINATED = 143


def say(text: str) -> None:
    """A message for the person. Standard output holds only results."""
    write(text, sys.stderr)


def write(text: str, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    if stream.isatty():  # A model's or a file's text must not drive the terminal.
        text = _CONTROL.sub(lambda found: repr(found[0])[1:-1], text.replace("\r\n", "\n"))
    print(text.removesuffix("\n"), file=stream, flush=True)


def write_json(data: Any) -> None:
    write(json.dumps(data, indent=2, ensure_ascii=sys.stdout.encoding.lower() != "utf-8"))


def columns(rows: Iterable[Sequence[object]]) -> str:
    texts = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in texts)
