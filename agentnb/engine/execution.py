"""Running one node: its rows, and for each its pin, cache, timeout, retries and outcome."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from agentnb.engine import saving, tagging, threads
from agentnb.engine.capture import describe, printing_to
from agentnb.engine.context import Context, current, files_unchanged
from agentnb.engine.frame import holds, published
from agentnb.engine.items import assemble, items_of
from agentnb.engine.signals import Halted, Skipped, Waiting
from agentnb.engine.threads import in_thread, on_worker
from agentnb.models.pacing import Pace
from agentnb.spec.codec import Unstorable, digest
from agentnb.spec.errors import FatalError, NodeError, StoreError
from agentnb.spec.node import ITEM, Node
from agentnb.spec.pins import Pins
from agentnb.spec.record import SETTLED, Mapped, NodeStatus, Put, Result, Rows
from agentnb.spec.values import SKIPPED

DEFAULT_CONCURRENCY = 8


def stays_on_worker(node: Node) -> bool:
    """Whether one execution of `node` needs no event loop."""
    return node.blocking and not (node.timeout or node.retries or node.requests_per_minute or node.saves_to_memory)


async def conclude(context: Context, work: Callable[[], Awaitable[Any]]) -> BaseException | None:
    """Do `work` and write its outcome into `context.result`. Returns the error, if it failed."""
    result, failure = context.result, None
    tokens = current.set(context), printing_to.set(result)
    try:
        value, status, reason = await work(), NodeStatus.COMPLETED, ""
    except Halted:
        value, status, reason = None, NodeStatus.PENDING, ""
    except Skipped as skipped:
        value, status, reason = None, NodeStatus.SKIPPED, str(skipped)
    except Waiting as waiting:
        value, status, reason = None, NodeStatus.WAITING, str(waiting)
    except BaseException as error:
        if threads.is_cancellation(error):
            raise
        reason, traceback = describe(failure := error)
        value, status = None, NodeStatus.FAILED
        if traceback:
            result.note(traceback=traceback)
    finally:
        current.reset(tokens[0])
        printing_to.reset(tokens[1])
    result.value, result.reason, result.seconds = value, reason, time.time() - result.started
    result.status = status
    return failure


class Execution:
    """One node at one address."""

    def __init__(self, context: Context) -> None:
        self._context, self._node = context, context.node
        pins = context.workflow.pins.get(self._node.name)
        self._pins = Pins(pins) if pins else None
        self._memo_key: str | None = None
        self._doom: BaseException | None = None

    async def run(self) -> Any:
        context, node = self._context, self._node
        context.frame.begin(node.name)
        values = context.frame.values_for(node.name)
        if context.workflow.tags:
            values |= await tagging.contents(context)
        context.values = node.prepare(values)
        if node.cache and node.named_model(context.workflow) is False:
            self._memo_key = await in_thread(self._shared_key)
        value = await (self._map() if node.for_each else self._value(context))
        for name in node.output_mapping.values():
            published(node, name, value)
        if node.save_to and not node.saves_each_row:
            await saving.save(context, value)
        return value

    # One value.

    async def _value(self, context: Context) -> Any:
        if self._pins and (pin := self._pins.find(context.values)):
            context.result.origin = "pinned"
            return pin.value
        return await (self._remembered(context) if self._memo_key else self._try(context))

    async def _try(self, context: Context) -> Any:
        node = self._node
        for retry in range(node.retries):
            try:
                return await self._once(context)
            except (FatalError, StoreError):
                raise
            except Exception as error:
                context.note(retries=[*context.result.detail("retries", ()), reason := describe(error)[0]])
                await context.drive.wait_to_retry(context, min(0.1 * 2**retry, 10) * random.uniform(0.5, 1), reason)
                context.turns.clear()
        return await (self._once(context) if node.timeout else node.run(context))

    async def _once(self, context: Context) -> Any:
        try:
            async with asyncio.timeout(self._node.timeout) as limit:
                return await self._node.run(context)
        except TimeoutError:
            if limit.expired():
                raise NodeError(f"It timed out: no result within its timeout of {self._node.timeout:g} s.") from None
            raise

    def _shared_key(self) -> str | None:
        """What `cache=True` keys on, apart from the row."""
        context, node = self._context, self._node
        own = {read.name for read in node.reads()} | set(node.input_mapping.values())
        # The table that is mapped over counts row by row.
        shared = {name: value for name, value in context.values.items() if name != node.for_each or name in own}
        inner = sorted(
            each for step, each in context.drive.signatures.items() if step.startswith(context.address.node + ".")
        )
        workflow = context.workflow
        parts = [node.signature(workflow), node.outside_values(workflow), inner, str(workflow.path(""))]
        return self._digest([parts, {name: None if value is SKIPPED else value for name, value in shared.items()}])

    def _digest(self, value: Any) -> str | None:
        try:
            return digest(value)
        except Unstorable as error:
            self._context.warn(f"Node {self._node.name!r} is not cached: it reads a {error}, which cannot be compared.")
            return None

    async def _remembered(self, context: Context) -> Any:
        node, drive = self._node, context.drive
        if not (key := self._digest([self._memo_key, context.values.get(ITEM)])):
            return await self._try(context)
        memo = await in_thread(drive.memos.find, "value", key, max(context.since, time.time() - node.cache_seconds))
        if memo and files_unchanged(memo.value["files"]):
            context.result.origin = "cached"
            context.note(files=memo.value["files"])
            return memo.value["value"]
        value = await self._try(context)
        if not drive.options.stand_in and not (drive.options.preview and node.has_effects(context.workflow)):
            try:
                await in_thread(
                    drive.memos.put, "value", key, {"value": value, "files": context.result.detail("files", {})}
                )
            except Unstorable as error:
                context.warn(f"Node {node.name!r} is not cached: it gives a {error}, which cannot be stored.")
        return value

    # Rows.

    async def _map(self) -> Any:
        context, node = self._context, self._node
        drive, address = context.drive, context.address
        items = await in_thread(items_of, node, context.values, None if address.rows else drive.options.sample)
        rows = drive.record.rows.get(address)
        if rows is None or len(rows.results) != len(items.each):
            drive.emit(Mapped(address, items.source))
            rows = drive.record.rows[address]
        rows.source = items.source
        open_rows = [row for row, result in enumerate(rows.results) if not result or result.status not in SETTLED]
        todo, above = iter(open_rows), self._rows_above()
        pace = Pace(node.requests_per_minute) if node.requests_per_minute else None

        async def lane() -> None:
            for row in todo:
                while pace and (delay := pace.delay()) and not drive.paused:
                    await drive.sleep(delay)
                if drive.paused or self._doom or not await self._row(row, items.each[row], above):
                    return
                if not on_thread and row % 64 == 0:
                    await asyncio.sleep(0)  # Rows that never wait must not keep Stop from being heard.

        on_thread = stays_on_worker(node) and not (drive.options.cluster and node.portable)
        lanes = min(self._concurrency(), len(open_rows))
        await asyncio.gather(*(on_worker(lane) if on_thread else lane() for _ in range(lanes)))
        self._check_rows(rows)
        return await in_thread(assemble, node, rows, context.warn)

    def _concurrency(self) -> int:
        node, options = self._node, self._context.drive.options
        if node.concurrency:
            return node.concurrency
        if options.cluster and node.portable:
            return options.cluster.capacity
        model = options.model_of(self._context.frame.plan, node)
        return (model.concurrency or (1 if model.is_local else DEFAULT_CONCURRENCY)) if model else DEFAULT_CONCURRENCY

    def _rows_above(self) -> tuple[Node, Rows] | None:
        """The mapped node that this one runs straight over, whose gaps it keeps."""
        frame, node = self._context.frame, self._node
        read = frame.plan.reads[node.name].get(node.for_each or "")
        if node.join == "any" or node.group_by or not read or not (found := frame.writer_of(read.name)):
            return None
        rows = self._context.drive.record.rows.get(found[1].address)
        return (frame.plan.nodes[found[0]], rows) if rows else None

    async def _row(self, row: int, item: Any, above: tuple[Node, Rows] | None) -> bool:
        """Run one row. False if the run is halting."""
        parent = self._context
        drive, address = parent.drive, parent.address
        result = Result(NodeStatus.RUNNING, started=time.time())
        context = Context(drive, parent.frame, self._node, address.row(row), parent.values | {ITEM: item}, result, row)
        drive.emit(Put(address, row, result))
        failure = await conclude(context, partial(self._row_value, context, above))
        if isinstance(failure, FatalError | StoreError):
            self._doom = failure
        drive.emit(Put(address, row, result))
        return result.status is not NodeStatus.PENDING

    async def _row_value(self, context: Context, above: tuple[Node, Rows] | None) -> Any:
        node = self._node
        if above and (gap := _gap(above[0], above[1].results[context.address.rows[-1]], node)):
            raise Skipped(gap)
        if node.when and node.when_is_for_rows and not holds(node.when, context.values):
            raise Skipped(f"its condition is false: {node.when}")
        value = await self._value(context)
        if node.saves_each_row:
            await saving.save(context, value)
        return value

    def _check_rows(self, rows: Rows) -> None:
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
