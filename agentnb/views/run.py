"""A run as everything that only looks at it sees it: by pages, counts and totals."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from agentnb.base.errors import GraphError
from agentnb.engine.controller import Controller
from agentnb.engine.rows.addresses import Locator, Position, as_position, as_tuple, row_name
from agentnb.engine.rows.questions import Asked, answer_in, questions_at, those_where
from agentnb.engine.state.versions import Version
from agentnb.record.calls import Listed
from agentnb.record.events import Call
from agentnb.record.results import Address, NodeStatus, Result, RunStatus, is_within
from agentnb.spec.plan import Plan
from agentnb.spec.workflow import Workflow
from agentnb.views.wording import count


class RunView(Locator):
    """Read-only. `plan` is the one that the run followed when the view was taken, and `record` is live."""

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller.plan, controller.record, controller.options)
        self._controller = controller
        self.store, self.is_stored = controller.store, controller.journal is not None

    @property
    def status(self) -> RunStatus:
        # A run is at rest only once the store has all of it.
        return self.record.status if self._controller.idle.is_set() else RunStatus.RUNNING

    @property
    def is_pausing(self) -> bool:
        return self._controller.is_pausing

    @property
    def upcoming(self) -> Address | None:
        """The node that a step would run."""
        return self._controller.upcoming()

    @property
    def stop_at(self) -> Address | None:
        """The node at whose breakpoint the run rests."""
        return self._controller.stop_at

    @property
    def versions(self) -> list[Version]:
        """Where the run took up an edit or a rerun in this process, oldest first."""
        return list(self._controller.versions)

    def earlier(self, back: int) -> RunView:
        """The run as it stood before the last of its `versions`, or before one further back."""
        versions = self.versions
        if type(back) is not int or not 1 <= back <= len(versions):
            raise GraphError(
                f"Run {self.record.id} has taken up {count(len(versions), 'change')} in this process, so it "
                f"cannot go back by {back!r}. graph.runs() lists the other runs."
            )
        version = versions[-back]
        record = self._controller.record.as_of(version.events)
        return RunView(Controller(version.plan, record, self.options, self.store, None))

    @property
    def sample(self) -> str:
        """Such as "sample of 20, seed 1". Empty for a full run."""
        size, seed = self.record.options.get("sample"), self.record.options.get("seed")
        return "" if size is None else f"sample of {size:,}" + (", first rows" if seed is None else f", seed {seed}")

    def charge(self, calls: Sequence[Call]) -> None:
        """The one thing that looking can add to a run: the bill of a judge."""
        self._controller.charge(calls)

    def counts(self, path: str) -> Counter[NodeStatus] | None:
        """Of a node's own rows, or else of its executions inside a mapped subgraph."""
        latest = self.record.latest(path)
        if mapped := [rows for address in latest if (rows := self.record.rows(address))]:
            return sum((rows.counts() for rows in mapped), Counter[NodeStatus]())
        inner = [result.status for address, result in latest.items() if address.rows]
        return Counter(inner) if inner else None

    def results(self, within: str = "", *, noted: bool = False) -> Iterator[tuple[Address, Result]]:
        """Those of a node, its rows and the nodes inside it. With `noted`, only the rows that have details."""
        for path, _, _ in self.plan.walk():
            yield from self.record.results(path, noted=noted) if is_within(path, within) else ()

    def questions(
        self, path: str = "", row: Position = None, *, where: str | None = None, answered: bool = False
    ) -> Asked:
        """What waits for an answer, at or inside the node at `path`. With `answered`, also what has one."""
        others = [NodeStatus.PENDING, NodeStatus.COMPLETED] * answered
        found = questions_at(self, path, as_tuple(row), [NodeStatus.WAITING, *others])
        asked = {at: each for at, each in found.items() if each.status is NodeStatus.WAITING or answer_in(each)}
        return asked if where is None else those_where(self, asked, where)

    def listed(self, path: str | None = None, *, tools: bool = False) -> list[Listed]:
        """The model calls, or the tool calls, by node, row and pass. `record.read` gives a page of them whole."""
        if path is not None:
            self.plan.find(path)
        order = {each: index for index, (each, _, _) in enumerate(self.plan.walk())}

        def place(call: Listed) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
            return order.get(call.address.node, -1), self.record.positions(call.address) or (), call.address.passes

        return sorted(self.record.listed(Address(path or ""), tools=tools), key=place)

    def position(self, address: Address) -> Position:
        """What `row=` takes for the rows of `address`."""
        return as_position(self.record.positions(address))

    def index(self, address: Address) -> Any:
        """What `index=` takes for them."""
        labels = self.labels(address)
        return labels[0] if len(labels) == 1 else labels or None

    def row_name(self, address: Address) -> str:
        return row_name(self.position(address), self.index(address))


class HasRuns(Protocol):
    """What is needed of a `Graph` by those who look at its runs."""

    workflow: Workflow

    @property
    def plan(self) -> Plan: ...

    @property
    def stale(self) -> set[str]: ...

    @property
    def last_run(self) -> Viewable | None: ...

    def runs(self) -> Any: ...

    def open_run(self, id: str) -> Viewable: ...


class Viewable(Protocol):
    """What is needed of a `Run` by those who look at it."""

    @property
    def id(self) -> str: ...

    @property
    def view(self) -> RunView: ...

    @property
    def graph(self) -> HasRuns: ...


class EarlierRun(NamedTuple):
    """A run as it once stood, to give to `compare`."""

    view: RunView
    graph: HasRuns

    @property
    def id(self) -> str:
        return self.view.record.id
