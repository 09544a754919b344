"""The engine's side of `agentnb.spec.stages`."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

from agentnb.base import threads
from agentnb.base.errors import FatalError
from agentnb.base.signals import Halted, Waiting
from agentnb.engine.context import NodeContext
from agentnb.engine.lanes import Lanes
from agentnb.engine.outcomes import conclude
from agentnb.engine.state.execution import Execution
from agentnb.models.model import Model
from agentnb.record.events import Call, ToolCall
from agentnb.record.results import BY_A_PERSON, NodeStatus, Result
from agentnb.record.rows import Rows
from agentnb.spec.context import Context
from agentnb.spec.stages import Note, Staging, Work
from agentnb.store.memos import Memos
from agentnb.values.codec import digest_text
from agentnb.values.keys import RowId

_OPEN = (NodeStatus.PENDING, NodeStatus.WAITING)
Given = Mapping[int, Result]


class Map(Protocol):
    """What stages need of `for_each`."""

    def values_of(self, position: int) -> dict[str, Any] | None: ...

    def basis_of(self, values: dict[str, Any]) -> int: ...

    async def run_rows(self, positions: Iterable[int], given: Given | None = None) -> None: ...

    def check_failures(self) -> None: ...


@runtime_checkable
class Recording(Protocol):
    """A stand-in that knows how the stages went, so that a replay need not decide again."""

    def staged(self, map: Execution) -> tuple[Mapping[str, Any], Mapping[RowId, Result]]:
        """The details of the map, and the rows that were given their values."""


class Stages:
    def __init__(self, context: NodeContext, rows: Rows, map: Map) -> None:
        self._context, self._rows, self._map = context, rows, map
        self._session, self._record = context.session, context.session.record
        self.context: Context = context
        self.by_batch = self._session.options.batch

    async def follow(self, staging: Staging) -> None:
        try:
            if isinstance(recording := self._session.options.stand_in, Recording):
                await self._replay(*recording.staged(self._context))
            else:
                await staging(self)
        finally:
            self._context.reason = ""

    async def _replay(self, details: Mapping[str, Any], given: Mapping[RowId, Result]) -> None:
        self._context.note(**details)
        positions = self._rows.positions
        found = {positions[id]: result for id, result in given.items() if id in positions}
        await self._run({at: result for at, result in found.items() if self._has_content(at, result.basis)})

    def _has_content(self, position: int, basis: int) -> bool:
        return (values := self._map.values_of(position)) is not None and self._map.basis_of(values) == basis

    # Reading.

    def rows(self) -> Iterator[Context]:
        settled = self._record.each_row(self._rows, list(self._rows.having(NodeStatus.COMPLETED)))
        by_hand = {address.rows[-1] for address, result in settled if result.origin in BY_A_PERSON}
        for position, id in enumerate(self._rows.ids):
            if id not in by_hand and (values := self._map.values_of(position)):
                yield self._context.for_row(position, id, values, 0)

    def row(self, position: int) -> NodeContext:
        return self._context.for_row(position, self._rows.ids[position], self._map.values_of(position) or {}, 0)

    def _own_values(self, positions: Sequence[int]) -> list[Any]:
        record, address, others = self._record, self._context.address, set()
        if record.stood_in(address.node):
            calls = record.read(filter(record.stands, record.listed(address)))
            others = {call.address.rows[-1] for call in calls if not (call.is_own or call.error or call.purpose)}
        return [
            result.value if result and result.origin in ("", "reused") and self._rows.ids[at] not in others else None
            for at, result in zip(positions, record.row_results(self._rows, positions), strict=True)
        ]

    # Running.

    async def run(self, positions: Sequence[int]) -> list[Any]:
        await self._run(positions)
        return await threads.in_thread(self._own_values, positions)

    async def give(self, values: Mapping[int, Any], origin: str) -> None:
        await self._run({at: Result(NodeStatus.COMPLETED, value, origin=origin) for at, value in values.items()})

    async def _run(self, positions: Sequence[int] | Given) -> None:
        self.tell("")
        rows = self._rows
        todo = sorted(at for at in positions if rows.status(at) in _OPEN)
        await self._map.run_rows(todo, positions if isinstance(positions, Mapping) else None)
        waiting = [at for at in todo if rows.status(at) is NodeStatus.WAITING]
        if any(rows.status(at) is NodeStatus.PENDING for at in todo):
            raise Halted
        if waiting:
            raise self._waiting(len(waiting), self._record.result_of(rows.entry(waiting[0])))

    def _waiting(self, count: int, first: Result) -> Waiting:
        return Waiting(f"{count:,} of {len(self._rows):,} rows are in this stage, and each {first.reason}")

    async def aside(self, positions: Sequence[int], work: Work, model: Model, purpose: str) -> list[Any]:
        results = await self._beside(positions, work, lambda row: _WithAnotherModel(row, model, purpose))
        if waiting := [result for result in results if result.status is NodeStatus.WAITING]:
            raise self._waiting(len(waiting), waiting[0])
        return [result.value for result in results]

    async def paid_for(self, positions: Sequence[int]) -> list[bool]:
        async def is_paid(row: Context) -> bool:
            await row.node.run(row)
            return all(call.is_own for call in row.calls if isinstance(call, Call))

        return [bool(result.value) for result in await self._beside(positions, is_paid, _OnlyReusing)]

    async def _beside(
        self, positions: Sequence[int], work: Work, changed: Callable[[NodeContext], NodeContext]
    ) -> list[Result]:
        """Work for rows that leaves them as they are."""
        results: dict[int, Result] = {}
        fatal: list[str] = []

        async def run_row(position: int) -> bool:
            if self._session.paused or fatal:
                return False
            result = await conclude(row := changed(self.row(position)), work)
            if row.calls and type(call := row.calls[-1]) is Call and not (call.cached or call.retries or call.error):
                lanes.paid(row.started)
            fatal.extend([result.reason] if result.detail("fatal") else ())
            if result.status is not NodeStatus.PENDING:
                results[position] = Result(result.status, result.value, result.reason)
            return position in results

        async with await Lanes.of(self._context, run_row) as lanes:
            lanes.add(sorted(positions))
        if fatal:
            raise FatalError(fatal[0])
        if len(results) < len(positions):
            raise Halted
        return [results[position] for position in positions]

    def check(self) -> None:
        self._map.check_failures()

    def tell(self, doing: str) -> None:
        self._context.checkpoint()
        self._context.reason = doing
        self._record.stir()

    # Remembering.

    @cached_property
    def _subject(self) -> str:
        context, options = self._context, self._session.options
        model = options.model_of(context.scope.plan, context.node)
        parts = context.node.signature(context.workflow), self._rows.mapped.shared, context.address.passes, options.draw
        return digest_text(json.dumps([*parts, model and [model.endpoint, model.request()]], default=str))[:24]

    async def recall(self, keys: Sequence[str]) -> list[Note | None]:
        memos, since = Memos(self._session.store, "value"), self._context.fresh_since

        def find() -> list[Note | None]:
            return [(memo := memos.find(f"{self._subject} {key}", since)) and Note(*memo) for key in keys]

        return await threads.in_thread(find)

    async def keep(self, notes: Mapping[str, Any]) -> None:
        store, named = self._session.store, {f"{self._subject} {key}": value for key, value in notes.items()}
        await store.acommit(await threads.in_thread(Memos(store, "value").putting, named))


class _WithAnotherModel(NodeContext):
    def __init__(self, row: NodeContext, model: Model, purpose: str) -> None:
        vars(self).update(vars(row))
        self._model, self._purpose = model, purpose

    def model_for(self, named: Model | str | None) -> Model:
        return self._model

    def record_call(self, call: Call | ToolCall) -> None:
        super().record_call(call._replace(purpose=self._purpose) if isinstance(call, Call) else call)


class _OnlyReusing(NodeContext):
    may_ask = False

    def __init__(self, row: NodeContext) -> None:
        vars(self).update(vars(row), _host=None)

    def record_call(self, call: Call | ToolCall) -> None:
        """A reply that it reuses is counted when the row runs."""
        if isinstance(call, Call):
            self.calls += (call,)
        else:
            super().record_call(call)
