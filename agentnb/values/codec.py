"""Values to and from JSON, without pickle. What JSON lacks is tagged: `{"$": "date", "value": ...}`."""

from __future__ import annotations

import base64
import datetime as dt
import hashlib
import io
import json
import math
import struct
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, Protocol
from uuid import UUID
from zoneinfo import ZoneInfo

from agentnb.base.errors import NodeError
from agentnb.values import layouts, models
from agentnb.values.arrays import ArrayList
from agentnb.values.files import Content, File, content_in, fixed
from agentnb.values.types import (
    SCALARS,
    Picture,
    Row,
    as_picture,
    is_instance,
    is_missing,
    is_model,
    is_series,
    is_table,
    twin,
)
from agentnb.values.versions import as_text, is_text, zone_name

if TYPE_CHECKING:
    import pandas as pd


class Unstorable(Exception):
    """The value has no form in JSON. The message is the name of its type."""


class Tables(Protocol):
    """Somewhere to keep tables and files apart from the JSON that mentions them."""

    def put(self, table: pd.DataFrame) -> Any: ...

    def get(self, reference: Any) -> pd.DataFrame: ...

    def put_file(self, content: Content) -> None: ...

    def get_file(self, digest: str) -> Content: ...


_AS_TEXT: dict[str, tuple[type, Callable[[str], Any]]] = {
    "datetime": (dt.datetime, dt.datetime.fromisoformat),
    "date": (dt.date, dt.date.fromisoformat),
    "time": (dt.time, dt.time.fromisoformat),
    "decimal": (Decimal, Decimal),
    "complex": (complex, complex),
    "path": (PurePath, Path),
    "uuid": (UUID, UUID),
}
_VECTOR = 32
"""From this length on, the store keeps a list of floats in binary."""
_AS_THEY_ARE = frozenset({str, bool, type(None)})
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}


def encode(value: Any, tables: Tables | None = None) -> Any:
    """`value` as data for strict JSON. Tables go to `tables`, or else inline. Raises `Unstorable`."""
    try:
        return _encode(value, tables)
    except RecursionError:
        raise Unstorable(f"{type(value).__name__} that contains itself, or is nested too deeply") from None


def _encode(value: Any, tables: Tables | None) -> Any:
    kind = type(value)
    if (
        kind in _AS_THEY_ARE
        or (kind is int and value.bit_length() < 10_000)
        or (kind is float and math.isfinite(value))
    ):
        return value
    if kind is list or kind is ArrayList:
        if len(value) >= _VECTOR and tables and type(tables) is not _Hasher and set(map(type, value)) == {float}:
            return {"$": "floats", "value": _base64(struct.pack(f"<{len(value)}d", *value))}
        if len(value) >= _VECTOR and set(map(type, value)) == {int} and max(map(abs, value)) < 2**63:
            return list(value)
        return [item if type(item) in _AS_THEY_ARE else _encode(item, tables) for item in value]
    if kind is dict and "$" not in value and all(type(key) is str for key in value):
        return {key: _encode(item, tables) for key, item in value.items()}
    if kind.__module__ == "pyarrow.lib" and (simpler := twin(value)) is not value:
        return _encode(simpler, tables)
    tag, data = _tagged(value, tables)
    return {"$": tag, "value": data}


