"""DataFrames into DuckDB, each cell as its plain Python twin, and what they had that a result gets back."""

from __future__ import annotations

import datetime as dt
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from typing import Any

import duckdb
import pandas as pd
import pyarrow as pa

from agentnb.base.errors import NodeError, listing
from agentnb.tables.sql.values import quoted
from agentnb.templates.wrappers import Table
from agentnb.values.plain import Spelling
from agentnb.values.portable import mended
from agentnb.values.types import distinct
from agentnb.values.versions import as_text, is_text

_FAMILIES: list[Any] = [bool, (int, float, Decimal), str, bytes, dt.date, dt.time, dt.timedelta, list, dict]
_MIXED = "holds values of several types, which SQL compares and sorts as text"
_UNFIT = (pa.ArrowException, OverflowError, TypeError)
_WITH_OFFSET = {f"GMT{hours:+03}:00": f"Etc/GMT{-hours:+}" for hours in range(-12, 15)} | {
    "GMT+04:30": "Asia/Kabul",
    "GMT+05:30": "Asia/Kolkata",
    "GMT+05:45": "Asia/Kathmandu",
    "GMT+06:30": "Asia/Yangon",
    "GMT+09:30": "Australia/Darwin",
}


class _ForSQL(Spelling):
    def opened(self, value: Any) -> Any:
        return value.value if isinstance(value, Enum) else super().opened(value)

    def single(self, value: Any) -> Any:
        typed = isinstance(value, float | Decimal | bytes | dt.date | dt.time | dt.timedelta)
        return value if typed else super().single(value)


class _Mending(_ForSQL):
    def __call__(self, value: Any) -> Any:
        return mended(value) if isinstance(value, str) else super().__call__(value)


_plain, _mended = _ForSQL(), _Mending()


class Frame:
    """A table as DuckDB is given it. `changed` says what became of each column that it cannot take as it is."""

    def __init__(self, name: str, table: pd.DataFrame) -> None:
        table = Table(table).frame
        if table.columns.empty:
            raise NodeError(f"The table {name!r} has no columns to select.")
        self.columns: dict[str, Any] = {}
        self.categories: dict[str, pd.CategoricalDtype] = {}
        self.changed: dict[str, str] = {}
        self.given_zones: dict[str, dt.tzinfo] = {}
        for title, (_, column) in zip(_titles(table), table.items(), strict=True):
            self.columns[title] = self._array(title, column)

    def _array(self, name: str, column: pd.Series[Any]) -> Any:
        kind = column.dtype
        if isinstance(kind, pd.CategoricalDtype):
            if isinstance(kind.categories, pd.IntervalIndex | pd.PeriodIndex):
                column = column.cat.rename_categories([str(each) for each in kind.categories])
            if pd.api.types.is_string_dtype(column.cat.categories) and len(kind.categories):
                self.categories[name] = pd.CategoricalDtype(column.cat.categories, kind.ordered)
                return pa.array(column).dictionary_decode()
            column = column.astype(object)
        elif isinstance(kind, pd.PeriodDtype | pd.IntervalDtype):
            column = as_text(column.astype(str).where(column.notna()))
        elif isinstance(kind, pd.DatetimeTZDtype):
            self.given_zones[name] = kind.tz
        if column.dtype == object and column.notna().any() and is_text(column):
            return pa.array(column, pa.large_string(), from_pandas=True)
        if column.dtype != object:
            with suppress(*_UNFIT, UnicodeError):
                array = pa.array(column, from_pandas=True)
                if _loses_nanoseconds(array):
                    self.changed[name] = "has nanoseconds, which SQL cuts to microseconds"
                return _widened(array)
        cells = column.tolist()
        try:
            return self._of_cells(name, [_plain(cell) for cell in cells])
        except UnicodeError:
            self.changed[name] = "holds half of a character, such as a cut emoji, which SQL gets as its escape"
            return self._of_cells(name, [_mended(cell) for cell in cells])

    def _of_cells(self, name: str, cells: list[Any]) -> Any:
        kinds = set(map(type, cells)) - {type(None)}
        families = {next(each for each in _FAMILIES if issubclass(kind, each)) for kind in kinds}
        if families == {dt.date} and kinds != {dt.date}:  # Arrow would go by the first cell, and drop times or zones.
            if len({getattr(cell, "tzinfo", None) is None for cell in cells if cell is not None}) == 1:
                return pa.array([None if cell is None else pd.Timestamp(cell) for cell in cells])
        elif len(families) <= 1:
            with suppress(*_UNFIT):
                if _has_fields((array := pa.array(cells)).type):
                    return array
            with suppress(*_UNFIT):
                if kinds == {int}:
                    return pa.array(cells, pa.decimal128(38))
                if families <= {list, dict} and _has_fields((array := pa.array(_with_text(cells))).type):
                    self.changed[name] = _MIXED
                    return array
        self.changed[name] = _MIXED
        return pa.array([None if cell is None else _plain.text(cell) for cell in cells], pa.large_string())

    def zones(self) -> dict[str, str]:
        return {name: cells.type.tz for name, cells in self.columns.items() if getattr(cells.type, "tz", None)}

    def relation(self, connection: duckdb.DuckDBPyConnection, renamed: Mapping[str, str]) -> duckdb.DuckDBPyRelation:
        relation = connection.from_arrow(
            pa.table({renamed.get(name, name): each for name, each in self.columns.items()})
        )
        casts = [
            f"{column}::enum({', '.join(map(quoted, kind.categories))}) as {column}"
            for name, kind in self.categories.items()
            for column in [quoted(renamed.get(name, name), '"')]
        ]
        return relation.project(f"* replace ({', '.join(casts)})") if casts else relation


