"""Readers run in processes of their own: they use the cores, and a crash or a hang costs only that file."""

from __future__ import annotations

import atexit
import multiprocessing
import os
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
    loky = require("loky", "documents")
    with _turns:
        try:
            process = _idle.pop()
        except IndexError:
            process = loky.ProcessPoolExecutor(1, timeout=_IDLE_SECONDS)
        try:
            outcome = process.submit(_explained, item)
            if isinstance(error := outcome.exception(limits.READING_SECONDS), BrokenExecutor):
                raise error
        except TimeoutError:
            process.shutdown(kill_workers=True)
            raise NodeError(f"it took longer than the limit of {limits.READING_SECONDS} seconds. Split it.") from None
        except BrokenExecutor:
            raise NodeError("its reader crashed, so it is damaged or needs more memory than there is.") from None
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
        raise NodeError(f"it is damaged ({brief(error) or type(error).__name__}). Get it again.") from None
