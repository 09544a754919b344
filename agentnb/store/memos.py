"""What outlives a run besides model replies: cached values, answers, side effects and the results of tools."""

from __future__ import annotations

import json
import sqlite3
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from agentnb.store.database import Store
from agentnb.store.tables import TableFiles
from agentnb.store.writer import Job, insert
from agentnb.values import codec

_OF_KIND = "from memos where key > ?1 || ':' and key < ?1 || ';'"


class Memo(NamedTuple):
    value: Any
    created: float


class Memos:
    """Values of one kind, by key. A change is a job for the store's writer. Pruning drops only the kind `value`."""

    def __init__(self, store: Store, kind: str) -> None:
        self._store, self._kind = store, kind

    def find(self, key: str, since: float = 0, within: sqlite3.Connection | None = None) -> Memo | None:
        """What is committed, or what a job sees `within` its transaction."""
        query, key = "select value, created from memos where key = ? and created >= ?", f"{self._kind}:{key}"
        found = within.execute(query, (key, since)).fetchall() if within else self._store.read(query, (key, since))
        try:
            return Memo(codec.decode(json.loads(found[0][0]), self._tables(key)), found[0][1]) if found else None
        except codec.Unstorable:
            return None

    def are_any(self) -> bool:
        return bool(self._store.read(f"select 1 {_OF_KIND} limit 1", (self._kind,)))

    def all(self) -> dict[str, Any]:
        """For a kind that holds no table."""
        found = self._store.read(f"select key, value {_OF_KIND}", (self._kind,))
        return {key.partition(":")[2]: codec.decode(json.loads(value)) for key, value in found}

    def putting(self, values: Mapping[str, Any], created: float | None = None) -> Job[None]:
        """Raises `Unstorable`."""
        rows, files = [], []
        for key, value in values.items():
            tables = self._tables(key := f"{self._kind}:{key}")
            rows.append((key, self._kind, created or time.time(), json.dumps(codec.encode(value, tables))))
            files += [tables] if tables and tables.has_unwritten else []

        def put(connection: sqlite3.Connection) -> None:
            for tables in files:
                tables.write(connection)
            insert(connection, "or replace into memos", rows)

        return put

    def removing(self, keys: Iterable[str]) -> Job[None]:
        rows = [(f"{self._kind}:{key}",) for key in keys]

        def remove(connection: sqlite3.Connection) -> None:
            connection.executemany("delete from memos where key = ?", rows)

        return remove

    def _tables(self, key: str) -> TableFiles | None:
        return TableFiles(self._store, key) if self._store.home else None
