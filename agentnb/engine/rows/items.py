"""What `for_each` runs over, and the rows that a sample takes of it."""

from __future__ import annotations

from array import array
from collections.abc import Hashable, Iterable, Iterator, Mapping, MappingView, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

from agentnb.base.errors import NodeError, a_kind, brief, suggest
from agentnb.spec.node import ITEM, Node
from agentnb.spec.source import Source
from agentnb.templates.jinja import expression
from agentnb.values.identity import content_of
from agentnb.values.keys import RowId, drawn, ids_by_content, ids_by_key
from agentnb.values.types import (
    FOR_ITS_ROWS,
    SKIPPED,
    Row,
    TableRows,
    cells,
    column_named,
    column_of,
    is_series,
    is_table,
    names_a_file,
    plain,
    rows_of,
    twin,
    with_named_index,
)


@dataclass
class Items:
    source: Any
    """The list or table that the outputs are added to."""
    each: Sequence[Any]
    key: tuple[str, ...] = ()
    contents: array[int] = field(default_factory=lambda: array("Q"))
    """Each row's `content_of`, once `ids` has had to make them."""

    @classmethod
    def of(cls, source: Any, node: Node | None = None) -> Items:
        if not is_table(source):
            return cls(source, source, node.key if node else ())
        for column in node.fields_read(ITEM) or () if node and not source.columns.is_unique else ():
            if node and list(source.columns).count(column) > 1:
                raise NodeError(f"{node.for_each!r} has several columns called {column!r}. Rename or drop all but one.")
        return cls(source, TableRows(with_named_index(source)), node.key if node else ())

    @cached_property
    def ids(self) -> list[RowId]:
        """Raises `NodeError` for a key that is missing or repeated."""
        return ids_by_key(self.source, self.key) if self.key else ids_by_content(self.each, self.contents.append)


def items_of(node: Node, values: Mapping[str, Any], sample: int | None = None, seed: int | None = None) -> Items:
    assert node.for_each is not None
    if isinstance(node, Source) and node.for_each not in values:
        raise NodeError("It has no rows until it has begun.")
    given = values[node.for_each] if node.for_each in values else expression(node.for_each).evaluate(values)
    whole = (
        _groups(node, given) if node.group_by else Items.of(given if is_table(given) else _listed(node, given), node)
    )
    if sample is None or sample >= len(whole.each):
        return whole
    positions = range(sample) if seed is None else drawn(whole.ids, sample, seed)
    source = whole.source.iloc[list(positions)] if is_table(whole.source) else [whole.source[at] for at in positions]
    part = Items(source, [whole.each[at] for at in positions]) if node.group_by else Items.of(source, node)
    if seed is not None or node.key or node.group_by:
        part.ids = [whole.ids[at] for at in positions]
    return part


def _listed(node: Node, given: Any) -> list[Any]:
    if is_series(given):
        given = cells(given)
    elif (listed := twin(given)) is not given:  # An array, an index, or what `unique` gives.
        given = plain(listed)
    elif hasattr(given, "tolist"):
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
    return list(given)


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


def _groups(node: Node, table: Any) -> Items:
    if not is_table(table):
        raise NodeError(f"group_by needs a table, and {node.for_each!r} is {a_kind(table)}.")
    flat = with_named_index(table)
    columns = [column_named(name, flat.columns) for name in node.group_by]
    for column in columns:
        if column not in flat.columns:
            raise NodeError(f"There is no column {column!r} to group by.{suggest(column, flat.columns)}")
        if list(flat.columns).count(column) > 1:
            raise NodeError(f"{node.for_each!r} has several columns called {column!r}. Rename or drop all but one.")
    numbered = flat[[]].reset_index(drop=True)
    grouped = numbered.groupby([_groupable(flat[column]) for column in columns], dropna=False, observed=True)
    positions = [group.index for _, group in grouped]
    keys = flat.iloc[[group[0] for group in positions]][columns].reset_index(drop=True)
    groups = Items(
        keys, [Row(key, rows=table.iloc[group]) for key, group in zip(rows_of(keys), positions, strict=True)]
    )
    groups.ids = ids_by_content(rows_of(keys))
    return groups


def _groupable(column: Any) -> Any:
    """pandas cannot group lists and dicts. Equal ones get the same number, in the order in which they come."""
    if column.dtype.kind != "O" or all(isinstance(cell, Hashable) for cell in cells(column)):
        return column.reset_index(drop=True)
    numbers: dict[int, int] = {}
    return column_of([numbers.setdefault(content_of(cell), len(numbers)) for cell in cells(column)])
