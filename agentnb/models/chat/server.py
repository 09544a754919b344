"""One model behind chat completions."""

from __future__ import annotations

from functools import partial

from agentnb.models.backend import OnText, Reply, Request
from agentnb.models.chat import replies
from agentnb.models.chat.connection import Connection, Refusal
from agentnb.models.chat.quirks import Quirks
from agentnb.models.chat.sight import Sight
from agentnb.models.faults import TransientError
from agentnb.models.model import Model
from agentnb.models.wire_tools import WireTools

_STREAMED = {"stream": True, "stream_options": {"include_usage": True}}


class Server:
    def __init__(self, model: Model) -> None:
        self.model, self.connection, self.quirks = model, Connection(model), Quirks(model)
        self.sight = Sight(model)

    async def complete(self, request: Request, on_text: OnText | None) -> Reply:
        request = await self.sight.loaded(request)
        tools = WireTools(request) if "tools" in request else None
        body = self.quirks.body(tools.request if tools else request)
        read = partial(replies.read, self.model, on_text)
        try:
            reply = await self.connection.ask("chat/completions", body | _STREAMED if on_text else body, read)
        except Refusal as refusal:
            if lesson := self.quirks.learn(request, body, refusal):
                raise TransientError(f"{self.model.label} {lesson}", "adapted") from None
            raise self.sight.explain(body, refusal) or self.connection.explain(refusal) from None
        self.connection.answered = True
        return tools.restored(reply) if tools else reply
