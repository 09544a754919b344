"""The place in a run that the inspector looks at."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from agentnb.base.errors import GraphError
from agentnb.engine.rows.addresses import Position, as_position, as_tuple, place
from agentnb.record.results import Address, Result
from agentnb.spec.node import Node
from agentnb.views.marks import Mark
from agentnb.views.run import RunView
from agentnb.widgets.debugger.driver import Driver
from agentnb.widgets.debugger.lines import Written, call_of
from agentnb.widgets.protocols import RunLike
from agentnb.widgets.scene import Scene

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Selection:
    driver: Driver = field(compare=False)
    scene: Scene
    run: RunLike
    spelling: str
    """How the notebook names the run."""
    path: str
    mark: Mark
    row: Position = None
    iteration: Position = None
    is_ahead: bool = False
    """Whether the run rests just before this node."""

    @property
    def doing(self) -> RunLike:
        """The run, for a button: each call shows as a line of Python."""
        return self.driver.doing(self.run)

    @property
    def is_known(self) -> bool:
        """False for a node that is newer than the run."""
        return self.path in self.view.record.signatures

    @property
    def view(self) -> RunView:
        return self.run.view

    @property
    def node(self) -> Node:
        """As the run knows it, which may be before an edit."""
        return self.view.plan.find(self.path)[1]

    @property
    def maps(self) -> int:
        """How many mapped subgraphs are around it."""
        return self.view.depth(self.path)[0]

    @property
    def has_rows(self) -> bool:
        return bool(self.maps or self.node.for_each)

    @property
    def one_row(self) -> Position:
        """The chosen row, and the first in each map where none is chosen."""
        chosen = as_tuple(self.row)
        return as_position(chosen + (0,) * (len(self.view.levels(self.path)) - len(chosen)))

    @property
    def place_name(self) -> str:
        """`one_row` and the pass, in words. Empty outside maps and loops."""
        rows = as_tuple(self.one_row)
        latest = self.view.record.latest(self.path, rows[: self.maps])
        passes = as_tuple(self.iteration) or next((address.passes for address in latest), ())
        return ", ".join(place(rows, self.view.labels_at(self.path, rows), passes))

    @property
    def is_past_pass(self) -> bool:
        latest = self.view.record.latest(self.path)
        return bool(self.iteration) and any(address.passes != as_tuple(self.iteration) for address in latest)

    def one_address(self) -> Address | None:
        """Where `one_row` has a result in the chosen pass."""
        rows = as_tuple(self.one_row)
        found = next(iter(self.view.record.latest(self.path, rows[: self.maps], as_tuple(self.iteration))), None)
        if found and self.node.for_each:
            return self.view.address_of(found, rows) if self.view.record.rows(found) else None
        return found

    def pin(self, value: Any, row: Address | None) -> None:
        self.driver.doing_to_graph.pin(self.path, value, row=self.position(row), run=self._as_argument)

    def unpin(self, row: Address | None) -> None:
        self.driver.doing_to_graph.unpin(self.path, row=self.position(row), run=self._as_argument)

    @property
    def _as_argument(self) -> Written:
        return Written(self.run, self.driver.spelling(self.run))

    def code(self, method: str, *arguments: Any, **options: Any) -> str:
        """The call of a method of `Run` for this node."""
        return call_of(f"{self.spelling}.{method}", self.path, *arguments, **options)

    def table(self, method: str, *arguments: Any, **options: Any) -> tuple[pd.DataFrame, str]:
        """What that call gives, and its code."""
        return getattr(self.run, method)(self.path, *arguments, **options), self.code(method, *arguments, **options)

    def address(self, row: Position = None) -> Address | None:
        """Where the node, or that row of it, has a result."""
        found = next(iter(self.view.latest(self.path, row, self.iteration)), None)
        return found and self.view.address_of(found, row)

    def result(self, address: Address | None = None) -> Result | None:
        address = address or self.address()
        return self.view.record.at(address) if address else None

    def position(self, address: Address | None) -> Position:
        """Where a row stands now, which may not be where it stood when it was picked."""
        if address and self.view.record.positions(address) is None:
            raise GraphError("That row has left the table.")
        return self.view.position(address) if address else None
