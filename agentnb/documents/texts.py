"""Plain text, HTML and e-mail."""

from __future__ import annotations

import email
import email.policy
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from agentnb.base.errors import GraphError, NodeError, require
from agentnb.documents.pages import BREAK, Page, span, table_row
from agentnb.tables.decoding import as_utf8

_HEADERS = ("From", "To", "Cc", "Date", "Subject")
_MEANT = {"iso-8859-1": "cp1252", "gb2312": "gb18030", "shift_jis": "cp932", "ks_c_5601-1987": "cp949"}
"""Mail programs name the standard character set, and send Windows' larger one."""


def plain_pages(data: bytes) -> list[Page]:
    doubts: list[str] = []
    try:
        text = as_utf8(data, None, None, doubts.append).decode()
    except GraphError:
        text = "\0"
    if "\0" in text:
        raise NodeError(
            "it is no PDF, Word, PowerPoint, HTML, e-mail or image file, and holds bytes that text does not, such as "
            "NUL. If it is text, save it as UTF-8 without them."
        )
    return [Page(page, doubt="".join(doubts)) for page in text.removesuffix(BREAK).split(BREAK)]


def html_pages(data: bytes) -> list[Page]:
    return [Page(_html_text(data))]


def _html_text(markup: bytes | str) -> str:
    document = require("turbohtml", "documents").parse(markup)
    for rows in document.select("thead, tbody, tfoot"):
        _as_rows(row for row in rows.children if getattr(row, "tag", "") == "tr")
    # Its own layout of a table would put all the rows of one inside it on a single line, and e-mails nest them deeply.
    for part in document.select("table, caption, thead, tbody, tfoot, tr, td, th"):
        _as_line(part)
    for term in document.select("dt:has(+ dd)"):
        meaning = next(each for each in term.next_siblings if getattr(each, "tag", "") == "dd")
        term.set_text(table_row([term.to_text(), meaning.to_text()]))
        meaning.decompose()
    return re.sub(r"\n\s*\n", "\n\n", document.to_text())


def _as_rows(rows: Iterable[Any]) -> None:
    """A merged cell leaves empty ones where it reaches. A lone cell may hold a whole letter, and keeps its lines."""
    free_from: dict[int, int] = {}  # The first row in which each column is not covered.
    for down, row in enumerate(list(rows)):
        if row.select_one("table"):
            continue
        texts: list[str] = []
        for cell in row.select("td, th"):
            while free_from.get(len(texts), 0) > down:
                texts.append("")
            across, height, width = len(texts), span(cell.attrs.get("rowspan")), span(cell.attrs.get("colspan"))
            free_from |= dict.fromkeys(range(across, across + width), down + height)
            texts.append(cell.to_text())
        if len(texts) > 1:
            row.set_text(table_row(texts))


def _as_line(element: Any) -> None:
    element.append(type(element)("br"))
    if element.tag == "table":
        element.insert_before(type(element)("br"))
    element.unwrap()


def mail_pages(data: bytes) -> list[Page]:
    message = email.message_from_bytes(data.removeprefix(b"\xef\xbb\xbf"), policy=email.policy.default)
    if message.get_content_type() == "multipart/encrypted" or message.get_param("smime-type") == "enveloped-data":
        raise NodeError("it is encrypted. Save a copy that is not.")
    if not message.keys():
        raise NodeError("it is damaged, or is no e-mail: it has no headers. Save it again.")
    doubts: list[str] = []
    return [Page(_mail_text(message, doubts.append), doubt="".join(doubts[:1]))]


def _mail_text(message: Any, tell: Callable[[str], None]) -> str:
    head = [f"{name}: {message[name]}" for name in _HEADERS if message[name]]
    names, texts = [], []
    for part in _parts(message):
        if part.get_content_type() in ("text/plain", "text/html") and not part.is_attachment():
            texts.append(_body_text(part, tell).strip("\r\n"))
        elif part.get_filename() and (part.is_attachment() or not part["Content-ID"]):  # Not a logo in the body.
            names.append(part.get_filename())
        if part.get_content_type() == "message/rfc822":
            texts.append(_mail_text(part.get_content(), tell))
    head += [f"Attachments: {', '.join(names)}"] if names else []
    return "\n\n".join(filter(None, ["\n".join(head), *texts]))


def _parts(part: Any) -> Iterator[Any]:
    """In order. Some programs part the body around each attachment."""
    if part.get_content_maintype() != "multipart":
        yield part
        return
    if not (inner := list(part.iter_parts())):
        raise NodeError("it is damaged: the parts of its body cannot be found. Save it again.")
    if part.get_content_subtype() == "alternative":
        # The plain twin of an HTML body is often a stub, and has no tables.
        inner = [max(inner, key=lambda each: [each.get_body((kind,)) is not None for kind in ("html", "plain")])]
    for each in inner:
        yield from _parts(each)


def _body_text(body: Any, tell: Callable[[str], None]) -> str:
    data, charset = body.get_payload(decode=True), body.get_content_charset("us-ascii")
    text: str | None = None
    if charset != "us-ascii":  # Many senders say so, or nothing, whatever they send.
        with suppress(LookupError):
            text = data.decode(_MEANT.get(charset, charset), "replace")
    if text is None:
        text = as_utf8(data, None, None, tell).decode()
    return _html_text(text) if body.get_content_subtype() == "html" else text
