"""How many requests go out at once, how often, and how long to wait after a failure."""

from __future__ import annotations

import asyncio
import math
import random
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from typing import NamedTuple

from agentnb.models.backend import TransientError
from agentnb.models.model import Model

_LONGEST_WAIT = 600
# By cause: how many retries, the first wait, and the longest.
_BACKOFF = {"busy": (11, 0.4, 20.0), "broken": (11, 0.1, 8.0), "slow": (2, 0.5, 2.0), "unreachable": (3, 0.25, 2.0)}


def backoff(errors: Sequence[TransientError], most: int | None) -> float | None:
    """Seconds to wait after the last of a request's `errors`, or `None` to give up."""
    error = errors[-1]
    allowed, first, longest = _BACKOFF[error.cause]
    retries = sum(each.cause == error.cause for each in errors) - 1
    if (retries >= allowed if most is None else len(errors) > most) or (error.wait or 0) > _LONGEST_WAIT:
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


class Limits(NamedTuple):
    concurrency: float
    per_minute: float

    @classmethod
    def strictest(cls, models: Sequence[Model]) -> Limits:
        return cls(
            min(model.concurrency or math.inf for model in models),
            min(model.requests_per_minute or math.inf for model in models),
        )


class Gate:
    """Counts one model's requests, from every node and run in the process, and lets each in within its limits."""

    def __init__(self) -> None:
        self._inside = 0
        self._last_entry = -math.inf
        self._queue = asyncio.Lock()
        self._someone_left = asyncio.Event()

    async def enter(self, limits: Limits, sleep: Callable[[float], Awaitable[None]]) -> None:
        async with self._queue:
            while True:
                if self._inside >= limits.concurrency:
                    self._someone_left.clear()
                    await self._someone_left.wait()
                elif (delay := self._last_entry + 60 / limits.per_minute - time.monotonic()) > 0:
                    await sleep(delay)
                else:
                    break
            self._inside += 1
            self._last_entry = time.monotonic()

    def leave(self) -> None:
        self._inside -= 1
        self._someone_left.set()


@cache
def gate_for(endpoint: str, name: str) -> Gate:
    return Gate()
