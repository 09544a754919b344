"""One request, through its model's gate, and again after a passing fault."""

from __future__ import annotations

import asyncio
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Protocol

from agentnb.base.errors import NodeError
from agentnb.models.backend import Reply
from agentnb.models.faults import Cause, Fault, TransientError, Unavailable
from agentnb.models.model import Model
from agentnb.models.pacing import Limits, gate_for

HELD_BACK = "held back by the rate limit"
# By cause: how many retries, the first wait, and the longest.
_BACKOFF: dict[Cause, tuple[int, float, float]] = {
    "limited": (0, 0.05, 2.0),
    "overloaded": (11, 0.1, 8.0),
    "broken": (11, 0.1, 8.0),
    "slow": (2, 0.5, 2.0),
    "unreachable": (3, 0.25, 2.0),
}
_BEFORE_A_FALLBACK = 2
_SHUT_OUT_SECONDS = 120
"""How long a server may refuse everything as too fast, beyond the wait that it asks for."""
_DOWN_SECONDS = 8
"""How long all of a node's first requests may fail before the model counts as down."""
_DOWN_ROWS = 16
"""Or how many requests in a row may give up."""


@dataclass
class Attempts:
    """What it took to get one reply."""

    started: float
    place: str = ""
    """Tells it from the same request of another row."""
    failures: list[str] = field(default_factory=list)
    billed: list[tuple[Reply, float | None]] = field(default_factory=list)
    """The usage and the price of those failures that the server charged for."""
    assumed: tuple[float, int] | None = None
    """The dollars and tokens that a budget counted where the server told no usage."""
    batched: str = ""
    """Its id in a batch, if that gave the reply."""
    is_recorded: bool = False
    """Whether an earlier session has recorded that reply."""
    rows: dict[str, str] = field(default_factory=dict)
    """For a pack, the name that each row has in it."""
    joins: str = ""
    """For a pack that is in a batch already, its id there."""
    packed: int = 0
    """For a row, how many shared its request."""
    rides: bool = False
    """Whether another of them answers for that request and its failures."""

    def take_part_in(self, pack: Attempts, rows: int, *, leads: bool) -> None:
        self.started, self.batched, self.packed, self.rides = pack.started, pack.batched, rows, not leads
        if leads:
            self.failures, self.billed, self.assumed = pack.failures, pack.billed, pack.assumed


class Waiter(Protocol):
    reason: str

    async def wait(self, seconds: float) -> None: ...

    async def wait_to_retry(self, seconds: float, cause: str) -> None: ...


class Unwatched:
    """The waiter outside a run."""

    reason = ""

    async def wait(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wait_to_retry(self, seconds: float, cause: str) -> None:
        await asyncio.sleep(seconds)


class Line:
    """One model as one stretch of running meets it. Used only on the engine's loop."""

    def __init__(self, model: Model, limits: Limits) -> None:
        self._model, self._limits, self._gate = model, limits, gate_for(model)
        self._failing: set[int] = set()
        """The requests that have failed since the last reply, or are still trying."""
        self._gave_up = 0

    async def send(
        self,
        attempt: Callable[[], Awaitable[Reply]],
        waiter: Waiter,
        attempts: Attempts,
        *,
        is_proven: Callable[[], bool] = lambda: True,
        has_fallback: bool = False,
    ) -> Reply:
        """Each attempt that went out and failed adds its reason to `attempts`.

        `is_proven` says whether the node has had any reply, without which its failures are not taken for a few rows'.
        """
        gate, tries, since = self._gate, Counter[Cause](), 0.0
        while True:
            if gate.holds_back:
                waiter.reason = f"{HELD_BACK} of {self._model.name!r}, about {gate.rate.per_second * 60:,.0f} a minute"
            try:
                number = await gate.enter(self._limits, waiter.wait)
            finally:
                waiter.reason = ""
            reply = None
            try:
                reply = await attempt()
                self._failing.clear()
                self._gave_up = 0
                return reply
            except NodeError as error:
                failure = error
            finally:
                gate.leave(reply)
            attempts.failures.append(str(failure))
            if not isinstance(failure, TransientError):
                raise failure
            tries[failure.cause] += 1
            since = since or time.monotonic()
            if failure.cause == "limited":
                gate.rate.refused(number, time.monotonic(), failure.wait)
                since += failure.wait or 0
            elif failure.cause == "adapted":
                continue
            else:
                self._failing.add(id(attempts))
            if kind := self._end(failure.cause, tries, since, is_proven, has_fallback):
                count = tries.total() - tries["adapted"]
                raise kind(f"{failure} (tried {count} time{'s' * (count > 1)}).")
            await waiter.wait_to_retry(_backoff(failure, tries[failure.cause]), str(failure))

    def _end(
        self, cause: Cause, tries: Counter[Cause], since: float, is_proven: Callable[[], bool], has_fallback: bool
    ) -> type[NodeError] | None:
        """The kind of error to give up with, or `None` to try again."""
        silence = time.monotonic() - max(since, self._gate.last_reply)
        if cause == "limited":  # Waiting for the limit uses up no retry.
            return Unavailable if silence > (_DOWN_SECONDS if has_fallback else _SHUT_OUT_SECONDS) else None
        failures, most = tries.total() - tries["limited"] - tries["adapted"], self._model.max_retries
        is_spent = tries[cause] > _BACKOFF[cause][0] if most is None else failures > most
        if has_fallback and (is_spent or failures > _BEFORE_A_FALLBACK):
            return Unavailable
        if cause != "slow" and silence > _DOWN_SECONDS and len(self._failing) > 1 and not is_proven():
            return Unavailable
        self._gave_up += is_spent
        return None if not is_spent else Unavailable if cause == "unreachable" or self._gave_up >= _DOWN_ROWS else Fault


def _backoff(failure: TransientError, tries: int) -> float:
    if failure.wait is not None:
        return failure.wait * random.uniform(1, 1.1)
    _, first, longest = _BACKOFF[failure.cause]
    return min(first * 1.6 ** min(tries - 1, 20), longest) * random.uniform(0.5, 1)
