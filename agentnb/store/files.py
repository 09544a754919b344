"""Copies of the files that values hold, named by their content, so that each is stored once."""

from __future__ import annotations

import contextlib
import os
import uuid
from pathlib import Path

from agentnb.base.errors import NodeError
from agentnb.values.files import Content

FOLDER = "files"


def keep(home: Path, contents: list[Content]) -> None:
    """Store what all of `contents` are, and tell each where. What has changed on the disk since is left out."""
    copy = home / FOLDER / contents[0].digest
    is_known = any(copy in content.places for content in contents) and copy.exists()
    if not is_known and Content.at(copy).digest != copy.name:
        for content in contents:
            with contextlib.suppress(NodeError):
                write_whole(copy, content.read(""))
                break
    for content in contents:
        if copy not in content.places:
            content.places = [copy, *content.places]


def kept(home: Path, digest: str) -> Content:
    return Content(digest, [home / FOLDER / digest] if digest else [])


def write_whole(path: Path, data: bytes) -> None:
    """So that a crash leaves no part of a file under its name."""
    path.parent.mkdir(exist_ok=True)
    partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(data)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
