"""Asking for JSON, and finding it in a reply."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from agentnb.spec.outputs import Outputs
from agentnb.spec.schemas import Schema

_OPENING = re.compile(r'\{\s*["}]|\[')
_THINKING = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)
_DECODER = json.JSONDecoder(strict=False)


def json_values(text: str) -> Iterator[Any]:
    """Each outermost JSON object or array in `text`, whether bare, fenced or wrapped in prose."""
    text, position = _THINKING.sub("", text), 0
    while opening := _OPENING.search(text, position):
        try:
            value, position = _DECODER.raw_decode(text, opening.start())
        except ValueError:
            position = opening.start() + 1
        except RecursionError:
            return
        else:
            yield value


def read_outputs(text: str, outputs: Outputs) -> dict[str, Any]:
    """The last JSON object in `text` that fits. Raises `ValueError` with a reason for the model."""
    reason = None
    for value in reversed([value for value in json_values(text) if isinstance(value, dict)]):
        try:
            return outputs.check(value)
        except ValueError as error:
            reason = reason or error
    raise reason or ValueError("it holds no JSON object")


def response_format(schema: Schema) -> dict[str, Any]:
    strict = _strict(schema)
    wanted = {"name": "outputs", "schema": strict or schema, "strict": strict is not None}
    return {"type": "json_schema", "json_schema": wanted}


def _strict(schema: Schema) -> Schema | None:
    """`schema` as OpenAI's strict mode wants it, or `None` if it has open-ended parts."""
    result = {keyword: part for keyword, part in schema.items() if keyword != "default"}
    if not result.keys() & {"type", "$ref", "anyOf"} or result.keys() & {"oneOf", "allOf", "not", "prefixItems"}:
        return None
    if result.get("type") == "array" and "items" not in result:
        return None
    if result.get("type") == "object":
        if "properties" not in result or result.get("additionalProperties"):
            return None
        result |= {"required": list(result["properties"]), "additionalProperties": False}
    inner: list[Schema | None] = []
    for keyword in result.keys() & {"properties", "$defs"}:
        result[keyword] = {name: _strict(part) if part is not True else None for name, part in result[keyword].items()}
        inner += result[keyword].values()
    if "anyOf" in result:
        result["anyOf"] = [_strict(part) for part in result["anyOf"]]
        inner += result["anyOf"]
    if isinstance(result.get("items"), dict):
        result["items"] = _strict(result["items"])
        inner.append(result["items"])
    return None if None in inner else result
