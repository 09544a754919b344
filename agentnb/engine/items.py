"""What `for_each` runs over, and how the rows' values come back together."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from agentnb.spec.errors import NodeError, a_kind, brief, suggest
from agentnb.spec.node import ITEM, Node
from agentnb.spec.record import Rows
from agentnb.spec.templates import expression
from agentnb.spec.values import (
    SCALARS,
    SKIPPED,
    Row,
    by_key,
    cells,
    column_of,
    is_series,
    is_table,
    rows_of,
    with_named_index,
)

if TYPE_CHECKING:
    import pandas as pd


FOR_ITS_ROWS = "For that file's rows, pass agentnb.read_table(path), or on the command line NAME=@FILE."


class Items(NamedTuple):
    source: Any
    """The list or table that the outputs are added to."""
    each: list[Any]


def items_of(node: Node, values: Mapping[str, Any], sample: int | None = None) -> Items:
    assert node.for_each is not None
    given = values[node.for_each] if node.for_each in values else expression(node.for_each).evaluate(values)
    if node.group_by:
        return _groups(node, given, sample)
    if is_table(given):
        table = given if sample is None else given.iloc[:sample]
        for column in () if table.columns.is_unique else node.fields_read(ITEM) or ():
            if list(table.columns).count(column) > 1:
                raise NodeError(f"{node.for_each!r} has several columns called {column!r}. Rename or drop all but one.")
        return Items(table, rows_of(with_named_index(table)))
    if is_series(given):
        given = cells(given)
    elif hasattr(given, "tolist"):  # An array, an index, or what `unique` gives.
        given = given.tolist()
    elif isinstance(given, MappingView):
        given = list(cast(Iterable[Any], given))
    elif given is SKIPPED:
        given = []
    if not isinstance(given, list | tuple | range):
        raise NodeError(
            f"for_each needs a list or a table, and {node.for_each!r} is {a_kind(given)}: "
            f"{brief(repr(given), 60)}.{_advice(given)}"
        )
    listed = list(given[:sample])
    return Items(listed, listed)


def names_a_file(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and os.path.isfile(value)


def _advice(given: Any) -> str:
    if isinstance(given, dict):
        return f" Name one of its fields: {', '.join(map(str, given))}."
    if isinstance(given, set | frozenset):
        return " A set has no order: pass sorted(...) of it."
    if names_a_file(given):
        return f" {FOR_ITS_ROWS}"
    if type(given).__name__ == "DataFrameGroupBy":
        return " Pass the table itself, and name the columns in group_by."
    return " Pass list(...) of it." if isinstance(given, Iterator) else ""


def _groups(node: Node, table: Any, sample: int | None) -> Items:
    if not is_table(table):
        raise NodeError(f"group_by needs a table, and {node.for_each!r} is {a_kind(table)}.")
    columns, flat = list(node.group_by), with_named_index(table)
    for column in columns:
        if column not in flat.columns:
            raise NodeError(f"There is no column {column!r} to group by.{suggest(column, flat.columns)}")
    numbered = flat.reset_index(drop=True).groupby(columns, dropna=False, observed=True)
    positions = [group.index for _, group in numbered][:sample]
    keys = flat.iloc[[group[0] for group in positions]][columns].reset_index(drop=True)
    return Items(keys, [Row(key, rows=table.iloc[group]) for key, group in zip(rows_of(keys), positions, strict=True)])


def assemble(node: Node, rows: Rows, warn: Callable[[str], None] = lambda message: None) -> Any:
    """The node's value: a list for a list, and for a table that table with the outputs beside it."""
    return beside(node, rows.source, rows.values(), warn) if is_table(rows.source) else rows.values()


def beside(node: Node, table: pd.DataFrame, values: list[Any], warn: Callable[[str], None]) -> pd.DataFrame:
    table = table.copy(deep=False)
    for name, outputs in _columns(node, values).items():
        column = name
        while column in table.columns:
            column = f"{node.name}_{column}"
        if column != name:
            warn(f"Node {node.name!r} gives {name!r}, which its table already has. The new column is {column!r}.")
        table[column] = column_of(outputs).set_axis(table.index)
    return table


def _columns(node: Node, values: list[Any]) -> dict[Any, list[Any]]:
    if not node.output_names and SCALARS.issuperset(map(type, values)):
        return {node.name: values}
    return by_key([_outputs(node, value) for value in values], node.output_names) or {node.name: [None] * len(values)}


def _outputs(node: Node, value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    if is_series(value):  # As `DataFrame.apply` has it.
        return dict(zip(value.index, cells(value), strict=True))
    return {} if value is None else {node.name: value}
