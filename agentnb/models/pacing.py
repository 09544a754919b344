"""How many requests go out at once, how often, and how long to wait after a failure."""

from __future__ import annotations

import asyncio
import random
import threading
import time
from functools import cache

from agentnb.models.backend import TransientError

_LONGEST_WAIT = 600
# By cause: how many retries, the first wait, and the longest.
_BACKOFF = {"busy": (11, 0.4, 20.0), "broken": (11, 0.1, 8.0), "slow": (2, 0.5, 2.0), "unreachable": (3, 0.25, 2.0)}


def backoff(error: TransientError, retries: int, most: int | None) -> float | None:
    """Seconds to wait before trying again, or `None` to give up."""
    allowed, first, longest = _BACKOFF[error.cause]
    if retries >= (allowed if most is None else most) or (error.wait or 0) > _LONGEST_WAIT:
        return None
    if error.wait is not None:
        return error.wait * random.uniform(1, 1.1)
    return min(first * 1.6**retries, longest) * random.uniform(0.5, 1)


class Pace:
    """Spaces starts evenly."""

    def __init__(self, per_minute: float) -> None:
        self._gap, self._next = 60 / per_minute, 0.0
        self._lock = threading.Lock()

    def delay(self) -> float:
        """Take the turn and return 0, or return how long until the next one."""
        with self._lock:
            if (now := time.monotonic()) < self._next:
                return self._next - now
            self._next = now + self._gap
            return 0


class Gate:
    """One model's limits, shared by every node and run in the process."""

    def __init__(self, concurrency: int | None, per_minute: float | None) -> None:
        self._slots = asyncio.Semaphore(concurrency) if concurrency else None
        self._pace = Pace(per_minute) if per_minute else None
        self._queue = asyncio.Lock()

    async def enter(self) -> None:
        if self._slots:
            await self._slots.acquire()
        try:
            if self._pace:
                async with self._queue:
                    while delay := self._pace.delay():
                        await asyncio.sleep(delay)
        except BaseException:
            self.leave()
            raise

    def leave(self) -> None:
        if self._slots:
            self._slots.release()


@cache
def gate_for(endpoint: str, name: str, concurrency: int | None, per_minute: float | None) -> Gate:
    return Gate(concurrency, per_minute)
