"""The engine's own event loop, and the threads that keep users' code and blocking work off it."""

from __future__ import annotations

import asyncio
import atexit
import concurrent.futures
import contextlib
import contextvars
import os
import queue
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from functools import partial
from typing import Any, TypeVar, cast

from agentnb.base.errors import GraphError

T = TypeVar("T")

_IDLE_SECONDS = 30
_STALLED_SECONDS = 0.25
_starting = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None
_process = 0
_here = threading.local()
_idle: list[queue.SimpleQueue[Callable[[], None]]] = []
_guest_loops: list[_GuestLoop] = []
_closers: list[Callable[[], Coroutine[Any, Any, None]]] = []


def engine_loop() -> asyncio.AbstractEventLoop:
    """One loop for all runs, so that clients, connections and rate limits are shared."""
    global _loop, _process
    with _starting:
        if _loop is None:
            _loop, _process = asyncio.new_event_loop(), os.getpid()
            threading.Thread(target=_serve, args=(_loop,), name="agentnb-engine", daemon=True).start()
            atexit.register(_close)
        return _loop


def refuse_fork() -> None:
    """A forked process inherits the loop without its thread, and SQLite connections that it must not use."""
    if _loop and os.getpid() != _process:
        raise GraphError(
            "This process was forked from one that had run a graph. Start it with the 'spawn' method, "
            "or use for_each with executor= to run rows in several processes."
        )


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    _here.is_engine = True
    loop.run_forever()


def on_engine() -> bool:
    return hasattr(_here, "is_engine")


def on_a_loop() -> bool:
    """Whether this thread is one of our event loops, where nothing may block."""
    return on_engine() or hasattr(_here, "is_guest")


def is_cancellation(error: BaseException) -> bool:
    """Whether `error` is the end of the current task, rather than something that a node's own code raised."""
    task = asyncio.current_task() if on_a_loop() else None
    return isinstance(error, GeneratorExit) or (
        isinstance(error, asyncio.CancelledError) and bool(task and task.cancelling())
    )


async def all_of(work: Iterable[Awaitable[T]]) -> list[T]:
    """All at once. A failure is raised only when the others have ended, so that none is left spending."""
    outcomes = await asyncio.gather(*work, return_exceptions=True)
    failures = [each for each in outcomes if isinstance(each, BaseException)]
    if failures:  # One that waits comes first: the others are not final until it has its reply.
        raise min(failures, key=lambda each: isinstance(each, Exception))
    return cast("list[T]", outcomes)


def submit(work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
    return asyncio.run_coroutine_threadsafe(work, engine_loop())


def at_exit(closer: Callable[[], Coroutine[Any, Any, None]], *, first: bool = False) -> None:
    """Await `closer` on the engine's loop when the process ends."""
    if closer not in _closers:
        _closers.insert(0 if first else len(_closers), closer)


def _close() -> None:
    if os.getpid() != _process:
        return
    for closer in _closers:
        with contextlib.suppress(Exception, KeyboardInterrupt):
            submit(closer()).result(15)


async def in_thread(function: Callable[..., T], /, *args: Any) -> T:
    """Call `function` without holding up the loop. Cancelling abandons it, and it never delays exit."""
    if not on_engine():
        return function(*args)
    loop = asyncio.get_running_loop()
    done: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()
    context = contextvars.copy_context()

    def deliver(outcome: tuple[Any, BaseException | None]) -> None:
        if not done.cancelled():
            done.set_result(outcome)

    def work() -> None:
        try:
            outcome: tuple[Any, BaseException | None] = context.run(function, *args), None
        except BaseException as error:
            outcome = None, error
        loop.call_soon_threadsafe(deliver, outcome)

    try:
        _idle.pop().put(work)
    except IndexError:
        threading.Thread(target=_work, args=(work,), name="agentnb-worker", daemon=True).start()
    value, error = await done
    if error:
        raise error
    return value  # type: ignore[no-any-return]


def _work(job: Callable[[], None]) -> None:
    inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
    while True:
        job()
        del job
        _idle.append(inbox)
        try:
            job = inbox.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            try:
                return _idle.remove(inbox)
            except ValueError:  # Someone took this worker just now.
                job = inbox.get()


async def on_worker(work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Run a whole coroutine on one worker, where `in_thread` is a plain call. It must await nothing else.

    This lets one piece of code serve both kinds of node, and spares a blocking one two thread hops.
    """
    return await in_thread(partial(_run_through, work))


def _run_through(work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    try:
        work().send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise RuntimeError("A blocking node awaited the event loop. This is a bug in its kind.")


class _GuestLoop:
    """A loop for users' coroutines, which may block it."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.owners: Counter[object] = Counter()
        threading.Thread(target=self._serve, name="agentnb-async", daemon=True).start()

    def _serve(self) -> None:
        _here.is_guest = True
        self.loop.run_forever()

    async def is_free_for(self, owner: object) -> bool:
        """False if another owner's coroutine is blocking it."""
        if self.owners.keys() <= {owner}:
            return True
        heard: concurrent.futures.Future[None] = concurrent.futures.Future()
        self.loop.call_soon_threadsafe(heard.set_result, None)
        return bool((await asyncio.wait([asyncio.wrap_future(heard)], timeout=_STALLED_SECONDS))[0])


async def as_guest(owner: object, work: Callable[[], Awaitable[T]]) -> T:
    """Await a user's coroutine away from the engine's loop.

    All share one loop, to which their clients and locks get bound. Only while another `owner` blocks it do they use
    the next.
    """
    if hasattr(_here, "is_guest"):
        return await work()
    guest = next((each for each in _guest_loops if owner in each.owners), None)
    for each in () if guest else _guest_loops:
        if await each.is_free_for(owner):
            guest = each
            break
    if guest is None:
        _guest_loops.append(guest := _GuestLoop())
    guest.owners[owner] += 1
    try:
        value, error = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(_outcome_of(work), guest.loop))
    finally:
        guest.owners -= Counter([owner])
    if error:
        raise error
    return value  # type: ignore[no-any-return]


async def _outcome_of(work: Callable[[], Awaitable[T]]) -> tuple[Any, BaseException | None]:
    try:
        return await work(), None
    except BaseException as error:  # SystemExit would end the loop.
        return None, error
