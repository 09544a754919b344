"""What outlives a run besides model replies: cached values, answers, and the results of tools."""

from __future__ import annotations

import json
import time
from typing import Any, NamedTuple

from agentnb.spec import codec
from agentnb.spec.secrets import redact
from agentnb.store.database import Store
from agentnb.store.shelf import ParquetShelf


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
