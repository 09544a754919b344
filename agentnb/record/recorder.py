"""The one way in which a record changes."""

from __future__ import annotations

from typing import Any

from agentnb.record.calls import CallIndex
from agentnb.record.effects import EffectTally
from agentnb.record.events import (
    Acted,
    Call,
    Changed,
    Cleared,
    Event,
    Kept,
    Mapped,
    Put,
    PutRow,
    Reopened,
    ToolCall,
    Warned,
)
from agentnb.record.record import Record
from agentnb.record.results import PENDING, Activity, Address
from agentnb.record.rows import Entry, Rows

_MERGED = ("answers", "afresh")
_NOTHING = Changed({})
_PAGE = 2048


class Recorder(Record):
    """The record, for the engine. What only looks at a run is given it as a `Record`."""

    def emit(self, event: Event) -> None:
        with self.lock:
            self.apply(self._log.append(event), event)

    def change(self, **fields: Any) -> None:
        self.emit(Changed(fields))

    def warn(self, message: str) -> None:
        if message not in self._warnings:
            self.emit(Warned(message))

    def bookmark(self) -> int:
        """The number that `as_of` takes for this moment."""
        with self.lock:
            return self._log.append(_NOTHING)

    def as_of(self, bookmark: int) -> Recorder:
        """The record as it was then, added up again from the log. It is only to be read."""
        earlier = Recorder(f"{self.id}@{bookmark}", self.graph, self.created, self._log)
        for first in range(1, bookmark, _PAGE):
            numbers = range(first, min(first + _PAGE, bookmark))
            for number, event in zip(numbers, self._log.read(numbers), strict=True):
                earlier.apply(number, event)
        return earlier

    def apply(self, number: int, event: Event) -> None:
        """Take in an event that the log already has."""
        if type(event) is PutRow:
            self._rows[event.address].put(event.row, Entry.of(number, event.result))
        elif type(event) is Put:
            address, result = event
            self._running.pop(address, None)
            self._results.setdefault(address[:2], {})[address.passes] = result
            if result is None and address in self._rows:
                self._rows[address].set_aside()
        elif isinstance(event, Call | ToolCall):
            indexes = self._calls if type(event) is Call else self._tool_calls
            if event.address.node not in indexes:
                indexes[event.address.node] = CallIndex()
            indexes[event.address.node].add(number, event)
        else:
            self._apply_other(event)
        for listener in self.listeners:
            listener(event)

    def _apply_other(self, event: Event) -> None:
        match event:
            case Kept(address, row):
                rows = self._rows[address]
                rows.put(row, rows.earlier[row])
            case Reopened(address, row, keep):
                self._rows[address].reopen(row, keep)
            case Mapped():
                old = self._drop_rows(event.address)
                earlier = old.every_entry() if old and old.mapped.shared == event.shared != "" else {}
                above = self._rows[event.above] if event.above else None
                self._rows[event.address] = rows = Rows(event, above, earlier)
                if above:
                    above.followers.append(rows)
                if event.numbered:
                    self.numbered[event.address] = rows.positions
                self._make_known(event.address)
            case Cleared(address):
                self._drop_rows(address)
            case Acted():
                self.effects.setdefault(event.address.node, EffectTally()).add(*event)
            case Warned(message):
                self._warnings[message] = None
            case Changed(fields):
                for name, value in fields.items():
                    if name in _MERGED:
                        getattr(self, name).update(value)
                    else:
                        setattr(self, name, value)

    def _drop_rows(self, address: Address) -> Rows | None:
        if old := self._rows.pop(address, None):
            old.set_aside()
            if old.above:
                old.above.followers.remove(old)
        return old

    def _make_known(self, address: Address) -> None:
        passes = self._results.setdefault(address[:2], {})
        passes[address.passes] = passes.get(address.passes) or PENDING

    # What is under way. Listeners hear of it, and the log does not.

    def begin(self, address: Address, activity: Activity) -> None:
        """Show a node as running, until its next `Put`."""
        self._make_known(address)
        self._running[address] = activity
        for listener in self.listeners:
            listener(Put(address, activity.so_far()))

    def stir(self) -> None:
        """Tell the listeners that an activity has something new to show."""
        for listener in self.listeners:
            listener(_NOTHING)
