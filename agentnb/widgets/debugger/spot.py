"""The place in a run that the inspector looks at."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from agentnb.engine import locating
from agentnb.engine.locating import Position
from agentnb.spec.node import Node
from agentnb.spec.record import Address, Result
from agentnb.views.marks import Mark
from agentnb.views.paging import literal
from agentnb.widgets.scene import Scene

if TYPE_CHECKING:
    import pandas as pd

    from agentnb.run import Run


@dataclass(frozen=True)
class Spot:
    scene: Scene
    run: Run
    spelling: str
    """How the notebook names the run."""
    path: str
    mark: Mark
    row: Position = None
    iteration: Position = None

    @property
    def node(self) -> Node:
        """As the run knows it, which may be before an edit."""
        return self.run._plan.find(self.path)[1]

    @property
    def maps(self) -> int:
        """How many mapped subgraphs are around it."""
        return locating.depth(self.run._plan, self.path)[0]

    @property
    def has_rows(self) -> bool:
        return bool(self.maps or self.node.for_each)

    def table(self, method: str, *arguments: Any, **options: Any) -> tuple[pd.DataFrame, str]:
        """What a method of `Run` gives for this node, and that call as code."""
        options = {name: value for name, value in options.items() if value is not None}
        written = [*map(literal, (self.path, *arguments)), *(f"{name}={value!r}" for name, value in options.items())]
        table = getattr(self.run, method)(self.path, *arguments, **options)
        return table, f"{self.spelling}.{method}({', '.join(written)})"

    def address(self, row: Position = None) -> Address | None:
        """Where the node, or that row of it, has a result."""
        found = locating.addresses(self.run._plan, self.run._record, self.path, row, self.iteration)
        return found[0]._replace(rows=locating.as_tuple(row) or found[0].rows) if found else None

    def result(self, row: Position = None) -> Result | None:
        address = self.address(row)
        return self.run._record.at(address) if address else None
