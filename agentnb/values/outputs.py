"""The shape of a structured reply, from short text, a dict, a pydantic model or a JSON Schema."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from agentnb.base.errors import GraphError, brief, suggest
from agentnb.values.fitting import GIVEN_AS, fitted, options, unmarked
from agentnb.values.schemas import Schema, check_schema, mismatch, validator_for
from agentnb.values.types import SCALARS

_TYPES = {
    **dict.fromkeys(("str", "string", "text"), "string"),
    **dict.fromkeys(("int", "integer"), "integer"),
    **dict.fromkeys(("float", "number"), "number"),
    **dict.fromkeys(("bool", "boolean"), "boolean"),
    **dict.fromkeys(("list", "array"), "array"),
    **dict.fromkeys(("dict", "object"), "object"),
}
# A quote counts only where a word starts, which leaves `won't fix` and `5" disk` alone.
_QUOTED = r"""(?<![^\s:|\[])(?:"[^"]*"|'[^']*')"""
_FIELD = re.compile(rf"(?:{_QUOTED}|\[(?:{_QUOTED}|[^\[\]])*+\]|[^,\n])+")
_RECORD = re.compile(rf"(?<=[:\[])\s*\{{\s*\w+\s*(?:[:,](?:{_QUOTED}|[^{{}}])*+)?\}}")
_LABEL = re.compile(rf"(?:{_QUOTED}|[^|])+")
_PYTHON_TYPES = {"str", "int", "float", "bool", "None", "null"}


class Outputs:
    """The named fields that a model must return."""

    def __init__(self, declared: Any, choices: Mapping[str, list[Any] | None] | None = None) -> None:
        """`choices` limits outputs to labels. `None` there stands for labels that are not known yet."""
        self._model = declared if isinstance(declared, type) and issubclass(declared, BaseModel) else None
        try:
            self.exported: Schema = _model_schema(self._model) if self._model else _object_schema(declared)
            self._is_limited = bool(choices)
            if choices:
                self.exported = _limited(self.exported, choices)
            self.schema: Schema = unmarked(self.exported)
        except RecursionError:
            raise GraphError("the types are nested too deeply.") from None
        fields = self.exported.get("properties", {}).items()
        self._fields: dict[str, Schema] = {name: field if isinstance(field, dict) else {} for name, field in fields}
        self.fields = {field.get(GIVEN_AS, name): field for name, field in self._fields.items()}
        """The schema of each output, by the name that the node gives it."""
        self.names: list[str] = list(self.fields)
        self.keys = dict(zip(self.names, self._fields, strict=True))
        """For each of those, its key in a reply."""
        if not self.names:
            raise GraphError("no output is named. Write, for example: topic: delivery|refund, urgent: bool")

    def labels(self, name: str) -> list[Any]:
        """Those that an output, or the items of a list, may take. Empty if it is not limited to any."""
        found = options(self.fields[name], self.exported)
        found += [item for each in found for item in options(each.get("items"), self.exported)]
        return [label for each in found for label in each.get("enum", ()) if label is not None]

    def is_list(self, name: str) -> bool:
        return any(each.get("type") == "array" for each in options(self.fields[name], self.exported))

    def is_label(self, name: str, *, chosen: bool = False) -> bool:
        """Whether an output is one label or boolean. `chosen` says that it will be limited to labels."""
        found = [each for each in options(self.fields[name], self.exported) if each.get("type") != "null"]
        is_closed = bool(found) and all("enum" in each or each.get("type") == "boolean" for each in found)
        return is_closed or (chosen and not self.is_list(name))

    def followed_by(self, extra: Mapping[str, tuple[str, Schema]]) -> Outputs:
        """These outputs, with a further key and its schema after each key of `extra`."""
        fields: dict[str, Schema] = {}
        for key, field in self.schema["properties"].items():
            fields |= {key: field} | dict([extra[key]] if key in extra else [])
        required = [*self.schema.get("required", ()), *(key for key, _ in extra.values())]
        return Outputs(_Checked(self.schema | {"properties": fields, "required": [k for k in fields if k in required]}))

    @cached_property
    def _validator(self) -> Any:
        return validator_for(self.schema)

    def check(self, data: Any) -> dict[str, Any]:
        """`data` as exactly these outputs. Raises `ValueError` with a reason that a model can act on."""
        if not isinstance(data, dict):
            raise ValueError(f"expected a JSON object with the keys {', '.join(self._fields)}")
        if not self._model and not self._renames and all(map(_is_json, data.values())):
            with suppress(ValueError):  # Most replies fit as they are.
                return self._by_schema(data)
        try:
            data = fitted(data, self.exported, self.exported)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        if self._model:
            if self._is_limited:
                self._by_schema(data)
            try:
                return self._model.model_validate(data, by_name=True).model_dump(mode="json", by_alias=True)
            except ValidationError as error:
                reasons = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
                raise ValueError("; ".join(reasons)) from None
        return self._by_schema(data)

    def _by_schema(self, data: dict[str, Any]) -> dict[str, Any]:
        kept = {name: data[name] for name in self._fields if name in data}
        if reason := mismatch(self._validator, kept):
            raise ValueError(reason)
        kept = {name: _whole(kept.get(name, field.get("default")), field) for name, field in self._fields.items()}
        return dict(fitted(kept, self.exported, self.exported, given=True)) if self._renames else kept

    def as_reply(self, outputs: dict[str, Any]) -> dict[str, Any]:
        """What `check` gave, as a model should write it."""
        reply = fitted(outputs, self.exported, self.exported)
        return {name: part for name, part in reply.items() if name in self._fields}

    @cached_property
    def _renames(self) -> bool:
        return self.exported != self.schema

    @cached_property
    def instruction(self) -> str:
        """Tells the shape in words, since many servers ignore a schema or never show it to the model."""
        if not all(field.keys() - {GIVEN_AS} <= {"type", "enum"} and field for field in self._fields.values()):
            return (
                f"Reply with one JSON object that fits this JSON Schema: {json.dumps(self.schema, ensure_ascii=False)}"
            )
        fields = (
            f'"{name}" (one of {json.dumps(field["enum"], ensure_ascii=False)})'
            if "enum" in field
            else f'"{name}" ({field["type"]})'
            for name, field in self._fields.items()
        )
        return f"Reply with one JSON object with these keys: {', '.join(fields)}."


def _is_json(value: Any) -> bool:
    return type(value) in SCALARS and value == value


def _whole(value: Any, field: Schema) -> Any:
    return int(value) if isinstance(value, float) and field.get("type") == "integer" else value


class _Marking(GenerateJsonSchema):
    """Notes which fields are given under another name than they are read by, since an export has only the schema."""

    def model_fields_schema(self, schema: Any) -> Schema:
        made = super().model_fields_schema(schema)
        for name, field in schema["fields"].items():
            alias, own = field.get("validation_alias", name), field.get("serialization_alias", name)
            choices = [alias] if isinstance(alias, str) else [path[0] for path in alias if isinstance(path, list)]
            asked = next((each for each in (*choices, name) if each in made["properties"]), own)
            if asked != own:
                made["properties"][asked] = made["properties"][asked] | {GIVEN_AS: own}
        return made


def _model_schema(model: type[BaseModel]) -> Schema:
    try:
        schema = model.model_json_schema(schema_generator=_Marking)
    except PydanticUserError:
        raise GraphError(f"{model.__name__} has a field of a type that JSON cannot hold.") from None
    # A model that contains itself is given as a reference, where servers want an object.
    if reference := schema.pop("$ref", None):
        schema |= schema["$defs"][reference.rpartition("/")[2]]
    return schema


class _Checked(Schema):
    """A schema that is known to be valid."""


def _limited(schema: Schema, choices: Mapping[str, list[Any] | None]) -> Schema:
    fields = dict(schema["properties"])
    keys = {field.get(GIVEN_AS, key): key for key, field in fields.items() if isinstance(field, dict)}
    for name, labels in choices.items():
        if name not in keys:
            raise GraphError(f"choices names {name!r}, which is no output.{suggest(name, keys)}")
        if labels is not None:
            fields[keys[name]] = _with_labels(fields[keys[name]], _field_schema(labels), name)
    return schema | {"properties": fields}


def _with_labels(field: Schema, labels: Schema, name: str) -> Schema:
    if field.get("type") == "null":
        return field
    if "anyOf" in field:
        return field | {"anyOf": [_with_labels(each, labels, name) for each in field["anyOf"]]}
    if field.get("type") == "array":
        return field | {"items": _with_labels(field.get("items") or {}, labels, name)}
    if field.get("type") == "object":
        raise GraphError(f"{name!r} is a record, and choices are for a label or a list of labels.")
    return {key: part for key, part in field.items() if key not in ("type", "$ref", "format")} | labels


def _object_schema(declared: Any) -> Schema:
    if isinstance(declared, _Checked):
        return dict(declared)
    if isinstance(declared, dict) and declared.get("type") == "object" and isinstance(declared.get("properties"), dict):
        return check_schema(declared)
    if isinstance(declared, str):
        declared = _parse_fields(declared)
    if isinstance(declared, list):
        declared = dict.fromkeys(map(str, declared), str)
    if not isinstance(declared, dict):
        raise GraphError("expected text such as 'topic: a|b, urgent: bool', a dict or a pydantic model.")
    fields = {str(name): _field_schema(kind) for name, kind in declared.items()}
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    definitions = {name: shared for field in fields.values() for name, shared in field.pop("$defs", {}).items()}
    return schema | {"$defs": definitions} if definitions else schema


def _parse_fields(text: str) -> dict[str, str]:
    fields: dict[str, str] = {}
    for part in filter(str.strip, _parts(text)):
        name, colon, kind = (piece.strip() for piece in part.partition(":"))
        if not name.isidentifier():
            raise GraphError(f"{brief(part)!r} is not `name: type`. Part fields with commas and labels with |.")
        if name in fields:
            raise GraphError(f"{name!r} is named twice.")
        fields[name] = kind if colon else "str"
    return fields


def _parts(text: str) -> list[str]:
    """`text`, cut at the commas and line ends that are outside quotes, brackets and records."""
    return [text[found.start() : found.end()] for found in _FIELD.finditer(_without_records(text))]


def _without_records(text: str) -> str:
    """Each is blanked out with underscores, the innermost first. Any other brace may be part of a label."""
    count = 1
    while count:
        text, count = _RECORD.subn(lambda found: "_" * len(found[0]), text)
    return text


def _field_schema(kind: Any) -> Schema:
    if isinstance(kind, str):
        return _parse_type(kind.strip())
    if isinstance(kind, list | tuple):
        if len(kind) == 1 and isinstance(kind[0], type | dict):
            return {"type": "array", "items": _field_schema(kind[0])}
        if not kind or not all(isinstance(label, str | int | float) for label in kind):
            raise GraphError(f"{brief(kind)} is not a list of labels.")
        types = {_TYPES.get(type(label).__name__, "string") for label in kind}
        return {"type": types.pop(), "enum": list(kind)} if len(types) == 1 else {"enum": list(kind)}
    if isinstance(kind, dict):
        is_schema = kind.keys() & {"enum", "anyOf"} or kind.get("type") in _TYPES.values()
        return check_schema(dict(kind)) if is_schema else _object_schema(kind)
    try:
        return TypeAdapter(kind).json_schema()
    except PydanticUserError:
        raise GraphError(f"{brief(kind)} is not a type that JSON can hold.") from None


def _parse_type(text: str) -> Schema:
    if text.endswith("?"):
        return {"anyOf": [_parse_type(text[:-1].strip()), {"type": "null"}]}
    if optional := re.fullmatch(r"(list\[.+\]|\{.+\}|date)\s*\|\s*(?:None|null)", text, re.IGNORECASE | re.DOTALL):
        return _parse_type(f"{optional[1]}?")
    if inner := re.fullmatch(r"list\[(.+)\]", text, re.IGNORECASE | re.DOTALL):
        return {"type": "array", "items": _parse_type(inner[1].strip())}
    if text.startswith("{") and text.endswith("}") and not _without_records(f":{text}").strip(":_"):
        return _object_schema(text[1:-1])
    if text.lower() == "date":
        return {"type": "string", "format": "date"}
    if text.lower() in _TYPES:
        kind = _TYPES[text.lower()]
        return {"type": kind}
    if "|" not in text:
        raise GraphError(f"{brief(text)!r} is not a type.{suggest(text, [*_TYPES, 'date'])} Labels are written a|b|c.")
    written = [label for found in _LABEL.findall(text) if (label := found.strip())]
    if len(written) == 2 and written[0] in _TYPES and written[1] in ("None", "null"):
        return _parse_type(f"{written[0]}?")
    if len(written) > 1 and set(written) <= _PYTHON_TYPES:
        return {"anyOf": [{"type": _TYPES.get(name, "null")} for name in written]}
    labels = (label[1:-1] if re.fullmatch(_QUOTED, label) else label for label in written)
    return _field_schema(list(dict.fromkeys(labels)))
