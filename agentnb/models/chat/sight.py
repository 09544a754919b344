"""Which attachments a server takes over chat completions. All that can see take pictures, and only some take PDFs."""

from __future__ import annotations

import json
import re

from agentnb.base.errors import NodeError, brief, warn
from agentnb.models import attachments
from agentnb.models.backend import Request
from agentnb.models.chat.connection import Refusal
from agentnb.models.faults import TransientError, message_of
from agentnb.models.model import Model
from agentnb.models.providers import OPENAI

_REFUSALS = (400, 404, 415, 422, 500)
"""llama.cpp answers 500, and OpenRouter 404."""
_ABOUT_PDFS = re.compile(r"\bfile\b|pdf|content(\[\])?.type|part.type|message format|image_url", re.IGNORECASE)
_ABOUT_PICTURES = re.compile(r"image|vision|multi.?modal|content.{0,30}(string|type)", re.IGNORECASE)


class Sight:
    def __init__(self, model: Model) -> None:
        self._model = model
        # Anthropic's compatible endpoint drops a PDF without a word.
        self._takes_pdfs = model.via != "azure" and not model.name.startswith(("claude-", "gemini-"))

    async def loaded(self, request: Request) -> Request:
        return await attachments.loaded(self._model, request, as_pdf=self._takes_pdfs)

    def explain(self, body: Request, refusal: Refusal) -> NodeError | None:
        """What the refusal means, if it is about an attachment."""
        listed = (each["content"] for each in body["messages"] if isinstance(each.get("content"), list))
        sent, model = {part["type"] for parts in listed for part in parts} - {"text"}, self._model
        if not sent or refusal.status not in _REFUSALS:
            return None
        said, words = json.dumps(refusal.body), brief(message_of(refusal.body), 200).rstrip(".")
        if "file" in sent and model.endpoint != OPENAI.url and _ABOUT_PDFS.search(said):
            self._takes_pdfs = False
            warn(f"{model.label} refused a PDF, so it is sent a picture of each page: {words}.")
            return TransientError(f"{model.label} takes no PDF", "adapted")
        if _ABOUT_PICTURES.search(said):
            return NodeError(
                f"{model.label} refused the prompt's image or PDF: {words}. "
                "If it cannot see, print the `text` that a Files node gives, or choose another model."
            )
        return None
