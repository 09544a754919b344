"""The life of one run: starting drives, ending them, and changing results in between."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from agentnb.engine import approvals, edits, effects, locating, threads
from agentnb.engine.capture import describe, route_prints
from agentnb.engine.context import afresh_key
from agentnb.engine.drive import Drive
from agentnb.engine.frame import Frame, published
from agentnb.engine.items import assemble
from agentnb.engine.locating import Position
from agentnb.engine.options import Options
from agentnb.spec.errors import GraphError, NodeError, StoreError, warning_to
from agentnb.spec.plan import Plan
from agentnb.spec.record import SETTLED, Address, Lost, NodeStatus, Put, Record, Result, RunStatus
from agentnb.spec.values import isolate
from agentnb.store.database import Store
from agentnb.store.journal import Journal
from agentnb.store.reuse import Memos

_active: set[Runner] = set()


async def _stop_all() -> None:
    for runner in list(_active):
        await threads.in_thread(runner.stop)


threads.at_exit(_stop_all, first=True)


class Runner:
    """Safe to use from any thread but the engine's."""

    def __init__(self, plan: Plan, record: Record, options: Options, store: Store, journal: Journal | None) -> None:
        self.plan, self.record, self.options, self.store, self.journal = plan, record, options, store, journal
        self.idle = threading.Event()
        self.idle.set()
        self._control = threading.RLock()
        self._drive: Drive | None = None
        self._cancel: Callable[[], object] = lambda: None
        self._again = False
        self._ending = False
        self._fault = ""
        self._released: set[Address] = set()

    # Driving.

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Own the run, at rest, in order to change it or to `start` it. A running one is paused first."""
        threads.refuse_fork()
        with self._control:
            self.pause()
            self.wait()
            if self.journal:
                self.journal.claim()
            try:
                yield
            finally:
                if self.journal and self.idle.is_set() and not self._drive:
                    self.journal.release()

    def start(self, steps: int | None = None) -> None:
        """Begin a drive, within `holding`. With `steps`, it runs that many nodes."""
        record = self.record
        for address, row, result in record.everything():
            if isinstance(result.value, Lost):
                if row is not None:
                    record.emit(Put(address, row, None))
                edits.reopen(record, address)
                edits.reopen_around(self.plan, record, address)
        route_prints()
        self._again, self._ending, self._fault = False, False, ""
        self._drive = Drive(self.plan, record, self.options, self.store, steps, self._released)
        self.idle.clear()
        _active.add(self)
        record.change(status=RunStatus.RUNNING, reason="", since=time.time(), options=self.options.dump())
        if self.journal:
            self.journal.keep_flushing(self._store_failed)
        threads.submit(self._supervise())

    def keep_going(self) -> bool:
        """If a drive is under way and not winding down, have it pick up new answers, and say so."""
        with self.record.lock:
            drive = self._drive
            if not drive or self._ending or drive.holding or drive.steps is not None:
                return False
            self._again = True
            drive.look_again()
            return True

    async def _supervise(self) -> None:
        record = self.record
        warning_to.set(record.warn)
        while True:
            drive = self._drive
            assert drive is not None
            walk = asyncio.create_task(drive.top.run())
            self._cancel = walk.cancel
            if drive.stopped:
                walk.cancel()
            await asyncio.wait([walk])
            if not walk.cancelled() and (error := walk.exception()):
                cause = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error
                self._fault = f"The engine failed, which is a bug in agentnb:\n{describe(cause)[1]}"
            with record.lock:
                if self._again and drive.top.waiting and not drive.holding and not self._fault:
                    self._again = False
                    self._drive = Drive(self.plan, record, self.options, self.store, None, self._released)
                    continue
                self._ending = True
                self._wind_up(drive, abandoned=walk.cancelled() or bool(walk.exception()))
                break
        try:
            if self.journal:
                await threads.in_thread(self.journal.release)
        except StoreError as error:
            record.change(status=RunStatus.FAILED, reason=str(error))
        finally:
            self._drive = None
            _active.discard(self)
            self.idle.set()
            record.change()

    def _wind_up(self, drive: Drive, abandoned: bool) -> None:
        record, top = self.record, drive.top
        if abandoned or drive.stopped:
            drive.stopped = True
            for address, row, result in record.everything():
                if result.status is NodeStatus.RUNNING:
                    record.emit(Put(address, row, Result(NodeStatus.PENDING)))
        if self._fault:
            status, reason = RunStatus.FAILED, self._fault
        elif top.frame.finished:
            status, reason = RunStatus.COMPLETED, ""
        elif drive.stopped:
            status, reason = RunStatus.STOPPED, ""
        elif top.failed:
            status, reason = RunStatus.FAILED, "\n".join(_failure(step, result) for step, result in top.failed)
        else:
            waits = "\n".join(f"Node {name!r}: {reason}" for name, reason in top.waiting.items())
            status, reason = RunStatus.PAUSED, drive.reason or waits
        if top.queue:
            self._released.add(top.frame.address(top.queue[0][2]))
        seconds = record.seconds + time.time() - (record.since or time.time())
        record.change(status=status, reason=reason, seconds=seconds, since=None)

    def _store_failed(self, error: StoreError) -> None:
        self._fault = str(error)
        self.pause()

    def pause(self) -> None:
        if drive := self._drive:
            drive.pause()

    def stop(self, wait: bool = True) -> None:
        with self.record.lock:
            if (drive := self._drive) and not self._ending:
                drive.stopped = True
                drive.pause()
                threads.engine_loop().call_soon_threadsafe(lambda: self._cancel())
        if wait and self.wait() and self.record.status is RunStatus.PAUSED:
            with self.holding():
                self.record.change(status=RunStatus.STOPPED, reason="")

    def wait(self, timeout: float | None = None) -> bool:
        if threads.on_engine() and not self.idle.is_set():
            raise GraphError("An async node cannot block on a run. Use `await graph.arun(...)`.")
        deadline = time.monotonic() + (timeout if timeout is not None else float("inf"))
        # In short waits, since Windows delivers Ctrl-C only between them.
        while not self.idle.wait(max(0.0, min(0.2, deadline - time.monotonic()))):
            if time.monotonic() >= deadline:
                return False
        return True

    def ready(self) -> list[str]:
        """The nodes of the top graph that could start now, the next one first."""
        with self.record.lock:
            steps = list(Frame(self.plan, {}).replay(self.record))
        passed = {*SETTLED, NodeStatus.RUNNING, NodeStatus.WAITING}
        found = [
            step for step, _, result in steps if step in self.plan.nodes and not (result and result.status in passed)
        ]
        return sorted(found, key=self.plan.ranks.__getitem__)

    # Changing results.

    def set(self, path: str, value: Any, row: Position) -> None:
        record, plan = self.record, self.plan
        node = plan.find(path)[1]
        with self.holding(), record.lock:
            address = self._only_address(path, row)
            position = locating.own_row(record, address, row)
            try:
                value = isolate(value if node.for_each and position is None else node.checked(value))
                for name in node.output_mapping.values() if position is None else ():
                    published(node, name, value)
            except (ValueError, NodeError) as error:
                raise GraphError(f"That is not a value of {path!r}: {error}") from None
            rows = record.rows.get(address)
            replaced = (
                [record.get(address)] if not rows else rows.results if position is None else [rows.results[position]]
            )
            effects.settle(self.store, record.id, replaced, value)
            self._forget([address], [position])
            result = Result(NodeStatus.COMPLETED, value, started=time.time(), origin="set")
            if not locating.frame_at(plan, record, path, address)[1]:
                result.note(early=True)
            record.emit(Put(address, position, result))
            if position is not None:
                rows = record.rows[address]
                fine = {*SETTLED, *([NodeStatus.FAILED] if node.on_error == "continue" else [])}
                if rows.counts().keys() <= fine:
                    whole = Result(NodeStatus.COMPLETED, assemble(node, rows), started=time.time())
                    record.emit(Put(address, None, whole))

    def _only_address(self, path: str, row: Position) -> Address:
        maps, loops = locating.depth(self.plan, path)
        found = locating.addresses(self.plan, self.record, path, row)
        if len(locating.as_tuple(row)) < maps:
            raise GraphError(f"Node {path!r} runs once for each row of its subgraph. Say which, with row=.")
        if path in self.plan.nodes and path in self.ready():
            frame, _ = locating.frame_at(self.plan, self.record, path, None)
            if not found or self.record.results[path][found[0]].status in SETTLED:
                return frame.address(path)
        return found[0] if found else Address(path, locating.as_tuple(row)[:maps], (1,) * loops)

    def rerun(self, path: str, row: Position) -> None:
        record = self.record
        with self.holding(), record.lock:
            found = locating.addresses(self.plan, record, path, row)
            self._forget(found, [locating.own_row(record, address, row) for address in found])
            record.change(afresh=record.afresh | {afresh_key(path, locating.as_tuple(row)): time.time()})

    def retry(self, path: str) -> None:
        """Make a node that completed with gaps try its failed rows again."""
        record = self.record
        with self.holding(), record.lock:
            for address in locating.addresses(self.plan, record, path):
                if (rows := record.rows.get(address)) and rows.counts()[NodeStatus.FAILED]:
                    edits.reopen(record, address)
                    edits.reopen_around(self.plan, record, address)
            self._forget([], [])

    def _forget(self, addresses: list[Address], rows: list[int | None]) -> None:
        for address, row in zip(addresses, rows, strict=True):
            self.record.emit(Put(address, row, None))
            if row is not None:
                edits.reopen(self.record, address)
            edits.reopen_around(self.plan, self.record, address)
        edits.sweep(self.plan, self.record)
        if addresses:  # What is redone meets its breakpoints again.
            self._released.clear()
        self.record.change(status=RunStatus.PAUSED, reason="")

    def questions(self, path: str | None = None, row: Position = None) -> dict[Address, Result]:
        """What waits for an answer, at or inside the node at `path`."""
        rows = locating.as_tuple(row)
        with self.record.lock:
            asked = {
                address if position is None else address.row(position): result
                for address, position, result in self.record.everything()
                if result.status is NodeStatus.WAITING and result.detail("question") is not None
            }
        return {at: asked[at] for at in sorted(asked) if path is None or Address(path, rows).contains(at)}

    def answer(self, path: str, value: Any, row: Position) -> None:
        record, plan = self.record, self.plan
        node, answer = plan.find(path)[1], approvals.read_answer(value)
        with self._control, record.lock:
            if self._drive and not self._ending and (waiting := self.questions(path, row)):
                self._remember(waiting, answer)
                self.keep_going()
                return
        with self.holding(), record.lock:
            asked = self.questions(path, row)
            if not asked and node.gate:  # A change of mind.
                for address in locating.addresses(plan, record, path, row):
                    position = locating.own_row(record, address, row)
                    at = address if position is None else address.row(position)
                    if (result := record.at(at)) and result.detail("question") is not None:
                        asked[at] = result
            if not asked:
                others = ", ".join(dict.fromkeys(repr(address.node) for address in self.questions()))
                where = f"Row {row} of {path!r}" if row is not None else f"Node {path!r}"
                raise GraphError(f"{where} is not waiting for an answer." + (f" Waiting: {others}." if others else ""))
            self._remember(asked, answer)
            self._forget([], [])

    def _remember(self, asked: dict[Address, Result], answer: dict[str, Any]) -> None:
        record = self.record
        questions = {address: result.detail("question") for address, result in asked.items()}
        approvals.remember(record, Memos(self.store), questions, answer, time.time())
        for at in asked:
            address = at._replace(rows=at.rows[:-1]) if self.plan.find(at.node)[1].for_each else at
            if address != at:
                record.emit(Put(address, at.rows[-1], Result(NodeStatus.PENDING)))
            if not self._drive:
                still_waiting = address != at and any(r and r.status == "waiting" for r in record.rows[address].results)
                if not still_waiting:
                    edits.reopen(record, address)
                edits.reopen_around(self.plan, record, address)


def _failure(step: str, result: Result) -> str:
    traceback = result.detail("traceback", "").rpartition("\n")[0]
    return f"{'The loop' if '→' in step else 'Node'} {step!r} failed: {result.reason}\n{traceback}".rstrip()
