"""Images and PDFs in a request: what stands for them in its key, what they may cost, and their form on the wire."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from agentnb.base.errors import NodeError
from agentnb.base.threads import in_thread
from agentnb.documents import processes, readers, sending
from agentnb.documents.pages import Outline
from agentnb.documents.sending import Blob
from agentnb.models.backend import Message, Request
from agentnb.models.model import Model
from agentnb.values.files import File, content_in

Part = dict[str, Any]

_USUAL_PAGE, _USUAL_PICTURE, _PIXELS_A_TOKEN = 2000, 1600, 750
_LEAST_ALLOWED, _MOST_ALLOWED, _ALLOWED_FOR_A_PAGE = 2500, 25_000, 5000
_ALLOWED_BY_TILES = 50_000
"""gpt-4o-mini counts a picture as 33 times the tokens that gpt-4o does."""


class Attachment(Part):
    """One part of a message. As JSON, which keys, the store and recordings hold, it only describes the content."""

    file: File
    outline: Outline

    @classmethod
    def of(cls, file: File, outline: Outline) -> Attachment:
        part = cls(type="attachment", kind=outline.kind, sha256=content_in(file).digest)
        part |= {"page": file.page} if file.page else {"pages": outline.pages}
        part |= {"pixels": outline.pixels} if outline.pixels else {}
        part.file, part.outline = file, outline
        return part

    @property
    def numbers(self) -> range:
        page = self.file.page
        return range(page, page + 1) if page else range(1, self.outline.pages + 1)


def attachments_in(messages: Iterable[Any]) -> list[Any]:
    listed = (each["content"] for each in messages if isinstance(each, dict) and isinstance(each.get("content"), list))
    return [part for parts in listed for part in parts if isinstance(part, dict) and part.get("type") == "attachment"]


def usual_tokens(messages: Iterable[Message]) -> int:
    """About what the attachments take, also of a request that was read back from the store."""
    return sum(
        part.get("pages", 1)
        * (min(part["pixels"] // _PIXELS_A_TOKEN + 85, _USUAL_PICTURE) if "pixels" in part else _USUAL_PAGE)
        for part in attachments_in(messages)
    )


def most_tokens(request: Request) -> int:
    """What a budget sets aside for the attachments. A provider bills a page of a PDF as a picture and as text."""
    total = 0
    for part in attachments_in(request["messages"]):
        pixels, characters = part.outline.pixels, part.outline.characters
        picture = min(_LEAST_ALLOWED + 3 * pixels // _PIXELS_A_TOKEN, _MOST_ALLOWED) if pixels else _ALLOWED_FOR_A_PAGE
        total += len(part.numbers) * ((_ALLOWED_BY_TILES if "4o-mini" in request["model"] else picture) + characters)
    return total


class _Limits(NamedTuple):
    bytes: int
    """Of all the attachments of a request, in base64."""
    pictures: int
    pages: int


_LIMITS = {"anthropic": _Limits(31_000_000, 600, 600), "google": _Limits(66_000_000, 3000, 1000)}
_OTHER_LIMITS = _Limits(50_000_000, 500, 1000)
_SIDE, _SIDE_OF_MANY, _MANY = 8000, 2000, 20


async def loaded(model: Model, request: Request, *, as_pdf: bool = True) -> Request:
    """`request` with the bytes of its files, as chat completions has them. Without `as_pdf`, a page is a picture."""
    if not (parts := attachments_in(request["messages"])):
        return request
    limits = _LIMITS.get(model.via or "", _OTHER_LIMITS)
    pages = sum(len(part.numbers) for part in parts if part["kind"] == "pdf" and as_pdf)
    pictures = sum(len(part.numbers) for part in parts) - pages
    _check(model, parts, pages, limits.pages, "pages")
    _check(model, parts, pictures, limits.pictures, "pictures")
    side, size, blobs = _SIDE_OF_MANY if pages + pictures > _MANY else _SIDE, 0, {}
    for part in parts:
        blobs[id(part)] = await in_thread(_blobs, part, side, as_pdf)
        size += sum(len(blob.base64) for blob in blobs[id(part)])
        _check(model, parts, size, limits.bytes, "bytes in base64")
    return _replaced(request, lambda part: map(_on_the_wire, blobs[id(part)]))


def left_out(request: Request) -> Request:
    """For reading a batch's reply, which needs the request's shape and none of its bytes."""
    return _replaced(request, lambda part: [{"type": "text", "text": part["kind"]}])


def _check(model: Model, parts: list[Attachment], count: int, most: int, unit: str) -> None:
    if count > most:
        files = parts[0].file.path + (f" and {len(parts) - 1:,} more" if parts[1:] else "")
        raise NodeError(
            f"With {files}, the request has {count:,} {unit}, past the limit of {most:,} for {model.label}. "
            "Send a page at a time, with Files(by='page'), or print the text instead."
        )


def _blobs(part: Attachment, side: int, as_pdf: bool) -> list[Blob]:
    file, data = part.file, part.file.read_bytes()
    try:
        job = processes.Job(sending.blobs, data, readers.suffix_of(file.name), (part.numbers, side, as_pdf))
        blobs: list[Blob] = processes.do(job)
    except NodeError as error:
        raise type(error)(f"{file.path} cannot be sent: {error}") from None
    return blobs


def _on_the_wire(blob: Blob) -> Part:
    url = f"data:{blob.media_type};base64,{blob.base64}"
    if blob.media_type == "application/pdf":
        # Not its own name, which is no part of the key.
        return {"type": "file", "file": {"filename": "document.pdf", "file_data": url}}
    return {"type": "image_url", "image_url": {"url": url}}


def data_url_in(part: Part) -> str:
    """Of a part that `loaded` made."""
    return str(part["file"]["file_data"] if part["type"] == "file" else part["image_url"]["url"])


def _replaced(request: Request, parts_for: Callable[[Any], Iterable[Part]]) -> Request:
    def content(parts: list[Part]) -> Iterator[Part]:
        for part in parts:
            yield from parts_for(part) if part["type"] == "attachment" else [part]

    messages = request["messages"]
    return request | {
        "messages": [
            each | {"content": [*content(each["content"])]} if attachments_in([each]) else each for each in messages
        ]
    }
