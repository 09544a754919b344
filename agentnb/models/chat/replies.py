"""A chat completion, whole or streamed, as a `Reply`. Servers also put their failures inside a 200."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator
from typing import Any

from aiohttp import ClientResponse

from agentnb.base.errors import FatalError
from agentnb.models import faults
from agentnb.models.backend import OnText, Reply, tokens_of
from agentnb.models.chat.connection import Refusal
from agentnb.models.faults import TransientError
from agentnb.models.model import Model
from agentnb.models.pacing import Deadline

_REASONING = ("reasoning_content", "reasoning", "reasoning_details")


async def read(model: Model, on_text: OnText | None, response: ClientResponse, deadline: Deadline) -> Reply:
    try:
        if on_text and response.content_type == "text/event-stream":
            return reply_of(model, await _assembled(model, response, on_text, deadline))
        data = await response.read()
        try:
            return reply_of(model, json.loads(data))
        except ValueError:
            if data.lstrip()[:1] not in (b"{", b""):
                raise
            raise _broke_off(model) from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise FatalError(
            f"The server for {model.label} did not answer with a chat completion. "
            "Check base_url: it usually ends in /v1."
        ) from None


def reply_of(model: Model, data: dict[str, Any]) -> Reply:
    _raise_error_in(data)
    usage = usage_of(data.get("usage") or {})
    if not data["choices"]:
        raise TransientError(f"{model.label} answered with no choice", "broken").billed(usage)
    _raise_error_in(choice := data["choices"][0])
    message, finish = choice["message"], choice.get("finish_reason")
    if message.get("refusal") or finish == "content_filter":
        raise faults.refused(message.get("refusal"), usage)
    content, calls, cut_off = message.get("content"), message.get("tool_calls"), finish in ("length", "model_length")
    if finish in ("error", "insufficient_system_resource") or (content is None and not calls and not cut_off):
        raise TransientError(f"{model.label} gave no answer (finish_reason {finish})", "broken").billed(usage)
    echo = calls and {"to": model.endpoint, "fields": {name: message[name] for name in _REASONING if message.get(name)}}
    usage = usage._replace(logprobs=tokens_of(choice["logprobs"].get("content"))) if choice.get("logprobs") else usage
    return usage._replace(text=_text(content), tool_calls=calls or None, cut_off=cut_off, echo=echo or None)


def usage_of(usage: dict[str, Any]) -> Reply:
    sent, received = usage.get("prompt_tokens"), usage.get("completion_tokens")
    of_input, of_output = usage.get("prompt_tokens_details") or {}, usage.get("completion_tokens_details") or {}
    # Gemini's thinking shows only in the total.
    unlisted = max((usage.get("total_tokens") or 0) - sent - received, 0) if sent and received is not None else 0
    return Reply(
        "",
        sent,
        None if received is None else received + unlisted,
        cached_tokens=of_input.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0,
        written_tokens=of_input.get("cache_write_tokens") or 0,
        reasoning_tokens=of_output.get("reasoning_tokens") or unlisted,
    )


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type", "text") == "text")
    return "" if content is None else content + ""


def _raise_error_in(data: dict[str, Any]) -> None:
    if error := data.get("error"):
        code = str(error.get("code") if isinstance(error, dict) else "")
        raise Refusal(int(code) if code.isdigit() and 400 <= int(code) < 600 else 502, {"error": error}, {})


def _broke_off(model: Model) -> TransientError:
    return TransientError(f"The reply from {model.label} broke off", "broken")


async def _chunks(model: Model, response: ClientResponse) -> AsyncIterator[dict[str, Any]]:
    async for line in response.content:
        if line.startswith(b"data:") and (data := line[5:].strip()) not in (b"", b"[DONE]"):
            try:
                yield json.loads(data)
            except ValueError:
                raise _broke_off(model) from None


async def _assembled(model: Model, response: ClientResponse, on_text: OnText, deadline: Deadline) -> dict[str, Any]:
    """The completion that the chunks of a stream add up to."""
    message: dict[str, Any] = {}
    calls, finish, usage, tokens = _Calls(), None, None, list[Any]()
    async for chunk in _chunks(model, response):
        _raise_error_in(chunk)
        usage = chunk.get("usage") or usage
        for choice in chunk.get("choices") or ():
            delta, finish = choice.get("delta") or {}, choice.get("finish_reason") or finish
            tokens += (choice.get("logprobs") or {}).get("content") or ()
            for name in ("content", "refusal", *_REASONING):
                if (part := delta.get(name)) is not None:
                    part = _text(part) if name == "content" else part
                    message[name] = message[name] + part if name in message else part
            for part in delta.get("tool_calls") or ():
                calls.add(part)
            if any(part for name, part in delta.items() if name != "role"):
                deadline.renew()
            if delta.get("content"):
                on_text(message["content"])
    if finish is None:
        raise _broke_off(model)
    choice = {"message": message | {"tool_calls": calls.all}, "finish_reason": finish, "logprobs": {"content": tokens}}
    return {"choices": [choice], "usage": usage}


class _Calls:
    """Tool calls from their pieces. Gemini gives parallel calls one index, so a new id or name begins another."""

    def __init__(self) -> None:
        self.all: list[dict[str, Any]] = []
        self._open: dict[Any, dict[str, Any]] = {}

    def add(self, part: dict[str, Any]) -> None:
        call, piece = self._open.get(part.get("index")), part.get("function") or {}
        is_other = call and part.get("id") and call["id"] and part["id"] != call["id"]
        if not call or is_other or (piece.get("name") and call["function"]["arguments"].rstrip().endswith("}")):
            call = {"id": part.get("id"), "type": "function", "function": {"name": "", "arguments": ""}}
            self.all.append(call)
            self._open[part.get("index")] = call
        function = call["function"]
        function["arguments"] += piece.get("arguments") or ""
        function["name"] += name if (name := piece.get("name")) and name != function["name"] else ""
        call |= {name: part[name] for name in part.keys() & {"extra_content"}}
