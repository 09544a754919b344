"""Tables, rows and missing values, handled without importing pandas before someone else has."""

from __future__ import annotations

import math
import operator
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, TypeGuard, cast

from agentnb.base.errors import suggest
from agentnb.values.arrays import ArrayList
from agentnb.values.files import File, as_it_is_now
from agentnb.values.layouts import objects
from agentnb.values.versions import as_text, own_copy

if TYPE_CHECKING:
    import pandas as pd
    from pydantic import BaseModel

SCALARS = frozenset({str, int, float, bool, type(None)})
_NARROW = ("float32", "float16", "Float32", "float[pyarrow]", "halffloat[pyarrow]", "Sparse[float32")
FOR_ITS_ROWS = "For that file's rows, pass agentnb.read_table(path), or on the command line NAME=@FILE."


class Row(dict[Any, Any]):
    """One row of a table: `row.text` or `row["text"]`. A missing cell is `None`."""

    __slots__ = ()

    def __missing__(self, column: Any) -> Any:
        if isinstance(column, tuple) and joined(column) in self:
            return self[joined(column)]
        raise KeyError(column)

    def __getattr__(self, column: str) -> Any:
        try:
            return self[column]
        except KeyError:
            raise AttributeError(f"The row has no column {column!r}.{suggest(column, self)}") from None


@dataclass(frozen=True)
class Picture:
    """A figure as it comes back from the store."""

    png: bytes

    def _repr_png_(self) -> bytes:
        return self.png

    def __repr__(self) -> str:
        return f"<Picture, {len(self.png):,} bytes>"


class _Skipped:
    def __repr__(self) -> str:
        return "SKIPPED"


