"""The ledger that makes a side effect happen once.

An entry is written before the call and completed after it, so one that stands incomplete with nobody at work on it
may or may not have happened. Only a person can settle that.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from agentnb.spec.codec import Unstorable
from agentnb.spec.record import Result
from agentnb.store.database import Store
from agentnb.store.reuse import Memos

_KIND = "effect"


class Entry(NamedTuple):
    run: str
    version: str = ""
    ended: bool = False
    result: Any = None
    error: str = ""
    edited: dict[str, Any] | None = None
    """The arguments that a person put in place of those asked for."""


class Effect:
    """One side effect. Entries from before `since` do not count, and nor do failures of another `version`."""

    def __init__(self, store: Store, key: str, since: float = 0, version: str = "") -> None:
        self._store, self._memos = store, Memos(store)
        self.key, self._since, self._version = key, since, version

    def entry(self) -> Entry | None:
        if not (memo := self._memos.find(_KIND, self.key, self._since)):
            return None
        entry = Entry(**memo.value)
        return None if entry.error and entry.version != self._version else entry

    def claim(self, run: str) -> Entry | None:
        """Take the right to make the call, or return the entry of whoever took it first."""
        with self._store.transaction():
            if not (entry := self.entry()):
                self._write(Entry(run))
            return entry

    def end(self, run: str, result: Any = None, error: str = "", edited: dict[str, Any] | None = None) -> None:
        self._write(Entry(run, self._version, True, result, error, edited))

    def withdraw(self) -> None:
        """The call changed nothing."""
        self._memos.remove(_KIND, self.key)

    def _write(self, entry: Entry) -> None:
        self._memos.put(_KIND, self.key, entry._asdict())


def settle(store: Store, run: str, results: list[Result | None], value: Any) -> None:
    """A person gave `value` in place of these results. The side effects that they left in doubt count as done."""
    for result in filter(None, results):
        for effect in (Effect(store, key) for key in result.detail("in_doubt", ())):
            if (entry := effect.entry()) and not entry.ended:
                try:
                    effect.end(run, value if len(results) == 1 else None)
                except Unstorable:
                    effect.end(run)
