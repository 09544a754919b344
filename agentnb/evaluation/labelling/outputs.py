"""What a person may give as the right value of each output."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pydantic import TypeAdapter

from agentnb.base.errors import GraphError, NodeError, brief, suggest
from agentnb.evaluation.cases import Case, Cases
from agentnb.evaluation.labelling.label import spelt
from agentnb.evaluation.sameness import as_written, parsed, schemas_of
from agentnb.spec.node import ITEM, Node
from agentnb.templates.jinja import expression
from agentnb.values.outputs import Outputs
from agentnb.values.types import Row, is_missing, twin
from agentnb.views.run import RunView

_FROM_TEXT: dict[str, tuple[TypeAdapter[Any], str]] = {
    "boolean": (TypeAdapter(bool), "true or false"),
    "integer": (TypeAdapter(int), "a whole number"),
    "number": (TypeAdapter(float), "a number"),
}
_TYPES: dict[type, str] = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_TYPES[type(None)] = "null"


@dataclass
class Output:
    name: str
    schemas: list[dict[str, Any]] = field(default_factory=list)
    """Its value fits one of these. With none, it may be anything."""
    choices: dict[Any, str] = field(default_factory=dict)
    """Its labels, or those of its items if it is a list, with their definitions."""
    shared: dict[str, Any] = field(default_factory=dict)
    """What the schemas refer to."""

    @cached_property
    def type(self) -> str | None:
        """As JSON Schema names it, if there is just one."""
        types = {str(each.get("type")) for each in self.schemas} - {"null"}
        return types.pop() if len(types) == 1 else None

    @cached_property
    def optional(self) -> bool:
        """Whether "there is none" is an answer."""
        return any(each.get("type") == "null" for each in self.schemas)

    def read(self, given: Any) -> Any:
        """What was typed or stood in a cell, as the node would give it. Raises `ValueError` if it never could."""
        if is_blank(given):
            if not self.optional:
                raise ValueError(f"{self.name!r} needs a value.")
            return None
        if not self.schemas:
            return given
        value = twin(given)
        if self.type in ("array", "object") and isinstance(value, str):
            value = parsed(value)
        if self.choices and self.type != "array":
            return self._chosen(value)
        if self.choices and isinstance(value, list | tuple | set):
            value = [self._chosen(each) for each in (sorted(value, key=str) if isinstance(value, set) else value)]
        elif self.type == "string" and isinstance(value, int | float):  # A file does not say that 7 is text.
            value = as_written(value)
        elif self.type in _FROM_TEXT:
            adapter, wanted = _FROM_TEXT[self.type]
            try:
                value = adapter.validate_python(value.strip() if isinstance(value, str) else value)
            except ValueError:
                raise ValueError(f"{self.name!r} is {wanted}, not {brief(given, 60)!r}.") from None
        try:
            return self._shape.check({self.name: value})[self.name]
        except ValueError as error:
            raise ValueError(f"{str(error).rstrip('.')}.") from None

    def fits(self, value: Any) -> bool:
        try:
            self.read(value)
        except ValueError:  # Nobody can type an empty text, but a model can give one.
            return isinstance(value, str) and self.type == "string" and not self.choices and is_blank(value)
        return True

    def _chosen(self, value: Any) -> Any:
        for same in (spelt, lambda each: spelt(each).casefold()):
            if found := [label for label in self.choices if same(label) == same(value)]:
                return found[0]
        raise ValueError(
            f"{brief(value, 60)!r} is not among the choices of {self.name!r}.{suggest(value, self.choices)}"
        )

    @cached_property
    def _shape(self) -> Outputs:
        schema = self.schemas[0] if len(self.schemas) == 1 else {"anyOf": self.schemas}
        return Outputs({"type": "object", "properties": {self.name: schema}, "$defs": self.shared})


def outputs_of(node: Node, names: Sequence[str], values: Mapping[str, Any] | None) -> dict[str, Output]:
    """`values` are what the node reads, which its choices may come from. Without them only fixed choices are known."""
    shape, defined = getattr(node, "shape", None), _definitions(node, values or {})
    if not shape:
        return {name: Output(name, [{"type": "string"}] * node.gives_text) for name in names}
    found = {}
    for name in names:
        choices = defined.get(name) or dict.fromkeys(shape.labels(name) if name in shape.fields else (), "")
        found[name] = Output(name, schemas_of(node, name), choices, shape.schema.get("$defs", {}))
    return found


def outputs_at(view: RunView, path: str, names: Sequence[str], row: tuple[int, ...]) -> dict[str, Output]:
    node = view.plan.find(path)[1]
    return outputs_of(node, names, view.values_at(path, row or None) if getattr(node, "choices", None) else None)


def outputs_by_case(cases: Cases, names: Sequence[str], each: Sequence[Case]) -> Iterator[dict[str, Output]]:
    """One and the same for all, unless each row has choices of its own."""
    node, view, path = cases.node, cases.view, cases.path
    if not each or not _differ_by_row(node):
        first = next((case for case in each if case.completed), None)
        shared = outputs_at(view, path, names, first.rows) if first else outputs_of(node, names, None)
        return itertools.repeat(shared, len(each))
    if view.levels(path) != [path] or node.group_by:
        return (outputs_at(view, path, names, case.rows) for case in each)
    values = view.values_at(path)  # Once, since it takes as long as the table is.
    items = (Row(case.inputs) if isinstance(values[ITEM], dict) else case.inputs[ITEM] for case in each)
    return (outputs_of(node, names, values | {ITEM: item}) for item in items)


def outputs_in(cases: Cases) -> dict[str, Output]:
    """With the choices that any row of the run had."""
    found, each = outputs_of(cases.node, cases.output_names, None), [case for case in cases.each if case.completed]
    for outputs in outputs_by_case(cases, cases.output_names, each if _differ_by_row(cases.node) else each[:1]):
        for name, output in outputs.items():
            found[name].choices = found[name].choices | output.choices
    return found


def _differ_by_row(node: Node) -> bool:
    """Whether each row has choices of its own."""
    sources = (each for each in getattr(node, "choices", {}).values() if isinstance(each, str))
    return any(ITEM in expression(each).names for each in sources)


def typed_like(outputs: dict[str, Output], cases: Cases) -> dict[str, Output]:
    """A function declares no types, so what is typed for it is read as the kind of value that it gave."""
    for name, output in outputs.items():
        if not output.schemas:
            given = (cases.outputs(case).get(name) for case in cases.each if case.completed)
            types = {_TYPES.get(type(twin(value)), "string") for value in given} or {"string"}
            kept = types - {"integer"} if "number" in types else types
            outputs[name] = Output(name, [{"type": each} for each in sorted(kept)])
    return outputs


def _definitions(node: Node, values: Mapping[str, Any]) -> dict[str, dict[Any, str]]:
    try:
        return node.definitions(values)
    except (NodeError, GraphError, KeyError):  # They come from a node that has not run.
        return {}


def is_blank(value: Any) -> bool:
    return value is None or is_missing(value) or (isinstance(value, str) and not value.strip())
