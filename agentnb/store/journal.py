"""One run's events, appended to the store in batches and replayed to open the run again."""

from __future__ import annotations

import json
import threading
import zlib
from collections import deque
from collections.abc import Callable
from typing import Any

from filelock import FileLock, Timeout

from agentnb.spec.codec import digest_text
from agentnb.spec.errors import StoreError
from agentnb.spec.record import Changed, Event, NodeStatus, Put, Record, RunStatus
from agentnb.spec.secrets import redact
from agentnb.store.database import Store
from agentnb.store.events import EventCodec
from agentnb.store.shelf import ParquetShelf

FLUSH_SECONDS = 0.08
_to_json = json.JSONEncoder(separators=(",", ":"), default=str, check_circular=False).encode


def run_lock(store: Store, run: str) -> FileLock:
    """Held while a process changes the run. The system releases it when that process dies."""
    assert store.home is not None
    return FileLock(store.home / "locks" / f"{run}.lock", timeout=0, thread_local=False)


def is_held(store: Store, run: str) -> bool:
    try:
        with run_lock(store, run):
            return False
    except Timeout:
        return True


class Journal:
    """Records every change of `record` between `claim` and `release`."""

    def __init__(self, store: Store, record: Record) -> None:
        self._store, self._record = store, record
        self._codec = EventCodec(ParquetShelf(store, record.id), self._warn_of_loss)
        self._owner = run_lock(store, record.id)
        self._queue: deque[Event] = deque()
        self._unwritten: list[Event] = []
        self._writing = threading.Lock()
        self._released = threading.Event()
        self._sequence = 0
        self._stop_listening: Callable[[], None] | None = None

    def claim(self) -> None:
        """Become the one writer of this run, and learn what other processes did to it."""
        if self._stop_listening:
            return
        try:
            with self._store.explaining():
                self._owner.acquire(timeout=0.2)
        except StoreError as error:
            if isinstance(error.__cause__, Timeout):
                raise StoreError(
                    f"Run {self._record.id} is being run elsewhere. Wait for it to end there, or stop it there."
                ) from None
            raise
        try:
            if self._sequence and not self._store.execute("select 1 from runs where id = ?", (self._record.id,)):
                raise StoreError(f"Run {self._record.id} was pruned from the store. Start a new run.")
            self.catch_up()
        except StoreError:
            self._owner.release()
            raise
        self._stop_listening = self._record.listen(self._note)

    def release(self) -> None:
        self._released.set()
        try:
            self.flush()
        finally:
            if self._stop_listening:
                self._stop_listening()
                self._stop_listening = None
                self._owner.release()

    def define(self, definition: dict[str, Any]) -> None:
        """Store the workflow that the run follows from now on."""
        record, text = self._record, redact(_to_json(definition))
        digest = digest_text(text)
        with self._store.transaction():
            self._store.execute(
                "insert or ignore into definitions values (?, ?)", (digest, zlib.compress(text.encode(), 1))
            )
            self._store.execute(
                "insert into runs values (?, ?, ?, ?, ?) on conflict do update set definition = excluded.definition",
                (record.id, record.graph, record.created, record.status.value, digest),
            )

    def keep_flushing(self, on_error: Callable[[StoreError], None]) -> None:
        """Flush in the background until `release`."""
        released = self._released = threading.Event()

        def flush_until_released() -> None:
            while not released.wait(FLUSH_SECONDS):
                try:
                    self.flush()
                except StoreError as error:
                    return on_error(error)

        threading.Thread(target=flush_until_released, name="agentnb-journal", daemon=True).start()

    def _note(self, event: Event) -> None:
        if type(event) is not Put or event.result is None or event.result.status is not NodeStatus.RUNNING:
            self._queue.append(event)

    def flush(self) -> None:
        with self._writing:
            # What a failed write leaves here goes out with the next one.
            events = self._unwritten
            events += (self._queue.popleft() for _ in range(len(self._queue)))
            if not events:
                return
            data = zlib.compress(redact(self._text_of(events)).encode(), 1)
            statuses = [each.fields["status"] for each in events if type(each) is Changed and "status" in each.fields]
            with self._store.transaction():
                ((sequence,),) = self._store.execute(
                    "insert into journal (run, events) values (?, ?) returning sequence", (self._record.id, data)
                )
                if statuses:
                    self._store.execute(
                        "update runs set status = ? where id = ?", (statuses[-1].value, self._record.id)
                    )
            self._sequence, self._unwritten = sequence, []

    def _text_of(self, events: list[Event]) -> str:
        # A few at a time: thousands of lists alive at once would set off full garbage collections.
        parts = (list(map(self._codec.encode, events[at : at + 100])) for at in range(0, len(events), 100))
        return f"[{','.join(_to_json(part)[1:-1] for part in parts)}]"

    def catch_up(self) -> None:
        """Apply the stored events that `record` has not seen."""
        record = self._record
        batches = self._store.execute(
            "select sequence, events from journal where run = ? and sequence > ? order by sequence",
            (record.id, self._sequence),
        )
        try:
            for self._sequence, data in batches:
                for event in json.loads(zlib.decompress(data)):
                    record.emit(self._codec.decode(event))
        except (zlib.error, ValueError, KeyError) as error:
            raise self._store.damaged(f"run {record.id}: {error}") from error
        if record.status is RunStatus.RUNNING and (self._owner.is_locked or not is_held(self._store, record.id)):
            record.change(status=RunStatus.STOPPED, reason="Its process ended in mid-run.", since=None)

    def _warn_of_loss(self, name: str, kind: str) -> None:
        self._record.warn(
            f"The value of {name!r} holds a {kind}, which cannot be stored. "
            "The run goes on; after a restart, a resume makes that value again."
        )
