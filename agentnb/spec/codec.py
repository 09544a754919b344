"""Values to and from JSON, without pickle. What JSON lacks is tagged: `{"$": "date", "value": ...}`."""

from __future__ import annotations

import base64
import datetime as dt
import hashlib
import io
import json
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, Protocol
from uuid import UUID

from agentnb.spec.values import SCALARS, Picture, Row, as_picture, is_instance, is_missing, is_series, is_table

if TYPE_CHECKING:
    import pandas as pd


class Unstorable(Exception):
    """The value has no form in JSON. The message is the name of its type."""


class Shelf(Protocol):
    """Somewhere to keep tables apart from the JSON that mentions them."""

    def put(self, table: pd.DataFrame) -> Any: ...

    def get(self, reference: Any) -> pd.DataFrame: ...


_AS_TEXT: dict[str, tuple[type, Callable[[str], Any]]] = {
    "datetime": (dt.datetime, dt.datetime.fromisoformat),
    "date": (dt.date, dt.date.fromisoformat),
    "time": (dt.time, dt.time.fromisoformat),
    "decimal": (Decimal, Decimal),
    "complex": (complex, complex),
    "path": (PurePath, Path),
    "uuid": (UUID, UUID),
}
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}


def encode(value: Any, shelf: Shelf | None = None) -> Any:
    """`value` as data for `json.dumps`. Tables go to `shelf`, or else inline."""
    kind = type(value)
    if kind in SCALARS:
        return value
    if kind is list:
        return [item if type(item) in SCALARS else encode(item, shelf) for item in value]
    if kind is dict and "$" not in value and all(type(key) is str for key in value):
        return {key: encode(item, shelf) for key, item in value.items()}
    tag, data = _tagged(value, shelf)
    return {"$": tag, "value": data}


def _tagged(value: Any, shelf: Shelf | None) -> tuple[str, Any]:
    if isinstance(value, dict):
        pairs = [[encode(key, shelf), encode(item, shelf)] for key, item in value.items()]
        return "row" if isinstance(value, Row) else "dict", pairs
    if is_table(value):
        return ("parquet", shelf.put(value)) if shelf else ("table", _inline(value))
    if is_series(value):
        return "series", [encode(value.name), encode(value.to_frame("value"), shelf)]
    if is_instance(value, "numpy", "ndarray") and value.dtype == object:
        return "objects", encode(value.tolist(), shelf)
    if is_instance(value, "numpy", "ndarray") or is_instance(value, "numpy", "generic"):
        import numpy as np

        np.save(saved := io.BytesIO(), value, allow_pickle=False)
        return "array" if isinstance(value, np.ndarray) else "scalar", _base64(saved.getvalue())
    if is_missing(value):
        return "missing", "NaT" if isinstance(value, dt.datetime) else "NA"
    if is_instance(value, "pandas", "Timestamp"):
        return "timestamp", [value.isoformat(), getattr(value.tz, "key", None)]
    if is_instance(value, "pandas", "Period"):
        return "period", [str(value), value.freqstr]
    if isinstance(value, dt.timedelta):
        return "timedelta", [value.days, value.seconds, value.microseconds]
    if isinstance(value, bytes):
        return "bytes", _base64(value)
    for tag, (kind, _) in _AS_TEXT.items():
        if isinstance(value, kind):
            return tag, str(value)
    if type(value) in _COLLECTIONS.values():
        items = [encode(item, shelf) for item in value]
        return type(value).__name__, items if type(value) is tuple else sorted(items, key=repr)
    if picture := as_picture(value):
        return "picture", _base64(picture.png)
    raise Unstorable(type(value).__name__)


def decode(data: Any, shelf: Shelf | None = None) -> Any:
    if isinstance(data, list):
        return [decode(item, shelf) for item in data]
    if not isinstance(data, dict):
        return data
    if "$" not in data:
        return {key: decode(item, shelf) for key, item in data.items()}
    tag, value = data["$"], data["value"]
    if tag == "parquet" and shelf:
        return shelf.get(value)
    value = decode(value, shelf)
    if tag in _AS_TEXT:
        return _AS_TEXT[tag][1](value)
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](value)
    match tag:
        case "dict":
            return dict(value)
        case "row":
            return Row(value)
        case "timedelta":
            return dt.timedelta(*value)
        case "bytes":
            return base64.b64decode(value)
        case "picture":
            return Picture(base64.b64decode(value))
    return _decode_scientific(tag, value)


def _decode_scientific(tag: str, value: Any) -> Any:
    import numpy as np
    import pandas as pd

    match tag:
        case "array" | "scalar":
            array = np.load(io.BytesIO(base64.b64decode(value)), allow_pickle=False)
            return array if tag == "array" else array[()]
        case "objects":
            return np.array(value, dtype=object)
        case "missing":
            return pd.NaT if value == "NaT" else pd.NA
        case "timestamp":
            return pd.Timestamp(value[0]).tz_convert(value[1]) if value[1] else pd.Timestamp(value[0])
        case "period":
            return pd.Period(value[0], freq=value[1])
        case "series":
            return value[1]["value"].rename(value[0])
        case "table":
            table = pd.DataFrame(value["rows"], index=value.get("index"), columns=value["columns"], dtype=object)
            return table.astype(dict(zip(value["columns"], value["types"], strict=True)))
    raise ValueError(f"unknown tag {tag!r}")


def _inline(table: pd.DataFrame) -> dict[str, Any]:
    rows = [[None if is_missing(cell) else cell for cell in row] for row in table.astype(object).to_numpy().tolist()]
    data = {"columns": list(table.columns), "types": [str(dtype) for dtype in table.dtypes], "rows": rows}
    if (index := table.index.tolist()) != list(range(len(table))):
        data["index"] = index
    return {key: encode(part) for key, part in data.items()}


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def digest(value: Any) -> str:
    """A short hash that is equal for equal values, in any process. Raises `Unstorable`."""
    return digest_text(json.dumps(encode(value, _Hasher())))


def digest_text(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=12).hexdigest()


class _Hasher:
    def put(self, table: pd.DataFrame) -> Any:
        from pandas.util import hash_pandas_object

        parts = [encode(list(table.columns)), [str(dtype) for dtype in table.dtypes]]
        for column in (table.index.to_series(), *(column for _, column in table.items())):
            if column.dtype == object:
                parts.append(digest(column.tolist()))
            else:
                parts.append(hashlib.blake2b(hash_pandas_object(column, index=False).to_numpy().tobytes()).hexdigest())
        return parts

    def get(self, reference: Any) -> pd.DataFrame:
        raise TypeError("A hash cannot be read back.")
