"""Getting one request to one model: live or by batch, within its limits and the budget."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from agentnb.base.errors import FatalError, NodeError
from agentnb.base.signals import Halted
from agentnb.base.threads import in_thread
from agentnb.engine.llm.batches import Batches
from agentnb.engine.state.capture import printing_to
from agentnb.engine.state.execution import Execution
from agentnb.engine.state.session import Session
from agentnb.models import prices
from agentnb.models.attempts import Attempts, Line
from agentnb.models.backend import Backend, Reply, Request, for_server
from agentnb.models.budget import Caps, Ledger, Spend, unpriced, worst_case
from agentnb.models.faults import Fault, TransientError
from agentnb.models.model import Model
from agentnb.models.pacing import Limits
from agentnb.models.prices import Prices


class _Route(NamedTuple):
    model: Model
    """Kept, so that its id is not given to another."""
    backend: Backend
    line: Line


class Sender:
    def __init__(self, session: Session) -> None:
        self._session = session
        budget, shared = session.options.budget, session.options.ledger
        own = Ledger(budget, Spend(*session.record.totals().charged)) if budget else None
        self._ledger = shared if shared and shared.budget is budget else own
        self._caps = Caps(budget)
        self.batches = Batches.of(session, self._ledger, self._caps)
        self._routes: dict[int, _Route] = {}
        self._prices: dict[int, tuple[Model, Prices | None]] = {}
        self._preparing = asyncio.Lock()
        self._sending: set[asyncio.Task[Any] | None] = set()

    def is_sending(self, task: asyncio.Task[Any]) -> bool:
        return task in self._sending

    async def prices(self, model: Model) -> Prices | None:
        if id(model) not in self._prices:
            async with self._preparing:
                if id(model) not in self._prices:
                    self._prices[id(model)] = model, await in_thread(model.prices)
        return self._prices[id(model)][1]

    async def _route(self, model: Model) -> _Route:
        if id(model) not in self._routes:
            async with self._preparing:
                if id(model) not in self._routes:
                    printing_to.set(None)  # A download's progress is for the user, not for the node's prints.
                    backend = await in_thread(model.backend)
                    self._routes[id(model)] = _Route(model, backend, Line(model, self._limits(model)))
        return self._routes[id(model)]

    def _limits(self, model: Model) -> Limits:
        """Nodes that call one model share its limits, whichever of them states them."""
        options = self._session.options
        used = filter(None, (options.model_of(holder, node) for _, holder, node in self._session.plan.walk()))
        return Limits.strictest(
            [model, *(each for each in used if (each.endpoint, each.name) == (model.endpoint, model.name))]
        )

    async def send(
        self, execution: Execution, model: Model, request: Request, attempts: Attempts, has_fallback: bool
    ) -> Reply:
        options = self._session.options
        if options.stand_in:
            named = options.model or execution.node.named_model(execution.workflow) or execution.scope.plan.model
            return options.stand_in.reply(execution, model, request, not named and model == options.unnamed_model)
        listed = await self.prices(model)
        if self._ledger and listed is None and self._ledger.budget.cost is not None:
            raise FatalError(unpriced(model))
        batches = self.batches if model.has_batches else None  # A shortcut's cheaper model may have none.
        if batches and (reply := await batches.reply(execution, model, request, listed, attempts)):
            return reply
        route = await self._route(model)
        attempts.started = time.time()  # Loading a model is not part of its first call.
        attempt = partial(self._chat, execution, route, for_server(request), listed, attempts)
        is_proven = partial(self._has_had_a_reply, execution.address.node)
        return await route.line.send(attempt, execution, attempts, is_proven=is_proven, has_fallback=has_fallback)

    def _has_had_a_reply(self, node: str) -> bool:
        totals = self._session.record.totals(node)
        return bool(totals.tokens or totals.cached)

    async def send_other(
        self,
        execution: Execution,
        model: Model,
        texts: list[str],
        ask: Callable[[], Awaitable[Reply]],
        attempts: Attempts,
    ) -> Reply:
        """A request that is no chat. It counts against a budget's dollars, where it has a price, and its tokens."""
        listed = await self.prices(model)
        most = worst_case({"messages": texts}, listed)._replace(calls=0)
        attempt = partial(self._within_budget, execution, ask, most, listed, attempts)
        return await Line(model, self._limits(model)).send(attempt, execution, attempts)

    async def _chat(
        self, execution: Execution, route: _Route, request: Request, listed: Prices | None, attempts: Attempts
    ) -> Reply:
        if not self._ledger:
            ask = partial(self._complete, execution, route, request)
            return await self._within_budget(execution, ask, Spend(), listed, attempts)
        cap = self._caps.of(route.model, request)
        request = request | ({"max_completion_tokens": cap} if cap else {})

        async def ask_capped() -> Reply:
            reply = await self._complete(execution, route, request)
            if reply.cut_off and cap and self._caps.outgrow(route.model, cap):
                raise TransientError(f"The reply needed more than {cap:,} tokens", "adapted").billed(reply)
            return reply

        return await self._within_budget(execution, ask_capped, worst_case(request, listed), listed, attempts)

    async def _within_budget(
        self,
        execution: Execution,
        ask: Callable[[], Awaitable[Reply]],
        most: Spend,
        listed: Prices | None,
        attempts: Attempts,
    ) -> Reply:
        execution.checkpoint()
        if (ledger := self._ledger) and not await ledger.reserve(most):
            self._session.pause(ledger.refusal(most))
            raise Halted
        spent = Spend()
        try:
            execution.checkpoint()
            spent = most  # Until the server says otherwise, a request that went out may be billed in full.
            reply = await ask()
            spent = Spend.of(reply, listed, most) if ledger else most
            return reply
        except asyncio.CancelledError:
            attempts.failures.append("it was abandoned")
            raise
        except NodeError as error:
            if isinstance(error, Fault) and error.usage and error.usage.input_tokens is not None:
                attempts.billed.append((error.usage, prices.cost(listed, error.usage)))
                spent = Spend.of(error.usage, listed, most)
            elif not (isinstance(error, TransientError) and error.cause == "slow"):
                spent = Spend(calls=most.calls)
            raise
        finally:
            if ledger:
                if spent is most:
                    attempts.assumed = Spend(*attempts.assumed or ()).plus(most)[:2]
                ledger.settle(most, spent)

    async def _complete(self, execution: Execution, route: _Route, request: Request) -> Reply:
        def show(text: str) -> None:
            execution.note(stream=text)
            self._session.record.stir()

        is_single = not execution.address.rows and not execution.node.for_each
        watched = route.model.stream or (self._session.options.stream and is_single)
        self._sending.add(task := asyncio.current_task())
        try:
            return await route.backend.complete(request, show if watched else None)
        finally:
            self._sending.discard(task)
            if watched:
                execution.note(stream=None)
