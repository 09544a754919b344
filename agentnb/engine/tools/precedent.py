"""A model that is asked afresh words its call afresh, which the ledger would take for another side effect.

So each execution whose model acts is noted by what it read. When one that reads the same asks for something else, only
a person can tell whether that is wanted.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Callable
from typing import Any, NamedTuple

from agentnb.engine.state.execution import Execution
from agentnb.record.events import ToolCall
from agentnb.spec.node import ITEM, PREPARED
from agentnb.spec.pins import fields_shown
from agentnb.store.effects import Effect
from agentnb.store.memos import Memos
from agentnb.values.codec import digest
from agentnb.values.identity import content_of


class _Note(NamedTuple):
    run: str
    place: str
    effects: dict[str, str]
    """By request, its key in the ledger."""
    looked_up: dict[str, int]
    """What its tools had told it, by call. That is part of what it read."""


class Precedent:
    """What was done by the first execution that read what this one has. With `alone`, only by this row in this run."""

    def __init__(self, execution: Execution, effect_at: Callable[[str], Effect], alone: bool) -> None:
        self._execution, self._effect_at = execution, effect_at
        self._memos = Memos(execution.session.store, "precedent")
        looked_up = {
            str(content_of([call.tool, call.arguments])): content_of(call.result)
            for call in reversed(execution.calls)
            if type(call) is ToolCall and not call.error
        }
        self._own = _Note(execution.record.id, digest(list(execution.address)), {}, looked_up)
        owner = f"{self._own.run}:{self._own.place}:" if alone else ""
        self._key = owner + digest([execution.record.graph, execution.address.node, _read(execution)])

    def is_broken_by(self, request: str) -> bool:
        note = self._find()
        if not note or request in note.effects or not (made := self._made(note)):
            return False
        # Within a run a twin acts for itself, and an agent may go on from all that it has done.
        return note.run != self._own.run or (self._is_own(note) and not made <= self._execution.turns.keys())

    async def note(self, request: str, key: str) -> None:
        def noted(within: sqlite3.Connection | None = None) -> _Note | None:
            note = self._find(within)
            if note and self._is_own(note):
                changed = self._own._replace(effects=note.effects | {request: key})
                return None if request in note.effects else changed
            return None if note and self._made(note, within) else self._own._replace(effects={request: key})

        def write(connection: sqlite3.Connection) -> None:
            if note := noted(connection):
                self._memos.putting({self._key: note._asdict()})(connection)

        if noted():
            await self._execution.session.store.acommit(write)

    def _find(self, within: sqlite3.Connection | None = None) -> _Note | None:
        memo = self._memos.find(self._key, self._execution.rerun_at, within)
        note, now = _Note(**memo.value) if memo else None, self._own.looked_up
        return note if note and all(now.get(call, told) == told for call, told in note.looked_up.items()) else None

    def _is_own(self, note: _Note) -> bool:
        return note[:2] == self._own[:2]

    def _made(self, note: _Note, within: sqlite3.Connection | None = None) -> set[str]:
        return {request for request, key in note.effects.items() if self._effect_at(key).entry(within)}


def _read(execution: Execution) -> int:
    node, plan, values = execution.node, execution.scope.plan, dict(execution.values)
    values.pop(PREPARED, None)
    for name in plan.reads[node.name].keys() - plan.shared[node.name] if node.for_each else ():
        values.pop(name, None)  # Of the table that it runs over, a row reads only itself.
    if isinstance(item := values.get(ITEM), dict):
        values[ITEM] = {field: item[field] for field in fields_shown(node, item)}
    known: dict[tuple[str, str], tuple[Any, int]] = execution.session.shared(Precedent, dict)
    hashes = {}
    for name, value in values.items():
        last = known.get(place := (execution.address.node, name))
        if not last or last[0] is not value:  # The rows of a map hash what they share once between them.
            last = known[place] = value, content_of(value)
        hashes[name] = last[1]
    # A node that reads nothing has its subject in its own text.
    return content_of(hashes or str(getattr(node, node.main)))
