"""What has been typed at the desk and is not yet approved, by the key of its question."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from agentnb.store.memos import Memos
from agentnb.views.run import RunView

_KIND = "draft"


class Draft(NamedTuple):
    text: str
    reason: str


_by_graph: WeakKeyDictionary[object, dict[str, Draft]] = WeakKeyDictionary()


class Drafts:
    """They outlast a debugger, whose cell may be run again, and in the store a kernel. No key waits for the disk."""

    def __init__(self, graph: object) -> None:
        self._typed = _by_graph.setdefault(graph, {})

    def find(self, view: RunView, key: str) -> Draft | None:
        if key in self._typed:
            return self._typed[key]
        memo = Memos(view.store, _KIND).find(key)
        return Draft(*memo.value) if memo else None

    def keep(self, view: RunView, key: str, draft: Draft) -> None:
        self._typed[key] = draft
        if view.is_stored:
            view.store.writer.submit(Memos(view.store, _KIND).putting({key: list(draft)}))

    def approved(self, view: RunView, keys: Iterable[str]) -> None:
        """The store has these in their verdicts now."""
        if view.is_stored:
            view.store.writer.submit(Memos(view.store, _KIND).removing(keys))
