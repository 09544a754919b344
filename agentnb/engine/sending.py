"""Getting one request to a model: within its limits and the budget, and again after a passing fault."""

from __future__ import annotations

import asyncio
import time
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from agentnb.engine.budget import DEFAULT_MAX_TOKENS, Ledger, Spend, worst_case
from agentnb.engine.capture import printing_to
from agentnb.engine.signals import Halted
from agentnb.engine.threads import in_thread
from agentnb.models import prices
from agentnb.models.backend import Backend, Reply, Request, TransientError
from agentnb.models.model import Model
from agentnb.models.pacing import Gate, Limits, backoff, gate_for
from agentnb.spec.errors import FatalError, NodeError
from agentnb.spec.record import Call

if TYPE_CHECKING:
    from agentnb.engine.context import Context
    from agentnb.engine.drive import Drive


class _Line(NamedTuple):
    backend: Backend
    gate: Gate
    limits: Limits


class Sender:
    def __init__(self, drive: Drive) -> None:
        self._drive = drive
        budget, shared = drive.options.budget, drive.options.ledger
        own = Ledger(budget, drive.record.calls) if budget else None
        self._ledger = shared if shared and shared.budget is budget else own
        self._lines: dict[int, tuple[Model, _Line]] = {}
        self._rates: dict[tuple[str, str | None, object], tuple[float, float] | None] = {}
        self._preparing = asyncio.Lock()
        self._sending: set[asyncio.Task[Any] | None] = set()

    def is_sending(self, task: asyncio.Task[Any]) -> bool:
        return task in self._sending

    async def rates(self, model: Model) -> tuple[float, float] | None:
        key = (model.name, model.base_url, model.price)
        if key not in self._rates:
            async with self._preparing:
                if key not in self._rates:
                    self._rates[key] = await in_thread(model.rates)
        return self._rates[key]

    async def _line(self, model: Model) -> _Line:
        if id(model) not in self._lines:
            async with self._preparing:
                if id(model) not in self._lines:
                    printing_to.set(None)  # A download's progress is for the user, not for the node's prints.
                    backend, gate = await in_thread(model.backend), gate_for(model.endpoint, model.name)
                    self._lines[id(model)] = model, _Line(backend, gate, self._limits(model))
        return self._lines[id(model)][1]

    def _limits(self, model: Model) -> Limits:
        """Nodes that call one model share its limits, whichever of them states them."""
        options = self._drive.options
        used = filter(None, (options.model_of(holder, node) for _, holder, node in self._drive.plan.walk()))
        return Limits.strictest(
            [model, *(each for each in used if (each.endpoint, each.name) == (model.endpoint, model.name))]
        )

    async def send(self, context: Context, model: Model, request: Request, call: Call) -> Reply:
        """The reply. Each attempt that went out and failed adds its reason to `call.retries`."""
        if stand_in := self._drive.options.stand_in:
            return stand_in.reply(context, model, request, call.rank)
        line = await self._line(model)
        call.started = time.time()  # Loading a model is not part of its first call.
        faults: list[TransientError] = []
        while True:
            await line.gate.enter(line.limits, partial(self._drive.wait, context))
            try:
                return await self._attempt(context, model, line.backend, request, call)
            except NodeError as error:
                failure = error
            finally:
                line.gate.leave()
            call.retries = [*(call.retries or ()), str(failure)]
            if not isinstance(failure, TransientError):
                raise failure
            faults.append(failure)
            tries = len(faults)
            if (delay := backoff(faults, model.max_retries)) is None:
                kind = FatalError if failure.cause == "unreachable" else NodeError
                raise kind(f"{failure} (tried {tries} time{'s' * (tries > 1)}).")
            await self._drive.wait_to_retry(context, delay, str(failure))

    async def _attempt(self, context: Context, model: Model, backend: Backend, request: Request, call: Call) -> Reply:
        context.checkpoint()
        if not (ledger := self._ledger):
            return await self._complete(context, model, backend, request, call)
        if ledger.budget.cost is not None or ledger.budget.tokens is not None:
            request = {"max_completion_tokens": DEFAULT_MAX_TOKENS} | request
        rates = await self.rates(model)
        if rates is None and ledger.budget.cost is not None:
            raise FatalError(unpriced(model))
        if not await ledger.reserve(reserved := worst_case(request, rates)):
            self._drive.pause(ledger.refusal(reserved))
            raise Halted
        spent = Spend()
        try:
            context.checkpoint()
            # Until the server says otherwise, a request that went out may be billed in full.
            spent = reserved
            reply = await self._complete(context, model, backend, request, call)
            if reply.input_tokens is not None and reply.output_tokens is not None:
                cost = prices.cost(rates, reply.input_tokens, reply.output_tokens)
                spent = Spend(cost or 0, reply.input_tokens + reply.output_tokens, 1)
            return reply
        except NodeError as error:
            if not (isinstance(error, TransientError) and error.cause == "slow"):
                spent = Spend(calls=1)
            raise
        finally:
            if spent is reserved:
                call.assumed = Spend(*call.assumed or ()).plus(reserved)[:2]
            ledger.settle(reserved, spent)

    async def _complete(self, context: Context, model: Model, backend: Backend, request: Request, call: Call) -> Reply:
        def show(text: str) -> None:
            context.note(stream=text)
            self._drive.record.change()

        watched = model.stream or (self._drive.options.stream and not context.address.rows)
        self._sending.add(task := asyncio.current_task())
        try:
            return await backend.complete(request, show if watched else None)
        except asyncio.CancelledError:
            call.retries = [*(call.retries or ()), "it was abandoned"]
            raise
        finally:
            self._sending.discard(task)
            if watched and context.result.details:
                context.result.details.pop("stream", None)


def unpriced(model: Model) -> str:
    return (
        f"A budget in dollars needs a price for the model {model.name!r}, and none is known. "
        "Give Model(price=(input, output)) in dollars per million tokens, or use Budget(tokens=) or Budget(calls=)."
    )
