"""PDF, through PDFium. This build of it has no JavaScript."""

from __future__ import annotations

import io
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from agentnb.base import limits
from agentnb.base.errors import NodeError, require
from agentnb.documents import layout
from agentnb.documents.layout import Piece
from agentnb.documents.pages import Outline, Page

_STAMP = 80
"""A page that a picture fills is a scan with up to this many characters on it, such as a scanner's name."""
_PAGES_SAMPLED = 5
_MOST_SCALE = 4
_WORD = re.compile(r"[^\s\x02\ufffe]+[\x02\ufffe]?")
_HYPHENS = str.maketrans("\x02\ufffe", "--")
"""PDFium's marks for a hyphen that ends a line."""


def _pdfium() -> Any:
    return require("pypdfium2", "documents")


def _opened(data: bytes) -> Any:
    pdfium = _pdfium()
    try:
        document = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise NodeError("it is encrypted. Save a copy without the password.") from None
        raise NodeError("it is damaged, or is no PDF. Replace it with a sound copy.") from None
    if len(document) > limits.PAGES:
        raise NodeError(f"its {len(document):,} pages are past the limit of {limits.PAGES:,}. Split it.")
    return document


def _page(document: Any, index: int) -> Any:
    """What was typed into a form is no part of the page until it is flattened."""
    if not 0 <= index < len(document):
        raise NodeError(f"it has no page {index + 1}.")
    page, raw = document[index], _pdfium().raw
    if raw.FPDFPage_GetAnnotCount(page) and raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY) == raw.FLATTEN_SUCCESS:
        page.close()
        page = document[index]
    return page


def outline(data: bytes) -> Outline:
    with _opened(data) as document:
        counts = (document[at].get_textpage().count_chars() for at in range(min(len(document), _PAGES_SAMPLED)))
        return Outline("pdf", len(document), characters=max(counts))


def pages(data: bytes, wanted: slice) -> Iterator[Page]:
    with _opened(data) as document:
        for index in range(len(document))[wanted]:
            page = _page(document, index)
            by_direction = sorted(_words(page.get_textpage()).values(), key=len, reverse=True)
            text = "\n\n".join(layout.text_of(layout.phrases(words)) for words in by_direction)
            yield Page(text, len(text) < _STAMP and _is_scan(page, text))
            page.close()


def _words(text_page: Any) -> dict[int, list[Piece]]:
    """By the quarter turns of their direction, and turned upright. Only the ends of a word are looked up."""
    raw, handle, count = _pdfium().raw, text_page.raw, text_page.count_chars()
    text = text_page.get_text_range()
    if len(text) != count:  # Positions in the text would not be those of its characters.
        text = "".join(chr(min(raw.FPDFText_GetUnicode(handle, at), 0x10FFFF)) for at in range(count))
    words: dict[int, list[Piece]] = defaultdict(list)
    first, last = raw.FS_RECTF(), raw.FS_RECTF()
    for word in _WORD.finditer(text):
        raw.FPDFText_GetLooseCharBox(handle, word.start(), first)
        raw.FPDFText_GetLooseCharBox(handle, word.end() - 1, last)
        turns = round(raw.FPDFText_GetCharAngle(handle, word.start()) / (math.pi / 2)) % 4
        left, right = min(first.left, last.left), max(first.right, last.right)
        top, bottom = -max(first.top, last.top), -min(first.bottom, last.bottom)
        for _ in range(turns):
            left, top, right, bottom = top, -right, bottom, -left
        words[turns].append(Piece(_spelt(word[0]), left, top, right, bottom))
    return words


def _spelt(word: str) -> str:
    """A character beyond 16 bits may come in halves."""
    word = word.translate(_HYPHENS)
    return word if word.isascii() else word.encode("utf-16", "surrogatepass").decode("utf-16", "ignore")


def _is_scan(page: Any, text: str) -> bool:
    if not text:  # Letters may also be drawn as shapes.
        return any(True for _ in page.get_objects())
    boxes = (each.get_bounds() for each in page.get_objects([_pdfium().raw.FPDF_PAGEOBJ_IMAGE]))
    return any(2 * (right - left) * (top - bottom) > math.prod(page.get_size()) for left, bottom, right, top in boxes)


def picture(data: bytes, number: int, side: int) -> Any:
    require("PIL.Image", "documents")
    with _opened(data) as document:
        page = _page(document, number - 1)
        return page.render(scale=min((side - 1) / max(page.get_size()), _MOST_SCALE)).to_pil().convert("RGB")


def one_page(data: bytes, number: int) -> bytes:
    """A PDF that holds only this page."""
    with _opened(data) as document, _pdfium().PdfDocument.new() as single:
        _page(document, number - 1)
        single.import_pages(document, [number - 1])
        single.save(saved := io.BytesIO())
    return saved.getvalue()
