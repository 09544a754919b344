"""A run's events to and from JSON. These layouts are part of the store's format version."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from agentnb.spec import codec
from agentnb.spec.record import (
    Address,
    Call,
    Changed,
    Event,
    Lost,
    Mapped,
    NodeStatus,
    Put,
    Result,
    RunStatus,
    ToolCall,
)

_CALL = (
    *("model", "messages", "reply", "tool_calls", "input_tokens", "output_tokens", "price"),
    *("started", "seconds", "cached", "retries", "error", "key", "rank", "turn", "settings", "assumed"),
)


class EventCodec:
    def __init__(self, shelf: codec.Shelf, on_lost: Callable[[str, str], None]) -> None:
        self._shelf, self._on_lost = shelf, on_lost

    def encode(self, event: Event) -> list[Any]:
        if type(event) is Put:
            address, row, result = event
            if result is None:
                return ["put", address, row, None]
            value = self._pack(result.value, address.node)
            times = round(result.started, 4), round(result.seconds, 5)
            return ["put", address, row, [result.status, value, result.reason, *times, result.origin, result.details]]
        match event:
            case Call():
                return ["call", event.address, [getattr(event, name) for name in _CALL]]
            case ToolCall():
                values = [self._pack(value, event.address.node) for value in (event.arguments, event.result)]
                return [
                    "tool",
                    event.address,
                    event.tool,
                    *values,
                    event.error,
                    event.started,
                    event.seconds,
                    event.origin,
                    self._pack(event.asked, event.address.node),
                ]
            case Mapped(address, source):
                return ["rows", address, self._pack(source, address.node), len(source)]
            case Changed(fields) if "inputs" in fields:
                inputs = {name: self._pack(value, name) for name, value in fields["inputs"].items()}
                return ["change", fields | {"inputs": inputs}]
        assert isinstance(event, Changed)
        return ["change", event.fields]

    def decode(self, data: list[Any]) -> Event:
        match data:
            case ["put", address, row, None]:
                return Put(_address(address), row, None)
            case ["put", address, row, [status, value, *rest]]:
                return Put(_address(address), row, Result(NodeStatus(status), self._unpack(value), *rest))
            case ["call", address, values]:
                return Call(_address(address), **dict(zip(_CALL, values, strict=True)))
            case ["tool", address, tool, *values]:
                return ToolCall(_address(address), tool, *map(self._unpack, values))
            case ["rows", address, source, count]:
                source = self._unpack(source)
                return Mapped(_address(address), [source] * count if isinstance(source, Lost) else source)
            case ["change", fields]:
                if "inputs" in fields:
                    fields["inputs"] = {name: self._unpack(value) for name, value in fields["inputs"].items()}
                if "status" in fields:
                    fields["status"] = RunStatus(fields["status"])
                return Changed(fields)
        raise ValueError(f"unknown event {data[0]!r}")

    def _pack(self, value: Any, name: str) -> Any:
        if isinstance(value, Lost):
            return {"$": "lost", "value": value.kind}
        try:
            return codec.encode(value, self._shelf)
        except (codec.Unstorable, RecursionError) as error:
            kind = str(error) if isinstance(error, codec.Unstorable) else "value that contains itself"
            self._on_lost(name, kind)
            return {"$": "lost", "value": kind}

    def _unpack(self, data: Any) -> Any:
        if type(data) is dict and data.get("$") == "lost":
            return Lost(data["value"])
        try:
            return codec.decode(data, self._shelf)
        except codec.Unstorable as error:
            return Lost(str(error))


def _address(data: list[Any]) -> Address:
    return Address(data[0], tuple(data[1]), tuple(data[2]))
