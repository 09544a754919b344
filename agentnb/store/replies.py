"""Valid model replies, by request, rank and node, so that none is paid for twice."""

from __future__ import annotations

import json
import time
from collections import deque
from collections.abc import Container
from typing import Any
from weakref import WeakKeyDictionary

from agentnb.spec.secrets import redact
from agentnb.store.database import Store

# Replies that a full disk refused. They go in as soon as there is room.
_unsaved: WeakKeyDictionary[Store, deque[tuple[Any, ...]]] = WeakKeyDictionary()


class Replies:
    """Used only on the engine's loop."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._unsaved = _unsaved.setdefault(store, deque())

    def find(self, key: str, rank: int, node: str, since: float, nodes: Container[str]) -> Any:
        """The reply stored for `node`, or else one left by a name not among `nodes`, which it takes over."""
        self._save()
        found = self._store.execute(
            "select node, reply from replies where key = ? and rank = ? and created >= ?",
            (bytes.fromhex(key), rank, since),
        )
        if own := [reply for owner, reply in found if owner == node]:
            return json.loads(own[0])
        for owner, reply in found:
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
        """Commit a reply."""
        text = redact(json.dumps(reply, separators=(",", ":")))
        self._unsaved.append((bytes.fromhex(key), rank, node, place, time.time(), text))
        self._save()

    def _save(self) -> None:
        while self._unsaved:
            self._store.execute("insert or replace into replies values (?, ?, ?, ?, ?, ?)", self._unsaved[0])
            self._unsaved.popleft()
