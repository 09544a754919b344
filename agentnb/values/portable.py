"""Columns as other libraries take them: in pandas' usual types, with nothing but Python's own values inside."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from agentnb.values.files import File
from agentnb.values.types import cells, column_of, is_model, plain

if TYPE_CHECKING:
    import pandas as pd

_UNUSUAL = re.compile(r"object|Sparse|complex|(float16|halffloat|dictionary|map|struct|(\w+_)?list)\b")


def portable(column: pd.Series[Any], *, arrow: bool = True) -> pd.Series[Any]:
    """`column` itself if its type is a usual one. Without `arrow`, none of Arrow's is."""
    dtype: Any = column.dtype
    if dtype.name == "category":
        is_usual = str(dtype.categories.dtype).startswith(("str", "int64", "interval", "period"))
        is_usual = is_usual and "pyarrow" not in str(dtype.categories.dtype)
    elif getattr(dtype, "storage", "") == "python":
        is_usual = False
    else:
        is_usual = not (_UNUSUAL.match(str(dtype)) or (not arrow and "pyarrow" in str(dtype)))
    return column if is_usual else column_of([_portable(cell) for cell in cells(column)]).set_axis(column.index)


def _portable(cell: Any) -> Any:
    if isinstance(cell, str):
        return mended(cell)
    cell = plain(cell.model_dump() if is_model(cell) else cell)
    if isinstance(cell, dict):
        return {_portable(key): _portable(part) for key, part in cell.items()}
    if isinstance(cell, list):
        return [part if type(part) is float else _portable(part) for part in cell]
    return str(cell) if isinstance(cell, complex | File) else cell


def mended(text: str) -> str:
    """A model's reply can hold half of an emoji, which UTF-8 cannot. It is written as its escape."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
