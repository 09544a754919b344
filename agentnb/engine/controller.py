"""The life of one run: starting sessions, ending them, and changing results in between."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from agentnb.base import threads
from agentnb.base.errors import GraphError, StoreError, warning_to
from agentnb.engine import breakpoints, steps
from agentnb.engine.editing.answers import Answers, Choice
from agentnb.engine.editing.corrections import Corrections
from agentnb.engine.llm.submissions import cancel_batches
from agentnb.engine.scheduler import Scheduler
from agentnb.engine.state.capture import describe, route_prints
from agentnb.engine.state.options import Options
from agentnb.engine.state.scope import Scope
from agentnb.engine.state.session import RunState, Session, Stepping
from agentnb.record.events import Call
from agentnb.record.recorder import Recorder
from agentnb.record.results import SETTLED, Address, Result, RunStatus
from agentnb.spec.plan import Plan
from agentnb.store.database import Store
from agentnb.store.journal import Journal

_active: set[Controller] = set()


async def _stop_all() -> None:
    for controller in list(_active):
        await threads.in_thread(controller.stop)


threads.at_exit(_stop_all, first=True)


class Controller(RunState):
    """Safe to use from any thread but the engine's."""

    def __init__(self, plan: Plan, record: Recorder, options: Options, store: Store, journal: Journal | None) -> None:
        super().__init__(plan, record, options, store, journal)
        self.idle = threading.Event()
        self.idle.set()
        self.on_rest: Callable[[], None] | None = None
        """Called off the engine's loop when a session has ended, before anyone who waits for it goes on."""
        self._control = threading.RLock()
        self._session: Session | None = None
        self._cancel: Callable[[], object] = lambda: None
        self._again = self._ending = False
        self._fault = ""
        self._inside = ""
        """The path of the subgraph that stepping has entered."""
        self.stop_at: Address | None = None
        """The node at whose breakpoint the run rests."""
        self._rested_before: Address | None = None
        if self.journal:
            self.journal.on_error = self._store_failed

    # Running.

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
                if self.journal and self.idle.is_set() and not self._session:
                    self.journal.release()

    def start(self, step: Stepping | None = None) -> None:
        """Begin a session, within `holding`."""
        if self.record.has_begun:
            Corrections(self).remake_lost()
            self._assemble_ahead()
        route_prints()
        self.stop_at = None
        self._again, self._ending, self._fault, self._inside = False, False, "", step.within if step else ""
        self._session = Session(self, step)
        self.idle.clear()
        _active.add(self)
        self.record.change(status=RunStatus.RUNNING, reason="", since=time.time(), options=self.options.dump())
        if self.record.batches:
            self.record.change(batches=[])
        threads.submit(self._supervise())

    def _assemble_ahead(self) -> None:
        """Read the rows that the next nodes need from the store here, rather than on the engine's loop."""
        record = self.record
        for name in self.plan.shared:
            needed = any(record.status_of(each) not in SETTLED for each in self.plan.after[name])
            for address, result in record.latest(name).items() if needed else ():
                if result.status in SETTLED:
                    record.value(address)

    def next_step(self, into: bool = False, out: bool = False) -> Stepping:
        return steps.next_step(self.plan, self.record, self._inside, into, out)

    def upcoming(self) -> Address | None:
        """The node that a step would run."""
        return steps.upcoming(self.plan, self.record, self._inside)

    @property
    def is_pausing(self) -> bool:
        return (session := self._session) is not None and session.holding

    def keep_going(self) -> bool:
        """If a session is under way and not winding down, have it pick up new answers, and say so."""
        with self.record.lock:
            session = self._session
            if not session or self._ending or session.holding or session.stepping:
                return False
            self._again = True
            for look_again in session.on_answer:
                look_again()
            return True

    async def _supervise(self) -> None:
        record = self.record
        warning_to.set(record.warn)
        while True:
            session = self._session
            assert session is not None
            top = Scheduler(session, Scope(self.plan, record, record.inputs))
            task = asyncio.create_task(top.run())
            self._cancel = task.cancel
            if session.stopped:
                task.cancel()
            await asyncio.wait([task])
            if not task.cancelled() and (error := task.exception()):
                cause = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error
                self._fault = f"The engine failed, which is a bug in agentnb:\n{describe(cause)[1]}"
            for close in session.closers:
                try:
                    await close()
                except Exception as error:
                    self._fault = self._fault or describe(error)[0]
            with record.lock:
                if self._again and (top.waiting or top.halted) and not session.holding and not self._fault:
                    self._again, self._session = False, Session(self)
                    continue
                self._ending = True
                self._wind_up(top)
                break
        await threads.in_thread(self._come_to_rest)

    def _wind_up(self, top: Scheduler) -> None:
        record, session = self.record, top.session
        if self._fault:
            status, reason = RunStatus.FAILED, self._fault
        elif top.scope.finished:
            status, reason = RunStatus.COMPLETED, ""
        elif session.stopped:
            status, reason = RunStatus.STOPPED, ""
        elif top.failed:
            status, reason = RunStatus.FAILED, "\n".join(_failure(step, result) for step, result in top.failed)
        else:
            stop = breakpoints.reason(session)
            waits = "\n".join(f"Node {name!r}: {reason}" for name, reason in top.waiting.items())
            status, reason = RunStatus.PAUSED, "\n".join([*record.batches, session.reason or stop or waits])
            if stop:
                self.stop_at = session.stop_at
                self._inside = self.stop_at.node.rpartition(".")[0] if self.stop_at else ""
        self._rested_before = self.stop_at or (self.upcoming() if self._inside else top.upcoming)
        self.released.update(filter(None, [top.upcoming, self._rested_before]))
        seconds = record.seconds + time.time() - (record.since or time.time())
        record.change(status=status, reason=reason, seconds=seconds, since=None)

    def _come_to_rest(self) -> None:
        try:
            if self.journal:
                self.journal.release()
            if self.on_rest:
                self.on_rest()
        except Exception as error:
            self.record.change(status=RunStatus.FAILED, reason=str(error))
        finally:
            self._session = None
            _active.discard(self)
            self.idle.set()
            self.record.stir()

    def _store_failed(self, error: StoreError) -> None:
        self._fault = str(error)
        self.pause()

    def pause(self) -> None:
        if session := self._session:
            session.pause()

    def stop(self, wait: bool = True) -> None:
        with self.record.lock:
            if (session := self._session) and not self._ending:
                session.stopped = True
                session.pause()
                threads.engine_loop().call_soon_threadsafe(lambda: self._cancel())
        if wait and self.wait() and self.record.status is RunStatus.PAUSED:
            with self.holding():
                self.record.change(status=RunStatus.STOPPED, reason="")

    def wait(self, timeout: float | None = None) -> bool:
        if threads.on_a_loop() and not self.idle.is_set():
            raise GraphError("An async node cannot block on a run. Use `await graph.arun(...)`.")
        deadline = time.monotonic() + (timeout if timeout is not None else float("inf"))
        # In short waits, since Windows delivers Ctrl-C only between them.
        while not self.idle.wait(max(0.0, min(0.2, deadline - time.monotonic()))):
            if time.monotonic() >= deadline:
                return False
        return True

    def cancel_batches(self) -> None:
        if self.options.batch:
            with self.holding():
                threads.submit(cancel_batches(self)).result()
                self.record.change(batches=[])

    def charge(self, calls: Sequence[Call]) -> None:
        """Put calls on the run's bill that were made about it, not by it."""
        with self._control, nullcontext() if self._session else self.holding():
            for call in calls:
                self.record.emit(call)

    # Changing results.

    @contextmanager
    def correcting(self) -> Iterator[Corrections]:
        with self.holding():
            yield Corrections(self)
            self.rearm_breakpoints()
            self.record.change(status=RunStatus.PAUSED, reason="")

    def rearm_breakpoints(self) -> None:
        """After results were forgotten: what is redone meets its breakpoints again, but for the one just met."""
        self._inside = self._inside if self.upcoming() == self._rested_before else ""
        self.released &= {self._rested_before} & {self.upcoming()}
        self.stop_at = self.stop_at if self.stop_at in self.released else None

    def answer(self, choose: Callable[[], Choice], answer: dict[str, Any] | None) -> None:
        """With `None`, take answers back. `choose` is called once the rows stand still."""
        with self._control:
            if answer and self._answer_on_the_way(choose, answer):
                return
            with self.holding():
                answers = Answers(self)
                if asked := answers.to_answer(choose()) if answer else answers.to_take_back(choose()):
                    answers.store(asked, answer)
                    with self.record.lock:
                        if answers.record(asked, answer, at_rest=True):
                            self.record.change(status=RunStatus.PAUSED, reason="")

    def _answer_on_the_way(self, choose: Callable[[], Choice], answer: dict[str, Any]) -> bool:
        """Answer what waits without pausing the branches that still run."""
        answers = Answers(self)
        with self.record.lock:
            if not self._session or self._ending:
                return False
            try:
                asked = answers.to_answer(choose(), waiting_only=True)
            except GraphError:
                return False
            answers.record(asked, answer, at_rest=False)
            self.keep_going()
        answers.store(asked, answer)
        return True


def _failure(step: str, result: Result) -> str:
    traceback = result.detail("traceback", "").rpartition("\n")[0]
    return f"{'The loop' if '→' in step else 'Node'} {step!r} failed: {result.reason}\n{traceback}".rstrip()
