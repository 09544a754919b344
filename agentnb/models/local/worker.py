"""The thread on which a model computes: one job at a time, each of which can be ended at once."""

from __future__ import annotations

import asyncio
import atexit
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import onnxruntime

T = TypeVar("T")


class Worker:
    """Not a `ThreadPoolExecutor`, which would keep the process from ending until a long reply is done."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[Any], Any], Any, Future[Any]]] = queue.SimpleQueue()
        self._run = onnxruntime.RunOptions()
        self._closed = False
        self._busy = threading.Lock()
        threading.Thread(target=self._serve, name="agentnb-local", daemon=True).start()
        atexit.register(self._close)

    async def do(self, job: Callable[[Any], T]) -> T:
        """`job` is given the `RunOptions` to compute with. Cancelling sets their `terminate`."""
        run, done = onnxruntime.RunOptions(), Future[T]()
        self._jobs.put((job, run, done))
        try:
            return await asyncio.wrap_future(done)
        finally:
            run.terminate = True

    def _serve(self) -> None:
        while True:
            job, self._run, done = self._jobs.get()
            with self._busy:
                if self._closed or not done.set_running_or_notify_cancel():
                    continue
                try:
                    done.set_result(job(self._run))
                except Exception as error:
                    if not self._run.terminate:
                        done.set_exception(error)

    def _close(self) -> None:
        self._closed = self._run.terminate = True
        with self._busy:  # onnxruntime must not be computing while the interpreter shuts down.
            pass
