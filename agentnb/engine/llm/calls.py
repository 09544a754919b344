"""A model call from start to end: reuse, asking again, and the record of it."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from agentnb.base import threads
from agentnb.base.errors import NodeError
from agentnb.base.limits import GRACE_SECONDS
from agentnb.base.secrets import redact, without_credentials
from agentnb.base.signals import Skipped, Waiting
from agentnb.engine.llm.old_requests import earlier_spellings
from agentnb.engine.llm.packs import Packer, Regroup, Seat
from agentnb.engine.llm.question import Question
from agentnb.engine.llm.reuse import Replies
from agentnb.engine.llm.sender import Sender
from agentnb.engine.state.execution import Execution
from agentnb.engine.state.session import Session
from agentnb.models import prices
from agentnb.models.attempts import Attempts
from agentnb.models.backend import ROWS_PER_CALL, Reply, Request, total
from agentnb.models.faults import Unavailable
from agentnb.models.model import Model, named_model
from agentnb.models.prices import BATCH_SHARE
from agentnb.models.providers import FORMER_DEFAULT, OPENAI
from agentnb.models.structured import read_outputs, response_format
from agentnb.record.events import Call
from agentnb.spec.context import Answer
from agentnb.store.exchanges import Exchanges, Slot
from agentnb.values.outputs import Outputs

_DOWN_SECONDS = 30
"""How long a model that was unavailable is passed over for its fallback."""

_in_flight: dict[tuple[object, Slot], asyncio.Task[Answer]] = {}


async def _let_calls_land() -> None:
    if _in_flight:
        await asyncio.wait(_in_flight.values(), timeout=GRACE_SECONDS)


threads.at_exit(_let_calls_land)


class Calls:
    """The model calls of one session. Used only on the engine's loop."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._exchanges = Exchanges(session.store)
        self._replies = Replies(session, self._exchanges)
        self.sender = Sender(session)
        self._down_until: dict[tuple[str, str], float] = {}
        self._formats: dict[Outputs, dict[str, Any]] = {}
        self._packers: WeakValueDictionary[int, Packer] = WeakValueDictionary()
        """By the id of its room, which keeps it. A mapped subgraph has a room for each of its rows."""
        self._ready: dict[int, asyncio.Task[None]] = {}
        self._committing: set[asyncio.Task[Any] | None] = set()
        self._next_commit: tuple[Future[None], asyncio.Future[None]] | None = None

    async def chat(
        self,
        execution: Execution,
        model: Model,
        parts: Request,
        outputs: Outputs | None,
        parse: Callable[[str], Any] | None,
        seat: Seat | None,
    ) -> Answer:
        if outputs:
            if outputs not in self._formats:
                self._formats[outputs] = response_format(outputs.schema)
            parts["response_format"] = self._formats[outputs]
            parse = parse or partial(read_outputs, outputs=outputs)
        if seat:
            parts[ROWS_PER_CALL] = seat.packing.rows
        packer = self._packer(seat)
        question = Question.of(execution, model, parts, parse)
        flight = self._session.store, question.slot
        if not (ready := self._ready.get(id(model))):
            ready = self._ready[id(model)] = asyncio.create_task(self._get_ready(model))
        if not ready.done() or ready.exception():
            await asyncio.shield(ready)
        batches = self.sender.batches
        is_submitted = batches and batches.has_own(question.slot, execution.fresh_since)
        while flight in _in_flight:  # Left by a stop, or made by another run.
            is_submitted = False  # That may be collecting this very result.
            with packer.waiting(execution) if packer else nullcontext():  # Its pack may be waiting for ours.
                await asyncio.wait([_in_flight[flight]])
        for spelling in () if is_submitted else self._spellings(question):
            if answer := await self._reuse(spelling):
                return answer
        if not execution.may_ask:
            raise Skipped
        task = _in_flight[flight] = asyncio.create_task(self._ask(question, packer))
        task.add_done_callback(lambda task: (_in_flight.pop(flight, None), task.cancelled() or task.exception()))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            carrier = packer.carriers.get(task, task) if packer else task
            paying = self._session.stopped and self.sender.is_sending(carrier) and not model.is_local
            asyncio.get_running_loop().call_later(GRACE_SECONDS if paying else 0, self._give_up, task)
            raise

    async def _get_ready(self, model: Model) -> None:
        """Beforehand, so that nothing is awaited between looking and asking. Once, so that rows keep their order."""
        for each in (model, *model.fallback):
            await self.sender.prices(each)
        if self.sender.batches:
            await self.sender.batches.loaded()

    def _packer(self, seat: Seat | None) -> Packer | None:
        if not seat or not seat.room or self._session.options.stand_in:
            return None
        if not (packer := self._packers.get(id(seat.room))):
            packer = self._packers[id(seat.room)] = Packer(seat, self._send_to_any, self.sender.batches)
        return packer

    def _give_up(self, task: asyncio.Task[Answer]) -> None:
        # One whose reply is being committed stays in flight until that can be found, or a resume would ask again.
        if task not in self._committing:
            task.cancel()

    def _spellings(self, question: Question) -> Iterator[Question]:
        """The requests whose stored replies would do."""
        execution, model, options = question.execution, question.model, self._session.options
        if options.stand_in and not options.stand_in.reuses:
            return
        succeeds = (
            model.name == OPENAI.default_model
            and model is options.unnamed_model
            and not os.environ.get("AGENTNB_MODEL")
        )
        for each in (model, *model.fallback, *[named_model(FORMER_DEFAULT)] * succeeds):
            yield (asked := question if each is model else question.put_to(each))
            if self._session.store.was_format_1:
                for messages in earlier_spellings(execution, question.parts["messages"]):
                    yield asked.put_to(each, messages)

    async def _reuse(self, question: Question) -> Answer | None:
        slot, started = question.slot, time.time()
        stored = self._replies.find(slot, question.execution.fresh_since)
        if not stored or not (found := self._exchanges.reply(stored.exchange)):
            return None
        try:
            answer = question.read(Reply(*found[0]), is_stored=True)
        except ValueError:
            return None
        self._replies.use(slot.node, stored.exchange)
        question.warn_of(answer.reply._replace(cut_off=False))
        call = (await self._call(question, answer.reply, Attempts(started), stored.exchange))._replace(cached=True)
        is_in_place = (stored.place, stored.node) == slot[1:] and found[1]
        if is_in_place or self._session.options.stand_in:  # An estimate leaves no trace.
            question.execution.record_call(call)
            return answer
        self._replies.changing_hands[stored.exchange] = slot
        try:
            self._record(question, call, partial(self._exchanges.hand_over, call, stored, slot))
            await self._committed(call)
        finally:
            self._replies.changing_hands.pop(stored.exchange, None)
        return answer

    async def _ask(self, question: Question, packer: Packer | None) -> Answer:
        if not packer:
            return await self._ask_alone(question)
        most = packer.most_for(question)
        while most > 1:
            attempts, exchange = Attempts(time.time(), question.slot.place), await self._new_exchange()
            try:
                share = await packer.share(question, attempts, most)
            except BaseException as error:
                await self._record_failure(question, attempts, exchange, error)
                if not isinstance(error, Regroup):
                    raise
                most = error.most
                continue
            try:
                return await self._take(share.question, share.reply, attempts, exchange, share.lack)
            except ValueError:
                most = share.most
        async with packer.turn:
            return await self._ask_alone(question)

    async def _ask_alone(self, question: Question) -> Answer:
        batched: list[str] = []
        while True:
            attempts, exchange = Attempts(time.time(), question.slot.place), await self._new_exchange()
            try:
                question, reply = await self._send_to_any(question, attempts)
            except BaseException as error:
                await self._record_failure(question, attempts, exchange, error)
                raise
            try:
                return await self._take(question, reply, attempts, exchange, earlier=batched)
            except ValueError as error:
                batched += filter(None, [attempts.batched])
                try:
                    question = question.corrected(reply, error)
                except NodeError:
                    self._forget(batched)
                    raise

    async def _record_failure(
        self, question: Question, attempts: Attempts, exchange: int, error: BaseException
    ) -> None:
        if attempts.failures:  # The last of them is this call itself.
            last = attempts.failures.pop()
            call = await self._call(question, None, attempts, exchange)
            call = call._replace(error=str(error) if isinstance(error, NodeError) else last)
            store = partial(self._exchanges.add, call, Reply("", 0, 0), None)
            self._record(question, call, store, attempts, keep=isinstance(error, Waiting))

    async def _take(
        self,
        question: Question,
        reply: Reply,
        attempts: Attempts,
        exchange: int,
        lack: str = "",
        earlier: Sequence[str] = (),
    ) -> Answer:
        """Record a reply that was paid for. Raises `ValueError` if it is invalid. `earlier` tries were, in a batch."""
        options, call = self._session.options, await self._call(question, reply, attempts, exchange)
        try:
            if lack:
                raise ValueError(lack)
            answer = question.read(reply)
        except (ValueError, NodeError) as error:
            is_invalid = isinstance(error, ValueError)  # Otherwise the reader is at fault, and the reply may yet serve.
            call = call._replace(error=redact(f"invalid: {error}")) if is_invalid else call
            store = partial(self._exchanges.add, call, reply, None if is_invalid or options.stand_in else question.slot)
            self._record(question, call, store, attempts, keep=is_invalid)
            raise
        question.warn_of(reply)
        # A reply cut short by the budget's default is not what this request would get otherwise.
        reusable = not options.stand_in and not (reply.cut_off and options.budget and not question.model.max_tokens)
        self._replies.use(question.slot.node, exchange)
        store = partial(self._exchanges.add, call, reply, question.slot if reusable else None)
        self._record(question, call, store, attempts)
        self._forget(earlier)
        await self._committed(call)
        return answer

    async def _send_to_any(self, question: Question, attempts: Attempts) -> tuple[Question, Reply]:
        """The reply of the model or of a fallback, and the question as that one was asked it."""
        options = self._session.options
        others = [] if options.stand_in or options.batch else [*question.model.fallback]
        while not (reply := await self._send(question, attempts, bool(others))):
            question = question.put_to(others.pop(0))
        return question, reply

    async def _send(self, question: Question, attempts: Attempts, has_fallback: bool) -> Reply | None:
        """`None` if the next fallback is to be asked."""
        execution, model = question.execution, question.model
        if not has_fallback:
            return await self.sender.send(execution, model, question.request, attempts, False)
        if time.monotonic() < self._down_until.get(which := (model.endpoint, model.name), 0):
            return None
        try:
            return await self.sender.send(execution, model, question.request, attempts, True)
        except Unavailable as error:
            if which not in self._down_until:
                execution.warn(f"A fallback is answering in place of {model.name!r}: {error}")
            self._down_until[which] = time.monotonic() + _DOWN_SECONDS
            return None

    def _forget(self, batched: Sequence[str]) -> None:
        for id in batched:
            assert self.sender.batches is not None
            self.sender.batches.settle(id, keep=False)

    async def _new_exchange(self) -> int:
        """0 where nothing will be stored."""
        session = self._session
        return 0 if session.options.stand_in and not session.run.journal else await self._exchanges.new_id()

    async def _call(self, question: Question, reply: Reply | None, attempts: Attempts, exchange: int) -> Call:
        """Its usage and price are of all the attempts that were billed."""
        listed, billed = await self.sender.prices(question.model), attempts.billed
        if reply:
            price = prices.cost(listed, reply)
            billed = [*billed, (reply, price and price * BATCH_SHARE if attempts.batched else price)]
        usage, price = billed[0] if len(billed) == 1 else _sum(billed)
        request = without_credentials(question.request)
        return Call(
            question.execution.address,
            question.model.name,
            attempts.started,
            round(time.time() - attempts.started, 4),
            usage.input_tokens,
            usage.output_tokens,
            price,
            cached=self._session.options.stand_in is not None,  # Nothing was spent.
            retries=attempts.failures,
            assumed=attempts.assumed,
            exchange=exchange,
            cached_tokens=usage.cached_tokens,
            reasoning_tokens=usage.reasoning_tokens,
            is_own=question.is_own,
            packed=attempts.packed,
            rides=attempts.rides,
            messages=request["messages"],
            settings={name: part for name, part in request.items() if name not in ("model", "messages")} or None,
            reply=reply.text if reply else "",
            tool_calls=reply.tool_calls if reply else None,
            logprobs=reply.logprobs if reply else None,
        )

    def _record(
        self,
        question: Question,
        call: Call,
        store: Callable[[], None],
        attempts: Attempts | None = None,
        keep: bool = False,
    ) -> None:
        """`keep` is for a batch's result, as in `Batches.settle`."""
        if attempts and attempts.is_recorded:
            return
        # In one transaction, so that a crash cannot keep a reply and lose what it cost.
        with self._session.record.lock, self._session.store.writer.lock:
            if call.exchange:
                store()
            question.execution.record_call(call)
            if attempts and attempts.batched and not attempts.rides and self.sender.batches:
                self.sender.batches.settle(attempts.batched, keep=keep and not attempts.packed)

    async def _committed(self, call: Call) -> None:
        """Wait until the store has the call. The calls that end together share one commit."""
        if call.exchange:
            commit = self._session.store.writer.flush()
            if not self._next_commit or self._next_commit[0] is not commit:
                self._next_commit = commit, asyncio.wrap_future(commit)
            self._committing.add(task := asyncio.current_task())
            try:
                await asyncio.shield(self._next_commit[1])
            finally:
                self._committing.discard(task)


def _sum(billed: list[tuple[Reply, float | None]]) -> tuple[Reply, float | None]:
    known = [price for _, price in billed if price is not None]
    return total([Reply("", 0, 0), *(usage for usage, _ in billed)]), sum(known) if len(known) == len(billed) else None
