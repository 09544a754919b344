"""A prompt is text, so a file that it prints leaves a mark there, which is replaced when the prompt is sent.

A mark holds a number that only this process can make, so no text of a user's or a model's can stand for a file.
"""

from __future__ import annotations

import hashlib
import re
import secrets
from collections.abc import Callable
from weakref import WeakValueDictionary

from agentnb.base.errors import NodeError
from agentnb.values.files import File, printing

_MARK = re.compile(r"(⟦\d{20,40}⟧)")
_KEY = secrets.token_bytes(16)
_marked: WeakValueDictionary[str, File] = WeakValueDictionary()


def rendered(render: Callable[[], str]) -> str:
    """What `render` gives, with a mark for each file that it prints."""
    made: dict[str, File] = {}

    def mark(file: File) -> str:
        number = int.from_bytes(hashlib.blake2b(str(id(file)).encode(), key=_KEY, digest_size=16).digest())
        text = f"⟦{number:020}⟧"
        made[text] = _marked[text] = file
        return text

    token = printing.set(mark)
    try:
        prompt = render()
    finally:
        printing.reset(token)
    for text, file in made.items():
        if text not in prompt:
            raise NodeError(
                f"The prompt cuts or changes the file {file.path}, which can only be printed whole. "
                "For its name, read .name or .path. For its text, read the column `text` of a Files node."
            )
    return prompt


def has_any(text: object) -> bool:
    return isinstance(text, str) and "⟦" in text and any(isinstance(part, File) for part in parts_of(text))


def parts_of(text: str) -> list[str | File]:
    return [_marked.get(part, part) for part in _MARK.split(text) if part]


def named(text: str) -> str:
    """With each file as its path, for what takes only text, such as a search."""
    return "".join(map(str, parts_of(text)))
