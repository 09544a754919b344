"""Running a map's rows, so many at once, where the node can run: on the loop, on threads or on a cluster."""

from __future__ import annotations

import asyncio
import contextlib
import time
from array import array
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial
from typing import Any, Self

from agentnb.base import threads
from agentnb.base.garbage import collecting_rarely
from agentnb.engine.context import NodeContext
from agentnb.engine.outcomes import Place, place_of
from agentnb.engine.rows.width import FIRST, Width
from agentnb.engine.state.session import Session
from agentnb.record.results import is_within

_FIRST_LOOK, _NEXT_LOOK = (0.003, 15), (0.05, 100)
"""After how many seconds, and how many rows that are quick would have been done by then."""

RunRow = Callable[[int], Awaitable[bool]]
"""Runs the row at a position. False if the run is halting."""


class _Queue(Iterator[int]):
    """Positions, for any thread. It can be empty for now and get more later."""

    def __init__(self) -> None:
        self._parts: deque[Iterator[int]] = deque()

    def __bool__(self) -> bool:
        return bool(self._parts)

    def add(self, positions: Iterable[int]) -> int:
        if packed := array("I", positions):
            self._parts.append(iter(packed))
        return len(packed)

    def __next__(self) -> int:
        while True:
            try:
                part = self._parts[0]
            except IndexError:
                raise StopIteration from None
            if (position := next(part, None)) is not None:
                return position
            with contextlib.suppress(ValueError, IndexError):  # Another lane was quicker.
                self._parts.remove(part)


class Lanes:
    """Leaving the `async with` waits for every row that was added. A lane ends when it finds no row to take."""

    def __init__(self, session: Session, run_row: RunRow, most: int) -> None:
        self._session, self._run_row, self._most = session, run_row, most
        self._queue, self._tasks = _Queue(), asyncio.TaskGroup()
        self._work: Callable[[], Awaitable[None]] = self._work_through
        self._loop = asyncio.get_running_loop()
        self._open, self._done, self.are_on_workers = 0, 0, False
        self._while_quick = contextlib.ExitStack()
        self._if_slow = 0
        """How many workers its rows may have, until the first has begun."""
        self._width: Width | None = None
        self._halting = self._closed = self._is_giving_way = False
        self.on_idle: Callable[[], None] | None = None
        self._carried = 0
        self._expects_more = True

    @classmethod
    async def of(cls, context: NodeContext, run_row: RunRow) -> Lanes:
        node, session, options = context.node, context.session, context.session.options
        model = options.model_of(context.scope.plan, node)
        of_model = model and (model.concurrency or (1 if model.is_local else None))
        lanes = cls(session, run_row, node.concurrency or of_model or FIRST)
        context.lanes = lanes
        lanes._expects_more = not node.timeout  # A row's time must not run out while it waits for the map above.
        if session.stepping and is_within(session.stepping.within, context.address.node):
            lanes._most = 1  # Stepping inside a subgraph goes row by row.
        elif options.cluster and node.portable:
            # These options are about single rows, which therefore must not queue behind each other.
            batches = not (node.concurrency or node.timeout or node.requests_per_minute)
            lanes._most = node.concurrency or await options.cluster.threads() * (2 if batches else 1)
            lanes._work = partial(options.cluster.work_through, lanes._queue, lanes._run, batches)
        elif place_of(node, options) is Place.WORKER:
            lanes._work, lanes.are_on_workers = partial(threads.on_worker, lanes._work_through), True
            lanes._most, lanes._if_slow = 1, lanes._most
            lanes._while_quick.enter_context(collecting_rarely())
        elif model and not (node.concurrency or of_model):
            lanes._width = Width(time.time())
        return lanes

    async def __aenter__(self) -> Self:
        await self._tasks.__aenter__()
        return self

    async def __aexit__(self, *error: object) -> None:
        self._start(bool(self._queue) and error[0] is None)
        self._expects_more = False
        self.look_if_idle()
        try:
            await self._tasks.__aexit__(*error)  # type: ignore[arg-type]
        except BaseExceptionGroup as group:
            raise group.exceptions[0] from None
        finally:
            self._closed, self.on_idle = True, None
            self._while_quick.close()

    def add(self, positions: Iterable[int]) -> None:
        """From any thread."""
        count = self._queue.add(positions)
        if threads.on_engine():
            self._start(count)
        elif self._open < self._most:
            self._loop.call_soon_threadsafe(self._start, count)

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """A row waits for others, so another may start in its place."""
        self._leave()
        try:
            yield
        finally:
            self._open += 1
            self.look_if_idle()  # Its lane may have ended meanwhile, after a timeout.

    def carry(self, task: asyncio.Task[Any]) -> None:
        """`task` works for rows that stand aside, and takes up a lane until it ends."""

        def ended(_: object) -> None:
            self._carried -= 1
            self._leave()

        self._open, self._carried = self._open + 1, self._carried + 1
        task.add_done_callback(ended)

    def _leave(self) -> None:
        # In this order, so that a row which another thread adds just now is seen here, or else starts a lane.
        self._open -= 1
        self._start(bool(self._queue))
        self.look_if_idle()

    def look_if_idle(self) -> None:
        def look() -> None:
            is_drained = self._halting or not (self._queue or self._expects_more)
            if self.on_idle and is_drained and self._open == self._carried:
                self.on_idle()

        if self.on_idle:
            self._loop.call_soon(look)

    def _widen_if_slow(self, most: int, hoped_for: int) -> None:
        """Rows that take less than a switch of threads are quickest on one."""
        if self._closed:
            return
        if self._done < hoped_for and not self._is_giving_way:
            self._most = most
            self._while_quick.close()
            self._start(most if self._queue else 0)
        else:
            self._loop.call_later(_NEXT_LOOK[0], self._widen_if_slow, most, self._done + _NEXT_LOOK[1])

    def paid(self, started: float) -> None:
        """A row that began then has had a reply from its server, with no failure on the way."""
        if self._width:
            self._width.ended(started, time.time(), self._open)
            if self._width.rows != self._most:
                self._most = self._width.rows
                self._start(self._most)

    def _start(self, rows: int) -> None:
        for _ in range(0 if self._halting or self._closed else min(rows, self._most - self._open)):
            try:
                self._tasks.create_task(lane := self._lane())
            except RuntimeError:  # The map is being cancelled.
                return lane.close()
            self._open += 1

    async def _lane(self) -> None:
        await self._work()
        self._leave()

    async def _run(self, position: int) -> bool:
        self._halting |= not await self._run_row(position)
        return not self._halting

    async def _work_through(self) -> None:
        if self._if_slow:
            look = _FIRST_LOOK[0], self._widen_if_slow, self._if_slow, _FIRST_LOOK[1]
            self._if_slow = 0
            self._loop.call_soon_threadsafe(self._loop.call_later, *look)
        for count, position in enumerate(self._queue, 1):
            if not await self._run_row(position):
                self._halting = True
                return
            self._done += 1
            if self._open > self._most:
                return
            if count % 64 == 0:
                self._is_giving_way = True
                await self._session.give_way()
                self._is_giving_way = False
