"""The identity of each row of a list or a table: from its key, or else from its content."""

from __future__ import annotations

import heapq
import secrets
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from agentnb.base.errors import NodeError, a_kind, brief, listing, suggest
from agentnb.values.identity import hash_of, inspected
from agentnb.values.types import TableRows, column_named, is_missing, is_table, unpacked, with_named_index

RowId = str
_MOST_NAMED = 5


def ids_by_content(items: Iterable[Any], tell: Callable[[int], object] = lambda content: None) -> list[RowId]:
    """Exact duplicates are told apart by their rank. What cannot be read is never taken for another row."""
    ids: dict[RowId, None] = {}
    ranks: dict[RowId, int] = {}
    for item in items:
        content, readable = inspected(item)
        tell(content)
        id = f"{content:016x}" if readable else secrets.token_hex(8)
        if id in ids:
            rank = ranks[id] = ranks.get(id, 0) + 1
            id = f"{hash_of(f'{id} {rank}'):016x}"
        ids[id] = None
    return list(ids)


def ids_by_key(source: Any, key: Sequence[str]) -> list[RowId]:
    """Raises `NodeError`, which names the rows, if a key is missing or repeated."""
    key, keys = _keys(source, key)
    first: dict[RowId, int] = {}
    missing: list[int] = []
    repeated: dict[int, list[int]] = {}
    for position, cells in enumerate(keys):
        parts = [cells.get(column) for column in sorted(key, key=str)]
        if any(part is None or is_missing(part) or (isinstance(part, str) and not part.strip()) for part in parts):
            missing.append(position)
        elif (twin := first.setdefault(f"{inspected(['key', parts])[0]:016x}", position)) != position:
            repeated.setdefault(twin, [twin]).append(position)
    if missing:
        raise NodeError(f"The key {listing(key)} is missing in {_named(source, missing)}. Fill it in, or drop them.")
    if repeated:
        cases = [
            f"{brief(listing(keys[twin][column] for column in key), 60)} in {_named(source, rows)}"
            for twin, rows in list(repeated.items())[:_MOST_NAMED]
        ]
        more = f"; and {len(repeated) - len(cases):,} more" if len(repeated) > len(cases) else ""
        raise NodeError(
            f"The key {listing(key)} is repeated: {'; '.join(cases)}{more}. "
            "Drop the duplicates, or add a column to the key."
        )
    return list(first)


def drawn(ids: Sequence[RowId], count: int, seed: int) -> list[int]:
    """Each row draws a lot by its identity, so a larger sample holds a smaller one, whatever the order of the table."""
    return sorted(heapq.nsmallest(count, range(len(ids)), key=lambda at: hash_of(f"{seed} {ids[at]}")))


def _keys(source: Any, key: Sequence[Any]) -> tuple[Sequence[Any], Sequence[dict[Any, Any]]]:
    """The key's columns, and rows that hold them."""
    source = unpacked(source)
    if is_table(source):
        table = with_named_index(source)
        known = list(table.columns)
    elif strays := [item for item in source if not isinstance(item, dict)]:
        raise NodeError(f"A key names columns, and an item is {a_kind(strays[0])}. Leave key out, or pass a table.")
    else:
        known = list({name: None for item in source for name in item})
    key = [column_named(name, known) for name in key]
    for column in key:
        if column not in known and len(source):
            raise NodeError(f"There is no column {column!r} for the key.{suggest(column, known)}")
    return key, TableRows(table[key]) if is_table(source) and len(source) else source if len(source) else []


def _named(source: Any, positions: list[int]) -> str:
    """Rows by position and, where that is another number, by their label in the index."""
    shown = positions[:_MOST_NAMED]
    text = f"row{'s' * (len(positions) > 1)} {listing(positions, _MOST_NAMED)}"
    labels = source.index[shown].tolist() if is_table(source) else shown
    return text if list(map(repr, labels)) == list(map(repr, shown)) else f"{text} (index {listing(labels)})"
