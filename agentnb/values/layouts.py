"""A table as bare columns plus a layout: the labels, index and types that file formats lose."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any, cast

from agentnb.values.versions import as_text, is_text, is_whole

if TYPE_CHECKING:
    import pandas as pd

Layout = dict[str, Any]


def take_apart(table: pd.DataFrame, *, exact: bool = True) -> tuple[Layout, list[pd.Series[Any]]]:
    """The levels of an index come first among the columns. A categorical column becomes its codes.

    Without `exact`, the layout leaves out what does not bear on the cells, such as the frequency of an index.
    """
    import pandas as pd

    index, plain = table.index, pd.RangeIndex(len(table))
    numbered = index.names == [None] and index.dtype == "int64" and index.equals(plain)
    levels = [] if numbered else _levels(index)
    columns = [column.set_axis(plain) for column in (*levels, *(column for _, column in table.items()))]
    layout: Layout = {"columns": table.columns.tolist(), "types": [_type_of(column) for column in columns]}
    if levels:
        layout["index"] = list(index.names)
    if table.columns.names != [None]:
        layout["levels"] = list(table.columns.names)
    if exact:
        layout |= _details(table, columns, numbered)
    return layout, [each.cat.codes if each.dtype == "category" else each for each in columns]


def _details(table: pd.DataFrame, columns: list[pd.Series[Any]], numbered: bool) -> Layout:
    import pandas as pd

    labels = table.columns
    are_usual = type(labels) is pd.Index and is_text(labels) and len(labels)
    details = {
        "exact_types": {str(at): found for at, each in enumerate(columns) if (found := _exact_type(each.dtype))},
        "index_kind": "counted" if numbered and type(table.index) is pd.Index else _kind_of(table.index, numbered),
        "labels": None if are_usual else [[_type_of(each) for each in _levels(labels)], _kind_of(labels)],
        "attrs": table.attrs,
    }
    return {name: part for name, part in details.items() if part}


def put_together(layout: Layout, columns: list[pd.Series[Any]], length: int) -> pd.DataFrame:
    import pandas as pd

    exact, kinds = layout.get("exact_types", {}), layout["types"]
    typed = [_restore(each, exact.get(str(at), kinds[at])) for at, each in enumerate(columns)]
    names = layout.get("index", [])
    table = pd.DataFrame(dict(enumerate(typed[len(names) :])), index=pd.RangeIndex(length))
    table.columns = _labels(layout)
    if names or layout.get("index_kind"):
        table.index = _index(
            typed[: len(names)] or [pd.Series(range(length))], names or [None], layout.get("index_kind")
        )
    table.attrs = layout.get("attrs", {})
    return table


def objects(cells: list[Any]) -> pd.Series[Any]:
    """A column of exactly these cells, where pandas would look inside lists and tables."""
    import numpy as np
    import pandas as pd

    return pd.Series(np.fromiter(cells, object, len(cells)), dtype=object)


# Indexes.


def _levels(index: pd.Index[Any]) -> list[pd.Series[Any]]:
    import pandas as pd

    levels = (index.get_level_values(level) for level in range(index.nlevels))
    return [pd.Series(level, dtype=level.dtype) for level in levels]


def _kind_of(index: pd.Index[Any], numbered: bool = False) -> Any:
    """What the labels alone do not tell."""
    import pandas as pd

    if isinstance(index, pd.RangeIndex):
        return None if numbered else {"range": [index.start, index.stop, index.step]}
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) and index.freq:
        return {"freq": index.freqstr}
    return "levels" if isinstance(index, pd.MultiIndex) and index.nlevels == 1 else None


def _index(levels: list[pd.Series[Any]], names: list[Any], kind: Any) -> pd.Index[Any]:
    import pandas as pd

    if len(levels) > 1 or kind == "levels":
        return pd.MultiIndex.from_arrays(levels, names=names)
    if isinstance(kind, dict) and "range" in kind:
        return pd.RangeIndex.from_range(range(*kind["range"]), name=names[0])
    index: Any = pd.Index(levels[0], dtype=levels[0].dtype).set_names(names)
    if isinstance(kind, dict):
        with contextlib.suppress(ValueError):  # Such as a calendar of holidays, which its name does not hold.
            index.freq = kind["freq"]
    return cast("pd.Index[Any]", index)


def _labels(layout: Layout) -> pd.Index[Any]:
    import pandas as pd

    labels, names = layout["columns"], layout.get("levels", [None])
    if "labels" not in layout:
        if len(names) > 1:
            return pd.MultiIndex.from_tuples(labels, names=names)
        return pd.Index(labels, name=names[0], tupleize_cols=False)
    types, kind = layout["labels"]
    has_levels = len(names) > 1 or kind == "levels"
    cells = ([label[level] for label in labels] if has_levels else labels for level in range(len(names)))
    return _index([_typed(objects(each), dtype) for each, dtype in zip(cells, types, strict=True)], names, kind)


# Types.


def _type_of(column: pd.Series[Any]) -> Any:
    """Text is `str` under every version of pandas."""
    return "str" if is_text(column) else _describe(column.dtype)


def usual(column: pd.Series[Any], kind: str) -> tuple[pd.Series[Any], str]:
    """A column and its type as pandas 3 makes them: text is `str`, and times are in microseconds if that loses nothing.

    pandas 2 makes objects and nanoseconds of the same data.
    """
    if kind == "object":
        is_all_text = all(type(cell) is str and is_whole(cell) for cell in column.dropna().tolist())
        return (column, "str") if is_all_text else (column, kind)
    if kind.startswith(("datetime64", "timedelta64")):
        with contextlib.suppress(ValueError):
            column = type(column)(cast("Any", column.array).as_unit("us", round_ok=False))
    return column, str(column.dtype) if column.dtype.kind in "mM" else kind


def _describe(dtype: Any) -> Any:
    if dtype != "category":
        # pandas reads Arrow's own name for text as another type.
        return "utf8[pyarrow]" if str(dtype) == "string[pyarrow]" else str(dtype)
    kind = "str" if is_text(dtype.categories) else str(dtype.categories.dtype)
    return {"categories": dtype.categories.tolist(), "type": kind, "ordered": dtype.ordered}


def _exact_type(dtype: Any) -> dict[str, Any] | None:
    """For a type that its name cannot bring back."""
    import pandas as pd

    if isinstance(dtype, pd.StringDtype) and dtype.storage == "python":
        return {"python_text": dtype.na_value is pd.NA}
    if isinstance(dtype, pd.ArrowDtype) and _named(_describe(dtype)) != dtype:
        import pyarrow as pa

        return {"arrow": pa.schema({"": dtype.pyarrow_dtype}).serialize().to_pybytes()}
    return None


def _named(name: str) -> Any:
    import pandas as pd

    try:
        return pd.api.types.pandas_dtype(name)
    except (TypeError, ValueError, NotImplementedError):
        return None


def _typed(cells: pd.Series[Any], kind: Any) -> pd.Series[Any]:
    """`_restore`, for a categorical that is given by its values."""
    return _restore(cells, kind) if isinstance(kind, str) else cells.astype(_categorical(kind))


def _categorical(kind: dict[str, Any]) -> pd.CategoricalDtype:
    import pandas as pd

    categories = _restore(objects(kind["categories"]), kind["type"])
    return pd.CategoricalDtype(pd.Index(categories, dtype=categories.dtype), kind["ordered"])


def _restore(column: pd.Series[Any], kind: Any) -> pd.Series[Any]:
    import numpy as np
    import pandas as pd

    if kind == "str":
        return as_text(column)
    if isinstance(kind, str):
        return column if (dtype := _named(kind)) is None else column.astype(dtype)
    if "python_text" in kind:
        if kind["python_text"]:
            return column.astype("string[python]")
        column = as_text(column)
        return column if column.dtype == object else column.astype(pd.StringDtype("python", np.nan))
    if "arrow" in kind:
        import pyarrow as pa

        (field,) = pa.ipc.read_schema(pa.py_buffer(kind["arrow"]))
        cells = pa.array(column.tolist(), field.type) if column.dtype == object else pa.array(column).cast(field.type)
        return pd.Series(pd.arrays.ArrowExtensionArray(cells))
    return pd.Series(pd.Categorical.from_codes(column.astype(int), dtype=_categorical(kind)))
