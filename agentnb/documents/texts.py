"""Plain text, HTML and e-mail."""

from __future__ import annotations

import email
import email.policy
import re
from typing import Any

from agentnb.base.errors import GraphError, NodeError, require
from agentnb.documents.pages import BREAK, Page, table_row
from agentnb.tables.decoding import as_utf8

_HEADERS = ("From", "To", "Cc", "Date", "Subject")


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
    for row in document.select("tr"):
        if not row.select_one("table"):
            line = table_row(cell.to_text() for cell in row.select("td, th"))
            row.set_text(line)
    # Its own layout of a table would put all the rows of one inside it on a single line, and e-mails nest them deeply.
    for part in document.select("table, caption, thead, tbody, tfoot, tr, td, th"):
        _as_line(part)
    for term in document.select("dt:has(+ dd)"):
        meaning = next(each for each in term.next_siblings if getattr(each, "tag", "") == "dd")
        term.set_text(table_row([term.to_text(), meaning.to_text()]))
        meaning.decompose()
    return re.sub(r"\n\s*\n", "\n\n", document.to_text())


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
    return [Page(_mail_text(message))]


def _mail_text(message: Any) -> str:
    head = [f"{name}: {message[name]}" for name in _HEADERS if message[name]]
    attached = list(message.iter_attachments())
    if names := [name for each in attached if (name := each.get_filename())]:
        head.append(f"Attachments: {', '.join(names)}")
    # The plain twin of an HTML body is often a stub, and has no tables.
    body = message.get_body(("html", "plain"))
    forwarded = [_mail_text(each.get_content()) for each in attached if each.get_content_type() == "message/rfc822"]
    return "\n\n".join(filter(None, ["\n".join(head), _body_text(body) if body else "", *forwarded]))


def _body_text(body: Any) -> str:
    text: str = body.get_content()
    if body.get_content_charset("us-ascii") == "us-ascii":  # Many senders say so, or nothing, whatever they send.
        text = as_utf8(body.get_payload(decode=True), None, None, lambda doubt: None).decode()
    return _html_text(text) if body.get_content_subtype() == "html" else text
