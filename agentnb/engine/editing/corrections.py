"""`set`, `rerun` and `retry`, and making again what the store could not keep."""

from __future__ import annotations

import time
from typing import Any

from agentnb.base.errors import GraphError, NodeError
from agentnb.engine.editing import invalidation
from agentnb.engine.editing.answers import Answers
from agentnb.engine.rows import layout
from agentnb.engine.rows.addresses import Locator, Position, as_tuple
from agentnb.engine.rows.questions import questions_at
from agentnb.engine.state.execution import afresh_key
from agentnb.engine.state.scope import published
from agentnb.engine.state.session import RunState
from agentnb.record.events import Kept, Put, PutRow, Reopened
from agentnb.record.results import PENDING, SETTLED, TOP, Address, Derived, Lost, NodeStatus, Result
from agentnb.record.rows import Rows
from agentnb.spec.node import Node
from agentnb.store.effects import Effect
from agentnb.values.codec import Unstorable
from agentnb.values.identity import content_of
from agentnb.values.types import isolate


def filled_in(locator: Locator, path: str, row: Position, value: Any, node: Node | None = None) -> Any:
    """A correction may name only the outputs that were wrong, and need not name the only one."""
    node = node or locator.plan.find(path)[1]
    if not (names := node.output_names) or node.gate:
        return value
    if not isinstance(value, dict):
        return {names[0]: value} if len(names) == 1 else value
    record = locator.record
    for address in locator.latest(path, row) if value.keys() < {*names} else ():
        result = record.at(locator.address_of(address, row)) if record.rows(address) else record.get(address)
        if result and result.status is NodeStatus.COMPLETED and isinstance(result.value, dict):
            return result.value | value
    return value


