"""One OpenAPI operation: the schema of its arguments, and the request that carries them as values."""

from __future__ import annotations

import copy
import json
import re
from functools import cached_property
from typing import Any
from urllib.parse import quote

from agentnb.base.errors import brief
from agentnb.plugins.openapi import styles
from agentnb.plugins.openapi.body import Body, File, Opener
from agentnb.plugins.openapi.references import References
from agentnb.plugins.openapi.schemas import Schemas
from agentnb.pycode.code import Parameters
from agentnb.values.plain import as_json
from agentnb.values.schemas import Schema, mismatch, validator_for

_BODY = "body"
_OWN_HEADERS = ("accept", "content-type", "content-length", "authorization", "host")


class Endpoint:
    """The arguments are its parameters and the fields of its body. A body that is no plain object is `body`."""

    def __init__(self, references: References, path: str, method: str, item: dict[str, Any]) -> None:
        """`item` is what the document has under `path`, with the `servers` that hold for it."""
        operation = references.resolve(item[method])
        self._references, self._schemas = references, Schemas(references)
        self._path, self.method = path, method.upper()
        self.name = operation.get("operationId") or f"{method} {path}"
        self.description = brief(" ".join(operation.get(key) or "" for key in ("summary", "description")), 1000)
        server = (operation.get("servers") or item["servers"] or [{"url": "/"}])[0]
        self.server = re.sub(r"\{(\w+)\}", lambda name: str(server["variables"][name[1]]["default"]), server["url"])
        self.schema: Schema = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
        self._places: dict[str, dict[str, Any]] = {}
        self._read_parameters([*item.get("parameters", ()), *operation.get("parameters", ())])
        self._body: Body | None = None
        self._flat, self._read_only = False, list[str]()
        self._read_body(references.resolve(operation.get("requestBody", {})))
        if self._schemas.definitions:
            self.schema["$defs"] = self._schemas.definitions

    @property
    def any_path(self) -> str:
        """Its path with a 0 for each parameter. A service looks at the sign-in before it looks that up."""
        return re.sub(r"\{[^}]+\}", "0", self._path)

    # Reading the document.

    def _add(self, name: str, schema: Any, required: bool) -> None:
        self.schema["properties"][name] = schema
        self.schema["required"] += [name] * required

    def _converted(self, schema: Any) -> Any:
        return self._schemas.converted(self._references.resolve(schema))

    def _read_parameters(self, written: list[Any]) -> None:
        found = {(each["in"], each["name"]): each for each in map(self._references.resolve, written)}
        for name in re.findall(r"\{([^}]+)\}", self._path):
            found.setdefault(("path", name), {"in": "path", "name": name})
        for (place, name), parameter in found.items():
            if place != "header" or name.lower() not in _OWN_HEADERS:
                argument = f"{name}_{place}" if name in self._places else name
                self._places[argument] = parameter
                holders = [parameter, *parameter.get("content", {}).values()]
                schema = next((each["schema"] for each in holders if "schema" in each), None)
                described = {"description": parameter["description"]} if parameter.get("description") else {}
                required = place == "path" or bool(parameter.get("required"))
                self._add(argument, self._converted(schema or {}) | described, required)

    def _read_body(self, written: dict[str, Any]) -> None:
        if not written.get("content"):
            return
        self._body = body = Body(written["content"], self._schemas)
        schema = self._converted(body.schema)
        fields = schema.get("properties", {})
        plain = not schema.keys() & {"allOf", "anyOf", "oneOf"} and not schema.get("additionalProperties")
        self._flat = bool(fields) and plain and fields.keys().isdisjoint(self._places)
        if self._flat:
            for name, field in fields.items():
                self._add(name, field, name in schema.get("required", ()))
            self._read_only = [name for name, _ in self._schemas.fields(body.schema) if name not in fields]
        else:
            self._add(_BODY, schema, bool(written.get("required")))

    @property
    def file_arguments(self) -> list[str]:
        """As a model is told of them."""
        if not self._body:
            return []
        return [name if self._flat else f"{_BODY}.{name}" for name in self._body.files] + [_BODY] * self._body.is_file

    # Calling.

    @property
    def parameters(self) -> Parameters:
        required = tuple(name for name in self.schema["required"] if name in self._places)
        others = [*self.schema["properties"], *self._read_only, *([_BODY] if self._body else [])]
        return Parameters(required, tuple(dict.fromkeys(n for n in others if n not in required)), False, True)

    @cached_property
    def _validator(self) -> Any:
        """A read-only field is neither offered nor required. If it is given all the same, the service decides."""
        top = self.schema["properties"], self._read_only
        schema, left_out = copy.deepcopy((self.schema, [top, *self._schemas.left_out]))
        for fields, names in left_out:
            fields |= {name: {} for name in names if name not in fields}
        return validator_for(schema)

    def checked(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Raises `ValueError`."""
        plain, fields = self._body.plain if self._body else as_json, self.schema["properties"]
        given = {str(name): (as_json if name in self._places else plain)(each) for name, each in arguments.items()}
        if self._flat and _BODY not in fields and isinstance(given.get(_BODY), dict):
            given = given.pop(_BODY) | given
        given = {name: value for name, value in given.items() if value is not None or name not in self._places}
        for name, value in given.items():
            # A table's column of ids is often numbers where the service says text.
            if type(value) is int and isinstance(fields.get(name), dict) and fields[name].get("type") == "string":
                given[name] = str(value)
        if reason := mismatch(self._validator, as_json(given)):
            raise ValueError(reason)
        self.file_texts(given)
        return given

    def sets(self, arguments: dict[str, Any]) -> Any:
        """A PUT or DELETE sets the resource at its address, and a PATCH of plain fields sets those."""
        if self.method not in ("PUT", "DELETE") and not (self.method == "PATCH" and self._flat):
            return None
        address = {name: arguments.get(name) for name, each in self._places.items() if each["in"] in ("path", "query")}
        fields = sorted(arguments.keys() - self._places.keys()) if self.method == "PATCH" else None
        return [self._path, {name: part for name, part in address.items() if part is not None}, fields]

    def file_texts(self, arguments: dict[str, Any]) -> list[str]:
        """The texts that stand for files. It builds the request, so it raises `ValueError` as that does."""
        texts: list[str] = []

        def note(text: str) -> File:
            texts.append(text)
            return File(None, b"")

        self.request(arguments, note)
        return texts

    def request(self, arguments: dict[str, Any], opened: Opener) -> tuple[str, dict[str, Any]]:
        """The path, and the other parts as `httpx2.Request` takes them."""
        path, query, headers, cookies = self._path, list[tuple[str, str]](), {}, []
        for argument, parameter in self._places.items():
            if argument not in arguments:
                continue
            name, place, value = parameter["name"], parameter["in"], arguments[argument]
            text = json.dumps(value) if "content" in parameter else styles.single(name, parameter, value)
            if place == "path":
                path = path.replace(f"{{{name}}}", _in_path(name, parameter, value))
                if not text or {".", ".."} & set(path.split("/")):
                    raise ValueError(f"{argument}: {text!r} cannot stand in a path")
            elif place == "header":
                if not (text.isascii() and text.isprintable()):
                    raise ValueError(f"{argument}: a header holds one line of ASCII text")
                headers[name] = text.strip()
            elif place == "cookie":
                cookies.append(f"{name}={quote(text, safe='')}")
            else:
                query += [(name, text)] if "content" in parameter else styles.pairs(name, parameter, value)
        if cookies:
            headers["Cookie"] = "; ".join(cookies)
        fields, body = {name: value for name, value in arguments.items() if name not in self._places}, dict[str, Any]()
        if self._body and (self._flat or fields):
            kind, body = self._body.encoded(fields if self._flat else fields[_BODY], opened)
            headers |= {"Content-Type": kind} if kind else {}
        return path, {"params": query or None, "headers": headers} | body


def _in_path(name: str, parameter: dict[str, Any], value: Any) -> str:
    """The values are escaped first, so that only the style's own marks are left as marks."""

    def escaped(part: Any) -> str:
        return quote(styles.text(part), safe=",")

    if "content" in parameter:
        return escaped(json.dumps(value))
    if isinstance(value, dict):
        return styles.single(name, parameter, {escaped(key): escaped(each) for key, each in value.items()})
    return styles.single(name, parameter, list(map(escaped, value)) if isinstance(value, list) else escaped(value))
