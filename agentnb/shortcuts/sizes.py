"""How many rows a shortcut needs, and the most that it could take. An estimate uses this without the extra."""

from __future__ import annotations

from math import floor

DOUBT = 0.05
"""The chance that a promise may be broken."""
_LEAST_TAKEN, _LEAST_SHARE = 100, 0.1


def allowance(rows: int, agreement: float) -> int:
    """How many of `rows` may differ from the model."""
    return floor(rows * (1 - agreement) + 1e-9)


def first_rows(rows: int, *, by_batch: bool = False, examples: int = 0) -> int:
    """How many are asked at random to begin with. By batch there is only one more round to learn from."""
    share, most = (0.08, 2000) if by_batch else (0.03, 500)
    return min(max(int(share * rows), 50 if examples >= 100 else 100), most)


def is_worth(taken: float, rows: int) -> bool:
    return taken >= max(_LEAST_TAKEN, _LEAST_SHARE * rows)


def most_taken(rows: int, agreement: float, first: int) -> int:
    """What a shortcut that is never wrong would take, after the least audit that can pass. 0 if it is not worth it."""
    taken = floor((rows - first) * DOUBT ** (1 / (allowance(rows, agreement) + 1)))
    return taken if is_worth(taken, rows) else 0
