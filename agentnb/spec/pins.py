"""Corrections that follow an input rather than a position."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from agentnb.spec.codec import Unstorable, digest
from agentnb.spec.node import ITEM, Node
from agentnb.spec.values import SKIPPED


@dataclass(frozen=True)
class Pin:
    """`value` is the node's answer wherever it meets `inputs`: names, or `item.<column>` for a row."""

    inputs: dict[str, Any]
    value: Any

    @classmethod
    def of(cls, node: Node, values: Mapping[str, Any], value: Any) -> Pin:
        """Pin what identifies the case: the parts of a row that are read, or else every input."""
        item = values.get(ITEM)
        if isinstance(item, dict):
            names = [f"{ITEM}.{field}" for field in node.fields_read(ITEM) or item]
        else:
            names = [ITEM] if ITEM in values else list(values)
        return cls({name: _look_up(values, name) for name in names}, value)


class Pins:
    """A node's pins, indexed for look-up by row."""

    def __init__(self, pins: Iterable[Pin]) -> None:
        self._index: dict[tuple[str, ...], dict[str, Pin]] = {}
        for pin in pins:
            self._index.setdefault(tuple(pin.inputs), {})[digest(list(pin.inputs.values()))] = pin

    def find(self, values: Mapping[str, Any]) -> Pin | None:
        for names, pins in reversed(self._index.items()):
            try:
                if pin := pins.get(digest([_look_up(values, name) for name in names])):
                    return pin
            except (KeyError, TypeError, Unstorable):
                continue
        return None


def _look_up(values: Mapping[str, Any], name: str) -> Any:
    owner, dot, field = name.partition(".")
    value = values[owner][field] if dot else values[name]
    return None if value is SKIPPED else value
