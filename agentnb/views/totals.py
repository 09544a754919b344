"""Sums over model calls, in which an unknown price stays unknown."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from agentnb.spec.record import Call


@dataclass
class Totals:
    calls: int = 0
    """Paid for, invalid replies included."""
    cached: int = 0
    tokens: int = 0
    spent: float | None = 0.0
    saved: float | None = 0.0

    @classmethod
    def of(cls, calls: Iterable[Call]) -> Totals:
        totals = cls()
        for call in calls:
            totals.add(call)
        return totals

    def add(self, call: Call) -> None:
        if call.cached:
            self.cached += 1
            self.saved = _plus(self.saved, call.price)
        else:
            self.calls += 1
            self.tokens += (call.input_tokens or 0) + (call.output_tokens or 0)
            self.spent = _plus(self.spent, call.price)


def _plus(total: float | None, price: float | None) -> float | None:
    return None if total is None or price is None else total + price


def dollars(amount: float | None) -> str:
    if amount is None:
        return "cost unknown"
    return f"${amount:,.2f}" if amount >= 0.095 or amount == 0 else f"${amount:.2g}" if amount >= 1e-4 else "<$0.0001"
