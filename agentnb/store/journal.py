"""One run's log in the store: its events are appended in batches, and replayed to open the run again."""

from __future__ import annotations

import json
import sqlite3
import threading
import time
import zlib
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

from filelock import Timeout

from agentnb.base.errors import StoreError
from agentnb.base.garbage import collecting_rarely
from agentnb.record.events import Call, Changed, Event, PutRow, ToolCall
from agentnb.record.recorder import Recorder
from agentnb.record.results import RunStatus
from agentnb.store import exchanges
from agentnb.store.database import Store, pack, unpack
from agentnb.store.events import EventCodec, to_json
from agentnb.store.tables import TableFiles
from agentnb.store.writer import Batch, insert
from agentnb.values import codec
from agentnb.values.types import SCALARS

_parse = json.JSONDecoder().raw_decode
_CHUNK_CHARACTERS = 64_000
_CHUNKS_KEPT = 64
_FIGURES_SECONDS = 0.5
_MOST_LIGHT, _LIGHT_CHARACTERS = 20_000, 400
_DAMAGE = (zlib.error, ValueError, LookupError, TypeError)


class Journal:
    """The log of `record`. It can be added to between `claim` and `release`."""

    def __init__(self, store: Store, id: str, graph: str, created: float) -> None:
        self.record = Recorder(id, graph, created, self)
        self.on_error: Callable[[StoreError], None] = lambda error: None
        self._store, self._owner = store, store.lock(id)
        self._tables = TableFiles(store, id)
        self.codec = EventCodec(self._tables, self._warn_of_loss)
        self._lock = threading.Lock()
        self._committed = 0
        self._figures_due = 0.0
        self._tail: list[Event] = []
        """The events after the `_committed` first."""
        self._definition: Callable[[], dict[str, Any]] | None = None
        self._held: dict[int, Event] = {}
        """Rows and tool calls with a value that the store would not give back as it is, such as a connection."""
        self._light: dict[int, Event] = {}
        """Committed rows with a small value that cannot change, which spare a map's result the reading back."""
        self._chunks: OrderedDict[int, list[str]] = OrderedDict()

    # Owning.

    def claim(self, patience: float = 0.2) -> None:
        """Become the one that changes this run, and learn what other processes did to it."""
        if self._owner.is_locked:
            return
        try:
            with self._store.explaining():
                self._owner.acquire(timeout=patience)
        except StoreError as error:
            if isinstance(error.__cause__, Timeout):
                raise StoreError(
                    f"Run {self.record.id} is being run elsewhere. Wait for it to end there, or stop it there."
                ) from None
            raise
        try:
            if self._tail:  # Left by a full disk.
                self.flush()
            if self._committed:
                if not self._store.read("select 1 from runs where id = ?", (self.record.id,)):
                    raise StoreError(f"Run {self.record.id} was pruned from the store. Start a new run.")
                self.catch_up()
        except StoreError:
            self._owner.release()
            raise

    def release(self) -> None:
        try:
            self.flush()
        finally:
            self._owner.release(force=True)
            with self._lock:
                self._light.clear()

    @property
    def is_claimed(self) -> bool:
        return self._owner.is_locked

    def flush(self) -> None:
        """Return once the store has it all, and the warnings that storing it gave."""
        while self._tail:
            self._store.writer.flush().result()

    def define(self, definition: Callable[[], dict[str, Any]]) -> None:
        """Store the workflow that the run follows from now on. It is made when it is written."""
        with self.record.lock, self._store.writer.lock:
            self._definition = definition
            self.record.change()

    # As the record's log.

    def append(self, event: Event) -> int:
        with self._lock:
            self._tail.append(event)
            number = self._committed + len(self._tail)
        self._store.writer.soon(self)
        return number

    def read(self, numbers: Sequence[int]) -> list[Any]:
        found, calls = self._at_hand(numbers), dict[int, tuple[Call, int]]()
        with self._reading():
            for place, data in self._stored(numbers, found):
                found[place] = event = self.codec.decode(data)
                if type(event) is Call and event.exchange:
                    calls[place] = event, data[2]
        for place, call in zip(
            calls, exchanges.filled_in(self._store, [*calls.values()]) if calls else (), strict=True
        ):
            found[place] = call
        return found

    def values(self, numbers: Sequence[int]) -> list[Any]:
        found = self._at_hand(numbers)
        values = [event and event.result.value for event in found]
        with self._reading():
            for place, data in self._stored(numbers, found):
                values[place] = self.codec.value_of_row(data)
        return values

    def _at_hand(self, numbers: Sequence[int]) -> list[Any]:
        with self._lock:
            committed, light, held = self._committed, self._light.get, self._held.get
            return [self._tail[n - committed - 1] if n > committed else light(n) or held(n) for n in numbers]

    def _stored(self, numbers: Sequence[int], at_hand: list[Any]) -> Iterator[tuple[int, list[Any]]]:
        """The others, as JSON data, each with its place among `numbers`."""
        first, lines = 0, list[str]()
        for place, number in enumerate(numbers):
            if at_hand[place] is None:
                if not first <= number < first + len(lines):
                    first, lines = self._chunk_with(number)
                yield place, _parse(lines[number - first])[0]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise self._store.damaged(f"run {self.record.id}: {error!r}") from error

    def _chunk_with(self, number: int) -> tuple[int, list[str]]:
        with self._lock:
            for first in reversed(self._chunks):
                if first <= number < first + len(self._chunks[first]):
                    return first, self._chunks[first]
        query = "select first, lines from events where run = ? and first <= ? order by first desc limit 1"
        if not (found := self._store.read(query, (self.record.id, number))):
            raise StoreError(f"Run {self.record.id} was pruned from the store, with its rows and calls.")
        first, lines = found[0][0], unpack(found[0][1]).split("\n")
        with self._lock:
            self._keep_chunk(first, lines)
        return first, lines

    def _keep_chunk(self, first: int, lines: list[str]) -> None:
        self._chunks[first] = lines
        if len(self._chunks) > _CHUNKS_KEPT:
            self._chunks.popitem(last=False)

    def catch_up(self) -> None:
        """Apply the stored events that the record has not seen."""
        record = self.record
        with self._reading():
            for first, data in stored_events(self._store, record.id, self._committed):
                if first != self._committed + 1:
                    raise ValueError(f"events {self._committed + 1} to {first - 1} are missing")
                with record.lock:
                    self._committed += len(data)
                    for number, each in enumerate(data, first):
                        record.apply(number, self.codec.decode(each, values=False))
        if record.status is RunStatus.RUNNING and (self._owner.is_locked or not self._store.is_held(record.id)):
            record.apply(
                0, Changed({"status": RunStatus.STOPPED, "reason": "Its process ended in mid-run.", "since": None})
            )

    # As a backlog of the writer.

    def __len__(self) -> int:
        return len(self._tail)

    def __bool__(self) -> bool:
        return True

    @collecting_rarely()
    def batch(self, count: int) -> Batch:
        record, events, start, define = self.record, self._tail[:count], self._committed + 1, self._definition
        written = list(map(self.codec.line, events))
        chunks = dict(_in_chunks(start, written))
        packed = [(record.id, first, pack("\n".join(lines))) for first, lines in chunks.items()]
        light, held = dict[int, Event](), dict[int, Event]()
        for number, (event, line) in enumerate(zip(events, written, strict=True), start):
            if type(event) is PutRow and type(event.result.value) in SCALARS:
                if len(line) < _LIGHT_CHARACTERS:
                    light[number] = event
            elif not _comes_back(event):
                held[number] = event
        statuses = [each.fields["status"].value for each in events if type(each) is Changed and "status" in each.fields]
        definition = to_json(define()) if define else ""
        figures = self._figures() if statuses or time.monotonic() > self._figures_due else None

        def write(connection: sqlite3.Connection) -> None:
            if definition:
                self._write_definition(connection, definition)
            self._tables.write(connection)
            insert(connection, "into events", packed)
            if statuses:
                connection.execute("update runs set status = ? where id = ?", (statuses[-1], record.id))
            if figures:
                update = "update runs set sample = ?, rows_failed = ?, spent = ?, seconds = ? where id = ?"
                connection.execute(update, (*figures, record.id))

        def committed() -> None:
            self._tables.written()
            with self._store.writer.lock:
                self._definition = None if self._definition is define else self._definition
            with self._lock:
                self._held |= held
                if len(self._light) < _MOST_LIGHT:
                    self._light |= light
                self._committed += count
                del self._tail[:count]
                for first, lines in chunks.items():
                    self._keep_chunk(first, lines)

        return Batch(write, committed)

    def _figures(self) -> tuple[Any, ...]:
        """For the list of runs. They are written now and then on the way, so that a killed run has them too."""
        record, self._figures_due = self.record, time.monotonic() + _FIGURES_SECONDS
        seconds = record.seconds + (time.time() - since if (since := record.since) else 0)
        return record.options.get("sample"), record.rows_failed, record.totals().spent, seconds

    def failed(self, error: StoreError) -> None:
        self.on_error(error)

    def _write_definition(self, connection: sqlite3.Connection, text: str) -> None:
        record, digest = self.record, codec.digest_text(text)
        connection.execute("insert or ignore into definitions values (?, ?)", (digest, zlib.compress(text.encode(), 1)))
        connection.execute(
            "insert into runs (id, graph, created, status, definition) values (?, ?, ?, ?, ?) "
            "on conflict do update set definition = excluded.definition",
            (record.id, record.graph, record.created, record.status.value, digest),
        )

    def _warn_of_loss(self, name: str, kind: str) -> None:
        self.record.warn(
            f"The value of {name!r} holds a {kind}, which cannot be stored. "
            "The run goes on; after a restart, a resume makes that value again."
        )


def stored_events(store: Store, run: str, after: int = 0) -> Iterator[tuple[int, list[Any]]]:
    """Each chunk's events as JSON data, with the number of the first."""
    query = "select first, lines from events where run = ? and first > ? order by first limit 256"
    while found := store.read(query, (run, after)):
        for after, data in found:
            yield after, json.loads(f"[{unpack(data).replace(chr(10), ',')}]")


def _in_chunks(first: int, lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    """A chunk is what has to be unpacked to read one event."""
    start, ends = 0, list(accumulate(map(len, lines), initial=0))
    while start < len(lines):
        end = bisect_left(ends, ends[start] + _CHUNK_CHARACTERS)
        yield first + start, lines[start:end]
        start = end


def _comes_back(event: Event) -> bool:
    try:
        if type(event) is PutRow:
            return codec.comes_back(event.result.value)
        return type(event) is not ToolCall or codec.comes_back([event.arguments, event.result, event.asked])
    except RecursionError:
        return False
