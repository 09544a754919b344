"""`rows_per_call`: the rows of one map wait for each other, and share a request.

A row asks as if it were alone, and is keyed, stored and replayed so. Only the way to its reply differs.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from agentnb.base.errors import FatalError, NodeError
from agentnb.engine.llm import pack_wording
from agentnb.engine.llm.batches import Batches, tag_of
from agentnb.engine.llm.question import Question, was_cut_short
from agentnb.engine.state.execution import Execution
from agentnb.models.attempts import Attempts
from agentnb.models.backend import Reply
from agentnb.models.faults import is_about_length
from agentnb.spec.context import Packing

_MOST_CHARACTERS = 100_000
"""Of the prompts in one pack. Beyond that little is saved, and some prices rise."""
_MOST_OPEN = 256
"""Packs that are filling. Rows that have nothing in common must not all be held in memory."""

Send = Callable[[Question, Attempts], Awaitable[tuple[Question, Reply]]]


class Room(Protocol):
    """Where a map's rows run, so many at once."""

    on_idle: Callable[[], None] | None
    """Called when no further row can come unless those that stand aside go on."""

    def aside(self) -> contextlib.AbstractContextManager[None]:
        """A row waits for others, so another may start in its place."""

    def carry(self, task: asyncio.Task[Any]) -> None:
        """`task` takes the place of a row until it ends."""

    def look_if_idle(self) -> None:
        """Call `on_idle` soon, if it is time for that."""


class Seat(NamedTuple):
    """What lets a row join a pack."""

    packing: Packing
    map: Execution
    room: Room | None


class Share(NamedTuple):
    """What a row has of its pack's reply."""

    question: Question
    """As the model that answered would have been asked."""
    reply: Reply
    lack: str = ""
    """Why it holds no answer."""
    most: int = 1
    """How many rows the next pack may have, if this reply will not do."""


class Regroup(NodeError):
    """The row got no reply from this pack, and may try one of at most so many rows."""

    def __init__(self, reason: str, most: int) -> None:
        super().__init__(reason)
        self.most = most


@dataclass(eq=False)
class _Member:
    question: Question
    attempts: Attempts
    name: str = ""
    share: asyncio.Future[Share] = field(default_factory=asyncio.Future)
    task: asyncio.Task[Any] | None = field(default_factory=asyncio.current_task)


@dataclass(eq=False)
class _Pack:
    most: int
    batched: str = ""
    """The id under which these rows went into a batch."""
    members: list[_Member] = field(default_factory=list)
    characters: int = 0
    task: asyncio.Task[None] | None = None


