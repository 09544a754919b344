"""Editing a node's value, or one row's, and pinning the correction."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import ipywidgets as w

from agentnb.engine.locating import Position
from agentnb.spec.errors import GraphError
from agentnb.spec.record import NodeStatus
from agentnb.spec.schemas import Schema
from agentnb.spec.values import is_table, isolate, rows_of
from agentnb.views.markup import escape
from agentnb.widgets.debugger import fields, parts
from agentnb.widgets.debugger.fields import Field, schema_of
from agentnb.widgets.debugger.session import Session, explain
from agentnb.widgets.debugger.spot import Spot


class Draft(NamedTuple):
    fields: dict[Any, Field]
    read: Callable[[], Any]
    """The value that the fields now make."""


class Editor:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._open: tuple[Spot, Position, Draft] | None = None
        self._title, self._box, self._refusal = parts.text(), w.VBox(), parts.text()
        self._pin = parts.button("Save and pin", self._saving(pin=True), "For every later run too: graph.pin()")
        buttons = parts.row(
            parts.button("Save and continue", self._saving(resume=True), "run.set(), then run.resume()", "primary"),
            parts.button("Save", self._saving(), "What follows becomes pending: run.set()"),
            self._pin,
            parts.button("Cancel", self.close, "", "quiet"),
        )
        self.widget = parts.styled(w.VBox([self._title, self._box, self._refusal, buttons]), "form")
        self.close()

    def open(self, spot: Spot, row: Position, position: int | None) -> None:
        """`row` is one of a map. Otherwise `position` is the row to edit, if the value is a table."""
        result = spot.result(row)
        value = result.value if result and result.status is NodeStatus.COMPLETED else None
        if is_table(value) and row is None and len(value):
            draft, what = _row_of_table(value, position or 0), f"row {position or 0} of {spot.path}"
        else:
            draft, what = _value(spot, value), spot.path if row is None else f"row {row} of {spot.path}"
        self._open = spot, row, draft
        self._title.value, self._refusal.value = f"<b>Edit {escape(what)}</b>", ""
        fields.place(self._box, draft.fields)
        parts.reveal(self._pin, not is_table(value))
        parts.reveal(self.widget, True)

    def close(self) -> None:
        self._open = None
        parts.reveal(self.widget, False)
        fields.place(self._box, {})

    def _saving(self, *, resume: bool = False, pin: bool = False) -> Callable[[], None]:
        def save() -> None:
            if self._open is None:
                return
            spot, row, draft = self._open
            try:
                value = draft.read()
                if pin:
                    spot.run.graph.pin(spot.path, value, row, run=spot.run)
                spot.run.set(spot.path, value, row)
            except GraphError as error:
                self._refusal.value = parts.notice(explain(error), "bad")
                return
            self.close()
            if resume:
                spot.run.resume()

        return lambda: self._session.do(save)


def _value(spot: Spot, value: Any) -> Draft:
    if not _is_json(value):
        code = f"{spot.spelling}.set({spot.path!r}, value)"
        raise GraphError(f"A form cannot hold this {type(value).__name__}. Replace it in Python: {code}")
    schema = _schema(spot, value)
    if not schema.get("properties"):
        whole = {spot.node.name: Field(spot.node.name, schema, value)}
        return Draft(whole, lambda: fields.read_all(whole)[spot.node.name])
    old = value if isinstance(value, dict) else {}
    each = {name: Field(name, part, old.get(name)) for name, part in schema["properties"].items()}
    # A gap that nobody filled stays a gap.
    return Draft(each, lambda: old | fields.read_all({k: f for k, f in each.items() if f.is_changed or k not in old}))


def _schema(spot: Spot, value: Any) -> Schema:
    """The declared outputs, or else the type of this value or of another row's."""
    if shape := getattr(spot.node, "shape", None):
        declared: Schema = shape.schema
        return declared
    if value is None and spot.node.for_each and (address := spot.address()):
        rows = spot.run._record.rows.get(address)
        value = next((each.value for each in (rows.results if rows else ()) if each and each.value is not None), None)
    if isinstance(value, dict) and value:
        return {"properties": {name: schema_of(part) for name, part in value.items()}}
    return {"type": "string"} if value is None and spot.node.kind in ("llm", "template") else schema_of(value)


def _row_of_table(table: Any, position: int) -> Draft:
    each = {}
    for column, name in enumerate(table.columns):
        (cell,) = rows_of(table.iloc[[position], [column]])[0].values()
        kind = {"i": "integer", "u": "integer", "f": "number", "b": "boolean"}.get(table.dtypes.iloc[column].kind)
        if kind or table.dtypes.iloc[column] != "object":
            shown = cell if kind or cell is None else str(cell)
            each[column] = Field(str(name), {"type": kind or "string"}, shown)
        elif _is_json(cell):
            each[column] = Field(str(name), schema_of(cell), cell)

    def read() -> Any:
        edited = isolate(table)
        for column, cell in fields.read_all({key: field for key, field in each.items() if field.is_changed}).items():
            try:
                edited.iat[position, column] = cell
            except (TypeError, ValueError):
                name, kind = table.columns[column], table.dtypes.iloc[column]
                raise GraphError(f"The column {name!r} holds {kind}, which {cell!r} is not.") from None
        return edited

    return Draft(each, read)


def _is_json(value: Any) -> bool:
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        return False
    return True
