"""A cap on what a run may spend, and the ledger that holds it to that."""

from __future__ import annotations

import asyncio
import json
from typing import NamedTuple, Self, SupportsFloat

from pydantic import Field, model_validator

from agentnb.base.errors import GraphError
from agentnb.models import attachments, prices
from agentnb.models.backend import Reply, Request
from agentnb.models.model import Model
from agentnb.models.prices import Prices
from agentnb.values.definition import Definition

_FIRST_CAP, _CAP_WITH_REASONING, _LAST_CAP = 1024, 4096, 65_536


class Budget(Definition):
    """The most that a run may spend in all, over every resume. Reused replies are free."""

    cost: float | None = Field(default=None, ge=0, allow_inf_nan=False, description="Dollars.")
    tokens: int | None = Field(default=None, ge=0, description="Input and output tokens together.")
    calls: int | None = Field(default=None, ge=0, description="Requests sent, retries included.")

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if (self.cost, self.tokens, self.calls) == (None, None, None):
            raise ValueError("give cost, tokens or calls")
        return self

    @classmethod
    def of(cls, given: Budget | float | None) -> Budget | None:
        if given is None or isinstance(given, Budget):
            return given
        if isinstance(given, bool) or not isinstance(given, SupportsFloat):
            raise GraphError(f"A budget is a number of dollars or a Budget(cost=, tokens=, calls=), not {given!r}.")
        return cls(cost=float(given))

    def __str__(self) -> str:
        forms = (("${:g}", self.cost), ("{:,} tokens", self.tokens), ("{:,} calls", self.calls))
        return " and ".join(form.format(limit) for form, limit in forms if limit is not None)


class Spend(NamedTuple):
    cost: float = 0
    tokens: int = 0
    calls: int = 0

    @classmethod
    def of(cls, usage: Reply, listed: Prices | None, most: Spend) -> Spend:
        """What a request took, or `most` itself where the server does not tell."""
        if usage.input_tokens is None or usage.output_tokens is None:
            return most
        return cls(prices.cost(listed, usage) or 0, usage.input_tokens + usage.output_tokens, most.calls)

    def plus(self, other: Spend, sign: int = 1) -> Spend:
        return Spend(self.cost + sign * other.cost, self.tokens + sign * other.tokens, self.calls + sign * other.calls)


def worst_case(request: Request, listed: Prices | None) -> Spend:
    """The most that `request` can cost. No tokenizer makes more tokens than there are bytes."""
    parts = [request[part] for part in ("messages", "tools", "response_format") if part in request]
    sent = len(json.dumps(parts, ensure_ascii=False).encode(errors="replace")) + attachments.most_tokens(request)
    received = max(request.get("max_completion_tokens", 0), request.get("max_tokens", 0)) * request.get("n", 1)
    return Spend(listed.at_most(sent, received) if listed else 0, sent + received, 1)


class Caps:
    """A budget of dollars or tokens needs a limit on each reply. Where the model has none, it grows as replies do."""

    def __init__(self, budget: Budget | None) -> None:
        self._is_needed = budget is not None and (budget.cost, budget.tokens) != (None, None)
        self._caps: dict[tuple[str, str], int] = {}

    def of(self, model: Model, request: Request) -> int | None:
        if not self._is_needed or "max_completion_tokens" in request or "max_tokens" in request:
            return None
        return self._caps.get((model.endpoint, model.name), _CAP_WITH_REASONING if model.may_reason else _FIRST_CAP)

    def outgrow(self, model: Model, cap: int) -> bool:
        """A reply was cut off at `cap`. Whether it is worth asking again."""
        if cap >= _LAST_CAP or model.is_local:
            return False
        which = model.endpoint, model.name
        self._caps[which] = max(self._caps.get(which, 0), 4 * cap)
        return True


class Ledger:
    """What a run has spent, plus the worst case of its calls in flight. Used only on the engine's loop."""

    def __init__(self, budget: Budget, spent: Spend, remedy: str = "Go on with resume(budget=...)") -> None:
        self.budget, self._remedy = budget, remedy
        self._committed = spent
        self._in_flight = 0
        self._landed = asyncio.Event()

    async def reserve(self, spend: Spend) -> bool:
        """Set `spend` aside, waiting for calls in flight to cost less than feared. False if it cannot fit."""
        while self._passed_by(spend):
            if not self._in_flight:
                return False
            self._landed.clear()
            await self._landed.wait()
        self._committed = self._committed.plus(spend)
        self._in_flight += 1
        return True

    def take(self, spend: Spend) -> bool:
        """Set `spend` aside for a batch, if it fits now."""
        if fits := not self._passed_by(spend):
            self.add(spend)
        return fits

    def add(self, spend: Spend) -> None:
        self._committed = self._committed.plus(spend)

    def settle(self, reserved: Spend, spent: Spend) -> None:
        self._committed = self._committed.plus(reserved, -1).plus(spent)
        self._in_flight -= 1
        self._landed.set()

    def refusal(self, spend: Spend) -> str:
        """Why the run pauses, when `spend` did not fit."""
        used = self._committed
        why = {
            "cost": f": ${max(used.cost, 0):.4f} is spent, and the next call could cost ${spend.cost:.4f}",
            "tokens": f": {used.tokens:,} are used, and the next call could take {spend.tokens:,}",
        }.get(self._passed_by(spend), "")
        advice = ", or lower Model(max_tokens=)" if why else ""
        return f"The budget of {self.budget} is reached{why}. {self._remedy}{advice}."

    def _passed_by(self, spend: Spend) -> str:
        """The limit that `spend` would pass, if any."""
        total = self._committed.plus(spend)
        for name in ("calls", "tokens", "cost"):
            if (limit := getattr(self.budget, name)) is not None and getattr(total, name) > limit:
                return name
        return ""


def unpriced(model: Model) -> str:
    return (
        f"A budget in dollars needs a price for the model {model.name!r}, and none is known. "
        "Give Model(price=(input, output)) in dollars per million tokens, or use Budget(tokens=) or Budget(calls=)."
    )
