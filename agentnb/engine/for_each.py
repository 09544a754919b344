"""`for_each`: which rows of a node are open, lanes that run them, and what their outcomes mean for the node."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from itertools import chain
from typing import Any

from agentnb.base import threads
from agentnb.base.errors import FatalError, NodeError
from agentnb.base.garbage import collecting_rarely
from agentnb.base.signals import Halted, Skipped, Waiting
from agentnb.engine import save_to, stragglers
from agentnb.engine.context import NodeContext
from agentnb.engine.editing import invalidation
from agentnb.engine.lanes import Lanes
from agentnb.engine.outcomes import conclude
from agentnb.engine.rows import layout
from agentnb.engine.rows.addresses import Locator
from agentnb.engine.rows.flow import NOT_YET, Feed, FlowingItems
from agentnb.engine.rows.items import Items, items_of
from agentnb.engine.stages import Given, Stages
from agentnb.engine.state.scope import holds
from agentnb.models.pacing import Pace
from agentnb.record.events import Call, Event, Kept, PutRow
from agentnb.record.results import PENDING, SETTLED, Lost, NodeStatus, Result
from agentnb.record.rows import Rows
from agentnb.spec.node import ITEM, Node
from agentnb.spec.pins import Pins
from agentnb.spec.source import Source
from agentnb.values.identity import content_of

_UNSETTLED = (NodeStatus.PENDING, NodeStatus.WAITING)


class Mapping:
    """One mapped node at one address. `value` gives the value of one row.

    `source` is the map above, if that may not have completed. `feed` tells those below.
    """

    _rows: Rows
    _items: Any
    _above: Rows | None
    _lanes: Lanes
    _keeps_gaps: bool

    def __init__(
        self,
        context: NodeContext,
        value: Callable[[NodeContext], Awaitable[Any]],
        pins: Pins | None,
        source: Feed | None,
        feed: Feed | None,
    ) -> None:
        self._context, self._value, self._pins, self._source, self._feed = context, value, pins, source, feed
        self._node, self._session, self._record = context.node, context.session, context.session.record
        self._inner = context.scope.plan.inner.get(self._node.name)
        options, per_minute = self._session.options, self._node.requests_per_minute
        offline = options.stand_in and options.model_of(context.scope.plan, self._node)
        self._pace = Pace(per_minute) if per_minute and not offline else None
        self._doom = ""
        maker = None if self._node.join == "any" else layout.maker_of(context.scope, self._node)
        self._gap_in = maker.gap_in if maker and type(maker).gap_in is not Node.gap_in else None
        self._staging = self._node.staging
        self._given: Given = {}
        has_more_to_do = self._node.when or self._node.saves_each_row or self._gap_in or self._staging
        self._work = self._row_value if has_more_to_do else value
        self._contents: Sequence[int] = ()
        """The hash of each row's content, if laying them out has made that already."""
        self._put_off: deque[int] = deque()

    async def run(self) -> None:
        """Raises unless every row has its outcome."""
        calls_a_model = self._node.named_model(self._context.workflow) is not False
        with collecting_rarely() if calls_a_model else nullcontext():
            await self._run()

    async def _run(self) -> None:
        if source := self._source:
            await source.opened.wait()
            if not source.completed and not layout.rows_above(self._context.scope, self._node):
                raise Halted
            if self._staging:  # It chooses among all of its rows. An estimate makes do with those that are paid for.
                await source.closed.wait()
                if not source.completed and not self._session.options.is_rehearsal:
                    raise Halted
        await threads.in_thread(self._prepare)
        if self._feed:
            self._feed.opened.set()
        if self._staging:
            await Stages(self._context, self._rows, self).follow(self._staging)
        todo: Iterable[int] = chain(sorted(self._rows.lost), self._rows.having(*_UNSETTLED))
        async with await Lanes.of(self._context, self._row) as self._lanes:
            if source and not source.completed:
                todo = await self._follow(source, self._lanes, todo)
            self._lanes.add(todo)
        if self._put_off and not (source and not source.completed):  # They were tried just as the map above ended.
            await self.run_rows(self._put_off.copy())
        self._check()

    async def run_rows(self, positions: Iterable[int], given: Given | None = None) -> None:
        """Those that are `given` a result take its value and origin in place of running the node."""
        self._given = given or {}
        async with await Lanes.of(self._context, self._row) as self._lanes:
            self._lanes.add(positions)
        self._given = {}
        if self._doom:
            raise FatalError(self._doom)

    def values_of(self, position: int) -> dict[str, Any] | None:
        """What a row reads. `None` if a gap, a pin or its condition decides it."""
        node, options = self._node, self._session.options
        if self._gap(position) or (item := self._items[position]) is NOT_YET or (self._gap_in and self._gap_in(item)):
            return None
        values = self._context.values | {ITEM: item}
        if self._pins and options.obeys_pins_of(node) and self._pins.find(values):
            return None
        with suppress(NodeError):  # It fails in its turn.
            return values if not (node.when and node.when_is_for_rows) or holds(node.when, values) else None
        return None

    # Before the rows.

    def _prepare(self) -> None:
        """Give the node its rows, keep those that are unchanged, and reopen those that failed."""
        context, node, record, items = self._context, self._node, self._record, None
        scope, address, options = context.scope, context.address, self._session.options
        rows = record.rows(address)
        if (
            not rows
            or isinstance(node, Source)
            or isinstance(rows.mapped.source, Lost)
            or (self._source and not rows.above)
        ):
            digests: layout.Digests = self._session.shared(layout, dict)
            mapped, items = layout.lay_out(scope, node, address, context.values, options, digests)
            self._emit(mapped)
            self._contents = items.contents if items and not self._pins else ()
        if (rows := record.rows(address)) is None:
            raise Halted
        self._rows, self._above = rows, None if node.join == "any" else layout.rows_above(scope, node)
        if rows.above and (self._source or node.name in scope.plan.flowing):
            self._items = FlowingItems(record, node, rows)
        elif node.group_by:
            self._items = (
                items or items_of(node, context.values, None if address.rows else options.sample, options.seed)
            ).each
        else:
            self._items = (items or Items.of(record.source(rows), node)).each
        if rows.earlier and not (self._source and not self._source.completed):
            for position in rows.having(NodeStatus.PENDING):
                if rows.ids[position] in rows.earlier and not self._gap(position):
                    self._keep_if_unchanged(position, self.basis_of(context.values | {ITEM: self._items[position]}))
        # A resume that asks after a batch is not asking to pay for the failed rows again.
        polls = options.batch and (rows.counts()[NodeStatus.WAITING] or (self._source and not self._source.completed))
        self._keeps_gaps = node.goes_on_after(max(rows.counts()[NodeStatus.FAILED], 1), len(rows) or 1)
        failed = [] if polls else list(rows.having(NodeStatus.FAILED))
        with record.lock:
            for position in (at for at in failed if not scope.abandoned and not self._is_tolerated(at)):
                invalidation.reopen_row(record, rows, rows.ids[position])

    def _emit(self, event: Event) -> None:
        """Record `event`, unless it comes from work that was abandoned."""
        self._session.lock()
        try:
            if self._context.scope.abandoned:
                raise Halted
            self._record.emit(event)
        finally:
            self._record.lock.release()

    def basis_of(self, values: dict[str, Any]) -> int:
        pin = self._pins and self._pins.find(values)
        return content_of([values[ITEM], pin.value] if pin else values[ITEM])

    def _keep_if_unchanged(self, position: int, basis: int) -> None:
        rows = self._rows
        entry = rows.earlier.get(id := rows.ids[position])
        if entry and entry.basis == basis and not entry.lost and not rows.numbers[position]:
            self._emit(Kept(self._context.address, id))

    def _is_tolerated(self, position: int) -> bool:
        """Whether a row failed in a way that leaves a gap, and so is not tried again unasked."""
        if not self._keeps_gaps or self._rows.status(position) is not NodeStatus.FAILED:
            return False
        return not self._record.result_of(self._rows.entry(position)).detail("fatal")

    async def _follow(self, source: Feed, lanes: Lanes, todo: Iterable[int]) -> Iterable[int]:
        """Run each open row as the map above settles it. Returns the others, if that map completes."""
        above, is_open = self._rows.above, bytearray(len(self._rows))
        assert above is not None
        for position in todo:
            is_open[position] = 1

        def take(position: int) -> bool:
            was_open, is_open[position] = is_open[position], 0
            return bool(was_open)

        def hear(position: int) -> None:
            if take(position):
                lanes.add([position])

        with self._record.lock:
            lanes.add([at for at in above.having(*SETTLED) if at not in above.lost and take(at)])
            source.listeners.append(hear)
        await source.closed.wait()
        return _drained(self._put_off, (at for at, flag in enumerate(is_open) if flag)) if source.completed else ()

    # One row.

    async def _row(self, position: int) -> bool:
        """Run one row. False if the run is halting."""
        parent, rows, session = self._context, self._rows, self._session
        if session.paused or self._doom or parent.scope.abandoned:
            return False
        try:
            if self._above and (gap := self._gap(position)):
                self._settle(
                    position, PutRow(parent.address, rows.ids[position], Result(NodeStatus.SKIPPED, None, gap))
                )
                return True
            if (item := self._items[position]) is NOT_YET:
                self._put_off.append(position)
                return True
            values = parent.values | {ITEM: item}
            basis = self._contents[position] if self._contents else self.basis_of(values)
            if rows.earlier:
                self._keep_if_unchanged(position, basis)
                if (rows.status(position) in SETTLED and position not in rows.lost) or self._is_tolerated(position):
                    self._settle(position, None)
                    return True
            while self._pace and position not in self._given and (delay := self._pace.delay()) and not session.paused:
                await session.sleep(delay)
            return not session.paused and await self._execute(
                parent.for_row(position, rows.ids[position], values, basis)
            )
        except Halted:
            return False

    async def _execute(self, context: NodeContext) -> bool:
        rows, position, id = self._rows, context.row, context.address.rows[-1]
        assert position is not None
        context.on_worker = self._lanes.are_on_workers
        if rows.numbers[position] and (entry := rows.entry(position)).noted:
            context.previous = self._record.result_of(entry)
        if self._inner and not self._enter(context):
            return False
        # In this order, with no lock: a stop either finds the row running, or is seen here.
        rows.running[position] = context
        if context.scope.abandoned:
            with self._record.lock:
                rows.running.pop(position, None)
            stragglers.land(context, PENDING)
            return False
        result = await conclude(context, self._work)
        if (
            context.calls
            and type(call := context.calls[-1]) is Call
            and not (call.cached or call.retries or call.error)
        ):
            self._lanes.paid(context.started)
        if result.details and result.detail("fatal"):
            self._doom = self._doom or result.reason
        try:
            self._settle(position, tuple.__new__(PutRow, (self._context.address, id, result)))
        except Halted:
            stragglers.land(context, result)
        return result.status is not NodeStatus.PENDING

    def _enter(self, context: NodeContext) -> bool:
        """What a row's subgraph has done so far holds only for the content that it was done for."""
        assert self._inner is not None
        with self._record.lock:
            if context.scope.abandoned:
                return False
            entry = self._rows.last_entry(id := context.address.rows[-1])
            if entry.basis != context.basis:
                invalidation.forget_inside(self._inner, self._record, context.address, clear=not entry.number)
            self._record.emit(PutRow(self._context.address, id, PENDING._replace(basis=context.basis)))
        return True

    def _settle(self, position: int, event: PutRow | None) -> None:
        self._session.lock()
        try:
            if self._context.scope.abandoned:
                raise Halted
            if event:
                self._record.emit(event)
                self._rows.running.pop(position, None)
            if self._feed and self._rows.status(position) in SETTLED:
                for listener in self._feed.listeners:
                    listener(position)
        finally:
            self._record.lock.release()

    def _gap(self, position: int) -> str | None:
        """Why the map above has nothing to pass on for a row."""
        if not (above := self._above):
            return None
        source, status = self._context.scope.plan.nodes[above.mapped.columns.node], above.status(position)
        if status is not NodeStatus.COMPLETED:
            return f"its row {'failed' if status is NodeStatus.FAILED else 'was skipped'} in {source.name!r}"
        if source.gate and "approved" not in (self._node.when or ""):
            value = self._record.row_values(above, [position])[0]
            return None if source.lets_through(value) else f"its row was rejected in {source.name!r}"
        return None

    async def _row_value(self, context: NodeContext) -> Any:
        node = self._node
        if self._gap_in and (gap := self._gap_in(context.values[ITEM])):
            raise Skipped(gap)
        if node.when and node.when_is_for_rows and not holds(node.when, context.values):
            raise Skipped(f"its condition is false: {node.when}")
        if given := self._given.get(context.row or 0):
            value, context.origin = given.value, given.origin
        else:
            value = await self._value(context)
        if node.saves_each_row:
            await save_to.save(context, value)
        return value

    # After the rows.

    def _check(self) -> None:
        counts, total = self._rows.counts(), len(self._rows)
        if self._doom:
            raise FatalError(self._doom)
        unfinished = counts[NodeStatus.PENDING] or (self._source and not self._source.completed)
        if unfinished and not (counts[NodeStatus.WAITING] and self._source and not self._session.holding):
            raise Halted
        if waiting := counts[NodeStatus.WAITING]:
            row, first = self._first(NodeStatus.WAITING)
            raise Waiting(f"{waiting:,} of {total:,} rows wait. {row}: {first.reason}")
        self.check_failures()

    def check_failures(self) -> None:
        total = len(self._rows)
        if not self._node.goes_on_after(failed := self._rows.counts()[NodeStatus.FAILED], total):
            row, first = self._first(NodeStatus.FAILED)
            self._context.note(traceback=first.detail("traceback"))
            past = "" if (most := self._node.max_failed) is None else f", which is past max_failed={most:g}"
            # A file that is damaged stays so, however often the run is resumed.
            is_lasting = isinstance(self._node, Source) and most is None
            advice = " To go on without such rows, give the node max_failed, such as 0.02." * is_lasting
            raise NodeError(f"{failed:,} of {total:,} rows failed{past}. {row}: {first.reason}{advice}")

    def _first(self, status: NodeStatus) -> tuple[str, Result]:
        rows, session = self._rows, self._session
        position = next(rows.having(status))
        address = self._context.address.row(rows.ids[position])
        label = Locator(session.plan, self._record, session.options).labels(address)[-1]
        index = "" if repr(label) == repr(position) else f" (index {label!r})"
        return f"Row {position}{index}", self._record.result_of(rows.entry(position))


def _drained(put_off: deque[int], others: Iterator[int]) -> Iterator[int]:
    return chain([put_off.popleft() for _ in range(len(put_off))], others)
