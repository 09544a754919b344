"""Readers run in processes of their own: they use the cores, and a crash or a hang costs only that file."""

from __future__ import annotations

import atexit
import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from typing import Any, NamedTuple

from agentnb.base import limits
from agentnb.base.errors import NodeError, brief, require

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_IDLE_SECONDS = 60

_turns = threading.Semaphore(CORES)
_idle: list[Any] = []
_alone = threading.Lock()
"""PDFium takes one thread at a time."""


class Job(NamedTuple):
    """`read(data, suffix, *arguments)`. It is given the bytes, and no path by which it could reach others."""

    read: Callable[..., Any]
    data: bytes
    suffix: str
    arguments: tuple[Any, ...] = ()


def do(item: Job) -> Any:
    """Raises `NodeError` with a phrase that follows "x cannot be read: "."""
    if multiprocessing.current_process().daemon:  # Such as a Dask worker, which may have no children.
        with _alone:
            return _explained(item)
    with _turns:
        with contextlib.suppress(IndexError, BrokenExecutor):  # One that was used before may have died of that.
            return _in(_idle.pop(), item)
        # Jupyter's Stop and Ctrl-C reach every process of the group, and are the run's to deal with.
        deaf = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
        try:
            return _in(require("loky", "documents").ProcessPoolExecutor(1, timeout=_IDLE_SECONDS, **deaf), item)
        except BrokenExecutor:
            raise NodeError("its reader crashed, so it is damaged or needs more memory than there is.") from None


def _in(process: Any, job: Job) -> Any:
    outcome = process.submit(_explained, job)
    try:
        error = outcome.exception(limits.READING_SECONDS)
    except TimeoutError:
        process.shutdown(kill_workers=True)
        raise NodeError(f"it took longer than the limit of {limits.READING_SECONDS} seconds. Split it.") from None
    if not isinstance(error, BrokenExecutor):
        _idle.append(process)
    return outcome.result()


@atexit.register
def close() -> None:
    """End the processes that wait for work, which they do by themselves after a minute."""
    while _idle:
        _idle.pop().shutdown()


def _explained(job: Job) -> Any:
    try:
        return job.read(job.data, job.suffix, *job.arguments)
    except NodeError:
        raise
    except Exception as error:  # Each library has errors of its own, and not only those that it names.
        raise NodeError(
            f"it is damaged ({brief(error) or type(error).__name__}). Replace it with a sound copy."
        ) from None
