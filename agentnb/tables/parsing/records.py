"""JSON, JSON Lines and Parquet, whose values have types already."""

from __future__ import annotations

import io
import re
from typing import Any

import pandas as pd
import pyarrow as pa

from agentnb.base.errors import GraphError, brief, listing, suggest
from agentnb.tables.decoding import RepeatedKey, parse_json
from agentnb.tables.parsing.columns import dates_in, kept_as_text
from agentnb.tables.parsing.grid import GAPS, Column, blank
from agentnb.tables.parsing.layout import joined_names
from agentnb.tables.parsing.source import Source
from agentnb.values.types import column_of, distinct, table_of
from agentnb.values.versions import as_text, is_text


def read_json(text: str, source: Source, lines: bool) -> pd.DataFrame:
    if not text.strip():
        raise GraphError("It is empty.")
    # Either form is often saved under the other's name.
    if re.match(r"\s*\{.*\}[ \t]*[\r\n]\s*\{", text) or (lines and not re.match(r"\s*(\[\s*\{|[\[{]\s*\n)", text)):
        data = _lines(text)
    else:
        data = parse_json(text)
    table = _table(data, source)
    table.columns = distinct([str(name).strip() for name in table.columns])
    kept = kept_as_text(list(table.columns), source)
    for name, values in table.items():
        if (
            values.dtype == object
            and not is_text(values)
            and name not in kept
            and (numbers := _among_gaps(values.tolist()))
        ):
            table[name] = column_of(numbers)
    texts = [_column(name, table[name]) for name in table if is_text(table[name]) and name not in kept]
    for name, dates in dates_in([each for each in texts if each.cells.null_count < len(table)], source).items():
        table[name] = dates
    return table


def _among_gaps(values: list[Any]) -> list[Any] | None:
    """Numbers with `None` for each "n/a", if there is nothing else among them."""
    if all(value is None or type(value) in (int, float) or value == "" or value in GAPS for value in values):
        return [None if isinstance(value, str) else value for value in values]
    return None


def _column(name: Any, values: pd.Series[Any]) -> Column:
    cells = pa.array(values.tolist(), pa.large_string(), from_pandas=True)
    return Column(name, blank(cells, pa.array(values == "")), lambda row: f"record {row + 1}")


def _lines(text: str) -> list[Any]:
    records = []
    # Not splitlines, which also breaks at characters that JSON allows within text.
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        try:
            if line.strip():
                records.append(parse_json(line, number))
        except RepeatedKey as error:
            raise GraphError(f"line {number}: {error}") from None
    return records


def _table(data: Any, source: Source) -> pd.DataFrame:
    if isinstance(data, dict):
        return _from_object(data, source)
    if not isinstance(data, list):
        raise GraphError("It holds a single value, not a list of records.")
    if all(isinstance(item, dict) for item in data):
        return table_of(data)
    if all(isinstance(item, list) for item in data):
        width = max(map(len, data))
        if lines := source.options.header:
            if max(lines) > len(data):
                raise GraphError(f"header={max(lines)} names no row. It has {len(data)}.")
            headers = [["" if name is None else str(name) for name in data[line - 1]] for line in sorted(lines)]
            return _from_rows(joined_names(headers), data[max(lines) :])
        named = lines is None and len(data[0]) == width and all(isinstance(n, str) for n in data[0])
        return _from_rows(data[0], data[1:]) if named else _from_rows([f"column_{n + 1}" for n in range(width)], data)
    if any(isinstance(item, dict) for item in data):
        at = next(at for at, item in enumerate(data) if not isinstance(item, dict))
        raise GraphError(f"Record {at + 1} is {brief(data[at], 40)!r}, where the others are objects.")
    return column_of(data).to_frame("value")


def _from_rows(names: list[Any], rows: list[Any]) -> pd.DataFrame:
    if any(not isinstance(row, list) or len(row) > len(names) for row in rows):
        raise GraphError(f"Its rows do not fit its {len(names)} columns.")
    names = distinct([str(name) for name in names])
    return table_of([dict(zip(names, row, strict=False)) for row in rows], names)


def _from_object(data: dict[str, Any], source: Source) -> pd.DataFrame:
    if (wanted := source.options.sheet) is not None:
        if wanted not in data:
            raise GraphError(f"It has no key {wanted!r}.{suggest(wanted, data)}")
        inner = data[str(wanted)]
        return table_of([inner]) if isinstance(inner, dict) else _table(inner, source)
    values = list(data.values())
    lists = {key: value for key, value in data.items() if isinstance(value, list)}
    tables = [key for key, items in lists.items() if items and all(isinstance(item, dict) for item in items)]
    if {"columns", "data"} <= lists.keys() and not tables:  # pandas' orient="split"
        return _from_rows(data["columns"], data["data"])
    if len(tables) > 1:
        raise GraphError(f"It holds the tables {listing(tables)}. To choose, {source.advice('sheet', tables[0])}.")
    if tables:
        if len(data) > 1:
            source.notes.append(
                f"The records under {tables[0]!r} were read, and its other keys left out. "
                f"To confirm that, {source.advice('sheet', tables[0])}."
            )
        return table_of(data[tables[0]])
    if len(lists) == len(data) and len(set(map(len, values))) == 1:
        return pd.DataFrame({name: column_of(items) for name, items in data.items()})
    if values and all(isinstance(value, dict) for value in values):
        rows = dict.fromkeys(key for value in values for key in value)
        if all(map(str.isdigit, rows)):  # What pandas writes by default: each column, by row number.
            return pd.DataFrame({name: column_of([*map(items.get, rows)]) for name, items in data.items()})
        key = distinct([*rows, "key"])[-1]
        return table_of([{key: name} | record for name, record in data.items()])
    return table_of([data])


def read_parquet(data: bytes) -> pd.DataFrame:
    import pyarrow.parquet as pq

    try:
        stored = pq.ParquetFile(io.BytesIO(data)).read()
        table: pd.DataFrame = stored.to_pandas(date_as_object=False)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise GraphError(f"It is damaged, or not a Parquet file ({brief(error)}).") from None
    table = table.reset_index(drop=all(name is None for name in table.index.names), allow_duplicates=True)
    for name, column in zip(stored.column_names, stored.columns, strict=True):
        if name not in table.columns:
            continue
        if pa.types.is_nested(column.type):  # As lists, where pandas gives arrays.
            table[name] = pd.Series(column.to_pylist(), dtype=object)
        elif column.type in (pa.string(), pa.large_string()) and table[name].dtype == object:
            table[name] = as_text(table[name])
        elif pa.types.is_date(column.type):
            table[name] = table[name].dt.as_unit("us")
        elif column.null_count and (pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)):
            table[name] = column_of(column.to_pylist())
    return table
