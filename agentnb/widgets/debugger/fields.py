"""Form fields that give values of a JSON Schema's type, for inputs and for edits."""

from __future__ import annotations

import datetime
import json
import math
from collections.abc import Mapping
from typing import Any

import ipywidgets as w

from agentnb.base.errors import GraphError, brief
from agentnb.base.markup import plain
from agentnb.base.secrets import is_secret_name
from agentnb.spec.variables import Variable
from agentnb.values.schemas import Schema
from agentnb.widgets.debugger import parts

_KINDS: dict[str, tuple[str, tuple[type, ...]]] = {
    "integer": ("a whole number", (int,)),
    "number": ("a number", (int, float)),
    "array": ('a list in JSON, such as ["a", "b"]', (list,)),
    "object": ('an object in JSON, such as {"a": 1}', (dict,)),
}


def schema_of(value: Any) -> Schema:
    kind = Variable({"default": value}).type
    return {"type": kind} if kind else {}


class Field:
    """Without a type, what is typed is read as JSON, or else kept as text."""

    def __init__(self, name: str, schema: Schema, value: Any = None) -> None:
        self._name, self._value = name, value
        self._kind = kind if isinstance(kind := schema.get("type"), str) else None
        self.widget = parts.styled(self._widget(schema), "field")
        self._shown = self.widget.value

    def _widget(self, schema: Schema) -> w.ValueWidget:
        value = self._value
        label: dict[str, Any] = {"description": plain(self._name)}
        if choices := schema.get("enum") or (self._kind == "boolean" and [True, False]):
            options = [(plain(choice), choice) for choice in choices]
            return w.Dropdown(options=options, value=value if value in choices else None, **label)
        hint = schema.get("description") or (_KINDS[self._kind][0] if self._kind in _KINDS else "text")
        label["placeholder"] = hint if self._kind else "text, or JSON"
        # Sent once, on leaving the field. Keystrokes are throttled, and could arrive after the click on Save.
        label["continuous_update"] = False
        if value is None and is_secret_name(self._name) and self._name != "key":
            return w.Password(**label)
        is_text = isinstance(value, str | datetime.date)
        shown = "" if value is None else str(value) if is_text else json.dumps(value, ensure_ascii=False, default=str)
        if self._kind in ("integer", "number"):
            return w.Text(plain(shown), **label)
        return w.Textarea(plain(shown), rows=min(10, shown.count("\n") + 1 + len(shown) // 90), **label)

    @property
    def is_changed(self) -> bool:
        return bool(self.widget.value != self._shown)

    def read(self) -> Any:
        """Raises `ValueError` for what is not of the field's type."""
        typed = self.widget.value
        if not self.is_changed and self._value is not None:
            return self._value  # What is shown may have a secret masked.
        if typed is None:
            raise ValueError(f"Choose a value for {self._name!r}.")
        if isinstance(self.widget, w.Dropdown | w.Password) or self._kind == "string":
            return typed
        try:
            value = json.loads(typed)
        except ValueError:
            value = typed
        if self._kind in _KINDS:
            words, types = _KINDS[self._kind]
            if type(value) not in types or (isinstance(value, float) and not math.isfinite(value)):
                raise ValueError(f"{self._name!r} must be {words}, not {brief(typed, 40)!r}.")
        return value


def read_all(fields: Mapping[Any, Field]) -> dict[Any, Any]:
    """Every field's value, or a `GraphError` that names all that are wrong."""
    values, problems = {}, []
    for name, field in fields.items():
        try:
            values[name] = field.read()
        except ValueError as error:
            problems.append(str(error))
    if problems:
        raise GraphError(*problems)
    return values


def place(box: w.Box, fields: Mapping[Any, Field]) -> None:
    old, box.children = box.children, [field.widget for field in fields.values()]
    for widget in old:
        parts.close_all(widget)
