"""A graph as it is now, with a run's state on it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from agentnb.engine.signatures import affected, changed, signatures
from agentnb.spec.plan import Plan
from agentnb.views.marks import Mark, marks
from agentnb.views.markup import count, plain
from agentnb.views.picture import to_svg
from agentnb.widgets.cells import picture_bundle

if TYPE_CHECKING:
    from agentnb.graph import Graph
    from agentnb.run import Run


class Scene:
    """It stays current until the graph is edited, or a run starts or takes up the edits."""

    def __init__(self, graph: Graph, run: Run | None) -> None:
        self.graph, self.run, self.plan = graph, run, graph.plan
        self.record = run._record if run else None
        self._signatures = run._record.signatures if run else None
        self.stale = _stale(self.plan, run) if run else set()
        self.caption = f"{count(len(self.stale), 'node')} stale" if self.stale else ""

    def is_current(self, run: Run | None) -> bool:
        same_run = run is self.run and (run is None or run._record.signatures is self._signatures)
        return same_run and self.graph.plan is self.plan

    def marks(self) -> dict[str, Mark]:
        return marks(self.plan, self.record, self.stale)

    def still(self, focus: str | None = None) -> dict[str, str]:
        svg = to_svg(self.plan, self.record, stale=self.stale, caption=self.caption, focus=focus)
        text = f"<Graph {self.graph.name!r}: {count(len(self.plan.nodes), 'node')}>" if focus else repr(self.graph)
        return picture_bundle(svg, plain(text))


def _stale(plan: Plan, run: Run) -> set[str]:
    """A node that the run never knew is not stale, but pending."""
    known = run._record.signatures
    if plan is run._plan:
        return set()
    return affected(plan, changed(known, signatures(plan, run._runner.options))) & known.keys()
