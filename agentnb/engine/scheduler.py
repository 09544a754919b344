"""Taking one graph as far as it can go: which node starts next, and what its end sets free."""

from __future__ import annotations

import asyncio
import heapq
from collections.abc import Coroutine
from functools import partial
from typing import Any

from agentnb.base import threads
from agentnb.base.errors import FatalError, NodeError
from agentnb.base.signals import Halted, Waiting
from agentnb.engine import breakpoints, stragglers
from agentnb.engine.attempts import execute
from agentnb.engine.context import NodeContext
from agentnb.engine.outcomes import Place, conclude, place_of
from agentnb.engine.rows.flow import Feed
from agentnb.engine.state.execution import Execution
from agentnb.engine.state.scope import Scope
from agentnb.engine.state.session import Session
from agentnb.record.events import Put, PutRow
from agentnb.record.results import PENDING, SETTLED, TOLERATED, Address, NodeStatus, Result, is_within
from agentnb.spec.node import Node

NODES_AT_ONCE = 128
NOT_NEEDED = "the targets do not need it"


async def run_graph(session: Session, scope: Scope, host: NodeContext | None) -> None:
    """Run a subgraph to its end, or raise what kept it from there."""
    scheduler = Scheduler(session, scope, host)
    await scheduler.run()
    if scope.finished:
        return
    fatal = any(result.detail("fatal") for _, result in scheduler.failed)
    if scheduler.failed and (fatal or not breakpoints.is_held(session, scope.within)):
        step, result = scheduler.failed[0]
        error = (FatalError if fatal else NodeError)(f"{step!r} failed: {result.reason}")
        error.user_traceback = result.detail("traceback")
        raise error
    if scheduler.waiting and not scheduler.queue and not scheduler.halted:
        raise Waiting("{!r}: {}".format(*next(iter(scheduler.waiting.items()))))
    raise Halted


