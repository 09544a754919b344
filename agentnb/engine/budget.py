"""A cap on what a run may spend, and the ledger that holds it to that."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Iterable
from typing import NamedTuple, Self

from pydantic import Field, model_validator

from agentnb.models import prices
from agentnb.models.backend import Request
from agentnb.spec.definition import Definition
from agentnb.spec.record import Call

DEFAULT_MAX_TOKENS = 1024


class Budget(Definition):
    """The most that a run may spend in all, over every resume. Reused replies are free."""

    cost: float | None = Field(None, ge=0, description="Dollars.")
    tokens: int | None = Field(None, ge=0, description="Input and output tokens together.")
    calls: int | None = Field(None, ge=0, description="Requests sent, retries included.")

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if (self.cost, self.tokens, self.calls) == (None, None, None):
            raise ValueError("give cost, tokens or calls")
        return self

    @classmethod
    def of(cls, given: Budget | float | None) -> Budget | None:
        return given if given is None or isinstance(given, Budget) else cls(cost=given)

    def __str__(self) -> str:
        forms = (("${:g}", self.cost), ("{:,} tokens", self.tokens), ("{:,} calls", self.calls))
        return " and ".join(form.format(limit) for form, limit in forms if limit is not None)


class Spend(NamedTuple):
    cost: float = 0
    tokens: int = 0
    calls: int = 0

    def plus(self, other: Spend, sign: int = 1) -> Spend:
        return Spend(self.cost + sign * other.cost, self.tokens + sign * other.tokens, self.calls + sign * other.calls)


def worst_case(request: Request, rates: tuple[float, float] | None) -> Spend:
    """The most that `request` can cost. No tokenizer makes more tokens than there are bytes."""
    sent = len(json.dumps([request.get(part) for part in ("messages", "tools")], ensure_ascii=False).encode())
    received = request.get("max_completion_tokens", 0)
    return Spend(prices.cost(rates, sent, received) or 0, sent + received, 1)


class Ledger:
    """Used only on the engine's loop."""

    def __init__(self, budget: Budget, calls: Iterable[Call]) -> None:
        self.budget = budget
        self._committed = Spend()
        self._in_flight = 0
        self._landed = asyncio.Event()
        for call in calls:
            if not call.cached:
                tokens = (call.input_tokens or 0) + (call.output_tokens or 0)
                self._committed = self._committed.plus(Spend(call.price or 0, tokens, 1 + len(call.retries or ())))

    async def reserve(self, spend: Spend) -> bool:
        """Set `spend` aside, waiting for calls in flight to cost less than feared. False if it cannot fit."""
        limits = (self.budget.cost, self.budget.tokens, self.budget.calls)
        while any(
            cap is not None and used > cap for used, cap in zip(self._committed.plus(spend), limits, strict=True)
        ):
            if not self._in_flight:
                return False
            self._landed.clear()
            await self._landed.wait()
        self._committed = self._committed.plus(spend)
        self._in_flight += 1
        return True

    def settle(self, reserved: Spend, spent: Spend) -> None:
        self._committed = self._committed.plus(reserved, -1).plus(spent)
        self._in_flight -= 1
        self._landed.set()
