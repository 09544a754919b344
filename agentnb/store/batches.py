"""The batches that a provider has been given or is about to be, and the requests in them. Any run can join one."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from agentnb.store.database import Store
from agentnb.store.memos import Memos
from agentnb.store.writer import Job


class Submission(NamedTuple):
    """One batch. It is stored before it is submitted, under a label of ours."""

    run: str
    model: dict[str, Any]
    group: str
    requests: int
    created: float
    batch: list[Any] | None = None
    """As the provider knows it. `None` until it has answered."""
    is_certain: bool = True
    """False for one that was found after a crash, until its results show that it is ours."""
    others: tuple[str, ...] = ()
    """Those that were found, and turned out not to be."""


class Batched(NamedTuple):
    """One request."""

    label: str
    """Of its submission."""
    run: str
    created: float
    key: str
    """A digest of what it asks."""
    node: str
    place: str
    """As in a `Slot`."""
    reserved: tuple[float, int, int] = (0.0, 0, 0)
    """What its run's budget holds back for it."""
    cap: int | None = None
    tries: int = 1
    ended: bool = False
    result: Any = None
    recorded: bool = False
    """Its result was of no use and is on the bill. It stays, to lead a later resume to the next try."""
    rows: dict[str, str] | None = None
    """For a pack, the name that each row has in it. They find it again by this, whoever their neighbours are then."""

    @property
    def slot(self) -> tuple[str, str, str]:
        return self.key, self.node, self.place


class StoredBatches:
    def __init__(self, store: Store) -> None:
        self._submissions, self._requests = Memos(store, "batch"), Memos(store, "batched")

    def are_any(self) -> bool:
        return self._requests.are_any()

    def submissions(self) -> dict[str, Submission]:
        return {label: Submission(*each) for label, each in self._submissions.all().items()}

    def submission(self, label: str) -> Submission | None:
        return (memo := self._submissions.find(label)) and Submission(*memo.value)

    def requests(self) -> dict[str, Batched]:
        return {id: Batched(*each) for id, each in self._requests.all().items()}

    def changing(
        self, submissions: Mapping[str, Submission | None], requests: Mapping[str, Batched | None]
    ) -> Job[None]:
        """`None` removes one."""
        jobs = [*_jobs(self._submissions, submissions), *_jobs(self._requests, requests)]

        def change(connection: sqlite3.Connection) -> None:
            for job in jobs:
                job(connection)

        return change


def _jobs(memos: Memos, changes: Mapping[str, tuple[Any, ...] | None]) -> Iterable[Job[None]]:
    yield memos.putting({key: list(each) for key, each in changes.items() if each})
    yield memos.removing(key for key, each in changes.items() if not each)
