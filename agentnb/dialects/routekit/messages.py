"""A conversation in RouteKitAI's terms, and the same in a chat completion's."""

from __future__ import annotations

import json
from enum import StrEnum
from typing import Any, Self

from pydantic import BaseModel


class MessageRole(StrEnum):
    SYSTEM = "system"
    USER = "user"
    ASSISTANT = "assistant"
    TOOL = "tool"


class Message(BaseModel):
    role: MessageRole
    content: str
    tool_calls: list[dict[str, Any]] | None = None
    tool_result: dict[str, Any] | None = None
    metadata: dict[str, Any] = {}

    @classmethod
    def system(cls, content: str, **metadata: Any) -> Self:
        return cls(role=MessageRole.SYSTEM, content=content, metadata=metadata)

    @classmethod
    def user(cls, content: str, **metadata: Any) -> Self:
        return cls(role=MessageRole.USER, content=content, metadata=metadata)

    @classmethod
    def assistant(cls, content: str, tool_calls: list[dict[str, Any]] | None = None, **metadata: Any) -> Self:
        return cls(role=MessageRole.ASSISTANT, content=content, tool_calls=tool_calls, metadata=metadata)

    @classmethod
    def tool(cls, content: str, tool_result: dict[str, Any], **metadata: Any) -> Self:
        return cls(role=MessageRole.TOOL, content=content, tool_result=tool_result, metadata=metadata)

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


class ToolCall(BaseModel):
    id: str
    name: str
    arguments: dict[str, Any] = {}


class Usage(BaseModel):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0
    cost: float | None = None


class ModelResponse(BaseModel):
    content: str
    tool_calls: list[ToolCall] | None = None
    usage: Usage | None = None
    metadata: dict[str, Any] = {}


def call_to_wire(call: dict[str, Any]) -> dict[str, Any]:
    function = {"name": call["name"], "arguments": json.dumps(call.get("arguments", {}))}
    return {"id": call.get("id"), "type": "function", "function": function}


def call_from_wire(call: dict[str, Any]) -> dict[str, Any]:
    arguments = _decoded(call["function"].get("arguments") or "{}")
    known = arguments if isinstance(arguments, dict) else {}
    return {"id": call.get("id") or "", "name": call["function"]["name"], "arguments": known}


def to_wire(message: Message) -> dict[str, Any]:
    turn: dict[str, Any] = {"role": message.role.value, "content": message.content}
    if message.tool_calls:
        turn["tool_calls"] = [call_to_wire(call) for call in message.tool_calls]
    if message.role is MessageRole.TOOL:
        turn["tool_call_id"] = (message.tool_result or {}).get("tool_call_id")
    return turn


def from_wire(turns: list[dict[str, Any]]) -> list[Message]:
    messages = []
    names: dict[str, str] = {}
    for turn in turns:
        calls = [call_from_wire(call) for call in turn.get("tool_calls") or ()]
        names |= {call["id"]: call["name"] for call in calls}
        message = Message(role=turn["role"], content=turn["content"] or "", tool_calls=calls or None)
        if id := turn.get("tool_call_id"):
            message.tool_result = {"result": _decoded(message.content), "tool": names.get(id), "tool_call_id": id}
        messages.append(message)
    return messages


def _decoded(text: Any) -> Any:
    try:
        return json.loads(text)
    except (ValueError, TypeError):
        return text
