"""The few statistics that scores need. The tests hold each to SciPy's or scikit-learn's."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from statistics import NormalDist, fmean

_Z = NormalDist().inv_cdf(0.975)


def interval(share: float, count: int) -> tuple[float, float]:
    """Wilson's 95% interval. For graded scores it is on the wide side, since those vary less than 0s and 1s."""
    weight = _Z**2 / count
    centre = (share + weight / 2) / (1 + weight)
    half = _Z * math.sqrt(share * (1 - share) / count + weight / (4 * count)) / (1 + weight)
    return 0.0 if share == 0 else centre - half, 1.0 if share == 1 else centre + half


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
