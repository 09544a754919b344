"""What outlives a run so that nothing is paid for twice: model replies, and memos of anything else."""

from __future__ import annotations

import json
import time
from collections.abc import Container
from typing import Any, NamedTuple

from agentnb.spec import codec
from agentnb.spec.secrets import redact
from agentnb.store.database import Store
from agentnb.store.shelf import ParquetShelf


class Replies:
    """Valid model replies, by request, node and rank."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def find(self, key: str, rank: int, node: str, since: float, nodes: Container[str]) -> Any:
        """The reply stored for `node`, or else one left by a name not among `nodes`, which it takes over."""
        found = self._store.execute(
            "select node, reply from replies where key = ? and rank = ? and created >= ? order by node != ?",
            (bytes.fromhex(key), rank, since, node),
        )
        for owner, reply in found:
            if owner == node:
                return json.loads(reply)
            if owner not in nodes:
                self._store.execute(
                    "update or replace replies set node = ? where key = ? and rank = ? and node = ?",
                    (node, bytes.fromhex(key), rank, owner),
                )
                return json.loads(reply)
        return None

    def rank_at(self, key: str, node: str, place: str) -> int | None:
        """The rank that this request had when the row at `place` last made it."""
        found = self._store.execute(
            "select rank from replies where key = ? and node = ? and place = ? order by created desc limit 1",
            (bytes.fromhex(key), node, place),
        )
        return found[0][0] if found else None

    def put(self, key: str, rank: int, node: str, place: str, reply: Any) -> None:
        self._store.execute(
            "insert or replace into replies values (?, ?, ?, ?, ?, ?)",
            (bytes.fromhex(key), rank, node, place, time.time(), redact(json.dumps(reply, separators=(",", ":")))),
        )


class Memo(NamedTuple):
    value: Any
    created: float


class Memos:
    """Values by kind and key, each committed at once. Pruning by age drops only the kind `value`."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def find(self, kind: str, key: str, since: float = 0) -> Memo | None:
        key = f"{kind}:{key}"
        found = self._store.execute("select value, created from memos where key = ? and created >= ?", (key, since))
        try:
            return Memo(codec.decode(json.loads(found[0][0]), self._shelf(key)), found[0][1]) if found else None
        except codec.Unstorable:
            return None

    def put(self, kind: str, key: str, value: Any) -> None:
        """Raises `Unstorable`."""
        key = f"{kind}:{key}"
        text = redact(json.dumps(codec.encode(value, self._shelf(key))))
        self._store.execute("insert or replace into memos values (?, ?, ?, ?)", (key, kind, time.time(), text))

    def remove(self, kind: str, key: str) -> None:
        self._store.execute("delete from memos where key = ?", (f"{kind}:{key}",))

    def _shelf(self, key: str) -> ParquetShelf | None:
        return ParquetShelf(self._store, key) if self._store.home else None