class Packer:
    """The packs of one map, in one `Room`. Used only on the engine's loop."""

    def __init__(self, seat: Seat, send: Send, batches: Batches | None) -> None:
        assert seat.room is not None
        self._packing, self._map, self._room, self._send, self._batches = *seat[:2], seat.room, send, batches
        self._room.on_idle = self._send_all
        self._most = seat.packing.rows
        self._filling: dict[Hashable, _Pack] = {}
        self._asides: dict[Execution, contextlib.ExitStack] = {}
        self._waits: Counter[Execution] = Counter()
        self.carriers: dict[asyncio.Task[Any] | None, asyncio.Task[None]] = {}
        """For the task of each row whose pack is under way, the task of that pack."""
        limit = seat.map.node.concurrency
        self.turn = asyncio.Semaphore(limit) if limit else contextlib.nullcontext()
        """Rows that come back from a pack have no place in the room, so this keeps their requests within the limit."""

    def most_for(self, question: Question) -> int:
        """How many rows its pack may have. One with attachments goes alone, as does one that a batch has so."""
        is_text = all(isinstance(each["content"], str) for each in question.parts["messages"])
        is_submitted = self._batches and self._batches.holds(question.slot, question.execution.fresh_since)
        return self._packing.rows if is_text and not is_submitted else 1

    @contextlib.contextmanager
    def waiting(self, row: Execution) -> Iterator[None]:
        """A row with several samples has one place, whichever of them waits."""
        if not self._waits[row]:
            self._asides[row] = contextlib.ExitStack()
            self._asides[row].enter_context(self._room.aside())
        else:  # The room may have been found idle already, before this sample came.
            self._room.look_if_idle()
        self._waits[row] += 1
        try:
            yield
        finally:
            self._waits[row] -= 1
            if not self._waits[row]:
                del self._waits[row]
                self._asides.pop(row).close()

    async def share(self, question: Question, attempts: Attempts, most: int) -> Share:
        """Fills in `attempts` with the row's part of its pack's. Raises `Regroup`, or what stopped the pack."""
        pack = self._join(member := _Member(question, attempts), min(most, self._most))
        try:
            with self.waiting(question.execution):
                return await member.share
        finally:
            self.carriers.pop(member.task, None)
            if member.share.cancelled():
                pack.members.remove(member)
                if pack.task and not pack.members:
                    pack.task.cancel()

    def _join(self, member: _Member, most: int) -> _Pack:
        question, size = member.question, len(member.question.parts["messages"][-1]["content"])
        if held := self._batches and self._batches.pack_of(question.slot, question.execution.fresh_since):
            key: Hashable = held[0]
            member.name, new = held[1][tag_of(question.slot)], _Pack(len(held[1]), held[0])
        else:
            sample = question.slot.place.rpartition(",")[2]  # A row's samples are apart only in different packs.
            key, new = (pack_wording.what_is_shared(question.parts), id(question.model), sample, most), _Pack(most)
            if key in self._filling and self._filling[key].characters + size > _MOST_CHARACTERS:
                self._dispatch(key)
        pack = self._filling.setdefault(key, new)
        pack.members.append(member)
        pack.characters += size
        if len(pack.members) >= pack.most:
            self._dispatch(key)
        elif len(self._filling) > _MOST_OPEN and not pack.batched:
            self._dispatch(next(key for key, each in self._filling.items() if not each.batched))
        return pack

    def _send_all(self) -> None:
        for key in list(self._filling):
            self._dispatch(key)

    def _dispatch(self, key: Hashable) -> None:
        pack = self._filling.pop(key)
        if len(pack.members) == 1 and not pack.batched:
            if not (share := pack.members[0].share).done():
                share.set_exception(Regroup("it is alone", 1))
        elif pack.members:
            pack.task = asyncio.create_task(self._carry(pack))
            self.carriers |= dict.fromkeys((member.task for member in pack.members), pack.task)
            self._room.carry(pack.task)

    async def _carry(self, pack: _Pack) -> None:
        members, attempts = list(pack.members), Attempts(time.time())
        outcomes: list[Share | BaseException]
        try:
            async with self.turn:
                outcomes = [*await self._ask(members, attempts, pack.batched)]
        except BaseException as error:
            outcomes = [self._after_failure(error, len(members))] * len(members)
        waiting = [pair for pair in zip(members, outcomes, strict=True) if not pair[0].share.done()]
        for member, outcome in waiting:
            # The last to go on answers for the request, so that a batch keeps its result until all have theirs.
            member.attempts.take_part_in(attempts, len(members), leads=member is waiting[-1][0])
            if isinstance(outcome, Share):
                member.share.set_result(outcome)
            elif isinstance(outcome, asyncio.CancelledError):
                member.share.cancel()
            else:
                member.share.set_exception(outcome)

    async def _ask(self, members: list[_Member], attempts: Attempts, batched: str) -> list[Share]:
        first, requests = members[0].question, [member.question.parts for member in members]
        names = [member.name for member in members] if batched else pack_wording.names_for(requests)
        attempts.place, attempts.joins = first.slot.place, batched
        attempts.rows = {tag_of(member.question.slot): name for member, name in zip(members, names, strict=True)}
        whole = first._replace(execution=self._map, parts=pack_wording.packed(requests, names, self._packing))
        answered, reply = await self._send(whole, attempts)
        shares = list(pack_wording.shares(reply, requests, names))
        lack, most = "the reply to its pack has no answer for it", 1
        if unread := was_cut_short(whole.parts["messages"], reply.input_tokens):
            lack, most = "the server read only a part of its pack", self._shrink(len(members) // 2)
        elif reply.cut_off:
            fitted = sum(is_answered for _, is_answered in shares)
            lack, most = (
                "the reply to its pack was cut off",
                self._shrink(min(fitted, len(members) - 1) or len(members) // 2),
            )
        questions = [each.question if answered is whole else each.question.put_to(answered.model) for each in members]
        return [
            Share(question, share) if is_answered and not unread else Share(question, share, lack, most)
            for question, (share, is_answered) in zip(questions, shares, strict=True)
        ]

    def _after_failure(self, error: BaseException, rows: int) -> BaseException:
        """Halving finds the size that fits, or the one row that the server will not take."""
        if not isinstance(error, NodeError) or isinstance(error, FatalError):
            return error
        return Regroup(str(error), self._shrink(rows // 2) if is_about_length(error) else (rows + 1) // 2)

    def _shrink(self, rows: int) -> int:
        self._most = max(min(self._most, rows), 1)
        self._map.note(packed=f"Packs shrank to {self._most} rows, to fit the model's limits.")
        return self._most