def _titles(table: pd.DataFrame) -> list[str]:
    """Numbered as DuckDB does, where they are empty or repeated."""
    seen, names = Counter[str](), []
    for at, name in enumerate(map(str, table.columns)):
        names.append(f"{name}_{seen[name]}" if seen[name] else name or f"C{at}")
        seen[name] += 1
    return distinct(names)


def _widened(array: Any) -> Any:
    if pa.types.is_duration(array.type):  # In seconds, DuckDB overflows on what lies under a gap.
        return array.cast(pa.duration("us"), safe=array.type.unit != "ns")
    # Through its text, since a plain cast makes 0.10000000149011612 of 0.1.
    if pa.types.is_floating(array.type) and array.type != pa.float64():
        return array.cast(pa.float32()).cast(pa.string()).cast(pa.float64())
    return array


def _loses_nanoseconds(array: Any) -> bool:
    if getattr(array.type, "unit", "") != "ns" or (pa.types.is_timestamp(array.type) and not array.type.tz):
        return False
    return bool((array.drop_null().cast(pa.int64()).to_numpy() % 1000).any())


def _has_fields(kind: Any) -> bool:
    """DuckDB has no type for `{}`, or for a dict whose keys differ only by case."""
    inner = [kind.field(at) for at in range(kind.num_fields)]
    if pa.types.is_struct(kind) and len({field.name.lower() for field in inner}) < max(len(inner), 1):
        return False
    return all(_has_fields(field.type) for field in inner)


def _with_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_text(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_with_text(part) for part in value]
    return None if value is None else str(value)


def zone_of(frames: Iterable[Frame], named: set[str], warn: Callable[[str], object]) -> str | None:
    """The time zone for a query that has the names in `named`. DuckDB has one for all its columns."""
    zones = [(name, zone) for frame in frames for name, zone in frame.zones().items()]
    used = [(name, zone) for name, zone in zones if name.lower() in named]
    if len({zone for _, zone in used}) > 1:
        warn(
            f"The columns {listing(dict(used))} have different time zones, and SQL takes days and hours from all in "
            f"{used[0][1]}. To choose, write \"{used[-1][0]} at time zone '...'\"."
        )
    return next((f"GMT{zone}" if zone[0] in "+-" else zone for _, zone in used or zones), None)


def set_zone(connection: duckdb.DuckDBPyConnection, zone: str) -> None:
    try:
        connection.execute(f"set session timezone = {quoted(zone)}")
    except duckdb.NotImplementedException:  # DuckDB 1.4 and older take no offset, only the name of a zone.
        connection.execute(f"set session timezone = {quoted(_WITH_OFFSET.get(zone, zone))}")


def restored(result: pd.DataFrame, frames: Iterable[Frame], zones: bool) -> pd.DataFrame:
    """`result` with the order of categories, and if `zones`, with each column in its own time zone."""
    for frame in frames:
        for name, kind in result.dtypes.items():
            if isinstance(kind, pd.CategoricalDtype):
                if any(each.ordered and each.categories.equals(kind.categories) for each in frame.categories.values()):
                    result[name] = result[name].cat.as_ordered()
            elif zones and isinstance(kind, pd.DatetimeTZDtype) and (own := frame.zones().get(str(name))):
                zone = frame.given_zones.get(str(name)) or pa.lib.string_to_tzinfo(own)
                result[name] = result[name].dt.tz_convert(zone)
    return result
