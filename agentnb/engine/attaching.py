"""The files that a prompt printed, put into its messages: an image or a PDF as a part, any other as its text."""

from __future__ import annotations

from itertools import groupby
from typing import Any

from agentnb.base.errors import NodeError
from agentnb.documents import readers
from agentnb.engine.reading import Reading
from agentnb.models.attachments import Attachment
from agentnb.models.backend import Message
from agentnb.models.model import Model
from agentnb.spec.context import Context
from agentnb.templates import file_marks
from agentnb.values.excerpts import Excerpt
from agentnb.values.files import File, as_it_is_now, content_in, fixed


async def with_files(context: Context, model: Model, messages: list[Message]) -> list[Message]:
    """A message that comes to hold only text has text as its content, like any other."""
    for message in messages:
        if file_marks.has_any(message.get("content")):
            return [await _message(context, model, each) for each in messages]
    return messages


async def _message(context: Context, model: Model, message: Message) -> Message:
    if not file_marks.has_any(message.get("content")):
        return message
    marked = file_marks.parts_of(message["content"])
    parts = [part if isinstance(part, str) else await _part(context, as_it_is_now(part)) for part in marked]
    if not (first := next((part for part in parts if isinstance(part, Attachment)), None)):
        return message | {"content": "".join(map(str, parts))}
    what = f"{first.file.path}, which is {'a PDF' if first['kind'] == 'pdf' else 'an image'}"
    if message["role"] != "user":
        raise NodeError(f"The {message['role']} message prints {what}. Models take those only in the prompt itself.")
    if model.is_local and not context.run.offline:  # A replay has its answers, whatever model is at hand.
        raise NodeError(
            f"The prompt prints {what}, and the embedded model reads only text. "
            "Print the `text` that a Files node gives, or choose a model that can see."
        )
    content: list[Any] = []
    for is_text, run in groupby(parts, lambda part: isinstance(part, str)):
        if not is_text:
            content += run
        elif (text := "".join(map(str, run))).strip():  # Anthropic refuses a blank part.
            content.append({"type": "text", "text": text})
    return message | {"content": content}


async def excerpt_of(context: Context, file: File) -> Excerpt:
    """All that a prompt gets of it: its text, or each of its pages."""
    if isinstance(part := await _part(context, file := as_it_is_now(file)), str):
        return Excerpt(file, part)
    pages = [fixed(file.path, number, content_in(file)) for number in part.numbers]
    return Excerpt(file, pages if pages[1:] else [file])


async def _part(context: Context, file: File) -> str | Attachment:
    reading = Reading.here(context)
    outline = await reading.outline(file)
    if (file.page or 0) > outline.pages:
        raise NodeError(f"{file.path} has no page {file.page}: its last is {outline.pages}.")
    return Attachment.of(file, outline) if outline.kind in readers.VISIBLE else await reading.text(file)
