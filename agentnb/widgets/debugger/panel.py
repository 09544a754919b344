"""The debugger as one widget: the toolbar, the graph and the inspector, kept in step with the run."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any, Literal

import ipywidgets as w

from agentnb.record.results import Address, RunStatus
from agentnb.views.report import overview
from agentnb.widgets import cells
from agentnb.widgets.canvas import Canvas
from agentnb.widgets.debugger import parts
from agentnb.widgets.debugger.driver import Driver
from agentnb.widgets.debugger.form import InputForm
from agentnb.widgets.debugger.inspector import Inspector
from agentnb.widgets.debugger.lines import call_of
from agentnb.widgets.debugger.stops import Stop, stop_of
from agentnb.widgets.debugger.toolbar import Toolbar
from agentnb.widgets.protocols import RunLike
from agentnb.widgets.repaint import Follower
from agentnb.widgets.scene import Scene


class Debugger(w.VBox):  # type: ignore[misc]
    """Get one from `Graph.debug` or `Run.debug`."""

    def __init__(self, driver: Driver) -> None:
        self._followers: list[Follower] = []
        self._driver, page = driver, parts.Page()
        self._scene = Scene(driver.graph, driver.run)
        self._closed_subgraphs: frozenset[str] = frozenset()
        self._selected: str | None = None
        self._chosen_by: Literal["user", "step"] | None = None
        self._stop: Stop | None = None
        self._place: Address | None = None
        """The row and the pass that the inspector begins with."""
        self._heard = 0
        self._saved: object = None
        self._last_rest: object = None
        self._snapshots: list[cells.Snapshot] = []
        self._lock = threading.Lock()

        self._toolbar = Toolbar(driver, page, self._stepping)
        self._form = InputForm(driver)
        self._canvas = Canvas(interactive=True)
        self._canvas.on_msg(lambda _, message, buffers: self._hear(**message))
        self._inspector = Inspector(driver, page, lambda: self._toggle_breakpoint(self._selected))
        self._lines = parts.Lines()
        below = self._toolbar.notice, self._form.widget, self._inspector.widget, self._lines
        super().__init__([page, self._toolbar.widget, self._canvas, *below])
        parts.styled(self, "agentnb", "agentnb-debugger")

        driver.debugger = self
        self._paint_graph()
        self._paint_inspector()
        # Two painters, so that a large table never holds up the picture.
        paints = self._paint_graph, self._paint_inspector
        self._followers = [Follower(driver.graph, lambda: driver.run, paint) for paint in paints]
        driver.on_change = self._repaint
        self._repaint()
        cells.close_with_cell(self._replaced)

    @property
    def run(self) -> RunLike | None:
        """The run on show. It is `None` while the form asks for inputs, and a new one after Restart."""
        return self._driver.run

    @property
    def lines(self) -> list[str]:
        """What the buttons have done, as Python."""
        return self._driver.transcript.lines

    def restart(self, inputs: Mapping[str, Any] | None = None) -> None:
        """Go on with a new run, paused, with the same options and breakpoints. `inputs` are added to the old ones."""
        self._driver.restart(inputs)

    def select(self, node: str) -> None:
        """Show a node in the inspector, as a click on it does."""
        self._driver.graph.plan.find(node)
        self._choose(node)

    def close(self) -> None:
        """Stop listening, and leave the snapshot in view. The run is left as it is."""
        while self._followers:
            self._followers.pop().close()
        if self.comm:
            self._driver.release()
            parts.close_all(self)

    def _replaced(self) -> None:
        if self.comm:
            self._driver.abandon()
        self.close()

    def __repr__(self) -> str:
        return f"<Debugger of {self.run or self._driver.graph!r}>"

    def _ipython_display_(self) -> None:
        if self.comm:
            self._snapshots.append(cells.Snapshot(self, self._canvas.token, self._still()))
        else:
            cells.publish(self._still())

    def _still(self) -> dict[str, str]:
        scene = self._scene
        if (view := scene.view) is None:
            return scene.still()
        return {"text/html": overview(scene.plan, view, scene.stale), "text/plain": repr(self)}

    # What the user does.

    def _hear(self, action: str, node: str, number: int) -> None:
        if action == "select":
            self._choose(node)
        elif action == "breakpoint":
            self._toggle_breakpoint(node)
        elif action == "open":
            self._closed_subgraphs ^= {node}
            self._choose(node)
        else:
            self._toolbar.buttons[action].click()
        self._heard = number
        self._repaint()

    def _choose(self, node: str) -> None:
        with self._lock:
            self._selected, self._chosen_by = node, "user"
            if self._stop and self._stop.address.node == node:
                self._place = self._stop.address
        self._repaint()

    def _stepping(self, address: Address | None) -> None:
        """The inspector stays with what a step runs. With `None`, it follows the run to its next stop."""
        with self._lock:
            self._chosen_by = "step" if address else None
            if address:
                self._selected, self._place = address.node, address
        self._repaint()

    def _toggle_breakpoint(self, node: str | None) -> None:
        if (run := self.run) and node:
            change = "discard" if node in run.breakpoints else "add"
            with self._driver.transcript.writing(call_of(f"{self._driver.spelling(run)}.breakpoints.{change}", node)):
                getattr(run.breakpoints, change)(node)
        self._repaint()

    # Painting.

    def _repaint(self) -> None:
        for follower in list(self._followers):
            follower.look_again()

    def _look(self) -> tuple[Scene, str | None]:
        """The scene and the selected node, which moves to what needs attention whenever the run comes to rest."""
        with self._lock:
            scene = self._scene = self._scene.now(run := self.run)
            paths = [path for path, _, _ in scene.plan.walk()]
            rest = run and (run, run.view.record.seconds)
            self._stop = stop_of(run.view) if run else None
            if run and run.status is not RunStatus.RUNNING and rest != self._last_rest:
                self._last_rest, self._stop = rest, stop_of(run.view)  # It may have come to rest only now.
                self._go_to(self._stop, next(reversed(scene.plan.ends), None))
            if self._selected not in paths:
                self._selected = next(iter(paths), None)
            return scene, self._selected

    def _go_to(self, stop: Stop | None, end: str | None) -> None:
        address = stop.address if stop else None
        if stop and stop.cause != "next":
            # From one row's breakpoint to the next's, the tab stays.
            if stop.cause != "breakpoint" or stop.address.node != self._selected:
                self._inspector.forget_tab()
            self._selected, self._place, self._chosen_by = stop.address.node, address, None
        elif self._chosen_by == "step":
            self._chosen_by = None
        else:
            self._place = address
            if not self._chosen_by:
                self._selected = address.node if address else end

    def _paint_graph(self) -> None:
        heard = self._heard
        scene, selected = self._look()
        run, canvas = scene.run, self._canvas
        running = run is not None and run.status is RunStatus.RUNNING
        upcoming = run.next if run and not running else None
        with canvas.hold_sync():
            canvas.selected, canvas.heard = selected or "" if run else "", heard
            canvas.upcoming = "" if scene.is_edited else upcoming or ""
            canvas.breakpoints = sorted(run.breakpoints) if run else []
            canvas.paint(scene, self._closed_subgraphs)
        self._toolbar.paint(scene, upcoming, self._stop)
        self._lines.lines = self.lines
        self._form.paint()
        canvas.caption = scene.caption
        if running:
            for follower in list(self._followers):
                follower.keep_time()

    def _paint_inspector(self) -> None:
        scene, selected = self._look()
        events = sum(follower.events for follower in self._followers)
        self._inspector.paint(scene, selected, self._place, self._stop, events)
        if self._snapshots and not self._driver.is_busy and self._saved != (scene, events):
            self._saved = scene, events
            still = self._still()
            for snapshot in self._snapshots:
                snapshot.update(still)
