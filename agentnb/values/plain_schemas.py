"""The few keywords that short `outputs` and typed functions give, checked without importing `jsonschema`.

That import takes up to four seconds. The reasons are in its words, which go into requests whose replies are stored.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from datetime import date
from numbers import Number
from typing import Any

Place = tuple[str | int, ...]

_IS: dict[str, Callable[[Any], bool]] = {
    "string": lambda value: isinstance(value, str),
    "boolean": lambda value: isinstance(value, bool),
    "number": lambda value: isinstance(value, Number) and not isinstance(value, bool),
    "integer": lambda value: (
        value.is_integer() if isinstance(value, float) else isinstance(value, int) and not isinstance(value, bool)
    ),
    "array": lambda value: isinstance(value, list),
    "object": lambda value: isinstance(value, dict),
    "null": lambda value: value is None,
}


def is_plain(schema: Any) -> bool:
    """Whether `schema` is valid, and `faults` knows all of its keywords."""
    return isinstance(schema, dict) and all(_is_plain(keyword, part) for keyword, part in schema.items())


def _is_plain(keyword: str, part: Any) -> bool:
    match keyword, part:
        case "type", str():
            return part in _IS
        case "enum", list():
            return all(label is None or type(label) in (str, int, float, bool) for label in part)
        case "properties", dict():
            return all(map(is_plain, part.values()))
        case "required", list():
            return all(isinstance(name, str) for name in part) and len(set(part)) == len(part)
        case "anyOf", [_, *_] if isinstance(part, list):
            return all(map(is_plain, part))
        case "items", _:
            return is_plain(part)
        case "pattern", str():
            try:
                return bool(re.compile(part))
            except re.error:
                return False
        case ("additionalProperties", bool()) | ("title" | "description" | "format", str()) | ("default", _):
            return True
    return False


def faults(schema: dict[str, Any], value: Any, place: Place = ()) -> Iterator[tuple[Place, str]]:
    """Where `value` does not fit a plain schema, and why."""
    for keyword, part in schema.items():
        match keyword:
            case "type" if not _IS[part](value):
                yield place, f"{value!r} is not of type {part!r}"
            case "enum" if not any(_equal(label, value) for label in part):
                yield place, f"{value!r} is not one of {part!r}"
            case "anyOf" if all(next(faults(each, value), None) for each in part):
                yield place, f"{value!r} is not valid under any of the given schemas"
            case "pattern" if isinstance(value, str) and not re.search(part, value):
                yield place, f"{value!r} does not match {part!r}"
            case "format" if part == "date" and isinstance(value, str) and not _is_date(value):
                yield place, f"{value!r} is not a 'date'"
            case "items" if isinstance(value, list):
                for number, item in enumerate(value):
                    yield from faults(part, item, (*place, number))
            case "properties" if isinstance(value, dict):
                for name in filter(value.__contains__, part):
                    yield from faults(part[name], value[name], (*place, name))
            case "required" if isinstance(value, dict):
                yield from ((place, f"{name!r} is a required property") for name in part if name not in value)
            case "additionalProperties" if isinstance(value, dict) and not part:
                if extra := sorted(value.keys() - schema.get("properties", {}).keys(), key=str):
                    names = f"{', '.join(map(repr, extra))} {'was' if len(extra) == 1 else 'were'}"
                    yield place, f"Additional properties are not allowed ({names} unexpected)"


def _equal(label: Any, value: Any) -> bool:
    """In JSON, `true` is not 1."""
    return isinstance(label, bool) == isinstance(value, bool) and bool(label == value)


def _is_date(text: str) -> bool:
    try:
        return date.fromisoformat(text).isoformat() == text
    except ValueError:
        return False
