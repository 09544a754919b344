"""`for_each`: lanes that take a node's open rows in order, and what the rows' outcomes mean for the node."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any

from agentnb.engine import saving
from agentnb.engine.context import Context
from agentnb.engine.frame import holds
from agentnb.engine.items import assemble, items_of
from agentnb.engine.outcomes import conclude, stays_on_worker
from agentnb.engine.signals import Halted, Skipped, Waiting
from agentnb.engine.threads import in_thread, on_engine, on_worker
from agentnb.models.pacing import Pace
from agentnb.spec.errors import FatalError, NodeError, StoreError
from agentnb.spec.node import ITEM, Node
from agentnb.spec.record import SETTLED, Mapped, NodeStatus, Put, Result, Rows

DEFAULT_CONCURRENCY = 8


class Mapping:
    """One mapped node at one address. `value` gives the value of one row."""

    def __init__(self, context: Context, value: Callable[[Context], Awaitable[Any]]) -> None:
        self._context, self._node, self._value = context, context.node, value
        self._above = self._rows_above()
        options, per_minute = context.drive.options, self._node.requests_per_minute
        offline = options.stand_in and options.model_of(context.frame.plan, self._node)
        self._pace = Pace(per_minute) if per_minute and not offline else None
        self._items: list[Any] = []
        self._doom: BaseException | None = None

    async def run(self) -> Any:
        context, node = self._context, self._node
        drive, address = context.drive, context.address
        source, self._items = await in_thread(
            items_of, node, context.values, None if address.rows else drive.options.sample
        )
        rows = drive.record.rows.get(address)
        if rows is None or len(rows.results) != len(self._items):
            drive.emit(context.frame, Mapped(address, source))
            rows = drive.record.rows[address]
        rows.source = source
        open_rows = [row for row, result in enumerate(rows.results) if not result or result.status not in SETTLED]
        lane, count = await self._lanes(iter(open_rows))
        await asyncio.gather(*(lane() for _ in range(min(count, len(open_rows)))))
        self._check(rows)
        return await in_thread(assemble, node, rows, context.warn)

    async def _lanes(self, todo: Iterator[int]) -> tuple[Callable[[], Awaitable[None]], int]:
        """How to start a lane over `todo`, and how many to start."""
        node, options = self._node, self._context.drive.options
        if options.cluster and node.portable:
            # These options are about single rows, which therefore must not queue behind each other.
            batches = not (node.concurrency or node.timeout or node.requests_per_minute)
            count = node.concurrency or await options.cluster.threads() * (2 if batches else 1)
            return partial(options.cluster.work_through, todo, self._row, batches), count
        lane, model = partial(self._lane, todo), options.model_of(self._context.frame.plan, node)
        of_model = model and (model.concurrency or (1 if model.is_local else None))
        count = node.concurrency or of_model or DEFAULT_CONCURRENCY
        return partial(on_worker, lane) if stays_on_worker(node, options) else lane, count

    async def _lane(self, todo: Iterator[int]) -> None:
        shares_loop = on_engine()
        for count, row in enumerate(todo, 1):
            if not await self._row(row):
                return
            if shares_loop and count % 64 == 0:
                await asyncio.sleep(0)  # Rows that never wait must not keep Stop from being heard.

    def _rows_above(self) -> tuple[Node, Rows] | None:
        """The mapped node that this one runs straight over, whose gaps it keeps."""
        frame, node = self._context.frame, self._node
        read = frame.plan.reads[node.name].get(node.for_each or "")
        if node.join == "any" or node.group_by or not read or not (found := frame.writer_of(read.name)):
            return None
        rows = self._context.drive.record.rows.get(found[1].address)
        return (frame.plan.nodes[found[0]], rows) if rows else None

    async def _row(self, row: int) -> bool:
        """Run one row. False if the run is halting."""
        parent = self._context
        drive, address = parent.drive, parent.address
        while self._pace and (delay := self._pace.delay()) and not drive.paused:
            await drive.sleep(delay)
        if drive.paused or self._doom or parent.frame.abandoned:
            return False
        result, values = Result(NodeStatus.RUNNING, started=time.time()), parent.values | {ITEM: self._items[row]}
        context = Context(drive, parent.frame, self._node, address.row(row), values, result, row)
        drive.emit(parent.frame, put := Put(address, row, result))
        if isinstance(failure := await conclude(context, self._row_value), FatalError | StoreError):
            self._doom = self._doom or failure
        drive.emit(parent.frame, put)
        return result.status is not NodeStatus.PENDING

    async def _row_value(self, context: Context) -> Any:
        node, above = self._node, self._above
        if above and (gap := _gap(above[0], above[1].results[context.address.rows[-1]], node)):
            raise Skipped(gap)
        if node.when and node.when_is_for_rows and not holds(node.when, context.values):
            raise Skipped(f"its condition is false: {node.when}")
        value = await self._value(context)
        if node.saves_each_row:
            await saving.save(context, value)
        return value

    def _check(self, rows: Rows) -> None:
        counts = rows.counts()
        if self._doom:
            raise FatalError(str(self._doom))
        if counts[NodeStatus.PENDING]:
            raise Halted
        if waiting := counts[NodeStatus.WAITING]:
            row, first = rows.first(NodeStatus.WAITING)
            raise Waiting(f"{waiting:,} of {len(rows.results):,} rows wait. Row {row}: {first.reason}")
        if (failed := counts[NodeStatus.FAILED]) and self._node.on_error == "fail":
            row, first = rows.first(NodeStatus.FAILED)
            if traceback := first.detail("traceback"):
                self._context.note(traceback=traceback)
            raise NodeError(f"{failed:,} of {len(rows.results):,} rows failed. Row {row}: {first.reason}")


def _gap(source: Node, result: Result | None, reader: Node) -> str | None:
    """Why a row has nothing to pass on."""
    if result is None or result.status is not NodeStatus.COMPLETED:
        return f"its row {'failed' if result and result.status == 'failed' else 'was skipped'} in {source.name!r}"
    if source.gate and not source.lets_through(result.value) and "approved" not in (reader.when or ""):
        return f"its row was rejected in {source.name!r}"
    return None
