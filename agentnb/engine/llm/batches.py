"""A reply that comes tomorrow. Its row waits, and a later session finds it."""

from __future__ import annotations

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, takewhile
from typing import NoReturn

from agentnb.base.errors import FatalError, NodeError
from agentnb.base.signals import Waiting
from agentnb.engine.llm.question import key_of
from agentnb.engine.llm.submissions import Queued, Submissions
from agentnb.engine.state.execution import Execution
from agentnb.engine.state.session import Session
from agentnb.models import prices
from agentnb.models.attempts import Attempts
from agentnb.models.backend import Reply, Request, for_server
from agentnb.models.budget import Caps, Ledger, Spend, worst_case
from agentnb.models.faults import Fault, TransientError
from agentnb.models.model import Model
from agentnb.models.prices import BATCH_SHARE, Prices
from agentnb.record.results import NodeStatus
from agentnb.store.batches import Batched, StoredBatches
from agentnb.store.exchanges import Slot
from agentnb.values.codec import digest_text

_TRIES = 3
_Slot = tuple[str, str, str]


class Batches:
    """The requests of one session that are in a batch, or go into one. Used only on the engine's loop."""

    def __init__(self, session: Session, ledger: Ledger | None, caps: Caps) -> None:
        self._session, self._ledger, self._caps = session, ledger, caps
        self._submissions = Submissions(session)
        self._loading = asyncio.create_task(self._load())
        self._queue: list[Queued] = []
        self._nodes = {path for path, _, _ in session.plan.walk()}
        self._at_slot: dict[_Slot, list[str]] = defaultdict(list)
        self._with_key: dict[str, list[str]] = defaultdict(list)
        self._packed: dict[str, str] = {}
        self._spare: dict[tuple[str, str, float], Iterator[str]] = {}
        self._claimed: dict[str, _Slot] = {}
        """By id, the row that each request serves in this session."""
        session.closers.append(self._close)

    @classmethod
    def of(cls, session: Session, ledger: Ledger | None, caps: Caps) -> Batches | None:
        """A run that was not asked to batch still joins a batch that holds its requests, rather than pay again."""
        options = session.options
        is_needed = not options.stand_in and (options.batch or StoredBatches(session.store).are_any())
        return cls(session, ledger, caps) if is_needed else None

    async def _load(self) -> None:
        await self._submissions.load()
        run, requests = self._session.record.id, self._submissions.requests
        for id, each in sorted(requests.items(), key=lambda item: (item[1].run != run, -item[1].created)):
            if each.rows:
                self._packed |= {tag: id for tag in each.rows if tag not in self._packed}
            else:
                self._at_slot[each.slot].append(id)
                self._with_key[each.key].append(id)
            if self._ledger:
                self._ledger.add(self._held_for(each))

    async def loaded(self) -> None:
        if not self._loading.done() or self._loading.exception():
            await asyncio.shield(self._loading)

    def has_own(self, slot: Slot, since: float) -> bool:
        """Whether the run itself is paying for this request, so that another run's reply would save nothing."""
        run = self._session.record.id
        ids = [*self._at_slot.get(_slot(slot), ()), self._packed.get(tag_of(slot), "") if self._packed else ""]
        return any(each.run == run and not each.recorded for each in self._since(ids, since))

    def holds(self, slot: Slot, since: float) -> bool:
        """Whether a batch has this request by itself."""
        return any(self._since(self._at_slot.get(_slot(slot), ()), since))

    def pack_of(self, slot: Slot, since: float) -> tuple[str, dict[str, str]] | None:
        """The id and the rows of the pack in which a batch has this request."""
        id = self._packed.get(tag_of(slot), "")
        return next(((id, each.rows or {}) for each in self._since([id], since) if id not in self._claimed), None)

    def _since(self, ids: Iterable[str], since: float) -> Iterator[Batched]:
        return (each for id in ids if (each := self._submissions.requests.get(id)) and each.created >= since)

    def _claim(self, slot: _Slot, since: float) -> str:
        """The id of the row's own request. Or else, as with stored replies, of a like one that no other row has."""
        key, node, _ = slot
        spare = self._spare.setdefault((key, node, since), iter(self._with_key[key])) if key in self._with_key else ()
        for id in chain(self._at_slot.get(slot, ()), spare):
            if not (each := self._submissions.requests.get(id)) or each.created < since:
                continue
            fits = each.slot == slot or (not each.recorded and (each.node == node or each.node not in self._nodes))
            if fits and self._claimed.setdefault(id, slot) == slot:
                return id
        return ""

    def _held_for(self, batched: Batched) -> Spend:
        return Spend(*batched.reserved) if batched.run == self._session.record.id and not batched.recorded else Spend()

    async def reply(
        self, execution: Execution, model: Model, request: Request, listed: Prices | None, attempts: Attempts
    ) -> Reply | None:
        """`None` if the request is to go live."""
        await self.loaded()
        submissions, listed = self._submissions, listed and listed.scaled(BATCH_SHARE)
        slot = _slot(Slot(key_of(execution, model, request), attempts.place, execution.address.node))
        if id := attempts.joins:
            self._claimed[id] = slot
        else:
            id = self._claim(slot, execution.fresh_since)
        batched = submissions.requests.get(id)
        if batched and not batched.ended:
            if waits := await submissions.check(batched.label, model):
                raise Waiting(waits)
            batched = submissions.requests.get(id)
        if batched and (reply := await self._take(id, batched, model, request, listed, attempts)):
            return reply
        if not self._session.options.batch:
            if batched:
                self.settle(id, keep=False)
            attempts.batched = ""
            return None
        # A reply that outgrew its cap is no failure, and the caps have an end of their own.
        tries = batched.tries + (self._caps.of(model, request) == batched.cap or not batched.cap) if batched else 1
        await self._enqueue(execution, slot, model, request, listed, tries, id if batched else "", attempts.rows)

    async def _take(
        self, id: str, batched: Batched, model: Model, request: Request, listed: Prices | None, attempts: Attempts
    ) -> Reply | None:
        """`None` if it is to be sent again."""
        api, usage = await self._submissions.api(model), None
        attempts.batched, attempts.is_recorded = id, batched.recorded
        try:
            if batched.result is None:
                raise TransientError("The batch ended without running the request", "broken")
            usage = api.decode(batched.result, request)
            if usage.cut_off and batched.cap and self._caps.outgrow(model, batched.cap):
                raise TransientError(f"The reply needed more than {batched.cap:,} tokens", "adapted").billed(usage)
            return usage
        except NodeError as error:
            if batched.recorded and isinstance(error, TransientError):
                attempts.is_recorded = False
                return None
            attempts.failures.append(str(error))
            if usage := error.usage if isinstance(error, Fault) else None:
                attempts.billed.append((usage, prices.cost(listed, usage)))
            if not isinstance(error, TransientError):
                raise
            if batched.tries >= _TRIES and error.cause != "adapted":
                raise NodeError(f"{error} (tried in {_TRIES} batches).") from None
            return None
        finally:
            if self._ledger and not batched.recorded:
                held = self._held_for(batched)
                self._ledger.add((Spend.of(usage, listed, held) if usage else Spend(calls=1)).plus(held, -1))

    def settle(self, id: str, *, keep: bool) -> None:
        """The call that took this result is being recorded. Call it under the writer's lock, to share that commit."""
        batched = self._submissions.requests.get(id)
        self._submissions.change_soon({id: batched._replace(recorded=True) if keep and batched else None})

    async def _enqueue(
        self,
        execution: Execution,
        slot: _Slot,
        model: Model,
        request: Request,
        listed: Prices | None,
        tries: int,
        replaces: str,
        rows: dict[str, str],
    ) -> NoReturn:
        execution.checkpoint()
        id, cap = secrets.token_hex(16), self._caps.of(model, request)
        request = for_server(request) | ({"max_completion_tokens": cap} if cap else {})
        encoded = await (await self._submissions.api(model)).encode(id, request)
        most = worst_case(request, listed) if self._ledger else Spend()
        reserved = most.cost, most.tokens, most.calls
        batched = Batched("", self._session.record.id, time.time(), *slot, reserved, cap, tries, rows=rows or None)
        self._queue.append(Queued(id, model, encoded, batched, execution.fresh_since, replaces))
        raise Waiting("waits for a batch")

    def _within_budget(self) -> list[Queued]:
        """Only now, when the results that came in have left all the room that they will."""
        if not (ledger := self._ledger):
            return self._queue
        fitting = list(takewhile(lambda each: ledger.take(Spend(*each.batched.reserved)), self._queue))
        if self._queue and not fitting and not self._submissions.awaited():
            self._session.reason = ledger.refusal(Spend(*self._queue[0].batched.reserved))
        return fitting

    def _check_abandoned(self) -> None:
        """The run's requests that no row came back for are paid for all the same."""
        session, record = self._session, self._session.record
        if session.stepping or any(record.status_of(name) is NodeStatus.FAILED for name in session.plan.nodes):
            return
        abandoned: dict[tuple[str, str], list[Batched]] = defaultdict(list)
        for id, each in self._submissions.requests.items():
            if each.run == record.id and not each.recorded and id not in self._claimed:
                abandoned[each.node, each.place].append(each)
        for node in dict.fromkeys(node for node, _ in abandoned):
            record.warn(
                f"Node {node!r} no longer needs some requests that it sent by batch. They are not in run.calls(), but "
                "the provider bills them and a budget counts them at their most. run.stop() cancels the run's batches."
            )
        for queued in self._queue if abandoned else ():
            before = abandoned.get((node := queued.batched.node, queued.batched.place), ())
            if len({each.label for each in before if each.created >= queued.since}) >= _TRIES:
                raise FatalError(
                    f"Node {node!r} has asked something else in each of {_TRIES} batches, so no reply would reach it. "
                    "Keep the time and chance out of its prompt. If it was edited each time, use run.rerun(node)."
                )

    async def _close(self) -> None:
        await self._loading
        try:
            if not self._session.paused:
                self._check_abandoned()
                await self._submissions.submit(self._within_budget())
        finally:
            self._session.record.change(batches=self._submissions.awaited())


def tag_of(slot: Slot) -> str:
    """What tells a row in a pack from all others."""
    return digest_text(" ".join(slot))[:16]


def _slot(slot: Slot) -> _Slot:
    """The key has the turn, so that a row that asks twice never takes its own first result for the second."""
    return slot.key[:32] + slot.place.rpartition(",")[2], slot.node, slot.place
