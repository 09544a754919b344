"""What a random audit proves.

The rows stand in an order that is fixed beforehand, the surest guess first. Each is audited by the toss of a coin that
shows heads at `rate`, and then has the model's own answer. Every wrong guess is thus either found or left, by a toss of
its own. To leave more than `left` of them while finding at most `found` takes so few heads in the first
`left + found + 1` tosses that the binomial distribution gives its exact chance.

Rows are taken up to the first disagreement that is one too many. Whatever that place, a broken promise is that one
event, so looking at every threshold costs the 5% once. Nothing is assumed about the rows, or about the guesses.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, pdtr

from agentnb.shortcuts.sizes import DOUBT

Floats = NDArray[np.float64]
_RATES = np.geomspace(0.0005, 0.7, 32)
_POINTS = 64


def _is_ruled_out(found: int, left: int, rate: float) -> bool:
    return bool(bdtr(found, left + found + 1, rate) <= DOUBT)


def tolerated(allowed: int, rate: float) -> int:
    """The most disagreements that an audit may find, and still prove that it left at most `allowed`. May be -1."""
    return bisect_left(range(10 * allowed + 10), True, key=lambda found: not _is_ruled_out(found, allowed, rate)) - 1


class Proof(NamedTuple):
    rows: int
    """How many of the surest rows it holds for."""
    found: int
    """The disagreements among those that were audited."""
    bound: int
    """The most that can be left among the others."""


def prove(order: Sequence[int], agreed: Mapping[int, bool], rate: float, allowed: int) -> Proof:
    """`agreed` has the rows that were audited."""
    if (most := tolerated(allowed, rate)) < 0:
        return Proof(0, 0, 0)
    wrong = [place for place, row in enumerate(order) if not agreed.get(row, True)]
    found = min(len(wrong), most)
    bound = bisect_left(range(allowed), True, key=lambda left: _is_ruled_out(found, left, rate))
    return Proof(wrong[most] if len(wrong) > most else len(order), found, bound)


class Forecast(NamedTuple):
    rate: float
    taken: float
    """How many rows are expected to be neither audited nor sent to the model after it."""


def forecast(risks: Floats, rows: int, allowed: int) -> Forecast:
    """The cheapest audit of `rows`. `risks` has, for a sample of them in order, each one's chance of being wrong.

    A poor forecast costs money, and never the promise.
    """
    wrong = np.cumsum(risks)[np.linspace(0, len(risks) - 1, _POINTS).astype(int)] * rows / len(risks)
    most = _tolerated_at_each_rate(allowed)
    passing = np.where(most < 0, 0, pdtr(most.clip(0)[:, None], np.outer(_RATES, wrong)).mean(axis=1))
    taken = rows * passing * (1 - _RATES)
    return Forecast(float(_RATES[taken.argmax()]), float(taken.max()))


@lru_cache(64)
def _tolerated_at_each_rate(allowed: int) -> NDArray[np.int_]:
    return np.array([tolerated(allowed, rate) for rate in _RATES])
