"""One stretch of running: from a start, step or resume, to the next pause, stop or end.

A session always goes through the plan from its beginning and passes over what the record has settled. That makes
resuming, stepping and running one path, and leaves nothing alive while a run is paused.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from agentnb.base import threads
from agentnb.engine.state.options import Options
from agentnb.engine.state.versions import Version
from agentnb.record.recorder import Recorder
from agentnb.record.results import Address
from agentnb.spec.context import RunFacts
from agentnb.spec.plan import Plan
from agentnb.store.database import Store
from agentnb.store.journal import Journal

T = TypeVar("T")
_MOST_UNWRITTEN = 20_000


@dataclass(eq=False)
class RunState:
    """What lasts from one session of a run to the next, in one process."""

    plan: Plan
    record: Recorder
    options: Options
    store: Store
    journal: Journal | None = None
    """`None` for a run that uses the store without being recorded there."""
    released: set[Address] = field(default_factory=set)
    """Where a breakpoint has already had its effect."""
    versions: list[Version] = field(default_factory=list)
    shared: dict[Hashable, Any] = field(default_factory=dict)

    def before_redoing(self, cause: str) -> None:
        """Call before results are forgotten on purpose, so that the new ones can be compared with them."""
        if (version := Version.of(self.plan, self.record, cause)).finished:
            self.versions.append(version)


@dataclass
class Stepping:
    """Only `count` nodes may start, all of the graph that runs at the path `within`."""

    count: int
    within: str = ""
    only: str | None = None


class Session:
    def __init__(self, run: RunState, stepping: Stepping | None = None) -> None:
        self.run, self.stepping = run, stepping
        self.plan, self.record, self.options, self.store = run.plan, run.record, run.options, run.store
        self.began = time.time()
        self.holding = self.paused = self.stopped = False
        """No new node; nor new row or call; nor waiting for those under way."""
        self.reason = ""
        self.stop_at: Address | None = None
        """The node that a breakpoint holds back."""
        self.on_answer: set[Callable[[], None]] = set()
        """What gives the nodes that wait for a person another go. Guarded by the record's lock."""
        self.closers: list[Callable[[], Awaitable[None]]] = []
        """What is left to do once no node can go further."""
        self._shared: dict[Hashable, Any] = {}
        self._pausing = asyncio.Event()

    @property
    def facts(self) -> RunFacts:
        record, options = self.record, self.options
        offline = options.stand_in is not None
        facts = record.id, record.graph, self.store.home, options.sample, options.preview, offline
        return RunFacts(*facts, options.draw, options.seed)

    def shared(self, key: Hashable, make: Callable[[], T], *, past_pauses: bool = False) -> T:
        made = self.run.shared if past_pauses else self._shared
        value: T = made[key] if key in made else made.setdefault(key, make())
        return value

    def lock(self) -> None:
        """Take the record's lock, for a row."""
        # Threads that queue on a lock go on handing it to each other, at the cost of two context switches a row.
        while not self.record.lock.acquire(blocking=False):
            time.sleep(0.0002)

    def pause(self, reason: str = "") -> None:
        self.holding = self.paused = True
        self.reason = self.reason or reason
        threads.engine_loop().call_soon_threadsafe(self._pausing.set)

    async def sleep(self, seconds: float) -> None:
        """Sleep, but no longer than until a pause."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._pausing.wait(), seconds)

    async def give_way(self) -> None:
        """Between rows that never wait: let Stop be heard, and let the store's writer catch up."""
        if self.run.journal and len(self.run.journal) > _MOST_UNWRITTEN:
            with contextlib.suppress(Exception):  # The journal reports that itself.
                await self.store.acommit(lambda connection: None)
        elif threads.on_engine():
            await asyncio.sleep(0)
