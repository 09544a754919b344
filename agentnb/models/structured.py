"""Asking for JSON, and finding it in a reply."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from agentnb.values.outputs import Outputs
from agentnb.values.schemas import Schema

_OPENING = re.compile(r'\{\s*["}]|\[')
_OBJECT = re.compile(r'\{\s*"')
_KEY = re.compile(r'\s*,?\s*("(?:[^"\\]|\\.)*")\s*:\s*')
_LOOSE_OPENING = re.compile(r"[{\[]")
_BRACKET = re.compile(r"[{\[\]}]")
_THINKING = re.compile(r"\A\s*<think>.*?(</think>\s*|\Z)", re.DOTALL)
# LaTeX that JSON would read as a control character and the rest of a word. An escaped backslash is passed over.
_LATEX = re.compile(
    r"\\\\|\\(?=[fb][a-z]{2}|(?:times|theta|tau|tilde|triangle|rho|rangle|rightarrow|nabla|neq|notin)(?![a-z])"
    r"|(?:text[a-z]*|tfrac)\{|right[)\]|]|right\\)"
)
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_NOT_STRICT = {"uniqueItems", "contains", "minContains", "maxContains", "minProperties", "maxProperties"}
_NOT_STRICT |= {"propertyNames", "patternProperties", "contentEncoding", "contentMediaType"}
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def _finite(text: str) -> float | None:
    """NaN and infinity are no answers. As null, they are asked for again unless the output is optional."""
    return number if math.isfinite(number := float(text)) else None


_DECODER = json.JSONDecoder(strict=False, parse_float=_finite, parse_constant=_finite)


def without_thinking(text: str) -> str:
    return _THINKING.sub("", text) if "<think>" in text else text


def with_latex_escaped(text: str) -> str:
    return _LATEX.sub(r"\\\\", text) if "\\" in text else text


def json_values(text: str, *, loose: bool = False) -> Iterator[Any]:
    """Each outermost JSON object or array in `text`, whether bare, fenced or wrapped in prose.

    `loose` also takes what YAML allows between brackets: single quotes or none, and a comma at the end.
    """
    text, position = with_latex_escaped(without_thinking(text)), 0
    while opening := (_LOOSE_OPENING if loose else _OPENING).search(text, position):
        start = opening.start()
        try:
            value, position = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            if not (found := loose and _loose_value(text, start)):
                # A part of a broken value is no answer. But a stray quote in prose may have swallowed an opening.
                swallowed = re.search(r'[\[{][\[{\s]*"\s*\Z', text[max(start + 1, error.pos - 200) : error.pos])
                position = max(start + 1, error.pos - (len(swallowed[0]) if swallowed else 0))
                continue
            value, position = found
        except (RecursionError, ValueError):
            return
        if _SURROGATE.search(text, start, position):  # Half of an emoji could not be stored or shown.
            value = json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
        yield value


def _loose_value(text: str, start: int) -> tuple[Any, int] | None:
    """The value in the bracket that opens at `start`, and where it ends."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    depth = 0
    for bracket in _BRACKET.finditer(text, start):
        depth += 1 if bracket[0] in "{[" else -1
        if not depth:
            try:
                return _typed(YAML(typ="base", pure=True).load(text[start : bracket.end()])), bracket.end()
            except (YAMLError, ValueError, TypeError, RecursionError):
                break
    return None


def _typed(value: Any) -> Any:
    """YAML's text as JSON's scalars, so that `no` and `2025-03-10` stay what the model wrote."""
    if isinstance(value, dict):
        return {str(key): _typed(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_typed(part) for part in value]
    try:
        return _DECODER.decode({"True": "true", "False": "false", "None": "null"}.get(value, value))
    except ValueError:
        return value


def read_outputs(text: str, outputs: Outputs) -> dict[str, Any]:
    """The answer in `text`. Raises `ValueError` with a reason for the model."""
    return outputs.check(answer_in(text, outputs))


def answer_in(text: str, outputs: Outputs) -> dict[str, Any]:
    """The last of the objects that have the most outputs. If it is wrong, an example or a draft does not stand in."""
    alone = (value[0] if isinstance(value, list) and len(value) == 1 else value for value in json_values(text))
    if not (objects := [value for value in alone if isinstance(value, dict)]):
        raise ValueError("it holds no JSON object")
    asked = outputs.schema["properties"].keys()
    return max(reversed(objects), key=lambda value: len(value.keys() & asked))


class Member(NamedTuple):
    value: Any
    start: int
    end: int


def members(text: str, keys: Collection[str]) -> dict[str, Member]:
    """Where the values stand in the object that `answer_in` would take. Of one that breaks off, those that are whole.

    A key that the object has twice is left out, since nothing tells which of the two is meant.
    """
    best: dict[str, Member] = {}
    position = len(text) - len(without_thinking(text))
    while opening := _OBJECT.search(text, position):
        found: dict[str, Member | None] = {}
        position = opening.start() + 1
        with suppress(ValueError, RecursionError):
            while key := _KEY.match(text, position):
                value, position = _DECODER.raw_decode(text, key.end())
                name = _DECODER.decode(key[1])
                found[name] = None if name in found else Member(value, key.end(), position)
        wanted = {name: member for name, member in found.items() if member and name in keys}
        best = wanted if wanted and len(wanted) >= len(best) else best
    return best


def response_format(schema: Schema) -> dict[str, Any]:
    strict = _strict(schema)
    wanted = {"name": "outputs", "schema": strict or schema, "strict": strict is not None}
    return {"type": "json_schema", "json_schema": wanted}


def for_openai(wanted: dict[str, Any]) -> dict[str, Any]:
    """A `response_format` without what strict mode refuses. The reply is still checked against the whole schema."""
    if not wanted.get("json_schema", {}).get("strict"):
        return wanted
    return wanted | {"json_schema": wanted["json_schema"] | {"schema": _allowed(wanted["json_schema"]["schema"])}}


def _allowed(schema: Schema) -> Schema:
    result = {name: part for name, part in schema.items() if name not in _NOT_STRICT}
    if result.get("format") not in _FORMATS:
        result.pop("format", None)
    for keyword in result.keys() & {"properties", "$defs"}:
        result[keyword] = {name: _allowed(part) for name, part in result[keyword].items()}
    if "anyOf" in result:
        result["anyOf"] = [_allowed(part) for part in result["anyOf"]]
    if isinstance(result.get("items"), dict):
        result["items"] = _allowed(result["items"])
    if "$ref" in result and len(result) > 1:  # A reference must stand alone.
        result["anyOf"] = [{"$ref": result.pop("$ref")}]
    return result


def _strict(schema: Schema | bool) -> Schema | None:
    """`schema` as OpenAI's strict mode wants it, or `None` if it has open-ended parts."""
    if isinstance(schema, bool):
        return None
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
        result[keyword] = {name: _strict(part) for name, part in result[keyword].items()}
        inner += result[keyword].values()
    if "anyOf" in result:
        result["anyOf"] = [_strict(part) for part in result["anyOf"]]
        inner += result["anyOf"]
    if isinstance(result.get("items"), dict | bool):
        result["items"] = _strict(result["items"])
        inner.append(result["items"])
    return None if None in inner else result
