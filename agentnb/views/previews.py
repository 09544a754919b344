"""A file as a person sees it: the picture, or the page."""

from __future__ import annotations

import base64
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from markupsafe import Markup

from agentnb.base.errors import NodeError
from agentnb.base.markup import NOTHING, image, joined, tag
from agentnb.documents import processes, readers, sending
from agentnb.templates import file_marks
from agentnb.values.files import File, as_it_is_now
from agentnb.views.wording import count

THUMBNAIL, LARGE = 96, 1100
"""Pixels, on the longer side."""
_MOST_SHOWN = 4


def caption(file: File) -> str:
    return file.path + (f", page {file.page}" if file.page else "")


def thumbnail(value: Any) -> str | None:
    return url_of(value, THUMBNAIL)


def url_of(value: Any, side: int = LARGE) -> str | None:
    """A data URL, if `value` is an image or a PDF that can be read."""
    jpeg = isinstance(value, File) and jpeg_of(value, side)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}" if isinstance(jpeg, bytes) else None


def of_file(file: File) -> Markup:
    """Its page, or its first. Another kind of document has only its name."""
    found = jpeg_of(file, LARGE)
    shown = image(found, "image/jpeg", caption(file)) if isinstance(found, bytes) else tag("div", found)
    return tag("figure", tag("figcaption", caption(file)), shown, kind="file", style="margin:4px 0;max-width:640px")


def of_files_in(value: Any) -> Markup:
    """The first few of those in a cell, a row, or all that a node read."""
    return joined(map(of_file, list(dict.fromkeys(_files_in(value, 3)))[:_MOST_SHOWN]))


def _files_in(value: Any, depth: int) -> Iterator[File]:
    if isinstance(value, File):
        yield value
    elif depth and isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _files_in(part, depth - 1)


def holds_files(content: Any) -> bool:
    """Of a message, as it was sent or as it is previewed."""
    return file_marks.has_any(content) or (isinstance(content, list) and any(map(_is_attachment, content)))


def of_message(content: Any) -> Iterator[Markup | str]:
    """Its parts in order. A request that was read back from the store only describes its attachments."""
    parts: list[Any] = file_marks.parts_of(content) if isinstance(content, str) else content
    for part in parts:
        if isinstance(part, File):
            yield of_file(part)
        elif _is_attachment(part):
            pages = f"page {part['page']}" if "page" in part else count(part["pages"], "page")
            yield f"[attached: {'PDF' if part['kind'] == 'pdf' else 'image'}, {pages}, SHA-256 {part['sha256'][:12]}…]"
        else:
            yield part if isinstance(part, str) else part.get("text", NOTHING)


def _is_attachment(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "attachment"


def jpeg_of(file: File, side: int) -> bytes | str:
    """Or else why there is none, if there should be."""
    return _drawn(as_it_is_now(file), side)


@lru_cache(maxsize=256)
def _drawn(file: File, side: int) -> bytes | str:
    try:
        data, suffix = file.read_bytes(), readers.suffix_of(file.name)
        if readers.kind_of(data, suffix) not in readers.VISIBLE:
            return ""
        jpeg: bytes = processes.do(processes.Job(sending.preview, data, suffix, (file.page or 1, side)))
    except NodeError as error:
        return f"No picture: {error}"
    return jpeg