SKIPPED = _Skipped()
"""What a name holds when its writer did not run. Templates print nothing; functions get `None`."""


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` against a class whose module may not be imported yet."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)


def is_table(value: object) -> TypeGuard[pd.DataFrame]:
    return is_instance(value, "pandas", "DataFrame")


def is_series(value: object) -> TypeGuard[pd.Series[Any]]:
    return is_instance(value, "pandas", "Series")


def is_model(value: object) -> TypeGuard[BaseModel]:
    return is_instance(value, "pydantic.main", "BaseModel")


def is_missing(value: object) -> bool:
    """Whether `value` is NaN, NA or NaT."""
    if isinstance(value, float) or type(value).__name__ in ("float32", "float16", "datetime64", "timedelta64"):
        return bool(value != value)
    return type(value).__name__ in ("NAType", "NaTType")


def twin(value: Any) -> Any:
    """What Python has for a value of NumPy's, pandas' or Arrow's: `None` for a gap, and a list for an array.

    The items of that list may have twins in turn. pandas' timestamps and durations are Python's already.
    """
    if is_missing(value):
        return None
    package = type(value).__module__.partition(".")[0]
    if package == "pyarrow":
        convert = getattr(value, "as_py", None) or getattr(value, "to_pylist", None)
        return twin(convert()) if convert else value
    if package not in ("numpy", "pandas") or is_series(value) or not hasattr(type(value), "tolist"):
        return value
    kind = value.dtype.kind if package == "numpy" else ""
    if kind == "f" and value.dtype.itemsize < 8:  # Widened as it is, 0.1 would be 0.10000000149011612.
        value = value.astype(str).astype(float)
    elif kind in ("m", "M") and value.ndim:
        return list(value)
    elif kind in ("m", "M") and isinstance(value.tolist(), int):  # Nanoseconds, which only pandas can hold.
        import pandas as pd

        return (pd.Timestamp if kind == "M" else pd.Timedelta)(value[()])
    return value.tolist()


def plain(value: Any, vectors: bool = False, depth: int = 20) -> Any:
    """`twin`, also for all that is inside. Lists and dicts that hold only Python's own values are not copied.

    Without `vectors`, arrays that no reader makes of a list of Python's stay: those of `float32`, and matrices.
    """
    kind = type(value)
    if kind in SCALARS or kind is ArrayList or not depth:
        return value
    if kind in (list, tuple, dict, Row):
        parts = value.values() if isinstance(value, dict) else value
        if SCALARS.issuperset(map(type, parts)):
            return value
        twins = [plain(part, vectors, depth - 1) for part in parts]
        if all(map(operator.is_, twins, parts)):
            return value
        return kind(zip(value, twins, strict=True) if isinstance(value, dict) else twins)
    if is_instance(value, "numpy", "ndarray") and value.ndim:
        dtype, code = value.dtype, value.dtype.char
        if value.ndim > 1 or code == "V" or (code in "ef" and not vectors):
            return value
        items = twin(value) if code in "efmM" else value.tolist()
        if code in "efd" and any(map(math.isnan, filter(None, items))):
            items = [item if item == item else None for item in items]
        if not SCALARS.issuperset(map(type, items)):
            items = plain(items, vectors, depth - 1)
        return ArrayList(items, object if code in "US" else dtype)
    return value if (simpler := twin(value)) is value else plain(simpler, vectors, depth - 1)


def names_a_file(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and os.path.isfile(value)


def as_picture(value: Any) -> Picture | None:
    """A matplotlib figure, or its axes, as a picture. `None` for anything else."""
    if isinstance(value, Picture):
        return value
    if is_instance(value, "matplotlib.axes", "Axes"):
        value = value.figure
    if not is_instance(value, "matplotlib.figure", "Figure"):
        return None
    import io

    value.savefig(png := io.BytesIO(), format="png", bbox_inches="tight")
    return Picture(png.getvalue())


def cells(column: pd.Series[Any], whole: bool | None = None) -> list[Any]:
    """A column as plain Python values, with `None` in its gaps. For a part of a column, `whole` is that of all."""
    dtype = column.dtype
    if dtype.name == "category":
        labels = [*cells(dtype.categories.to_series()), None]  # type: ignore[union-attr]
        return [labels[code] for code in column.cat.codes.tolist()]
    if str(dtype).startswith(_NARROW):
        width = "float16" if dtype.name in ("float16", "halffloat[pyarrow]") else "float32"
        values = twin(column.to_numpy(width, na_value=float("nan")))
    else:
        values = column.tolist()
    if column.hasnans:
        values = [None if gap else cell for cell, gap in zip(values, column.isna().tolist(), strict=True)]
    if _was_whole(column) if whole is None else whole:
        return [cell if cell is None or abs(cell) >= 2**63 else int(cell) for cell in values]
    if dtype.kind == "f" and not is_instance(dtype, "numpy", "dtype"):  # These tell NaN from a gap.
        values = [cell if cell == cell else None for cell in values]
    return cast("list[Any]", plain(values))


def _was_whole(column: pd.Series[Any]) -> bool:
    """pandas turns whole numbers into floats as soon as one is missing."""
    return column.dtype == "float64" and column.hasnans and bool((column.dropna() % 1 == 0).all())


def as_cell(value: Any) -> Any:
    """`value` as a row would hold it, had it been through a column."""
    if type(value) in (str, int, bool, list, dict) or value is None:
        return plain(value)
    return (value if value == value else None) if type(value) is float else cells(column_of([value]))[0]


def rows_of(table: pd.DataFrame) -> list[Row]:
    return list(TableRows(table))


class TableRows(Sequence[Row]):
    """A table's rows, made a page at a time."""

    _PAGE = 1024

    def __init__(self, table: pd.DataFrame) -> None:
        self._count = len(table)
        columns = [(column, _was_whole(column)) for _, column in table.items()]
        self._make = partial(_page_of_rows, list(table.columns), columns, self._count, self._PAGE)
        self._page = lru_cache(maxsize=4)(self._make)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, position: Any) -> Any:
        page, place = divmod(range(self._count)[position], self._PAGE)
        return self._page(page)[place]

    def __iter__(self) -> Iterator[Row]:
        for page in range(-(-self._count // self._PAGE)):
            yield from self._make(page)


def _page_of_rows(
    names: list[Any], columns: list[tuple[pd.Series[Any], bool]], count: int, size: int, page: int
) -> list[Row]:
    part = slice(page * size, (page + 1) * size)
    if not names:
        return [Row() for _ in range(count)[part]]
    values = [cells(column if count <= size else column.iloc[part], whole) for column, whole in columns]
    return [Row(zip(names, row, strict=True)) for row in zip(*values, strict=True)]


def joined(levels: Iterable[Any]) -> str:
    """The one name of a column that has several levels, as `agg` makes them."""
    return " ".join(map(str, levels)).strip()


def with_one_header(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_axis(list(map(joined, table.columns)), axis="columns") if table.columns.nlevels > 1 else table


def column_named(name: str, columns: Iterable[Any]) -> Any:
    """The label that `name` stands for. Options are text, and a table without a header has numbers for labels."""
    labels = list(columns)
    return name if name in labels else next((label for label in labels if str(label) == name), name)


def with_named_index(table: pd.DataFrame) -> pd.DataFrame:
    """`table` with the named levels of its index, such as the keys of a `groupby`, as columns, on one level."""
    table = with_one_header(table)
    names = list(table.index.names)
    levels = [name for name in names if name is not None and names.count(name) == 1 and name not in table.columns]
    return table.reset_index(levels) if levels else table


def column_of(values: list[Any]) -> pd.Series[Any]:
    """Values as a column in which gaps leave integers whole and booleans boolean."""
    import pandas as pd

    kinds = set(map(type, values))
    if len(kinds) > 1 and any(kind.__module__.startswith(("numpy", "pandas", "pyarrow")) for kind in kinds):
        values = [value if hasattr(type(value), "__len__") else twin(value) for value in values]
        kinds = set(map(type, values))
    if kinds == {bool, type(None)}:
        return pd.Series(values, dtype="boolean")
    if kinds == {int, type(None)}:
        low, high = min(filter(None, values), default=0), max(filter(None, values), default=0)
        if low >= -(2**63) and high < 2**63:
            return pd.Series(values, dtype="Int64")
        return pd.Series(values, dtype="UInt64" if low >= 0 and high < 2**64 else object)
    rounded = {int, float} <= kinds and any(type(value) is int and abs(value) > 2**53 for value in values)
    if rounded or any(issubclass(kind, pd.DataFrame) for kind in kinds):
        return objects(values)
    if ArrayList in kinds:
        values = [value.tolist() if type(value) is ArrayList else value for value in values]
    try:
        column = pd.Series(values, dtype=None if values else object)
        return as_text(column) if kinds == {str, type(None)} else column
    except (UnicodeEncodeError, OverflowError):  # Such as half of an emoji, which Arrow cannot hold.
        return objects(values)


def from_arrow_column(values: Any) -> pd.Series[Any]:
    """`column_of`, for an array of Arrow's."""
    import pandas as pd
    import pyarrow as pa

    nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()} if values.null_count else {}
    column: pd.Series[Any] = values.to_pandas(types_mapper=nullable.get)
    return as_text(column) if values.type in (pa.string(), pa.large_string()) else column


def by_key(records: list[dict[Any, Any]], first: list[Any] | None = None) -> dict[Any, list[Any]]:
    """Each key's value in every record, beginning with the keys in `first`."""
    names = dict.fromkeys([*(first or ()), *(key for record in records for key in record)])
    return {name: [record.get(name) for record in records] for name in names}


def table_of(records: list[dict[Any, Any]], columns: list[Any] | None = None) -> pd.DataFrame:
    """Records as a table with a column for every key, after the given `columns`."""
    import pandas as pd

    data = {name: column_of(values) for name, values in by_key(records, columns).items()}
    return pd.DataFrame(data, index=pd.RangeIndex(len(records)))


def as_table(value: Any, name: str = "value") -> pd.DataFrame:
    """A table as it is, a list as a row each, anything else as one row."""
    if is_table(value):
        return value.copy(deep=False)
    if is_series(value):
        return value.to_frame(name if value.name is None else value.name)
    if is_instance(value, "numpy", "ndarray"):
        value = value.tolist()
    items = list(value) if isinstance(value, list | tuple) else [value]
    if not any(issubclass(kind, dict) for kind in set(map(type, items))):
        return column_of(items).to_frame(name)
    return table_of([item if isinstance(item, dict) else {} if item is None else {name: item} for item in items])


def unpacked(value: Any) -> Any:
    """A pydantic object as a dict, and a list of them as records."""
    if isinstance(value, list | tuple) and any(map(is_model, value)):
        return [unpacked(item) for item in value]
    return value.model_dump() if is_model(value) else value


def has_labels(index: pd.Index[Any]) -> bool:
    """Whether an index holds data, and not just the numbers of rows."""
    return any(name is not None for name in index.names) or (len(index) > 0 and index.dtype.kind not in "iu")


def flat(value: Any, text_of: Callable[[Any], str]) -> pd.DataFrame:
    """`value` as a table with one row of distinct names, and with an index that holds data as columns."""
    table = as_table(unpacked(value))
    table = table.reset_index(drop=not has_labels(table.index), allow_duplicates=True)
    parts = (name if isinstance(name, tuple) else (name,) for name in table.columns)
    table.columns = distinct([" ".join(text_of(part) for part in name if str(part)) for name in parts])
    return table


def distinct(names: list[str]) -> list[str]:
    """Column names in which a repeat is numbered: `id`, `id_2`."""
    given, chosen = set(names), dict[str, None]()
    for name in names:
        free, count = name, 1
        while free in chosen or (count > 1 and free in given):
            free = f"{name}_{(count := count + 1)}"
        chosen[free] = None
    return list(chosen)


def isolate(value: Any) -> Any:
    """A copy that can be changed without touching `value`."""
    kind = type(value)
    if kind in SCALARS:
        return value
    if kind is list:
        return value.copy() if SCALARS.issuperset(map(type, value)) else list(map(isolate, value))
    if kind is ArrayList:
        return value.like(value if SCALARS.issuperset(map(type, value)) else map(isolate, value))
    if kind is dict or kind is Row:
        return kind({key: isolate(item) for key, item in value.items()})
    if is_series(value):
        return _isolate_cells(value) if value.dtype == "object" else own_copy(value)
    if is_table(value):
        copy = own_copy(value)
        # No copy of pandas' reaches the lists and dicts inside cells.
        for position, dtype in enumerate(copy.dtypes):
            if dtype == "object":
                copy.isetitem(position, _isolate_cells(copy.iloc[:, position]))
        return copy
    if kind is set or is_instance(value, "numpy", "ndarray"):
        return value.copy()
    return as_it_is_now(value) if kind is File else value


def _isolate_cells(column: pd.Series[Any]) -> Any:
    copy, held = column.copy(), column.tolist()
    if {list, dict, File}.isdisjoint(map(type, held)):
        return copy
    for position, cell in enumerate(held):
        if type(cell) in (list, dict, File):
            copy.array[position] = isolate(cell)
    return copy


def is_small(value: Any, most: int = 256) -> bool:
    """Whether `isolate` has at most this many parts to copy. Finding out takes no longer than that."""
    todo = [value]
    while todo and most >= 0:
        part = todo.pop()
        if type(part) in (list, dict, Row, set):
            most -= len(part)
            todo += () if most < 0 else part.values() if isinstance(part, dict) else part
        elif is_instance(part, "numpy", "ndarray"):
            most -= part.size // 64
        elif is_table(part):
            most -= len(part) * sum(dtype == "object" for dtype in part.dtypes)
    return most >= 0
