"""Which reader a file needs, and the jobs that a process is given. Their results are plain data, for the store."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

from agentnb.base import limits
from agentnb.base.errors import NodeError
from agentnb.documents import images, ocr, office, pdf, texts
from agentnb.documents.pages import BREAK, Outline, Page

VERSION = 2
"""Raise it when a reader gives other text, so that files are read again."""
VISIBLE = ("pdf", "image")
"""The kinds that a model or a person can look at."""

_SIGNATURES = {
    "pdf": rb"%PDF-",
    "image": rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II[*+]\0|MM\0[*+]|BM....\0\0\0\0|....ftypavif",
    "office": rb"PK\x03\x04",
    "old office": rb"\xd0\xcf\x11\xe0|\{\\rtf",
}
_BY_SUFFIX = {
    "pdf": "pdf",
    "image": "png jpg jpeg gif webp tif tiff bmp avif",
    "office": "docx pptx",
    "html": "html htm xhtml",
    "mail": "eml mht mhtml",
}
_WHOLE = {"html": texts.html_pages, "mail": texts.mail_pages, "text": texts.plain_pages, "office": office.pages}
_NO_TEXT = "It has a page with no text. If that is in a picture, a chart or a script, save the file as PDF."
_UNPRINTABLE = re.compile(r"\x1b\[[\d;]*m|[\0-\x08\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
"""With a terminal's colours, as a log has them."""


def suffix_of(name: str) -> str:
    return PurePath(name).suffix[1:].lower()


def kind_of(data: bytes, suffix: str) -> str:
    """By what it holds and, where that does not tell, by its name."""
    if not data:
        raise NodeError("it is empty (0 bytes).")
    kind = next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, data, re.DOTALL)), None)
    if kind == "old office":
        if "EncryptedPackage".encode("utf-16-le") in data:
            raise NodeError("it is encrypted. Save a copy without the password.")
        raise NodeError("it is in an older format of Office or Outlook. Save it as .docx, .pptx, .eml or PDF.")
    if suffix in ("heic", "heif") and not kind:
        raise NodeError("it is a HEIC picture. Save it as JPEG.")
    return kind or next((kind for kind, suffixes in _BY_SUFFIX.items() if suffix in suffixes.split()), "text")


def outline(data: bytes, suffix: str) -> list[Any]:
    kind = kind_of(data, suffix)
    if kind in _WHOLE:
        found = Outline(kind, len(_WHOLE[kind](data)))
    else:
        found = pdf.outline(data) if kind == "pdf" else images.outline(data)
    return list(found)


def pages(data: bytes, suffix: str, first: int, step: int) -> list[list[Any]]:
    """Page `first`, and every `step`th after it."""
    kind, wanted = kind_of(data, suffix), slice(first - 1, None, step)
    found: Iterable[Page]
    if kind == "pdf":
        found = pdf.pages(data, wanted)
    elif kind == "image":
        found = ([Page("", is_scan=True)] * images.outline(data).pages)[wanted]
    else:
        found = _WHOLE[kind](data)[wanted]
    kept, size = [], 0
    for page in found:
        if (size := size + len(page.text)) > limits.READ_CHARACTERS:
            raise NodeError(f"its text is past the limit of {limits.READ_CHARACTERS:,} characters. Split it.")
        if kind in ("office", "html") and not page.text.strip():
            page = page._replace(doubt=_NO_TEXT)
        kept.append(list(page._replace(text=_tidy(page.text))))
    return kept


def recognised(data: bytes, suffix: str, number: int) -> str:
    """The text in a picture of a page."""
    return _tidy(ocr.text_in(picture(data, suffix, number, ocr.SIDE)))


def picture(data: bytes, suffix: str, number: int, side: int) -> Any:
    """A page of a PDF or an image, as Pillow holds it, with at most `side` pixels each way."""
    return (pdf.picture if kind_of(data, suffix) == "pdf" else images.picture)(data, number, side)


def _tidy(text: str) -> str:
    return _UNPRINTABLE.sub("", re.sub(rf"\r\n?|[\v{BREAK}]", "\n", text)).strip("\n").rstrip()
