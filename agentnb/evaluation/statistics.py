"""The few statistics that scores need. The tests hold each to SciPy's or scikit-learn's."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from statistics import NormalDist, fmean
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

_Z = NormalDist().inv_cdf(0.975)
_RARE = 4


def interval(share: float, count: int) -> tuple[float, float]:
    """Wilson's 95% interval. For graded scores it is on the wide side, since those vary less than 0s and 1s."""
    weight = _Z**2 / count
    centre = (share + weight / 2) / (1 + weight)
    half = _Z * math.sqrt(share * (1 - share) / count + weight / (4 * count)) / (1 + weight)
    return 0.0 if share == 0 else centre - half, 1.0 if share == 1 else centre + half


def safe_interval(hits: ArrayLike, count: ArrayLike, correction: ArrayLike = 0.5) -> tuple[NDArray[Any], NDArray[Any]]:
    """Wilson's with the continuity correction, which also holds for few rows and rare hits. No rows give 0 to 1."""
    import numpy as np

    hits, count = np.asarray(hits, dtype=float), np.asarray(count, dtype=float)

    def lower(hits: NDArray[Any]) -> NDArray[Any]:
        moved = np.maximum(hits - np.asarray(correction), 0)
        spread = _Z * np.sqrt(moved * (1 - moved / np.maximum(count, 1)) + _Z**2 / 4)
        return np.where(hits > 0, (moved + _Z**2 / 2 - spread) / (count + _Z**2), 0.0)

    return lower(hits), 1 - lower(count - hits)


def rows_to_halve(share: float, count: int) -> int:
    """How many rows in all would halve the width of `safe_interval`, if the share stayed."""
    import numpy as np

    counts = np.arange(count, 10 * count + 50)
    low, high = safe_interval(share * counts, counts)
    return int(counts[np.argmax(high - low <= (high[0] - low[0]) / 2)])


def corrected_shares(
    given: NDArray[Any], rows: int, said: NDArray[Any], true: NDArray[Any], both: NDArray[Any], labelled: int
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The true share of each label, along the last axis, with its 95% interval.

    A model gave each label to `given` of all `rows`. Of the `labelled` rows, which are a random sample, it `said` so
    of some, it is `true` of some, and `both` hold for some.

    This is prediction-powered inference with the model's weight tuned (Angelopoulos et al., 2023), which for a yes or
    no comes to: the share given × how often that is right + the rest × how often the label is missed. The usual
    interval fails for rare labels, so each of the three shares gets a safe one, and their errors add as squares
    (Zou and Donner, 2008).
    """
    import numpy as np

    share, others = given / rows, labelled - said
    # Where no labelled row tells, a label is taken to be as reliable as the model is overall.
    right = np.where(said > 0, both / np.maximum(said, 1), both.sum(-1, keepdims=True) / labelled)
    missed = (true - both) / np.maximum(others, 1)
    estimate, gap = share * right + (1 - share) * missed, right - missed

    def bounds(hits: NDArray[Any], count: ArrayLike) -> tuple[NDArray[Any], NDArray[Any]]:
        # For a hit or two, 0.7 gives about the exact bound. A sum of shares moves in finer steps than one share, so
        # the correction can fade once neither hits nor misses are rare.
        return safe_interval(hits, count, 0.7 * _RARE / np.maximum(np.minimum(hits, count - hits), _RARE))

    def reach(side: int) -> NDArray[Any]:
        of_share = (gap * (bound - share) for bound in bounds(given, rows))
        errors = [
            share * (bounds(both, said)[side] - right),
            (1 - share) * (bounds(true - both, others)[side] - missed),
            (np.maximum if side else np.minimum)(*of_share),
        ]
        return np.asarray(np.sqrt(sum(error**2 for error in errors)))

    total = estimate.sum(-1, keepdims=True)
    corrected = estimate / np.where(total > 0, total, 1)
    low, high = np.clip(estimate - reach(0), 0, corrected), np.clip(estimate + reach(1), corrected, 1)
    return corrected, low, high


def by_label(pairs: Sequence[tuple[Hashable, Hashable]], labels: Sequence[Hashable]) -> list[dict[str, Any]]:
    """A share of no rows is 0."""
    hits = Counter(expected for expected, actual in pairs if expected == actual)
    true, said = (Counter(side) for side in zip(*pairs, strict=True))
    return [
        {
            "precision": hits[label] / (said[label] or 1),
            "recall": hits[label] / (true[label] or 1),
            "f1": 2 * hits[label] / (said[label] + true[label]),
            "rows": true[label],
        }
        for label in labels
    ]


def macro_f1(pairs: Sequence[tuple[Hashable, Hashable]]) -> float:
    """The mean F1 of the labels on either side. `None` is no answer: a miss, but not a label."""
    hits = Counter(expected for expected, actual in pairs if expected == actual)
    mentions = Counter(label for pair in pairs for label in pair if label is not None)
    return fmean(2 * hits[label] / count for label, count in mentions.items())


def sign_test(better: int, worse: int) -> float:
    """The two-sided chance of so uneven a split by coin tosses. On right and wrong, this is McNemar's exact test."""
    count, ways, tail = better + worse, 1, 1
    for taken in range(min(better, worse)):
        ways = ways * (count - taken) // (taken + 1)
        tail += ways
    return min(1.0, 2 * tail / (1 << count))
