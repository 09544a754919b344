"""A model call from start to end: reuse, asking again, and the record of it."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from agentnb.engine import threads
from agentnb.engine.ranks import Ranks
from agentnb.engine.sending import Sender
from agentnb.models import prices
from agentnb.models.backend import Message, Reply, Request
from agentnb.models.model import Model
from agentnb.models.structured import read_outputs, response_format
from agentnb.spec.codec import digest_text
from agentnb.spec.errors import NodeError, brief
from agentnb.spec.outputs import Outputs
from agentnb.spec.record import Call
from agentnb.store.replies import Replies

if TYPE_CHECKING:
    from agentnb.engine.context import Context
    from agentnb.engine.drive import Drive

ASKS = 3
"""How many replies may be invalid before the row fails."""
GRACE_SECONDS = 10
"""How long a call in flight may go on after a stop, so that what is being paid for is kept."""

_in_flight: dict[tuple[object, str, str, int], asyncio.Task[Answer]] = {}


class Answer(NamedTuple):
    value: Any
    """The outputs, what `parse` gave, or else the text. `None` if the reply calls tools."""
    reply: Reply


async def _let_calls_land() -> None:
    if _in_flight:
        await asyncio.wait(_in_flight.values(), timeout=GRACE_SECONDS)


threads.at_exit(_let_calls_land)


class Calls:
    """The model calls of one drive. Used only on the engine's loop."""

    def __init__(self, drive: Drive) -> None:
        self._drive = drive
        self._replies = Replies(drive.store)
        self._ranks = Ranks(drive.record)
        self._sender = Sender(drive)
        self._formats: dict[Outputs, dict[str, Any]] = {}

    @cached_property
    def _nodes(self) -> set[str]:
        return {path for path, _, _ in self._drive.plan.walk()}

    @cached_property
    def _importing(self) -> asyncio.Task[Any]:
        """The checker of replies can take a second to import, which on the loop would hold up every call."""
        return asyncio.create_task(threads.in_thread(import_module, "jsonschema"))

    async def chat(
        self,
        context: Context,
        model: Model,
        messages: list[Message],
        outputs: Outputs | None,
        tools: list[dict[str, Any]] | None,
        parse: Callable[[str], Any] | None,
    ) -> Answer:
        request = model.request() | {"messages": messages}
        if tools:
            request["tools"] = tools
        if outputs:
            if outputs not in self._formats:
                self._formats[outputs] = response_format(outputs.schema)
            request["response_format"] = self._formats[outputs]
            parse = parse or partial(read_outputs, outputs=outputs)
        call, place = self._place(context, model, request)
        if outputs:
            await asyncio.shield(self._importing)
        flight = (self._drive.store, call.address.node, call.key, call.rank)
        while flight in _in_flight:  # Left by a stop, or made by another run.
            await asyncio.wait([_in_flight[flight]])
        if answer := await self._reuse(context, model, call, parse):
            return answer
        task = _in_flight[flight] = asyncio.create_task(self._ask(context, model, request, call, place, parse))
        task.add_done_callback(lambda task: (_in_flight.pop(flight, None), task.cancelled() or task.exception()))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            paying = self._drive.stopped and self._sender.is_sending(task) and not model.is_local
            grace = GRACE_SECONDS if paying else 0
            asyncio.get_running_loop().call_later(grace, task.cancel)
            raise

    def _place(self, context: Context, model: Model, request: Request) -> tuple[Call, str]:
        address = context.address
        parts = [model.endpoint, address.passes, request, self._drive.options.draw]
        key = digest_text(json.dumps(parts, sort_keys=True, default=str))
        turn = context.turns[key] = context.turns.get(key, -1) + 1
        # A model node's rows arrive here in order. Other rows race, so each returns to the rank that it had.
        in_order = not context.frame.within.rows and context.node.restartable and len(context.turns) == 1
        place = "" if in_order else f"{address.rows}{turn}"
        preferred = self._replies.rank_at(key, address.node, place) if place else None
        rank = self._ranks.of(address, key, turn, preferred)
        call = Call(address, model.name, request["messages"], started=time.time(), key=key, rank=rank, turn=turn)
        call.settings = {name: part for name, part in request.items() if name not in ("model", "messages")} or None
        return call, place

    async def _reuse(
        self, context: Context, model: Model, call: Call, parse: Callable[[str], Any] | None
    ) -> Answer | None:
        node, stand_in, since = context.node, self._drive.options.stand_in, context.since
        if stand_in and not stand_in.reuses:
            return None
        if node.cache is False:
            since = max(since, self._drive.record.created)
        elif isinstance(node.cache, str):
            since = max(since, min(self._drive.record.created, time.time() - node.cache_seconds))
        stored = self._replies.find(call.key, call.rank, call.address.node, since, self._nodes)
        if stored is None:
            return None
        try:
            answer = _read(Reply(*stored), parse)
        except ValueError:
            return None
        call.cached = True
        self._record(call, answer.reply, await self._sender.rates(model))
        return answer

    async def _ask(
        self,
        context: Context,
        model: Model,
        request: Request,
        call: Call,
        place: str,
        parse: Callable[[str], Any] | None,
    ) -> Answer:
        node, rates = call.address.node, await self._sender.rates(model)
        for ask in range(1, ASKS + 1):
            try:
                reply = await self._sender.send(context, model, request, call)
            except BaseException as error:
                if call.retries:  # The last of them is this call itself.
                    call.error = str(error) if isinstance(error, NodeError) else call.retries[-1]
                    call.retries.pop()
                    self._record(call, Reply("", 0, 0), (0, 0))
                raise
            try:
                answer = _read(reply, parse)
            except ValueError as error:
                call.error = f"invalid: {error}"
                self._record(call, reply, rates)
                if reply.cut_off:
                    raise NodeError("The reply was cut off at its token limit. Raise Model(max_tokens=).") from None
                if ask == ASKS:
                    raise NodeError(
                        f"The model gave no valid reply in {ASKS} tries: {error}. The last was {brief(reply.text)!r}."
                    ) from None
                correction = f"That reply is not valid: {error}. Answer again, in the form that was asked for."
                turns = [{"role": "assistant", "content": reply.text}, {"role": "user", "content": correction}]
                request = request | {"messages": request["messages"] + turns}
                call = replace(call, messages=request["messages"], started=time.time())
                call.retries, call.assumed, call.error = None, None, ""
                continue
            if reply.cut_off:
                context.warn(
                    f"Node {node!r} got a reply that was cut off at its token limit. Raise Model(max_tokens=)."
                )
            # A reply cut short by the budget's default is not what this request would get otherwise.
            options = self._drive.options
            try:
                if not options.stand_in and not (reply.cut_off and options.budget and not model.max_tokens):
                    self._replies.put(call.key, call.rank, node, place, reply)
            finally:
                self._record(call, reply, rates)
            return answer
        raise AssertionError

    def _record(self, call: Call, reply: Reply, rates: tuple[float, float] | None) -> None:
        call.reply, call.tool_calls = reply.text, reply.tool_calls
        call.input_tokens, call.output_tokens = reply.input_tokens, reply.output_tokens
        call.price = prices.cost(rates, reply.input_tokens, reply.output_tokens)
        call.cached |= self._drive.options.stand_in is not None  # Nothing was spent.
        call.seconds = round(time.time() - call.started, 4)
        self._drive.record.emit(call)


def _read(reply: Reply, parse: Callable[[str], Any] | None) -> Answer:
    if reply.tool_calls:
        return Answer(None, reply)
    return Answer(parse(reply.text) if parse else reply.text, reply)
