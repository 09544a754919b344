"""The events of one stretch of running as spans, by the conventions for generative AI."""

from __future__ import annotations

import json
import queue
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from agentnb.base.secrets import redact
from agentnb.engine.controller import Controller
from agentnb.models.model import Model
from agentnb.record.events import EMBEDDING, Call, Changed, Event, Put, ToolCall
from agentnb.record.results import Address, NodeStatus, Result, RunStatus
from agentnb.values.plain import as_json

_PROVIDERS = {"google": "gcp.gemini", "azure": "azure.ai.openai", "anthropic": "anthropic"}
_SETTINGS = {"max_completion_tokens": "max_tokens", "temperature": "temperature", "top_p": "top_p", "seed": "seed"}


class Spans:
    def __init__(self, run: Controller, tracer: trace.Tracer, with_content: bool, around: context.Context) -> None:
        self._run, self._tracer, self._with_content = run, tracer, with_content
        record = run.record
        named = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": record.graph}
        attributes = _clean(named | {"agentnb.run.id": record.id, "agentnb.sample": run.options.sample})
        self._root = tracer.start_span(redact(f"invoke_workflow {record.graph}"), around, attributes=attributes)
        self._open: dict[tuple[str, tuple[str, ...]], Span] = {}
        used = (run.options.model_of(holder, node) for _, holder, node in run.plan.walk())
        self._models = {each.name: each for model in used if model for each in (model, *model.fallback)}

    def make(self, events: queue.SimpleQueue[tuple[Event, float] | None]) -> None:
        for event, now in iter(events.get, None):
            match event:
                case Put(address, Result() as result):
                    self._node(address, result, now)
                case Call():
                    self._call(event)
                case ToolCall():
                    self._tool_call(event)
                case Changed(fields) if fields["status"] is not RunStatus.RUNNING and self._root.is_recording():
                    for span in self._open.values():
                        span.end(_nanoseconds(now))
                    self._root.set_attribute("agentnb.status", fields["status"].value)
                    self._end(self._root, now, fields["status"] is RunStatus.FAILED and fields["reason"])

    def _start(self, name: str, address: Address, started: float, attributes: dict[str, Any], **more: Any) -> Span:
        within = trace.set_span_in_context(next(self._around(address), self._root))
        attributes = _clean(attributes | {"agentnb.node": address.node, "agentnb.row": "/".join(address.rows) or None})
        return self._tracer.start_span(
            redact(name), within, attributes=attributes, start_time=_nanoseconds(started), **more
        )

    def _around(self, address: Address) -> Iterator[Span]:
        path = address.node
        while path:
            places = ((path, address.rows[:depth]) for depth in range(len(address.rows), -1, -1))
            yield from filter(None, map(self._open.get, places))
            path = path.rpartition(".")[0]

    def _end(self, span: Span, when: float, error: str | bool = "") -> None:
        if error:  # Its words may quote a row or a reply.
            span.set_attribute("error.type", "invalid_reply" if str(error).startswith("invalid: ") else "_OTHER")
            span.set_status(StatusCode.ERROR, redact(str(error)) if self._with_content else None)
        span.end(_nanoseconds(when))

    def _node(self, address: Address, result: Result, now: float) -> None:
        if (place := address[:2]) not in self._open:
            if result.status is NodeStatus.PENDING:
                return
            self._open[place] = self._start(f"node {address.node}", address, result.started or now, {})
        if result.status is not NodeStatus.RUNNING:
            span = self._open.pop(place)
            span.set_attributes(
                _clean({"agentnb.status": result.status.value, "agentnb.origin": result.origin or None})
            )
            self._end(span, now, result.status is NodeStatus.FAILED and result.reason)

    def _call(self, call: Call) -> None:
        operation, model = "embeddings" if call.purpose == EMBEDDING else "chat", self._models.get(call.model)
        settings = call.settings or {}
        facts: dict[str, Any] = {
            "operation.name": operation,
            "request.model": call.model,
            "provider.name": _provider_name(model),
        }
        facts |= {f"request.{own}": settings.get(name) for name, own in _SETTINGS.items()}
        attributes: dict[str, Any] = {"agentnb.reused": call.cached, "agentnb.packed": call.packed or None}
        if not call.cached:  # So that a sum over spans is the bill.
            facts |= {"usage.input_tokens": call.input_tokens, "usage.output_tokens": call.output_tokens}
            facts |= {"usage.cache_read.input_tokens": call.cached_tokens or None}
            facts |= {"usage.reasoning.output_tokens": call.reasoning_tokens or None}
            attributes["agentnb.cost"] = call.price
        if self._with_content and call.messages:
            said = {"role": "assistant", "content": call.reply, "tool_calls": call.tool_calls}
            reason = "error" if call.error else "tool_call" if call.tool_calls else "stop"
            facts["input.messages"] = _text([_message(each) for each in call.messages])
            facts["output.messages"] = _text([_message(said) | {"finish_reason": reason}])
        is_remote = model is None or not model.is_local
        if model and is_remote:
            attributes |= {"server.address": (url := urlsplit(model.endpoint)).hostname, "server.port": url.port}
        attributes |= {f"gen_ai.{name}": fact for name, fact in facts.items()}
        kind = SpanKind.CLIENT if is_remote else SpanKind.INTERNAL
        span = self._start(f"{operation} {call.model}", call.address, call.started, attributes, kind=kind)
        self._end(span, call.started + call.seconds, call.error)

    def _tool_call(self, call: ToolCall) -> None:
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": call.tool}
        if self._with_content:
            attributes |= {
                "gen_ai.tool.call.arguments": _text(call.arguments),
                "gen_ai.tool.call.result": _text(call.result),
            }
        origin = {"agentnb.origin": call.origin or None}
        span = self._start(f"execute_tool {call.tool}", call.address, call.started, attributes | origin)
        self._end(span, call.started + call.seconds, call.error)


def _provider_name(model: Model | None) -> str:
    return "agentnb" if model and model.is_local else _PROVIDERS.get(str(model and model.via), "openai")


def _message(message: dict[str, Any]) -> dict[str, Any]:
    content = message.get("content") or []
    if message["role"] == "tool":
        return {"role": "tool", "parts": [{"type": "tool_call_response", "response": content}]}
    given = [{"type": "text", "text": content}] if isinstance(content, str) else content
    parts = [{"type": "text", "content": each["text"]} if "text" in each else {"type": "file"} for each in given]
    calls = (
        {"type": "tool_call", "id": each.get("id"), **each["function"]} for each in message.get("tool_calls") or ()
    )
    return {"role": message["role"], "parts": [*parts, *calls]}


def _text(value: Any) -> str:
    return json.dumps(as_json(value), ensure_ascii=False)


def _clean(attributes: dict[str, Any]) -> dict[str, Any]:
    return {
        name: redact(part) if isinstance(part, str) else part for name, part in attributes.items() if part is not None
    }


def _nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)
