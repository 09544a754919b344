"""Requests to models and their replies, each stored once, and the index by which a valid reply is found again."""

from __future__ import annotations

import itertools
import json
import sqlite3
import time
import zlib
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from agentnb.base.errors import StoreError
from agentnb.record.events import Call
from agentnb.record.results import Address
from agentnb.store import texts
from agentnb.store.database import Store, pack, unpack
from agentnb.store.events import to_json
from agentnb.store.writer import Batch, insert

_COLUMNS = "select place, node, created, exchange from replies"


class Slot(NamedTuple):
    """Where a reply is found again."""

    key: str
    """A digest of the request."""
    place: str
    """The row that made it, and how often that row had made it before."""
    node: str

    @classmethod
    def of(cls, key: str, address: Address, turn: int) -> Slot:
        return cls(key, ",".join([*address.rows, str(turn)]), address.node)

    @property
    def stored(self) -> tuple[bytes, str, str]:
        return bytes.fromhex(self.key), self.place, self.node


class Stored(NamedTuple):
    place: str
    node: str
    created: float
    exchange: int


class _Unsaved(NamedTuple):
    call: Call
    reply: Sequence[Any] | None
    """`None` for an exchange that is there already."""
    slot: Slot | None
    moved_from: Stored | None = None
    displacing: bool = True