class Scheduler:
    """Of one scope. All its state is guarded by the record's lock."""

    def __init__(self, session: Session, scope: Scope, host: NodeContext | None = None) -> None:
        self.session, self.scope, self._host = session, scope, host
        self.queue: list[tuple[int, int, str]] = []
        """Nodes that are ready to run, as a heap."""
        self.failed: list[tuple[str, Result]] = []
        self.waiting: dict[str, str] = {}
        """The nodes that need a person, and what for."""
        self.halted = False
        plan, options, stepping = scope.plan, session.options, session.stepping
        self._needed = plan.needed_for(options.targets) if options.targets and not scope.within.node else None
        self._stepping = stepping if stepping and is_within(stepping.within, scope.within.node) else None
        # An estimate follows every row as far as it is paid for.
        self._flowing = {} if self._stepping else plan.row_by_row if options.is_rehearsal else plan.flowing
        self._feeds: dict[str, Feed] = {}
        """By map that others flow from: its latest execution."""
        self._early: set[str] = set()
        """The maps that were queued before the one above them had completed."""
        self._lanes = 0
        self._running: dict[str, NodeContext] = {}
        self._wake = asyncio.Event()

    @property
    def upcoming(self) -> Address | None:
        """The node that would have started next."""
        name = self.queue[0][2] if self.queue else None
        return self.scope.address(name) if name and not self.scope.schedule.unmet(name) else None

    async def run(self) -> None:
        lock = self.session.record.lock
        with lock:
            self.session.on_answer.add(self._look_again)
        try:
            await self._run()
        except BaseException:
            self._abandon()
            raise
        finally:
            with lock:
                self.session.on_answer.discard(self._look_again)

    def _abandon(self) -> None:
        record = self.session.record
        with record.lock:
            self.scope.abandoned = True
            for context in self._running.values():
                rows = record.rows(context.address)
                while rows and rows.running:
                    position, row = rows.running.popitem()
                    assert isinstance(row, Execution)
                    record.emit(PutRow(context.address, rows.ids[position], stragglers.abandon(row)))
                record.emit(Put(context.address, stragglers.abandon(context)))

    async def _run(self) -> None:
        lock, limit = self.session.record.lock, self.scope.plan.workflow.concurrency or NODES_AT_ONCE
        async with asyncio.TaskGroup() as lanes:
            while True:
                self._wake.clear()
                with lock:
                    self._advance()
                    while self._lanes < limit and (context := self._take()):
                        self._lanes += 1
                        lanes.create_task(self._lane_from(context))
                    if not self._lanes:
                        return
                await self._wake.wait()

    def _look_again(self) -> None:
        while self.waiting:
            self._enqueue(self.waiting.popitem()[0])
        self._wake_up()

    def _wake_up(self) -> None:
        if threads.on_engine():
            self._wake.set()
        else:
            threads.engine_loop().call_soon_threadsafe(self._wake.set)

    def _place(self, node: Node) -> Place:
        return Place.ENGINE if node.for_each else place_of(node, self.session.options)

    def _lane_from(self, context: NodeContext) -> Coroutine[Any, Any, None]:
        lane = partial(self._lane, context, place := self._place(context.node))
        if place is Place.GUEST:
            return threads.as_guest(self.session.record.id, lane)
        return threads.on_worker(lane) if place is Place.WORKER else lane()

    async def _lane(self, context: NodeContext | None, place: Place) -> None:
        """Run a node, and then the next ready ones for as long as they can run where this one did."""
        nodes = self.scope.plan.nodes
        while context:
            name, context.on_worker = context.node.name, place is Place.WORKER
            source = self._feeds.get(self._flowing[name]) if name in self._early else None
            result = await conclude(context, partial(execute, source=source, feed=self._feeds.get(name)))
            with self.session.record.lock:
                if self.scope.abandoned:
                    break
                self._finish(context, result, source)
                self._advance()
                fits = self.queue and not self._stepping and self._place(nodes[self.queue[0][2]]) is place
                if not (context := self._take() if fits else None):
                    self._lanes -= 1
                if self.queue or not context:
                    self._wake_up()
            if context and place is not Place.WORKER and result.seconds < 0.005:  # It may never have given way.
                await asyncio.sleep(0)
        if context:
            stragglers.land(context, result)

    # Deciding.

    def _advance(self) -> None:
        """Settle every ready step that needs no work, and queue the others."""
        scope, record = self.scope, self.session.record
        while scope.schedule.ready:
            if (step := scope.schedule.ready.popleft()) in self._early:
                continue
            address = scope.address(step)
            result = record.get(address)
            if result and result.status is NodeStatus.WAITING and self._is_stepping_here:
                self.waiting[step] = result.reason  # A step is not spent on asking again.
                continue
            if result is None or result.status not in SETTLED:
                if not (result := self._decide(step)):
                    self._enqueue(step)
                    continue
                record.emit(Put(address, result))
            if result.status is NodeStatus.FAILED:
                self.failed.append((step, result))
            else:
                self._settle(step, address, result)

    def _enqueue(self, name: str) -> None:
        heapq.heappush(self.queue, self.scope.plan.ranks[name])

    def _settle(self, step: str, address: Address, result: Result) -> None:
        self.scope.settle(step, address, result)
        if self._feeds:
            self._offer_followers(step)

    def _decide(self, step: str) -> Result | None:
        scope = self.scope
        if self._needed is not None and step not in self._needed:
            return Result(NodeStatus.SKIPPED, reason=NOT_NEEDED)
        try:
            if step in scope.loops:
                return scope.decide(scope.loops[step])
            reason = scope.reason_to_skip(scope.plan.nodes[step])
        except NodeError as error:
            return Result(NodeStatus.FAILED, reason=str(error))
        return Result(NodeStatus.SKIPPED, reason=reason) if reason else None

    def _offer_followers(self, step: str) -> None:
        for name in self.scope.plan.followers[step]:
            self._offer(name)

    def _offer(self, name: str) -> None:
        """Queue a map if all that it still waits for is a running map whose rows flow into it."""
        if self._flowing.get(name) not in self._running or name in self._early or self.scope.schedule.unmet(name) != 1:
            return
        address = self.scope.address(name)
        result = self.session.record.get(address)
        is_free = address.node not in self.session.options.breakpoints and not (result and result.status in SETTLED)
        if is_free and not self._decide(name):
            self._early.add(name)
            self._enqueue(name)

    # Starting and ending.

    @property
    def _is_stepping_here(self) -> bool:
        return self._stepping is not None and self._stepping.within == self.scope.within.node

    def _next_name(self) -> str | None:
        """Take the next node from the queue, unless stepping or a breakpoint holds it back."""
        session, stepping, name = self.session, self._stepping, self.queue[0][2]
        if stepping:
            on_the_way = stepping.within.removeprefix(self.scope.within.node).lstrip(".").partition(".")[0]
            name = on_the_way or stepping.only or name
            if (rank := self.scope.plan.ranks.get(name)) not in self.queue or not (on_the_way or stepping.count):
                return None
            stepping.count -= not on_the_way
            self.queue.remove(rank)
            heapq.heapify(self.queue)
            return name
        has_breakpoints = session.options.breakpoints and not session.stepping
        if has_breakpoints and breakpoints.stops_before(session, self.scope.address(name)):
            return None
        return heapq.heappop(self.queue)[2]

    def _take(self) -> NodeContext | None:
        session, plan = self.session, self.scope.plan
        is_held = session.holding and breakpoints.is_held(session, self.scope.within)
        if not self.queue or is_held or not (name := self._next_name()):
            return None
        address, node = self.scope.address(name), plan.nodes[name]
        context = self._running[name] = NodeContext(session, self.scope, node, address, {}, run_graph, self._host)
        context.previous = session.record.get(address)
        if name in plan.inner or context.previous:  # So that after a crash it is found as it was left.
            session.record.emit(Put(address, PENDING))
        session.record.begin(address, context)
        if node.for_each and any(self._flowing.get(each) == name for each in plan.followers[name]):
            self._feeds[name] = Feed()
            self._offer_followers(name)
        return context

    def _finish(self, context: NodeContext, result: Result, source: Feed | None) -> None:
        node, name = context.node, context.node.name
        del self._running[name]
        tolerated = node.on_error == "continue" and not node.for_each and not result.detail("fatal")
        if result.status is NodeStatus.FAILED and tolerated:
            result = result._replace(status=NodeStatus.SKIPPED, reason=TOLERATED + result.reason)
        self.session.record.emit(Put(context.address, result))
        if name in self._feeds:
            self._feeds[name].close(result.status in SETTLED)
        if result.status in SETTLED:
            self._early.discard(name)
            self._settle(name, context.address, result)
        elif result.status is NodeStatus.FAILED:
            self.failed.append((name, result))
        elif source and not source.completed:
            self._wait_for_more_rows(name, source)
        elif result.status is NodeStatus.WAITING:
            self.waiting[name] = result.reason
        else:
            self.halted = True

    def _wait_for_more_rows(self, name: str, source: Feed) -> None:
        """A map has done the rows that reached it. The one above may have been started again meanwhile."""
        self._early.discard(name)
        if not self.scope.schedule.unmet(name):
            self._enqueue(name)
        elif self._feeds[self._flowing[name]] is not source:
            self._offer(name)
