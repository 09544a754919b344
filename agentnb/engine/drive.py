"""One stretch of running: from a start, step or resume, to the next pause, stop or end.

A drive always walks the plan from its beginning and passes over what the record has settled. That makes
resuming, stepping and running one path, and leaves nothing alive while a run is paused.
"""

from __future__ import annotations

import asyncio
import contextlib
import heapq
import time
from functools import cached_property, partial

from agentnb.engine import threads
from agentnb.engine.calls import Calls
from agentnb.engine.context import Context
from agentnb.engine.execution import execute
from agentnb.engine.frame import Frame
from agentnb.engine.options import Options
from agentnb.engine.outcomes import conclude, stays_on_worker
from agentnb.engine.signals import Halted, Waiting
from agentnb.spec.errors import FatalError, NodeError, StoreError
from agentnb.spec.node import Node
from agentnb.spec.plan import Plan
from agentnb.spec.record import SETTLED, Address, Event, NodeStatus, Put, Record, Result
from agentnb.store.database import Store
from agentnb.store.reuse import Memos

NODES_AT_ONCE = 128
NOT_NEEDED = "the targets do not need it"


class Drive:
    def __init__(
        self, plan: Plan, record: Record, options: Options, store: Store, steps: int | None, released: set[Address]
    ) -> None:
        self.plan, self.record, self.options, self.store = plan, record, options, store
        self.signatures = record.signatures
        self.memos = Memos(store)
        self.steps = steps
        """How many more nodes of the top graph may start, when stepping."""
        self.released = released
        """Where a breakpoint has already had its effect."""
        self.needed = plan.needed_for(options.targets) if options.targets else None
        self.holding = self.paused = self.stopped = False
        """No new node; nor new row or call; nor waiting for those under way."""
        self.reason = ""
        self.host: Context | None = None
        """The node of another drive on whose behalf this one makes its calls."""
        self.top = Walk(self, Frame(plan, record.inputs))
        self._walks = {self.top}
        self._pausing = asyncio.Event()

    @cached_property
    def calls(self) -> Calls:
        return Calls(self)

    def emit(self, frame: Frame, event: Event) -> None:
        """Record `event`, unless it comes from work that was abandoned."""
        lock = self.record.lock
        # Threads that queue on a lock go on handing it to each other, at the cost of two context switches a row.
        while not lock.acquire(blocking=False):
            time.sleep(0.0002)
        try:
            if not self.stopped and not frame.abandoned:
                self.record.emit(event)
        finally:
            lock.release()

    def pause(self, reason: str = "") -> None:
        self.holding = self.paused = True
        self.reason = self.reason or reason
        threads.engine_loop().call_soon_threadsafe(self._pausing.set)

    async def sleep(self, seconds: float) -> None:
        """Sleep, but no longer than until a pause."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._pausing.wait(), seconds)

    async def wait(self, context: Context, seconds: float) -> None:
        """Wait before spending. A pause ends the wait, and the node with it."""
        await (self.sleep if context.node.restartable else asyncio.sleep)(seconds)
        context.checkpoint()

    async def wait_to_retry(self, context: Context, seconds: float, cause: str) -> None:
        context.result.reason = f"retrying in {seconds:.1f} s: {cause}"
        self.record.change()
        try:
            await self.wait(context, seconds)
        finally:
            if context.result.status is NodeStatus.RUNNING:
                context.result.reason = ""

    def look_again(self) -> None:
        """Give the nodes that were waiting for a person another go."""
        with self.record.lock:
            for walk in self._walks:
                walk.look_again()

    async def run_inner(self, frame: Frame) -> None:
        """Run a subgraph to its end, or raise what kept it from there."""
        walk = Walk(self, frame)
        with self.record.lock:
            self._walks.add(walk)
        try:
            await walk.run()
        finally:
            with self.record.lock:
                self._walks.discard(walk)
        if frame.finished:
            return
        if walk.failed and (walk.fatal or not self.holding):
            step, result = walk.failed[0]
            error = (FatalError if walk.fatal else NodeError)(f"{step!r} failed: {result.reason}")
            error.user_traceback = result.detail("traceback")
            raise error
        if walk.waiting and not walk.queue and not walk.halted:
            raise Waiting("{!r}: {}".format(*next(iter(walk.waiting.items()))))
        raise Halted


class Walk:
    """Takes one frame as far as it can go. All its state is guarded by the record's lock."""

    def __init__(self, drive: Drive, frame: Frame) -> None:
        self.drive, self.frame = drive, frame
        self.queue: list[tuple[int, int, str]] = []
        """Nodes that are ready to run, as a heap."""
        self.failed: list[tuple[str, Result]] = []
        self.waiting: dict[str, str] = {}
        """The nodes that need a person, and what for."""
        self.fatal = self.halted = False
        self._is_top = not frame.within.node
        self._lanes = 0
        self._running: set[Address] = set()
        self._wake = asyncio.Event()

    async def run(self) -> None:
        try:
            await self._run()
        except BaseException:
            self._abandon()
            raise

    def _abandon(self) -> None:
        record = self.drive.record
        with record.lock:
            self.frame.abandoned = True
            for address in self._running:
                rows = record.rows.get(address)
                for row, result in enumerate(rows.results if rows else ()):
                    if result and result.status is NodeStatus.RUNNING:
                        record.emit(Put(address, row, Result(NodeStatus.PENDING)))
                record.emit(Put(address, None, Result(NodeStatus.PENDING)))

    async def _run(self) -> None:
        lock, limit = self.drive.record.lock, self.frame.plan.workflow.concurrency or NODES_AT_ONCE
        async with asyncio.TaskGroup() as lanes:
            while True:
                self._wake.clear()
                with lock:
                    self._advance()
                    while self._lanes < limit and (context := self._take()):
                        self._lanes += 1
                        lane = partial(self._lane, context)
                        lanes.create_task(threads.on_worker(lane) if self._on_worker(context.node) else lane())
                    if not self._lanes:
                        return
                await self._wake.wait()

    def look_again(self) -> None:
        while self.waiting:
            heapq.heappush(self.queue, self.frame.plan.ranks[self.waiting.popitem()[0]])
        self._wake_up()

    def _wake_up(self) -> None:
        threads.engine_loop().call_soon_threadsafe(self._wake.set)

    def _on_worker(self, node: Node) -> bool:
        return not node.for_each and stays_on_worker(node, self.drive.options)

    async def _lane(self, context: Context | None) -> None:
        """Run a node, and then the next ready ones for as long as they can run where this one did."""
        drive, nodes, on_worker = self.drive, self.frame.plan.nodes, not threads.on_engine()
        while context:
            failure = await conclude(context, execute)
            with drive.record.lock:
                if drive.stopped or self.frame.abandoned:
                    return
                self._finish(context, failure)
                self._advance()
                fits = self.queue and self._on_worker(nodes[self.queue[0][2]]) == on_worker
                if not (context := self._take() if fits else None):
                    self._lanes -= 1
                if self.queue or not context:
                    self._wake_up()
            if context and not on_worker:
                await asyncio.sleep(0)

    def _advance(self) -> None:
        """Settle every ready step that needs no work, and queue the others."""
        frame, record = self.frame, self.drive.record
        while frame.schedule.ready:
            step = frame.schedule.ready.popleft()
            address = frame.address(step)
            result = record.get(address)
            if result and result.status is NodeStatus.WAITING and self._is_top and self.drive.steps is not None:
                self.waiting[step] = result.reason  # A step is not spent on asking again.
                continue
            if result is None or result.status not in SETTLED:
                if not (result := self._decide(step)):
                    heapq.heappush(self.queue, frame.plan.ranks[step])
                    continue
                record.emit(Put(address, None, result))
            if result.status is NodeStatus.FAILED:
                self.failed.append((step, result))
            else:
                frame.settle(step, address, result)

    def _decide(self, step: str) -> Result | None:
        frame, needed = self.frame, self.drive.needed
        if self._is_top and needed is not None and step not in needed:
            return Result(NodeStatus.SKIPPED, reason=NOT_NEEDED)
        try:
            if step in frame.loops:
                return frame.decide(frame.loops[step])
            reason = frame.reason_to_skip(frame.plan.nodes[step])
        except NodeError as error:
            return Result(NodeStatus.FAILED, reason=str(error))
        return Result(NodeStatus.SKIPPED, reason=reason) if reason else None

    def _take(self) -> Context | None:
        drive = self.drive
        if not self.queue or drive.holding or (self._is_top and drive.steps == 0):
            return None
        name = self.queue[0][2]
        address = self.frame.address(name)
        if drive.steps is None and address.node in drive.options.breakpoints and address not in drive.released:
            drive.holding, drive.reason = True, f"At the breakpoint before {address.node!r}."
            drive.released.add(address)
            return None
        if self._is_top and drive.steps:
            drive.steps -= 1
        heapq.heappop(self.queue)
        self._running.add(address)
        result = Result(NodeStatus.RUNNING, started=time.time())
        drive.record.emit(Put(address, None, result))
        return Context(drive, self.frame, self.frame.plan.nodes[name], address, {}, result)

    def _finish(self, context: Context, failure: BaseException | None) -> None:
        node, result = context.node, context.result
        self._running.remove(context.address)
        fatal = isinstance(failure, FatalError | StoreError)
        if failure and node.on_error == "continue" and not node.for_each and not fatal:
            result.status, result.reason = NodeStatus.SKIPPED, f"it failed: {result.reason}"
        self.drive.record.emit(Put(context.address, None, result))
        if result.status in SETTLED:
            self.frame.settle(node.name, context.address, result)
        elif result.status is NodeStatus.WAITING:
            self.waiting[node.name] = result.reason
        elif result.status is NodeStatus.FAILED:
            self.failed.append((node.name, result))
            self.fatal |= fatal
        else:
            self.halted = True
