"""The budget of one search.

The search plans as if every reply were paid for, stored ones too. Called again, it therefore takes the same steps and
stops at the same place, which is what makes it resumable. What is really paid is held to the budget by the engine.
"""

from __future__ import annotations

import math

from agentnb.base.errors import GraphError
from agentnb.models.backend import Request
from agentnb.models.budget import Budget, Caps, Ledger, Spend, worst_case
from agentnb.models.model import Model
from agentnb.record.calls import Totals
from agentnb.record.record import Record

NOTHING = Spend()


class OutOfBudget(GraphError):
    """A step does not fit beside what is set aside for the final comparison."""


class Purse:
    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.paid = Totals()
        self._planned = NOTHING

    def charge(self, record: Record, *, as_paid: bool = False) -> Spend:
        """Count a trial's calls, and give what they take when none is reused. `as_paid` leaves reused ones out."""
        totals = record.totals()
        spend = Spend(*totals.charged)
        for call in () if as_paid else record.calls():
            if call.cached:
                again = Totals.of(call._replace(cached=False))
                spend = spend.plus(Spend(*again.charged))
        self.paid, self._planned = self.paid.plus(totals), self._planned.plus(spend)
        return spend

    def times_affordable(self, each: Spend, beside: Spend = NOTHING) -> float:
        """How many times `each` fits into what is left. Negative if even `beside` does not."""
        used, fits = self._planned.plus(beside), math.inf
        for name in Spend._fields:
            if (limit := getattr(self.budget, name)) is not None:
                left, price = limit - getattr(used, name), getattr(each, name)
                fits = min(fits, -1 if left < 0 else left / price if price else math.inf)
        return fits

    def affords(self, spend: Spend) -> bool:
        return self.times_affordable(spend) >= 1

    def ledger(self, set_aside: Spend) -> Ledger:
        spent = Spend(*self.paid.charged).plus(set_aside)
        return Ledger(self.budget, spent, "What was paid for is kept: call improve with a larger one")

    def at_most(self, model: Model, request: Request) -> Spend:
        """What the engine wants to see left before it sends `request`."""
        request = model.request() | request
        cap = Caps(self.budget).of(model, request)
        return worst_case(request | ({"max_completion_tokens": cap} if cap else {}), model.prices())

    def too_small(self, needed: Spend, what: str) -> OutOfBudget:
        total = self._planned.plus(needed)
        forms = {"cost": "${:.2g}", "tokens": "{:,.0f} tokens", "calls": "{:,.0f} calls"}
        limits = {name: limit for name in forms if (limit := getattr(self.budget, name)) is not None}
        short = [forms[name].format(getattr(total, name)) for name in limits if getattr(total, name) > limits[name]]
        return OutOfBudget(
            f"The budget of {self.budget} is too small: {what} takes about {' and '.join(short)}. "
            "Give a larger one. What was paid for is kept."
        )


def times(spend: Spend, factor: float) -> Spend:
    return Spend._make(part * factor for part in spend)