def _tagged(value: Any, tables: Tables | None) -> tuple[str, Any]:
    if type(value) in (int, float):  # JSON has no NaN or infinity, and Python reads no endless digits.
        return ("int", hex(value)) if type(value) is int else ("float", str(value))
    if isinstance(value, dict):
        pairs = [[_encode(key, tables), _encode(item, tables)] for key, item in value.items()]
        return "row" if isinstance(value, Row) else "dict", pairs
    if is_table(value):
        return ("parquet", tables.put(value)) if tables else ("table", _encode(_inline(value), None))
    if is_series(value):
        return "series", [encode(value.name), encode(value.to_frame("value"), tables)]
    if is_instance(value, "pandas", "Index"):
        return "index", encode(value.to_frame().iloc[:, :0], tables)
    if is_instance(value, "pandas.api.extensions", "ExtensionArray"):  # What `unique` gives.
        import pandas as pd

        return "column", encode(pd.Series(value), tables)
    if isinstance(value, range):
        return "range", [value.start, value.stop, value.step]
    if is_instance(value, "numpy", "ndarray") and value.dtype == object:
        return "objects", [list(value.shape), _encode(value.ravel().tolist(), tables)]
    if is_instance(value, "numpy", "ndarray") or is_instance(value, "numpy", "generic"):
        import numpy as np

        if value.dtype.hasobject:
            raise Unstorable(f"numpy array of {value.dtype}")
        np.save(saved := io.BytesIO(), value, allow_pickle=False)
        return "array" if isinstance(value, np.ndarray) else "scalar", _base64(saved.getvalue())
    if is_missing(value):
        return "missing", "NaT" if isinstance(value, dt.datetime) else "NA"
    if is_instance(value, "pandas", "Timestamp"):
        return "timestamp", [value.isoformat(), zone_name(value)]
    if is_instance(value, "pandas", "Period"):
        return "period", [str(value), value.freqstr]
    if is_instance(value, "pandas", "Interval"):
        return "interval", _encode([value.left, value.right, value.closed], None)
    if is_instance(value, "pandas", "Timedelta"):
        return "duration", _encode(value.to_timedelta64(), None)
    if isinstance(value, dt.datetime) and isinstance(value.tzinfo, ZoneInfo):
        return "zoned", [value.replace(tzinfo=None).isoformat(), value.tzinfo.key, value.fold]
    if isinstance(value, dt.timedelta):
        return "timedelta", [value.days, value.seconds, value.microseconds]
    if isinstance(value, File):
        return "file", _file_data(value, tables)
    if isinstance(value, bytes):
        return "bytes", _base64(value)
    for tag, (kind, _) in _AS_TEXT.items():
        if isinstance(value, kind):
            return tag, str(value)
    if type(value) in _COLLECTIONS.values():
        items = [_encode(item, tables) for item in value]
        return type(value).__name__, items if type(value) is tuple else sorted(items, key=repr)
    if tables and type(tables) is not _Hasher and is_model(value) and models.is_only_data(type(value)):
        return "model", _encode(models.take_apart(value), tables)
    if picture := as_picture(value):
        return "picture", _base64(picture.png)
    raise Unstorable(type(value).__name__)


def _file_data(file: File, tables: Tables | None) -> dict[str, Any]:
    content, named = content_in(file), {"path": file.path, "page": file.page}
    if tables:
        tables.put_file(content)
        return named | {"digest": content.digest, "problem": content.problem}
    try:
        return named | {"bytes": _base64(content.read(file.path))}
    except NodeError:
        raise Unstorable(f"File that cannot be read ({file.path})") from None


def _file_from(data: Any, tables: Tables | None) -> File:
    """JSON from elsewhere brings the bytes along. Its path is never opened, so it can name no file of the user's."""
    if tables and "digest" in data:
        content = tables.get_file(data["digest"])
        content.problem = data["problem"]
    elif isinstance(data, dict) and "bytes" in data:
        content = Content.of(base64.b64decode(data["bytes"]))
    else:
        raise ValueError('a file brings its "bytes" along. To read one by its path, use a files node')
    return fixed(str(data["path"]), int(data.get("page") or 0) or None, content)


def comes_back(value: Any) -> bool:
    """Whether decoding gives `value` again with its exact types, and without a file to read."""
    kind = type(value)
    if kind in (list, tuple, set, frozenset):
        return SCALARS.issuperset(map(type, value)) or all(map(comes_back, value))
    if kind in (dict, Row):
        return all(map(comes_back, value)) and all(map(comes_back, value.values()))
    if kind.__module__ == "numpy" and kind.__name__ != "matrix":
        return hasattr(value, "dtype") and not value.dtype.hasobject
    whole = (bytes, Decimal, dt.date, dt.timedelta, File)
    return kind in SCALARS or kind in whole or (kind is dt.datetime and not value.tzinfo)


