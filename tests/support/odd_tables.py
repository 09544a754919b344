"""Tables whose types, index or labels a file format tends to lose."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa

PANDAS_2 = pd.__version__.startswith("2.")
DAYS = pd.date_range("2026-03-28", periods=2)
_ARROW = {
    "list": ([[1, 2], None], pa.list_(pa.int32())),
    "large list": ([["a"], []], pa.large_list(pa.string())),
    "vector": ([[0.5] * 40, [1.5] * 40], pa.list_(pa.float32(), 40)),
    "struct": ([{"a": 1, "b": ["x"]}, None], pa.struct({"a": pa.int8(), "b": pa.list_(pa.string())})),
    "map": ([[("a", 1)], None], pa.map_(pa.string(), pa.int64())),
    "dictionary": (["b", None], pa.dictionary(pa.int8(), pa.string())),
    "decimal": ([Decimal("1.50"), None], pa.decimal128(9, 2)),
    "seconds": ([dt.datetime(2026, 1, 1), None], pa.timestamp("s")),
    "zoned": ([dt.datetime(2026, 1, 1, tzinfo=dt.UTC), None], pa.timestamp("ns", "Europe/Berlin")),
    "date64": ([dt.date(2026, 1, 1), None], pa.date64()),
    "time": ([dt.time(1, 2), None], pa.time32("s")),
    "duration": ([dt.timedelta(1), None], pa.duration("s")),
    "binary": ([b"ab", None], pa.binary(2)),
    "large text": (["a", None], pa.large_string()),
    "text": (["a", None], pa.string()),
    "null": ([None, None], pa.null()),
    "uint64": ([2**64 - 1, None], pa.uint64()),
}
_COLUMNS = {
    **{f"arrow {name}": pd.arrays.ArrowExtensionArray(pa.array(*each)) for name, each in _ARROW.items()},
    "python text": pd.array(["a", None], pd.StringDtype("python")),
    "python str": np.array(["a", np.nan], object)
    if PANDAS_2
    else pd.array(["a", None], pd.StringDtype("python", np.nan)),
    "string": pd.array(["a", None], "string"),
    "sparse": pd.arrays.SparseArray([0, 3], fill_value=0),
    "sparse with gaps": pd.arrays.SparseArray([np.nan, 1.5]),
    "intervals": pd.interval_range(0, 2, closed="left"),
    "intervals of days": pd.interval_range(DAYS[0], periods=2),
    "offset": DAYS.tz_localize(dt.timezone(dt.timedelta(hours=5, minutes=30))),
    "quarters": pd.period_range("2026", periods=2, freq="Q-MAR"),
    "waits": pd.to_timedelta([1, None], unit="s").as_unit("s"),
    "year 9999": np.array(["9999-01-01", "NaT"], "datetime64[s]"),
    "UInt64": pd.array([2**64 - 1, None], "UInt64"),
    "Float32": pd.array([1.5, None], "Float32"),
    "complex64": np.array([1j, 2], "complex64"),
    "categories of days": pd.Categorical(DAYS.tz_localize("Asia/Tokyo")),
    "categories of Arrow": pd.Categorical(pd.array([1, 2], "int8[pyarrow]")),
    "mixed categories": pd.Categorical([1, "a"]),
    "surrogate": pd.Series(["\ud800", "a"], dtype=object),
}
_INDEXES = {
    "range with a step": pd.RangeIndex(10, 0, -5),
    "named range": pd.RangeIndex(2, name="n"),
    "counted": pd.Index([0, 1]),
    "daily": DAYS,
    "hourly waits": pd.timedelta_range(0, periods=2, freq="h"),
    "months": pd.period_range("2026-01", periods=2, freq="M"),
    "categorical": pd.CategoricalIndex(["b", "a"], ["c", "b", "a"], ordered=True),
    "intervals": pd.interval_range(0, 2),
    "tuples": pd.Index([(1, 2), (3, 4)], tupleize_cols=False),
    "objects": pd.Index(["a", "b"], dtype=object),
    "nullable": pd.Index([1, None], dtype="Int64"),
    "arrow": pd.Index([1, 2], dtype="int8[pyarrow]"),
    "one level": pd.MultiIndex.from_arrays([["a", "b"]]),
    "levels with gaps": pd.MultiIndex.from_arrays([["a", None], DAYS], names=["n", "n"]),
}
ODD_TABLES = {
    **{f"column: {name}": pd.DataFrame({"a": column}) for name, column in _COLUMNS.items()},
    **{f"empty: {name}": pd.DataFrame({"a": column}).iloc[:0] for name, column in _COLUMNS.items()},
    **{f"index: {name}": pd.DataFrame({"a": [1, 2]}, index) for name, index in _INDEXES.items()},
    **{f"labels: {name}": pd.DataFrame([[1, 2]], columns=index) for name, index in _INDEXES.items()},
    "nothing": pd.DataFrame(),
    "no columns": pd.DataFrame(index=["a", "b"]),
    "no columns of two levels": pd.DataFrame(columns=pd.MultiIndex.from_arrays([[], []])),
    "noted": pd.DataFrame({"a": [1]}),
}
ODD_TABLES["noted"].attrs["unit"] = "kg"
