"""The rows as typed columns, and the SQL type of each."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

import pyarrow as pa

from agentnb.tables.sql.frames import Frame
from agentnb.tables.sql.saving.job import Saving
from agentnb.values.fitting import options
from agentnb.values.keys import ids_by_key
from agentnb.values.plain import as_json
from agentnb.values.schemas import Schema

_OF_SCHEMA = {"string": pa.string(), "integer": pa.int64(), "number": pa.float64(), "boolean": pa.bool_()}
_ZONED = "timestamp with time zone"
# Each test of a type, with the type's name in PostgreSQL and in SQLite. DuckDB takes Arrow's own.
_NAMES = (
    (pa.types.is_boolean, "boolean", "boolean"),
    (pa.types.is_uint64, "numeric", "integer"),
    (pa.types.is_integer, "bigint", "integer"),
    (pa.types.is_floating, "double precision", "real"),
    (pa.types.is_decimal, "numeric", "numeric"),
    (lambda kind: pa.types.is_timestamp(kind) and kind.tz, _ZONED, "timestamp"),
    (pa.types.is_timestamp, "timestamp", "timestamp"),
    (pa.types.is_date, "date", "date"),
    (pa.types.is_time, "time", "time"),
    (pa.types.is_duration, "interval", "real"),
    (lambda kind: pa.types.is_binary(kind) or pa.types.is_large_binary(kind), "bytea", "blob"),
    (pa.types.is_nested, "jsonb", "json text"),
)


def typed(saving: Saving) -> pa.Table:
    """Raises `NodeError` for a key that is missing or repeated."""
    frame = Frame(saving.table, saving.rows)
    for name, why in frame.changed.items():
        saving.warn(f"The column {name!r} {why}.")
    table = pa.table({name: _as_declared(cells, saving.declared.get(name)) for name, cells in frame.columns.items()})
    keys = table.select(saving.key)
    # Counted by Arrow, and only then looked at row by row for the message.
    if saving.key and (any(each.null_count for each in keys.columns) or _has_repeats(keys)):
        ids_by_key(saving.rows, saving.key)
    return table


def _has_repeats(keys: pa.Table) -> bool:
    if any(pa.types.is_nested(kind) or pa.types.is_null(kind) for kind in keys.schema.types):
        return True
    return bool(keys.group_by(keys.column_names, use_threads=False).aggregate([]).num_rows < keys.num_rows)


def _as_declared(cells: Any, schema: Schema | None) -> Any:
    """A first night of whole amounts, or of none, must not make a column that the second does not fit."""
    if kind := schema and _type_of(schema):
        with suppress(pa.ArrowException):
            return cells.cast(kind)
    return cells if (kind := _with_text(cells.type)) == cells.type else pa.array(cells.to_pylist(), kind)


def _with_text(kind: Any) -> Any:
    """`kind`, with text wherever no value has told the type."""
    if pa.types.is_list(kind):
        return pa.list_(_with_text(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct({field.name: _with_text(field.type) for field in kind})
    return pa.string() if pa.types.is_null(kind) else kind


def guessed(saving: Saving, rows: pa.Table) -> list[str]:
    """The columns whose type nothing tells. pandas makes floats or objects of those that have no value."""
    untold = (
        name
        for name, cells in zip(rows.column_names, rows.columns, strict=True)
        if cells.null_count == len(cells) and not _type_of(saving.declared.get(name, {}))
    )
    return [name for name in untold if name in saving.rows and saving.rows[name].dtype in (float, object)]


def _type_of(schema: Schema) -> Any:
    allowed = [each for each in options(schema, schema) if each.get("type") != "null"]
    if len(allowed) != 1:
        return None
    (one,) = allowed
    if one.get("type") == "array":
        return (inner := _type_of(one.get("items", {}))) and pa.list_(inner)
    if fields := {name: _type_of(each) for name, each in one.get("properties", {}).items()}:
        return pa.struct(fields) if all(fields.values()) else None
    return pa.date32() if one.get("format") == "date" else _OF_SCHEMA.get(str(one.get("type")))


def type_name(kind: Any, dialect: str) -> str:
    return next((names[dialect == "sqlite"] for test, *names in _NAMES if test(kind)), "text")


def as_json_text(cells: Any) -> Any:
    texts = (None if cell is None else json.dumps(as_json(cell), ensure_ascii=False) for cell in cells.to_pylist())
    return pa.array(texts, pa.large_string())
