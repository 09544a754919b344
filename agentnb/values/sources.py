"""What a node is given to work through, as a list or as a table."""

from __future__ import annotations

from collections.abc import MappingView
from typing import TYPE_CHECKING, Any

from agentnb.base.errors import NodeError, a_kind, brief
from agentnb.values.types import FOR_ITS_ROWS, as_table, cells, flat, is_series, is_table, names_a_file, plain, unpacked

if TYPE_CHECKING:
    import pandas as pd


def list_from(given: Any, source: str) -> list[Any]:
    """`source` is the expression that gave it."""
    items = cells(given) if is_series(given) else plain(given, vectors=True)
    if isinstance(items, list | tuple | range | MappingView):
        return list(unpacked([*items]))  # type: ignore[misc]
    advice = f" Name one of its fields: {', '.join(map(str, given))}." if isinstance(given, dict) else ""
    advice += f" {FOR_ITS_ROWS}" * names_a_file(given)
    raise NodeError(f"It needs a list or a table, and {source!r} is {a_kind(given)}: {brief(repr(given), 60)}.{advice}")


def table_from(given: Any, source: str, column: str = "text") -> pd.DataFrame:
    """With distinct names, and the labels of its index as columns. A list of texts has them in `column`."""
    return flat(given if is_table(given) else as_table(list_from(given, source), column), str)
