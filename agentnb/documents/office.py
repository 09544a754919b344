"""Word and PowerPoint. Their libraries resolve no entity, follow no link and run no macro."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Iterator
from typing import Any

from agentnb.base import limits
from agentnb.base.errors import NodeError, require
from agentnb.documents import layout
from agentnb.documents.layout import Piece
from agentnb.documents.pages import Page, span, table_row

_SPACES = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_UNSEEN = {"pPr", "del", "moveFrom", "Fallback"}
"""Settings, tracked deletions, and the second copy of a text box."""


def pages(data: bytes) -> list[Page]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = archive.infolist()
    sizes = {part.filename: part.file_size for part in parts}
    markup = sum(size for name, size in sizes.items() if name.endswith((".xml", ".rels")))
    if markup > limits.FILE_BYTES or sum(sizes.values()) > 2 * limits.FILE_BYTES:
        raise NodeError(f"unpacked, it is past the limit of {limits.FILE_BYTES:,} bytes. Split it.")
    folders = {name.partition("/")[0] for name in sizes}
    if "word" in folders:
        return [Page("\n".join(_document(require("docx", "documents").Document(io.BytesIO(data)))))]
    if "ppt" in folders:
        slides = require("pptx", "documents").Presentation(io.BytesIO(data)).slides
        return [Page(_slide(slide)) for slide in slides] or [Page("")]
    if "xl" in folders:
        raise NodeError("it is a workbook. Read it with agentnb.read_table.")
    raise NodeError("it is an archive, and not of Word or PowerPoint. Unpack it, or save it as .docx or PDF.")


def _document(document: Any) -> Iterator[str]:
    """Headers, the body, footers and notes. python-docx's own `text` misses text boxes and tracked insertions."""
    parse = require("docx.oxml", "documents").parse_xml

    def lines_of(*kinds: str) -> Iterator[str]:
        links = (each for each in document.part.rels.values() if each.reltype.endswith(kinds) and not each.is_external)
        yield from filter(None, dict.fromkeys(_text(parse(each.target_part.blob)).strip() for each in links))

    yield from lines_of("/header")
    yield _text(document.element.body).strip()
    yield from lines_of("/footer", "/footnotes", "/endnotes")


def _name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]


def _text(element: Any) -> str:
    name = _name(element)
    if name == "t":
        return element.text or ""
    if name in _SPACES or name in _UNSEEN:
        return _SPACES.get(name, "")
    if name == "tr":
        cells = [cell for cell in element.iter("{*}tc") if next(cell.iterancestors("{*}tr")) is element]
        if element.find(".//{*}tbl") is None:
            return table_row(text for cell in cells for text in [_text(cell), *[""] * (_span(cell) - 1)]) + "\n"
        return "".join(map(_text, cells))  # It only lays out the tables inside it.
    text = "".join(map(_text, element))
    if name == "p":
        return ("- " if text and element.find("{*}pPr/{*}numPr") is not None else "") + text + "\n"
    return "\n" + text if name == "txbxContent" else text


def _span(cell: Any) -> int:
    merged = cell.find("{*}tcPr/{*}gridSpan")
    return 1 if merged is None else span(merged.values()[0])


def _slide(slide: Any) -> str:
    notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
    return _shapes(slide.shapes) + (f"\n\nNotes: {notes.text}" if notes and notes.text.strip() else "")


def _shapes(shapes: Any) -> str:
    """As they stand on the slide. A box counts as high as one line, since its text starts at its top."""
    line = 300_000
    placed = ((_shape(shape).strip(), shape.left or 0, shape.top or 0, shape.width or 0) for shape in shapes)
    return layout.text_of([Piece(text, x, y, x + width, y + line) for text, x, y, width in placed if text])


def _shape(shape: Any) -> str:
    if hasattr(shape, "shapes"):
        return _shapes(shape.shapes)
    if getattr(shape, "has_table", False):
        return "\n".join(table_row(cell.text for cell in row.cells) for row in shape.table.rows)
    return shape.text_frame.text if shape.has_text_frame else ""