def decode(data: Any, tables: Tables | None = None) -> Any:
    if isinstance(data, list):
        return [decode(item, tables) for item in data]
    if not isinstance(data, dict):
        return data
    if "$" not in data:
        return {key: decode(item, tables) for key, item in data.items()}
    if "value" not in data:
        raise ValueError('an object with the key "$" is a tagged value, and needs a "value"')
    tag, value = data["$"], data["value"]
    if tag == "parquet" and tables:
        return tables.get(value)
    value = decode(value, tables)
    if tag in _AS_TEXT:
        return _AS_TEXT[tag][1](value)
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](value)
    match tag:
        case "int":
            return int(value, 16)
        case "float":
            return float(value)
        case "floats":
            packed = base64.b64decode(value)
            return list(struct.unpack(f"<{len(packed) // 8}d", packed))
        case "zoned":
            return dt.datetime.fromisoformat(value[0]).replace(tzinfo=ZoneInfo(value[1]), fold=value[2])
        case "dict":
            return dict(value)
        case "row":
            return Row(value)
        case "range":
            return range(*value)
        case "index":
            return value.index
        case "column":
            return value.array
        case "timedelta":
            return dt.timedelta(*value)
        case "bytes":
            return base64.b64decode(value)
        case "model" if tables:
            return models.put_together(*value)
        case "file":
            return _file_from(value, tables)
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
            return np.fromiter(value[1], object, len(value[1])).reshape(value[0])
        case "interval":
            return pd.Interval(*value)
        case "duration":
            return pd.Timedelta(value)
        case "missing":
            return pd.NaT if value == "NaT" else pd.NA
        case "timestamp":
            return pd.Timestamp(value[0]).tz_convert(value[1]) if value[1] else pd.Timestamp(value[0])
        case "period":
            return pd.Period(value[0], freq=value[1])
        case "series":
            return value[1]["value"].rename(value[0])
        case "table":
            rows = value["rows"]
            columns = [layouts.objects([row[at] for row in rows]) for at in range(len(value["types"]))]
            return layouts.put_together(value, columns, len(rows))
    raise ValueError(f"unknown tag {tag!r}")


def _inline(table: pd.DataFrame) -> dict[str, Any]:
    layout, columns = layouts.take_apart(table)
    cells = [cells_of(column) for column in columns]
    return layout | {"rows": [[column[row] for column in cells] for row in range(len(table))]}


def cells_of(column: pd.Series[Any]) -> list[Any]:
    """A gap is `None`, unless the column is of objects, where it matters which kind of gap it was."""
    are_objects = column.dtype == object and not is_text(column)
    return column.tolist() if are_objects else [None if is_missing(c) else c for c in column.tolist()]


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

        layout, columns = layouts.take_apart(table, exact=False)
        hashes = []
        for position, column in enumerate(columns):
            if isinstance(kind := layout["types"][position], str):
                column, kind = layouts.usual(column, kind)
                layout["types"][position] = kind
            # pandas takes texts for equal that differ only after a NUL.
            if kind == "str" and any("\0" in cell for cell in column.dropna().tolist()):
                hashes.append(digest(as_text(column).tolist()))
            elif kind == "object" or "[pyarrow]" in str(column.dtype):
                hashes.append(digest(column.tolist()))
            else:
                hashes.append(hashlib.blake2b(hash_pandas_object(column, index=False).to_numpy().tobytes()).hexdigest())
        return [encode(layout), len(table), *hashes]

    def get(self, reference: Any) -> pd.DataFrame:
        raise TypeError("A hash cannot be read back.")

    def put_file(self, content: Content) -> None:
        """Its digest stands for it."""

    def get_file(self, digest: str) -> Content:
        raise TypeError("A hash cannot be read back.")