class Corrections:
    """Of a run that is at rest, and held by the caller."""

    def __init__(self, run: RunState) -> None:
        self._run, self._record = run, run.record
        self._locator = Locator(run.plan, run.record, run.options)

    def set(self, path: str, value: Any, row: Position) -> None:
        record, (plan, node) = self._record, self._run.plan.find(path)
        address = self._only_address(path, row)
        position, rows = self._locator.own_row(address, row), record.rows(address)
        try:
            is_whole_map = node.for_each and position is None
            value = isolate(value if is_whole_map else node.checked(filled_in(self._locator, path, row, value)))
            for name in node.output_mapping.values() if position is None else ():
                published(node, name, value)
        except (ValueError, NodeError) as error:
            raise GraphError(f"That is not a value of {path!r}: {error}") from None
        if rows:
            self._settle_doubts(
                record.row_results(rows, rows.noted() if position is None else [position]), value, position is not None
            )
        else:
            self._settle_doubts([record.get(address)], value, True)
        result = Result(NodeStatus.COMPLETED, value, started=time.time(), origin="set")
        with record.lock:
            if rows and position is not None:
                return self._set_row(node, rows, position, result)
            invalidation.forget(plan, record, address)
            invalidation.reopen_around(self._locator, record, address, on_purpose=True)
            is_its_turn = self._locator.scope_at(path, address, inputs=False)[1]
            record.emit(Put(address, result if is_its_turn else result._replace(details={"early": True})))

    def _set_row(self, node: Node, rows: Rows, position: int, result: Result) -> None:
        record, address, id = self._record, rows.mapped.address, rows.ids[position]
        basis = rows.entry(position).basis or content_of(self._locator.items_at([address.row(id)])[0])
        if inner := self._run.plan.find(address.node)[0].inner.get(node.name):
            invalidation.forget_inside(inner, record, address.row(id), clear=True)
        before = record.get(address)
        details = before.details if before and before.status is NodeStatus.COMPLETED else None  # Such as its audit.
        invalidation.reopen_row(record, rows, id, result._replace(basis=basis))
        invalidation.reopen(record, address)
        invalidation.reopen_around(self._locator, record, address, on_purpose=True)
        counts = rows.counts()
        if counts.keys() <= {*SETTLED, NodeStatus.FAILED} and node.goes_on_after(counts[NodeStatus.FAILED], len(rows)):
            record.emit(Put(address, Result(NodeStatus.COMPLETED, Derived.FROM_ROWS, "", time.time(), details=details)))

    def _settle_doubts(self, results: list[Result | None], value: Any, is_their_value: bool) -> None:
        """A person gave `value` in place of these results. The side effects that they left in doubt count as done."""
        store, run = self._run.store, self._record.id
        for result in filter(None, results):
            for effect in (Effect(store, key, run) for key in result.detail("in_doubt", ())):
                if (entry := effect.entry()) and not entry.ended:
                    try:
                        store.commit(effect.ending(value if is_their_value else None))
                    except Unstorable:
                        store.commit(effect.ending())

    def _only_address(self, path: str, row: Position) -> Address:
        """The pass that is to come, if the node is ready for one; else its last, or else its first."""
        locator, positions = self._locator, as_tuple(row)
        (maps, loops), found = locator.depth(path), locator.latest(path, row)
        if len(positions) < maps:
            raise GraphError(f"Node {path!r} runs once for each row of its subgraph. Say which, with row=.")
        if "." not in path and all(result.status in SETTLED for result in found.values()):
            scope, ready = locator.scope_at(path, None)
            if ready:
                return scope.address(path)
        if found:
            return next(iter(found))
        ids = [self._begun_row(level, positions[: at + 1]) for at, level in enumerate(locator.levels(path)[:maps])]
        return Address(path, tuple(ids), (1,) * loops)

    def _begun_row(self, path: str, positions: tuple[int, ...]) -> str:
        """The identity of a subgraph's row, in which a value is set before that row has run."""
        locator, record, node = self._locator, self._record, self._run.plan.find(path)[1]
        scope, ready = locator.scope_at(path, next(iter(locator.latest(path, positions)), None), positions)
        if not record.rows(address := scope.address(node.name)) and ready:
            record.emit(layout.lay_out(scope, node, address, scope.values_for(node.name), self._run.options, {})[0])
        position, rows = locator.own_row(address, positions), record.rows(address)
        assert rows is not None and position is not None
        if not rows.numbers[position]:
            id, basis = rows.ids[position], content_of(locator.items(scope, node).each[position])
            if rows.last_entry(id).basis == basis:
                record.emit(Kept(address, id))
            else:
                invalidation.forget_inside(scope.plan.inner[node.name], record, address.row(id), clear=True)
                record.emit(PutRow(address, id, PENDING._replace(basis=basis)))
        return rows.ids[position]

    def rerun(self, path: str, row: Position) -> None:
        record, locator, plan = self._record, self._locator, self._run.plan.find(path)[0]
        answers = Answers(self._run)
        # Or a new run would go on with the answer that is to be given again.
        if answered := questions_at(locator, path, as_tuple(row), (NodeStatus.PENDING, NodeStatus.COMPLETED)):
            answers.store(answered, None)
        with record.lock:
            self._run.before_redoing("rerun")
            places = {address: locator.address_of(address, row) for address in locator.latest(path, row)}
            for address, place in places.items():
                if place == address:
                    invalidation.forget(plan, record, address, clear=True)
                else:
                    record.emit(Reopened(address, place.rows[-1], keep=False))
                    invalidation.reopen(record, address)
                invalidation.reopen_around(locator, record, address, on_purpose=True)
            depth = len(as_tuple(row))
            rows = {place.rows[:depth] for place in places.values()} if depth else {()}
            record.change(afresh={afresh_key(path, each): time.time() for each in rows})

    def retry(self, path: str) -> None:
        """Make a node that completed with gaps try its failed rows again."""
        record = self._record
        with record.lock:
            for address in self._locator.latest(path):
                if (rows := record.rows(address)) and (failed := list(rows.having(NodeStatus.FAILED))):
                    for position in failed:
                        invalidation.reopen_row(record, rows, rows.ids[position])
                    invalidation.reopen(record, address)
                    invalidation.reopen_around(self._locator, record, address, on_purpose=False)

    def remake_lost(self) -> None:
        """Reopen what the store could not keep. What followed from it was made from the real value, and stays."""
        record = self._record
        for path, _, _ in self._run.plan.walk():
            for address in list(record.addresses(path)):
                rows, result = record.rows(address), record.get(address)
                if record.lost_in(rows) if rows else result and isinstance(result.value, Lost):
                    invalidation.reopen(record, address)
                    for _, within in self._locator.enclosing(address):
                        if within != TOP:
                            invalidation.reopen(record, invalidation.reopen_holder(record, within, alone=True))
