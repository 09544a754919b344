"""Bringing a reply, an example or a correction into the spelling of its JSON Schema, where only that differs."""

from __future__ import annotations

import datetime as dt
import json
from decimal import Decimal
from typing import Any

from agentnb.values.plain import as_json
from agentnb.values.schemas import Schema
from agentnb.values.types import SCALARS, is_model, twin

GIVEN_AS = "x-given-as"
"""In the schema of a field that a pydantic model reads under one name and gives under another: the latter."""


def fitted(value: Any, schema: Any, root: Schema, *, given: bool = False) -> Any:
    """`value` as JSON data. Fields take the names that the schema asks for or, with `given`, those of the node."""
    allowed = options(schema, root)
    if type(value) not in (str, dict, list):
        value = value.model_dump(by_alias=True) if is_model(value) else twin(value)
    if isinstance(value, dict):
        fields = {name: part for each in allowed for name, part in each.get("properties", {}).items()}
        others = next((each["additionalProperties"] for each in allowed if "additionalProperties" in each), None)
        names = {name: part[GIVEN_AS] for name, part in fields.items() if isinstance(part, dict) and GIVEN_AS in part}
        asked = {own: name for name, own in names.items() if name not in value}
        parts = ((asked.get(name, name), part) for name, part in value.items())
        return {
            names.get(name, name) if given else name: fitted(part, fields.get(name, others), root, given=given)
            for name, part in parts
        }
    if isinstance(value, list | tuple | set | frozenset):
        items = next((each["items"] for each in allowed if "items" in each), None)
        listed = value if isinstance(value, list | tuple) else sorted(value, key=repr)
        return [fitted(item, items, root, given=given) for item in listed]
    return _label(value if type(value) in SCALARS else _single(value, allowed), allowed)


def options(schema: Any, root: Schema, depth: int = 10) -> list[Schema]:
    """The schemas that a value may fit."""
    if not isinstance(schema, dict) or not depth:
        return []
    if "$ref" in schema:
        return options(root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2]), root, depth - 1)
    inner = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    return [option for each in inner for option in options(each, root, depth - 1)] if inner else [schema]


def _single(value: Any, allowed: list[Schema]) -> Any:
    is_midnight = isinstance(value, dt.datetime) and not value.tzinfo and value.time() == dt.time()
    if is_midnight and not any(each.get("format") == "date-time" for each in allowed):  # pandas keeps a date so.
        return value.date().isoformat()
    if isinstance(value, Decimal) and not any(each.get("type") == "string" for each in allowed):
        return float(value)
    return as_json(value)


def _label(value: Any, allowed: list[Schema]) -> Any:
    """4 for the label "4", and the other way round."""
    labels = [label for each in allowed for label in each.get("enum", ())]
    if value is None or value in labels or any("enum" not in each and each.get("type") != "null" for each in allowed):
        return value
    return next((label for label in labels if label is not None and _text(label) == _text(value)), value)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value.lower() if value in ("True", "False") else value
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)


def unmarked(schema: Any) -> Any:
    """`schema` as a model gets it."""
    if isinstance(schema, dict):
        return {key: unmarked(part) for key, part in schema.items() if key != GIVEN_AS}
    return [unmarked(part) for part in schema] if isinstance(schema, list) else schema
