"""One request of one row, as each model that may answer it is asked, and what is made of a reply."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from agentnb.base.errors import NodeError, brief
from agentnb.engine.state.execution import Execution
from agentnb.models.backend import ROWS_PER_CALL, Message, Reply, Request, Turn
from agentnb.models.model import Model
from agentnb.models.structured import without_thinking
from agentnb.spec.context import Answer, Unproven
from agentnb.store.exchanges import Slot
from agentnb.values.codec import digest_text

ASKS = 3
"""How many replies may be invalid before the row fails."""
_CUT_OFF = "The reply was cut off at its token limit{}. Raise Model(max_tokens=)."
_for_key = json.JSONEncoder(sort_keys=True, default=str).encode


def key_of(execution: Execution, model: Model, request: Request) -> str:
    return digest_text(_for_key([model.endpoint, execution.address.passes, request, execution.session.options.draw]))


class Question(NamedTuple):
    execution: Execution
    model: Model
    parts: Request
    """The messages, tools and schema, which are the same for every model."""
    parse: Callable[[str], Any] | None
    slot: Slot
    corrections: tuple[Message, ...] = ()
    is_own: bool = True
    """Whether `model` is the node's own."""

    @classmethod
    def of(cls, execution: Execution, model: Model, parts: Request, parse: Callable[[str], Any] | None) -> Question:
        key = key_of(execution, model, model.request() | parts)
        return cls(execution, model, parts, parse, Slot.of(key, execution.address, execution.take_turn(key)))

    @property
    def request(self) -> Request:
        request = self.model.request() | self.parts
        return request | {"messages": [*request["messages"], *self.corrections]} if self.corrections else request

    def put_to(self, model: Model, messages: list[Message] | None = None) -> Question:
        """The same question to another model, or in other words."""
        parts = self.parts | ({"messages": messages} if messages else {})
        slot = self.slot._replace(key=key_of(self.execution, model, model.request() | parts))
        return self._replace(model=model, parts=parts, slot=slot, is_own=self.is_own and model is self.model)

    def read(self, reply: Reply, *, is_stored: bool = False) -> Answer:
        """Raises `ValueError`, with a reason for the model."""
        if reply.tool_calls:
            return Answer(None, reply)
        text = without_thinking(reply.text)
        if reply.cut_off and not text.strip():
            raise ValueError("it is empty")
        try:
            return Answer(self.parse(reply.text) if self.parse else text, reply)
        except Unproven as doubt:
            if is_stored or self._is_last_try:
                return Answer(doubt.value, reply)
            raise

    @property
    def _is_last_try(self) -> bool:
        return len(self.corrections) == 2 * (ASKS - 1)

    def corrected(self, reply: Reply, error: ValueError) -> Question:
        if reply.cut_off:
            raise NodeError(_CUT_OFF.format("" if without_thinking(reply.text) else ", still reasoning")) from None
        if self._is_last_try:
            raise NodeError(
                f"The model gave no valid reply in {ASKS} tries: {error}. The last was {brief(reply.text)!r}."
            ) from None
        correction = f"That reply is not valid: {error}. Answer again, in the form that was asked for."
        again = Turn.of({"role": "user", "content": correction}, corrects=True)
        return self._replace(corrections=(*self.corrections, {"role": "assistant", "content": reply.text}, again))

    def warn_of(self, reply: Reply) -> None:
        node = self.execution.address.node
        if reply.cut_off:
            self.execution.warn(
                f"Node {node!r} got a reply that was cut off at its token limit. Raise Model(max_tokens=)."
            )
        is_share = ROWS_PER_CALL in self.parts  # Its pack was looked at.
        if not is_share and was_cut_short(self.parts["messages"], reply.input_tokens):
            self.execution.warn(
                f"Node {node!r} sent a prompt that the server cut short: it read only {reply.input_tokens:,} tokens. "
                "Give the server a longer context (for Ollama, OLLAMA_CONTEXT_LENGTH), then run with cache=False."
            )


def was_cut_short(messages: list[Message], tokens: int | None) -> bool:
    """A word is at least one token, and ordinary text has under five characters to each."""
    if not tokens or tokens < 100:
        return False
    texts = [text for message in messages if isinstance(text := message.get("content"), str)]
    if (characters := sum(map(len, texts))) < 2 * tokens:
        return False
    fills_a_context = tokens & (tokens - 1) == 0 and characters > 6 * tokens
    return fills_a_context or sum(word[0].isalnum() for text in texts for word in text.split()) > 1.05 * tokens
