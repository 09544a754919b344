"""Hashes of plain values, which are equal whatever the dtype, the order of columns or the version of pandas.

Answers and results are stored under these hashes, so how they are made is part of the store's format.
"""

from __future__ import annotations

import contextlib
import dataclasses
import datetime as dt
import pickle
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from hashlib import blake2b
from pathlib import PurePath
from typing import Any
from uuid import UUID

from agentnb.values.files import File, facts_of
from agentnb.values.types import cells, is_instance, is_missing, is_series, is_table, rows_of, with_named_index

_SEQUENCES = (list, tuple, range)


def content_of(item: Any) -> int:
    """64 bits for what a row holds. A gap counts as no column, and an object that nothing can read by its type."""
    return inspected(item)[0]


def inspected(item: Any) -> tuple[int, bool]:
    """`content_of`, and whether all of the content could be read."""
    if type(item) is str or (type(item) is int and item.bit_length() < 64):
        return hash_of(ascii(item)), True
    unread: list[str] = []
    return hash_of(ascii(_plain(item, unread, 50))), not unread


def hash_of(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest())


def _plain(value: Any, unread: list[str], depth: int) -> Any:
    kind = type(value)
    if kind is str or kind is bool or value is None:
        return value
    if kind is int:
        return value if value.bit_length() < 10_000 else ("int", hex(value))
    if kind is float:
        return int(value) if value.is_integer() else None if value != value else value
    if not depth:
        return _unread(value, unread)
    if isinstance(value, dict):
        parts = [
            (str(key), part if type(part) is str else _plain(part, unread, depth - 1)) for key, part in value.items()
        ]
        return {key: part for key, part in sorted(parts, key=_first) if part is not None}
    if isinstance(value, _SEQUENCES):
        return [part if type(part) is str else _plain(part, unread, depth - 1) for part in value]
    if isinstance(value, set | frozenset):
        return "set", sorted(ascii(_plain(part, unread, depth - 1)) for part in value)
    if is_missing(value):
        return None
    if (simpler := _simpler(value)) is not value:
        return _plain(simpler, unread, depth - 1)
    return _tagged(value) or _pickled(value) or _unread(value, unread)


def _first(pair: tuple[str, Any]) -> str:
    return pair[0]


def _simpler(value: Any) -> Any:
    """The built-in twin of `value`, or else `value` itself."""
    if is_table(value):
        return rows_of(with_named_index(value))
    if is_series(value):
        return cells(value)
    if is_instance(value, "numpy", "generic") and value.dtype.kind in "fmM":
        import pandas as pd

        return cells(pd.Series([value]))[0]
    if is_instance(value, "numpy", "generic") or is_instance(value, "numpy", "ndarray"):
        return value.tolist()
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Decimal) and not value.is_snan():
        whole = value.is_finite() and value == value.to_integral_value()
        return int(value) if whole else float(value) if Decimal(str(float(value))) == value else value
    if is_instance(value, "pydantic", "BaseModel") or isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return str.__str__(value) if isinstance(value, str) else value


def _tagged(value: Any) -> tuple[str, Any] | None:
    if isinstance(value, dt.datetime):
        # A column of dates becomes one of midnights, and a database gives moments back in its own zone.
        moment = value.astimezone(dt.UTC) if value.tzinfo else value
        return "date", moment.isoformat().removesuffix("T00:00:00")
    if isinstance(value, dt.date | dt.time):
        return "date", value.isoformat()
    if isinstance(value, dt.timedelta):
        return "duration", [value.days, value.seconds, value.microseconds, getattr(value, "nanoseconds", 0)]
    if isinstance(value, File):
        return "file", facts_of(value)
    if isinstance(value, bytes | bytearray):
        return "bytes", blake2b(value).hexdigest()
    written = (is_instance(value, "pandas", name) for name in ("Period", "Interval"))
    return ("text", str(value)) if isinstance(value, Decimal | complex | PurePath | UUID) or any(written) else None


def _pickled(value: Any) -> tuple[str, str] | None:
    """Only hashed, never loaded. Equal objects may pickle differently, which errs on the side of "changed"."""
    with contextlib.suppress(Exception):
        return "object", blake2b(pickle.dumps(value, 5)).hexdigest()
    return None


def _unread(value: Any, unread: list[str]) -> tuple[str, str]:
    unread.append(name := type(value).__name__)
    return "unread", name
