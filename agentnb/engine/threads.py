"""The engine's own event loop, and the worker threads that keep blocking work off it."""

from __future__ import annotations

import asyncio
import atexit
import concurrent.futures
import contextlib
import contextvars
import os
import queue
import sys
import threading
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

from agentnb.spec.errors import GraphError

T = TypeVar("T")

_IDLE_SECONDS = 30
_starting = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None
_process = 0
_here = threading.local()
_idle: list[queue.SimpleQueue[Callable[[], None]]] = []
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


def is_cancellation(error: BaseException) -> bool:
    """Whether `error` is the end of the current task, rather than something that a node's own code raised."""
    task = asyncio.current_task() if on_engine() else None
    return isinstance(error, GeneratorExit) or (
        isinstance(error, asyncio.CancelledError) and bool(task and task.cancelling())
    )


def submit(work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
    return asyncio.run_coroutine_threadsafe(work, engine_loop())


def at_exit(closer: Callable[[], Coroutine[Any, Any, None]], *, first: bool = False) -> None:
    """Await `closer` on the engine's loop when the process ends."""
    if closer not in _closers:
        _closers.insert(0 if first else len(_closers), closer)


def _close() -> None:
    if os.getpid() != _process:
        return
    if close_clients := getattr(sys.modules.get("agentnb.models.openai"), "close_all", None):
        at_exit(close_clients)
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
