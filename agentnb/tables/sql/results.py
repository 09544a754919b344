"""A query's result as a DataFrame with the types that `read_table` gives: integers whole, also with gaps."""

from __future__ import annotations

import datetime as dt
from collections.abc import Sequence
from decimal import Decimal
from typing import Any
from uuid import UUID

import pandas as pd
import pyarrow as pa
from pyarrow import types

from agentnb.base.errors import NodeError
from agentnb.values.types import column_of, distinct, from_arrow_column


def from_arrow(table: pa.Table) -> pd.DataFrame:
    return _frame(table.column_names, [_column(column) for column in table.columns])


def from_rows(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> pd.DataFrame:
    return _frame(names, [_python_column([row[position] for row in rows]) for position in range(len(names))])


def _frame(names: Sequence[str], columns: list[pd.Series[Any]]) -> pd.DataFrame:
    return pd.DataFrame(dict(zip(distinct(list(names)), columns, strict=True)))  # A join often repeats a name.


def _column(column: pa.ChunkedArray) -> pd.Series[Any]:
    if "tz=GMT" in str(column.type):
        column = column.cast(_with_offsets(column.type))
    kind = column.type
    if types.is_integer(kind) or (types.is_decimal(kind) and not kind.scale):
        try:
            column = column.cast(pa.int64())
        except pa.ArrowInvalid:
            return _python_column(column.to_pylist())
    elif types.is_decimal(kind):
        column = column.cast(pa.string()).cast(pa.float64())  # The direct cast is off in the last digit.
    elif types.is_date(kind):
        try:
            column = column.cast(pa.timestamp("us"))
        except pa.ArrowInvalid:
            raise NodeError(
                "The result has a date that pandas cannot hold, such as infinity. Cast it to text."
            ) from None
    elif types.is_null(kind):
        column = column.cast(pa.string())
    elif types.is_interval(kind):
        return pd.Series([_plain(cell) for cell in column.to_pylist()], dtype="timedelta64[us]")
    elif types.is_nested(kind):
        return pd.Series([_plain(cell) for cell in column.to_pylist(maps_as_pydicts="lossy")], dtype=object)
    return from_arrow_column(column)


def _with_offsets(kind: pa.DataType) -> pa.DataType:
    """DuckDB's GMT+05:30 is Arrow's +05:30."""
    if types.is_timestamp(kind) and kind.tz:
        return pa.timestamp(kind.unit, kind.tz.removeprefix("GMT") or "UTC")
    if types.is_map(kind):
        return pa.map_(_with_offsets(kind.key_type), _with_offsets(kind.item_type))
    if types.is_struct(kind):
        return pa.struct([field.with_type(_with_offsets(field.type)) for field in kind])
    return pa.list_(_with_offsets(kind.value_type)) if hasattr(kind, "value_field") else kind


def _python_column(cells: list[Any]) -> pd.Series[Any]:
    cells = [_plain(cell) for cell in cells]
    kinds = set(map(type, cells)) - {type(None)}
    if kinds == {int} and any(abs(cell or 0) >= 2**63 for cell in cells):
        return pd.Series(cells, dtype=object)
    return pd.Series(cells, dtype="datetime64[us]") if kinds == {dt.date} else column_of(cells)


def _plain(cell: Any) -> Any:
    if isinstance(cell, Decimal):
        return int(cell) if cell.is_finite() and int(cell.as_tuple().exponent) >= 0 else float(cell)
    if isinstance(cell, pa.MonthDayNano):
        return dt.timedelta(days=30 * cell.months + cell.days, microseconds=cell.nanoseconds // 1000)
    if isinstance(cell, list):
        return [_plain(item) for item in cell]
    if isinstance(cell, dict):
        return {key: _plain(item) for key, item in cell.items()}
    return str(cell) if isinstance(cell, UUID) else cell
