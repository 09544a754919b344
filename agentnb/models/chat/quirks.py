"""A request as one server takes it. What cannot be known beforehand is learnt from its refusals."""

from __future__ import annotations

import json
import re
from typing import Any

from agentnb.base.errors import brief, warn
from agentnb.models.backend import Message, Request, Turn, asks_for_schema
from agentnb.models.chat.connection import Refusal
from agentnb.models.faults import message_of
from agentnb.models.model import Model
from agentnb.models.providers import OPENAI
from agentnb.models.structured import for_openai

_NEW_LIMIT, _OLD_LIMIT = "max_completion_tokens", "max_tokens"
_OF_OPENAI = re.compile(r"gpt-(?!oss)|o\d")
_REASONS_UNASKED = re.compile(r"gpt-(5\.[6-9]|[6-9])")
"""These call tools over chat completions, and give log-probabilities, only with reasoning off."""
_ABOUT_SCHEMAS = re.compile(r"response.format|json.schema|structured.output|guided|grammar|json mode", re.IGNORECASE)
_UNKNOWN = re.compile(r"support|unrecogni|unknown|extra|both|same time|not permitted|not allowed", re.IGNORECASE)


class Quirks:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._is_openai = bool(model.via == "azure" or model.endpoint == OPENAI.url or _OF_OPENAI.match(model.name))
        # Ollama and DeepSeek ignore the new name without a word, and OpenAI refuses the old one.
        self._limits = [_NEW_LIMIT] if self._is_openai else [_NEW_LIMIT, _OLD_LIMIT]
        self._refused_limits: set[str] = set()
        self._reasons_unasked = bool(_REASONS_UNASKED.match(model.name))
        self._formats: dict[int, tuple[Any, Any]] = {}
        self._refused_schemas: dict[str, str] = {}

    def body(self, request: Request) -> Request:
        body = dict(request)
        if (limit := body.pop(_NEW_LIMIT, None)) is not None and _OLD_LIMIT not in body:
            body |= dict.fromkeys(self._limits, limit)
        if "tools" in body:
            body["messages"] = [self._with_echo(message) for message in body["messages"]]
        if self._reasons_unasked and ("tools" in body or body.get("logprobs")):
            body.setdefault("reasoning_effort", "none")
        wanted = body.pop("response_format", None)
        if asks_for_schema(request, self._is_openai) and not self._was_refused(wanted):
            body["response_format"] = self._format(wanted)
            if not self._is_openai:
                body.pop("tools", None)
        return body

    def _format(self, wanted: Any) -> Any:
        if id(wanted) not in self._formats:  # A map's rows share one.
            if len(self._formats) > 100:
                self._formats.clear()
            self._formats[id(wanted)] = wanted, for_openai(wanted)
        return self._formats[id(wanted)][1]

    def _was_refused(self, wanted: Any) -> bool:
        if said := self._refused_schemas and self._refused_schemas.get(json.dumps(wanted)):
            warn(f"{self._model.label} refused a JSON Schema, so those outputs are only described in words: {said}")
        return bool(said)

    def _with_echo(self, message: Message) -> Message:
        """Only what came from this server goes back to it."""
        reply = message.reply if isinstance(message, Turn) else None
        if not reply or (reply.echo and reply.echo["to"] != self._model.endpoint):
            return message
        extras = ({name: call[name] for name in call.keys() & {"extra_content"}} for call in reply.tool_calls or ())
        calls = [call | extra for call, extra in zip(message["tool_calls"], extras, strict=True)]
        return {**message, **(reply.echo or {}).get("fields", {}), "tool_calls": calls}

    def learn(self, request: Request, body: Request, refusal: Refusal) -> str | None:
        """What the refusal of `body` teaches, if that changes the next attempt."""
        if refusal.status in (401, 402, 403, 404, 429):
            return None
        said = json.dumps(refusal.body)
        sent = [name for name in (_OLD_LIMIT, _NEW_LIMIT) if name in body and _NEW_LIMIT in request]
        if _UNKNOWN.search(said) and (name := _refused_limit(sent, said)):
            if len(self._refused_limits | {name}) == 1:
                self._refused_limits.add(name)
                self._limits = [_OLD_LIMIT if name == _NEW_LIMIT else _NEW_LIMIT]
                return f"takes no {name}"
        elif "tools" in body and "reasoning_effort" not in body and "reasoning_effort" in said:
            self._reasons_unasked = True
            return "takes tools only with reasoning off"
        elif "response_format" in body and _ABOUT_SCHEMAS.search(said):
            self._refused_schemas[json.dumps(request["response_format"])] = brief(message_of(refusal.body), 200)
            return "refused the JSON Schema"
        return None


def _refused_limit(sent: list[str], said: str) -> str | None:
    """A refusal that names both is of the pair, or advises the new one. Mistral's quotes the whole request."""
    blamed = re.search(r'"loc": \[[^\]]*\]', said)
    return next((name for name in sent if name in (blamed[0] if blamed else said)), None)
