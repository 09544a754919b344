"""Editing a node's value, or one row's, and pinning the correction."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import ipywidgets as w

from agentnb.base.errors import GraphError
from agentnb.base.markup import tag
from agentnb.engine.rows.addresses import row_name
from agentnb.record.results import Address, NodeStatus
from agentnb.values.files import File
from agentnb.values.schemas import Schema
from agentnb.values.types import is_table, isolate, rows_of
from agentnb.views.paging import literal
from agentnb.widgets.debugger import fields, parts
from agentnb.widgets.debugger.driver import Driver, explain
from agentnb.widgets.debugger.fields import Field, schema_of
from agentnb.widgets.debugger.lines import Written, source_of
from agentnb.widgets.debugger.selection import Selection


class Draft(NamedTuple):
    fields: dict[Any, Field]
    read: Callable[[], Any]
    """The value that the fields now make."""


class Editor:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._open: tuple[Selection, Address | None, Draft] | None = None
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

    def open(self, selection: Selection, row: Address | None, position: int | None) -> None:
        """`row` is one of a map. Otherwise `position` is the row to edit, if the value is a table."""
        if self._is_changed:
            raise GraphError("Another value is being edited. Save that, or cancel it, first.")
        result = selection.result(row)
        value = result.value if result and result.status is NodeStatus.COMPLETED else None
        if is_table(value) and row is None and len(value):
            draft, what = (
                _row_of_table(selection, value, position or 0),
                f"{_row_name(value, position or 0)} of {selection.path}",
            )
        else:
            draft, what = (
                _value(selection, value),
                selection.path if row is None else f"{selection.view.row_name(row)} of {selection.path}",
            )
        self._open = selection, row, draft
        self._title.value, self._refusal.value = tag("b", f"Edit {what}"), ""
        fields.place(self._box, draft.fields)
        parts.reveal(self._pin, not is_table(value))
        parts.reveal(self.widget, True)

    @property
    def _is_changed(self) -> bool:
        return self._open is not None and any(field.is_changed for field in self._open[2].fields.values())

    def leave(self) -> None:
        """The user looks elsewhere. What they have typed stays."""
        if not self._is_changed:
            self.close()

    def close(self) -> None:
        self._open = None
        parts.reveal(self.widget, False)
        fields.place(self._box, {})

    def _saving(self, *, resume: bool = False, pin: bool = False) -> Callable[[], None]:
        def save() -> None:
            if self._open is None:
                return
            selection, address, draft = self._open
            selection = replace(selection, run=self._driver.run or selection.run)  # It may have been restarted.
            try:
                value, row = draft.read(), selection.position(address)
                if pin:
                    selection.pin(value, address)
                selection.doing.set(selection.path, value, row=row)
            except GraphError as error:
                self._refusal.value = parts.notice(explain(error), "bad")
                return
            self.close()
            if resume:
                selection.doing.resume()

        return lambda: self._driver.do(save)


def _row_name(table: Any, position: int) -> str:
    return row_name(position, table.index[position : position + 1].tolist()[0])


def _value(selection: Selection, value: Any) -> Draft:
    if not _is_json(_without_files(value)) and not getattr(selection.node, "shape", None):
        code = f"{selection.spelling}.set({selection.path!r}, value)"
        raise GraphError(f"A form cannot hold this {type(value).__name__}. Replace it in Python: {code}")
    schema = _schema(selection, value)
    if not schema.get("properties"):
        whole = {selection.node.name: Field(selection.node.name, schema, value)}
        return Draft(whole, lambda: fields.read_all(whole)[selection.node.name])
    old = value if isinstance(value, dict) else {}
    each = {name: Field(name, part, old.get(name)) for name, part in schema["properties"].items()}
    # A gap that nobody filled stays a gap.
    return Draft(each, lambda: old | fields.read_all({k: f for k, f in each.items() if f.is_changed or k not in old}))


def _schema(selection: Selection, value: Any) -> Schema:
    """The declared outputs, or else the type of this value or of another row's."""
    if shape := getattr(selection.node, "shape", None):
        declared: Schema = shape.schema | {"properties": shape.fields}
        return declared
    if value is None and selection.node.for_each and (address := selection.address()):
        record = selection.view.record
        if rows := record.rows(address):
            values = record.row_values(rows, list(islice(rows.having(NodeStatus.COMPLETED), 20)))
            value = next((each for each in values if each is not None), None)
    if isinstance(value, dict) and value:
        return {"properties": {name: schema_of(part) for name, part in _without_files(value).items()}}
    return {"type": "string"} if value is None and selection.node.gives_text else schema_of(value)


def _row_of_table(selection: Selection, table: Any, position: int) -> Draft:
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
        edited, statements = isolate(table), [f"edited = {selection.spelling}[{literal(selection.path)}]"]
        for column, cell in fields.read_all({key: field for key, field in each.items() if field.is_changed}).items():
            try:
                # pandas 2 would change the column's type to fit. Its array refuses.
                table.iloc[:, column].array.copy()[position] = cell
                edited.iat[position, column] = cell
            except (TypeError, ValueError):
                name, kind = table.columns[column], table.dtypes.iloc[column]
                raise GraphError(f"The column {name!r} holds {kind}, which {cell!r} is not.") from None
            statements.append(f"edited.iat[{position}, {column}] = {source_of(cell)}")
        return Written(edited, "edited", "; ".join(statements))

    return Draft(each, read)


def _without_files(value: Any) -> Any:
    """A record's files get no field, and stay as they are."""
    return {key: part for key, part in value.items() if type(part) is not File} if isinstance(value, dict) else value


def _is_json(value: Any) -> bool:
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        return False
    return True