class Exchanges:
    """What one session adds and reads. What it adds is a backlog of the store's writer."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._ids: Iterator[int] | None = None
        self._unsaved: deque[_Unsaved] = deque()
        self._splitters: dict[tuple[str, bool], texts.Splitter] = {}
        self._texts: dict[str, str] = {}

    # Finding.

    def with_key(self, key: str, most: int, after: tuple[str, str] = ("", "")) -> list[Stored]:
        """The replies to a request, in the order of their places."""
        query = f"{_COLUMNS} where key = ? and (place, node) > (?, ?) order by place, node limit ?"
        return list(map(Stored._make, self._store.read(query, (bytes.fromhex(key), *after, most))))

    def at_place(self, slot: Slot) -> list[Stored]:
        return list(map(Stored._make, self._store.read(f"{_COLUMNS} where key = ? and place = ?", slot.stored[:2])))

    def reply(self, exchange: int) -> tuple[list[Any], bool] | None:
        """The reply, and whether its request is stored with it. Format 1 kept none."""
        found = self._store.read("select reply, request is not null from exchanges where id = ?", (exchange,))
        return (json.loads(unpack(found[0][0])), bool(found[0][1])) if found else None

    # Adding.

    async def new_id(self) -> int:
        if self._ids is None:
            self.use_block(await self._store.acommit(reserve_block))
        return self.next_id()

    def next_id(self) -> int:
        assert self._ids is not None
        return next(self._ids)

    def use_block(self, block: int) -> None:
        self._ids = self._ids or itertools.count(block << 32)

    def add(self, call: Call, reply: Sequence[Any], slot: Slot | None) -> None:
        """Store the exchange of `call`. With a `slot`, its reply takes the place of any that was there."""
        self._queue(_Unsaved(call, reply, slot))

    def hand_over(self, call: Call, stored: Stored, slot: Slot, displacing: bool = True) -> None:
        """A stored reply belongs to another row or node from now on, and gets its request if it has none."""
        self._queue(_Unsaved(call, None, slot, stored, displacing))

    def _queue(self, unsaved: _Unsaved) -> None:
        self._unsaved.append(unsaved)
        self._store.writer.soon(self)

    def __len__(self) -> int:
        return len(self._unsaved)

    def batch(self, count: int) -> Batch:
        unsaved, now = [self._unsaved[at] for at in range(count)], time.time()
        new, moved = [each for each in unsaved if each.reply is not None], [e for e in unsaved if e.reply is None]
        exchanges = [(each.call.exchange, self._request(each.call), pack(to_json(each.reply))) for each in new]
        replies = [(*each.slot.stored, now, each.call.exchange, None) for each in new if each.slot]
        requests = [(self._request(each.call), each.call.exchange) for each in moved]
        shared = [(digest, pack(text)) for digest, text in self._texts.items()]

        def write(connection: sqlite3.Connection) -> None:
            insert(connection, "or ignore into texts", shared)
            insert(connection, "into exchanges", exchanges)
            insert(connection, "or replace into replies", replies)
            connection.executemany("update exchanges set request = ? where id = ? and request is null", requests)
            for _, _, slot, old, displacing in moved:
                assert slot is not None and old is not None
                _move(connection, old, slot, "replace" if displacing else "ignore")

        def committed() -> None:
            self._texts.clear()
            for _ in range(count):
                self._unsaved.popleft()

        return Batch(write, committed)

    def failed(self, error: StoreError) -> None:
        """Whoever waits for the commit is told."""

    def _request(self, call: Call) -> str | bytes:
        """What comes before the last message is alike in most rows, and so is split apart from that."""
        parts = []
        for is_last, part in ((False, [call.settings, call.messages[:-1]]), (True, call.messages[-1:])):
            if (splitter := self._splitters.get((call.address.node, is_last))) is None:
                splitter = self._splitters[call.address.node, is_last] = texts.Splitter(self._texts.__setitem__)
            parts.append(splitter.split(to_json(part)))
        return pack(to_json(parts))


def reserve_block(connection: sqlite3.Connection) -> int:
    number = connection.execute("insert into blocks default values").lastrowid
    connection.execute("delete from blocks")  # SQLite remembers the highest.
    assert number is not None
    return number


def _move(connection: sqlite3.Connection, old: Stored, slot: Slot, conflict: str) -> None:
    key, place, node = slot.stored
    connection.execute(
        f"update or {conflict} replies set place = ?, node = ? "
        "where key = ? and place = ? and node = ? and exchange = ?",
        (place, node, key, old.place, old.node, old.exchange),
    )


def filled_in(store: Store, calls: Sequence[tuple[Call, int]]) -> list[Call]:
    """Calls with their texts. With each comes how many of its exchange's messages it sent."""

    @lru_cache(maxsize=64)
    def text_of(digest: str) -> str:
        return unpack(store.read("select text from texts where digest = ?", (digest,))[0][0])

    @lru_cache(maxsize=64)
    def parsed(pieces: str) -> Any:
        return json.loads(texts.join(json.loads(pieces), text_of))

    query = "select id, request, reply from exchanges where id in (select value from json_each(?))"
    found = {id: parts for id, *parts in store.read(query, (to_json([call.exchange for call, _ in calls]),))}
    whole = []
    try:
        for call, sent in calls:
            request, reply = (json.loads(unpack(part)) for part in found[call.exchange])
            (settings, earlier), last = (parsed(to_json(part)) for part in request)
            messages = [*earlier, *last][:sent]
            said = {"reply": reply[0], "tool_calls": reply[3], "logprobs": reply[9] if len(reply) > 9 else None}
            whole.append(call._replace(messages=messages, settings=settings, **said))
    except (LookupError, TypeError, ValueError, zlib.error) as error:
        raise store.damaged(f"a request cannot be read: {error!r}") from error
    return whole


def drop_unused(connection: sqlite3.Connection, used: Collection[int]) -> None:
    """Delete the exchanges that are neither reusable nor among `used`, and the texts that only they needed."""
    connection.execute(
        "delete from exchanges where id not in (select exchange from replies union select value from json_each(?))",
        (to_json(list(used)),),
    )
    requests = connection.execute("select request from exchanges where request is not null")
    needed = {digest for (data,) in requests for part in json.loads(unpack(data)) for digest in texts.digests_in(part)}
    connection.execute("delete from texts where digest not in (select value from json_each(?))", (to_json([*needed]),))
