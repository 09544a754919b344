"""What happened in a run, to read. A live run and a reopened one are the same events, added up by `Recorder`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

from agentnb.record.calls import CallIndex, Listed, Totals
from agentnb.record.effects import EffectTally
from agentnb.record.events import JUDGE, Call, Event, Log, ToolCall
from agentnb.record.results import (
    SHORTCUT,
    TOP,
    Activity,
    Address,
    Derived,
    Lost,
    NodeStatus,
    Result,
    RunStatus,
    is_within,
)
from agentnb.record.rows import Entry, Rows
from agentnb.values.keys import RowId

Positions = tuple[int, ...]
"""Where a row stands in each map around it, outermost first."""

_PAGE = 2048
_ATTENTION = [NodeStatus(name) for name in ("running", "failed", "waiting", "pending", "completed", "skipped")]


class Record:
    """It holds the results of nodes, and an index of rows and calls. Hold `lock` to read a running one consistently."""

    def __init__(self, id: str, graph: str, created: float, log: Log) -> None:
        self.id, self.graph, self.created = id, graph, created
        self.status, self.reason = RunStatus.PAUSED, ""
        self.seconds = 0.0
        """Time spent running, without the stretch that began at `since`."""
        self.since: float | None = None
        self.inputs: Mapping[str, Any] = {}
        self.options: Mapping[str, Any] = {}
        self.signatures: Mapping[str, str] = {}
        """By step, the definition that its results belong to."""
        self.outside: Mapping[str, str] = {}
        """By node, a fingerprint of all that its code reached."""
        self.not_reused: Mapping[str, str] = {}
        """By node, why its value was not taken over from the last run."""
        self.afresh: Mapping[str, float] = {}
        """By node or row, or `""` for all: the time before which stored replies and values do not count."""
        self.batches: Sequence[str] = ()
        """How each batch stands that the run is waiting for."""
        self.answers: Mapping[str, Any] = {}
        self.numbered: dict[Address, Mapping[RowId, int]] = {}
        """The positions by which a run that began in store format 1 knew the rows of its maps."""
        self.effects: dict[str, EffectTally] = {}
        """By the path of each node that has asked for a side effect."""
        self.lock = threading.RLock()
        self.listeners: tuple[Callable[[Event], None], ...] = ()
        self._log = log
        self._warnings: dict[str, None] = {}
        self._results: dict[tuple[str, tuple[RowId, ...]], dict[tuple[int, ...], Result | None]] = {}
        self._running: dict[Address, Activity] = {}
        self._rows: dict[Address, Rows] = {}
        self._calls: dict[str, CallIndex] = {}
        self._tool_calls: dict[str, CallIndex] = {}

    @property
    def warnings(self) -> list[str]:
        return list(self._warnings)

    @property
    def has_begun(self) -> bool:
        return bool(self._results)

    def listen(self, listener: Callable[[Event], None]) -> Callable[[], None]:
        """Call `listener`, which must return at once, for every change. Returns the function that ends this."""

        def stop() -> None:
            with self.lock:
                self.listeners = tuple(each for each in self.listeners if each is not listener)

        with self.lock:
            self.listeners += (listener,)
        return stop

    # Nodes.

    def get(self, address: Address) -> Result | None:
        """A node's result. For the value of a map, ask `value` or `at`."""
        if self._running and (activity := self._running.get(address)):
            return activity.so_far()
        passes = self._results.get(address[:2])
        return passes.get(address.passes) if passes else None

    def at(self, address: Address) -> Result | None:
        """The result of a node, or of one row, with its value."""
        if address.rows and address.whole in self._rows:
            rows = self.rows(address.whole)
            position = rows.positions.get(address.rows[-1]) if rows else None
            return None if rows is None or position is None else self.row_results(rows, [position])[0]
        result = self.get(address)
        return result._replace(value=self.value(address)) if result and result.value is Derived.FROM_ROWS else result

    def value(self, address: Address, warn: Callable[[str], None] | None = None) -> Any:
        """A node's value; for a map that has not completed, its rows so far."""
        rows, result = self.rows(address), self.get(address)
        if rows is None or (result and result.value is not None and result.value is not Derived.FROM_ROWS):
            return result.value if result else None
        return self.lost_in(rows) or self._assembled(rows, warn)

    def made(self, path: str, within: Address = TOP) -> list[Address]:
        """Every pass in which a step of the graph at `within` has had a result, forgotten ones too."""
        passes = sorted(self._results.get((path, within.rows), {}).copy())
        return [Address(path, within.rows, each) for each in passes if each[: len(within.passes)] == within.passes]

    def addresses(self, path: str, positions: Positions = ()) -> Iterator[Address]:
        """Where a node has a result, in the order of rows and passes. `positions` picks rows of the maps around it."""
        return self._addresses(path.split("."), TOP, positions)

    def _addresses(self, names: list[str], within: Address, positions: Positions) -> Iterator[Address]:
        for address in self.made(within.inner(names[0]), within):
            if self.get(address) is None:
                continue
            if len(names) == 1:
                yield address
            elif address not in self._rows:
                yield from self._addresses(names[1:], address, positions)
            elif rows := self.rows(address):
                for at in positions[:1] or compress(range(len(rows)), rows.numbers):
                    if 0 <= at < len(rows) and rows.numbers[at] and rows.status(at) is not NodeStatus.SKIPPED:
                        yield from self._addresses(names[1:], address.row(rows.ids[at]), positions[1:])

    def latest(self, path: str, positions: Positions = (), passes: tuple[int, ...] = ()) -> dict[Address, Result]:
        """For each row of the maps around a node, its result in the last pass that fits."""
        fitting = (each for each in self.addresses(path, positions) if each.passes[: len(passes)] == passes)
        last = {address.rows: address for address in fitting}
        return {address: result for address in last.values() if (result := self.get(address))}

    def status_of(self, path: str) -> NodeStatus:
        """A node's status in its latest pass. Inside a mapped subgraph, the one that most needs attention."""
        statuses = {result.status for result in self.latest(path).values()}
        return min(statuses, key=_ATTENTION.index, default=NodeStatus.PENDING)

    # Rows.

    def rows(self, address: Address, *, set_aside: bool = False) -> Rows | None:
        rows = self._rows.get(address)
        return rows if rows and (rows.current or set_aside) else None

    @property
    def rows_failed(self) -> int:
        """In all maps. A row whose subgraph failed counts, and so do the failed rows inside it."""
        return sum(rows.counts()[NodeStatus.FAILED] for rows in list(self._rows.values()) if rows.current)

    def maps_around(self, address: Address) -> list[Rows]:
        """For each row in `address`, the map that has it."""
        found: list[Rows] = []
        path = ""
        for name in address.node.split(".") if address.rows else ():
            path, rows = f"{path}.{name}" if path else name, address.rows[: len(found)]
            places = (Address(path, rows, address.passes[:count]) for count in range(len(address.passes) + 1))
            found += [self._rows[place] for place in places if place in self._rows][-1:]
        return found[: len(address.rows)]

    def positions(self, address: Address) -> Positions | None:
        """Where the rows of `address` stand now. `None` if one has left its table."""
        found = [rows.positions.get(id) for rows, id in zip(self.maps_around(address), address.rows, strict=False)]
        return None if None in found or len(found) < len(address.rows) else tuple(at or 0 for at in found)

    def row_results(self, rows: Rows, positions: Sequence[int] | None = None) -> list[Result | None]:
        """Read from the log: a page, or else all."""
        positions = range(len(rows)) if positions is None else positions
        found = [event and event.result for event in _in_pages(self._log.read, rows, positions)]
        running = rows.running.copy()
        return [running[at].so_far() if at in running else each for at, each in zip(positions, found, strict=True)]

    def result_of(self, entry: Entry) -> Result:
        result: Result = self._log.read([entry.number])[0].result
        return result

    def row_values(self, rows: Rows, positions: Sequence[int] | None = None) -> list[Any]:
        """`None` for a row that has not completed."""
        return _in_pages(self._log.values, rows, range(len(rows)) if positions is None else positions)

    def source(self, rows: Rows, positions: Sequence[int] | None = None) -> Any:
        """The list or table that a map runs over, or a page of it."""
        if rows.above:
            return self._assembled(rows.above) if positions is None else self._page(rows.above, positions)
        source = rows.mapped.source
        if isinstance(source, Lost):
            return [source] * len(rows if positions is None else positions)
        if positions is None:
            return source
        return source.iloc[list(positions)] if rows.mapped.tabular else [source[at] for at in positions]

    def lost_in(self, rows: Rows) -> Lost | None:
        """What the store could not keep of a map's value."""
        if rows.lost:
            lost: Lost = self.row_values(rows, [min(rows.lost)])[0]
            return lost
        if not rows.mapped.tabular:
            return None
        source = rows.mapped.source
        return self.lost_in(rows.above) if rows.above else source if isinstance(source, Lost) else None

    def _page(self, rows: Rows, positions: Sequence[int] | None, warn: Callable[[str], None] | None = None) -> Any:
        values = self.row_values(rows, positions)
        if not rows.mapped.tabular or isinstance(source := self.source(rows, positions), list):
            return values
        return rows.mapped.columns.beside(source, values, warn)

    def _assembled(self, rows: Rows, warn: Callable[[str], None] | None = None) -> Any:
        if (value := rows.assembled) is None or warn:
            numbers = rows.numbers[:]
            value = self._page(rows, None, warn)
            with self.lock:
                if numbers == rows.numbers and (not rows.above or rows.above.assembled is not None):
                    rows.assembled = value
        return value

    def results(self, path: str, *, noted: bool = False) -> Iterator[tuple[Address, Result]]:
        """Every result of a node and of its rows. With `noted`, only the rows that have details."""
        for address in self.addresses(path):
            if result := self.get(address):
                yield address, result
            if rows := self.rows(address):
                yield from self.each_row(rows, rows.noted() if noted else None)

    def each_row(self, rows: Rows, positions: Sequence[int] | None = None) -> Iterator[tuple[Address, Result]]:
        """The rows that have a result, read a page at a time."""
        positions = range(len(rows)) if positions is None else positions
        for start in range(0, len(positions), _PAGE):
            found = zip(page := positions[start : start + _PAGE], self.row_results(rows, page), strict=True)
            yield from ((rows.mapped.address.row(rows.ids[at]), result) for at, result in found if result)

    # Calls.

    def totals(self, path: str | None = None) -> Totals:
        """Over the model calls of one node, or else of the run."""
        if path is None:
            return Totals.sum(index.totals for index in list(self._calls.values()))
        return self._calls[path].totals if path in self._calls else Totals()

    def stood_in(self, path: str) -> Mapping[str, int]:
        """By model, the replies that a node got from another than its own."""
        return dict(self._calls[path].stood_in) if path in self._calls else {}

    def callers(self, *, tools: bool = False) -> list[str]:
        """The nodes that have called a model, or a tool."""
        return list(self._tool_calls if tools else self._calls)

    def listed(self, within: Address = TOP, *, tools: bool = False) -> list[Listed]:
        """The model calls, or the tool calls, at or inside an address, in the order in which they ended."""
        indexes = (self._tool_calls if tools else self._calls).copy()
        return sorted(
            call for path, index in indexes.items() if is_within(path, within.node) for call in index.within(within)
        )

    def read(self, listed: Iterable[Listed]) -> list[Any]:
        """These calls, whole."""
        numbers = [each.number for each in listed]
        found = dict(zip(rising := sorted(numbers), self._log.read(rising), strict=True))
        return [found[number] for number in numbers]

    def calls(self, within: Address = TOP) -> list[Call]:
        return self.read(self.listed(within))

    def tool_calls(self, within: Address = TOP) -> list[ToolCall]:
        return self.read(self.listed(within, tools=True))

    def stands(self, call: Call | ToolCall | Listed) -> bool:
        """Whether a call is behind a result that the run holds now, rather than one since redone or replaced."""
        address, started = call.address, None
        # A shortcut's cheaper model is asked before the row begins.
        if address.node.endswith(f":{JUDGE}") or (type(call) is Call and call.purpose == SHORTCUT):
            return True
        for rows, id in zip(self.maps_around(address), address.rows, strict=False):
            position = rows.positions.get(id)
            if not rows.current or position is None or not rows.numbers[position]:
                return False
            started = rows.started[position] if rows.mapped.address.node == address.node else None
        if started is None and (result := self.get(address)):
            started = result.started
        return bool(started) and call.started >= (started or 0)


def _in_pages(read: Callable[[list[int]], list[Any]], rows: Rows, positions: Sequence[int]) -> list[Any]:
    """What `read` gives for the events of these rows, in the log's order and a page at a time. `None` without one."""
    found: list[Any] = [None] * len(positions)
    order = sorted(number << 32 | place for place, at in enumerate(positions) if (number := rows.numbers[at]))
    for start in range(0, len(order), _PAGE):
        page = order[start : start + _PAGE]
        for each, part in zip(page, read([each >> 32 for each in page]), strict=True):
            found[each & 0xFFFFFFFF] = part
    return found
