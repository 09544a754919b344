"""A graph as it is now, with a run's state on it."""

from __future__ import annotations

from functools import cached_property

from agentnb.engine.state.signatures import affected, changed, signatures
from agentnb.spec.validation import cell_doubts
from agentnb.views.marks import Mark, marks
from agentnb.views.picture import remarks_on, remarks_on_cells, svg_bundle, to_svg
from agentnb.views.run import RunView
from agentnb.views.wording import count
from agentnb.widgets.protocols import GraphLike, RunLike


class Scene:
    """It stays current until the graph is edited, or a run starts or takes up the edits."""

    def __init__(self, graph: GraphLike, run: RunLike | None) -> None:
        self.graph, self.run, self.plan = graph, run, graph.plan
        self.doubts = cell_doubts(self.plan)
        self._signatures = run.view.record.signatures if run else {}
        edited = changed(self._signatures, signatures(self.plan, run.view.options)) if run else set()
        self.is_edited = bool(edited)
        # A node that the run never knew is not stale, but pending.
        self.stale = affected(self.plan, edited) & self._signatures.keys() if edited else set()

    def now(self, run: RunLike | None) -> Scene:
        """This scene, or a new one if it is out of date."""
        same_run = run is self.run and (run is None or run.view.record.signatures is self._signatures)
        is_current = same_run and self.graph.plan is self.plan and cell_doubts(self.plan) == self.doubts
        return self if is_current else Scene(self.graph, run)

    @property
    def view(self) -> RunView | None:
        return self.run.view if self.run else None

    def marks(self) -> dict[str, Mark]:
        return marks(self.plan, self.view, self.stale)

    @cached_property
    def caption(self) -> str:
        """What an edit will cost."""
        if not self.stale:
            return ""
        if self.run is not self.graph.followed_run:
            return f"{count(len(self.stale), 'node')} stale"
        from agentnb.evaluation.estimate import caption

        return caption(self.graph)

    def remarks(self) -> str:
        """What stands under the live picture."""
        return ". ".join(filter(None, [*remarks_on(self.view), *remarks_on_cells(self.doubts), self.caption]))

    def still(self, focus: str | None = None) -> dict[str, str]:
        svg = to_svg(self.plan, self.view, stale=self.stale, caption=self.caption, focus=focus, doubts=self.doubts)
        text = f"<Graph {self.graph.name!r}: {count(len(self.plan.nodes), 'node')}>" if focus else repr(self.graph)
        return svg_bundle(svg, text)
