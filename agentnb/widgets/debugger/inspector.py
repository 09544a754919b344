"""The selected node: how it stands, what can be done to it, and its tabs."""

from __future__ import annotations

import ast
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import ipywidgets as w

from agentnb.base.errors import GraphError
from agentnb.base.markup import joined, tag
from agentnb.engine.rows.addresses import Position, as_position
from agentnb.record.results import Address, NodeStatus, RunStatus
from agentnb.views.marks import STALE, STALE_MARK, mark_of
from agentnb.widgets.debugger import parts, tabs
from agentnb.widgets.debugger.driver import Driver
from agentnb.widgets.debugger.pane import Pane, Tab
from agentnb.widgets.debugger.selection import Selection
from agentnb.widgets.debugger.stops import Stop
from agentnb.widgets.protocols import RunLike
from agentnb.widgets.scene import Scene


class Inspector:
    """The kernel's thread and the painter's both come here, one at a time."""

    def __init__(self, driver: Driver, page: parts.Page, toggle_breakpoint: Callable[[], None]) -> None:
        self._driver = driver
        self._lock = threading.RLock()
        self._selection: Selection | None = None
        self._chosen_tab: str | None = None
        self._chosen_pass: Position = None
        self._place: Address | None = None
        self._shown: object = None
        self._events = 0
        self._painting = False

        self._title, self._about = parts.text("title"), parts.text()
        self._breakpoint = parts.button("Breakpoint", toggle_breakpoint, "Pause before this node", "toggle")
        self._again = self._button("Run from here", lambda run, path: run.rerun(path), "run.rerun(node)")
        self._retry = self._button("Retry failed rows", lambda run, path: run.retry(path), "run.retry(node)")
        self._tabs = parts.styled(w.ToggleButtons(), "tabs")
        self._row = parts.styled(
            w.Text(description="Row", placeholder="3, or index 119", continuous_update=False), "picker"
        )
        self._pass = parts.styled(w.Dropdown(description="Pass"), "picker")
        self.pane = Pane(driver, page, self._picked)
        head = parts.row(self._title, self._retry, self._again, self._breakpoint, classes="head")
        strip = parts.row(self._tabs, self._row, self._pass, classes="strip")
        self.widget = parts.styled(w.VBox([head, self._about, strip, self.pane.widget]), "inspector")
        for control in (self._tabs, self._row, self._pass, self.pane.choice):
            control.observe(self._chose, "value")

    def _button(self, name: str, change: Callable[[RunLike, str], RunLike], code: str) -> w.Button:
        def go_on(selection: Selection) -> None:
            change(selection.doing, selection.path)
            selection.doing.resume()

        def act() -> None:
            if selection := self._selection:
                self._driver.drive(partial(go_on, selection))

        return parts.button(name, act, f"{code}, then run.resume()")

    def _chose(self, change: Any) -> None:
        with self._lock:
            if self._painting or not (selection := self._selection):
                return
            if change.owner is self._tabs:
                self._chosen_tab = change.new
            elif change.owner is self._pass:
                self._chosen_pass = change.new
            elif change.owner is self.pane.choice:
                self.pane.chosen = change.new
            self.pane.editor.leave()
            self._paint(selection, self._place)

    def _picked(self) -> None:
        with self._lock:
            self.pane.editor.leave()
            self.pane.show_detail()
            if self._selection and (about := self.pane.detail.about):
                with self._unheard():
                    self._row.value = _row_text(self._selection, about)

    @contextmanager
    def _unheard(self) -> Iterator[None]:
        """What is set meanwhile is not the user's choice."""
        self._painting = True
        try:
            yield
        finally:
            self._painting = False

    def forget_tab(self) -> None:
        self._chosen_tab = None

    def paint(self, scene: Scene, path: str | None, place: Address | None, stop: Stop | None, events: int) -> None:
        """`events` counts the run's changes, so that a table is made again only after one."""
        with self._lock:
            self._events, driver, run = events, self._driver, scene.run
            parts.reveal(self.widget, run and path)
            if run is None or path is None:
                return
            mark = STALE_MARK if path in scene.stale else mark_of(run.view, path)
            is_ahead = stop is not None and stop.cause in ("breakpoint", "next") and stop.address == place
            is_ahead = is_ahead and place is not None and place.node == path and bool(place.rows or place.passes)
            self._paint(Selection(driver, scene, run, driver.spelling(run), path, mark, is_ahead=is_ahead), place)

    def _paint(self, selection: Selection, place: Address | None) -> None:
        with self._unheard():
            self._move(selection, place)
            self._paint_head(selection)
            offered = tabs.offered(selection)
            tab = next((each for each in offered if each.name == self._chosen_tab), None)
            tab = tab or tabs.most_telling(selection, offered)
            parts.offer(self._tabs, [each.name for each in offered], tab.name)
            self._paint_pickers(selection, tab)
            self._paint_tab(selection, tab)

    def _move(self, selection: Selection, place: Address | None) -> None:
        """At another node, or at another stop, the boxes begin with the row and the pass where the run is."""
        old = self._selection
        if is_elsewhere := not old or (old.run, old.path) != (selection.run, selection.path):
            self.pane.opened_input = self.pane.chosen = None
            self.pane.editor.leave()
        if is_elsewhere or place != self._place:
            self._row.value, self._chosen_pass = _row_text(selection, place), None
        self._selection, self._place = selection, place

    def _paint_tab(self, selection: Selection, tab: Tab) -> None:
        pane, busy = self.pane, selection.run.status is RunStatus.RUNNING
        chosen = tab, self._row.value, self._pass.value, pane.opened_input, pane.chosen
        # While a run is busy elsewhere, this node's table is left as it is.
        shown = selection, chosen, self._driver.done, None if busy else self._events
        moves = selection.mark.state == NodeStatus.RUNNING or tab is tabs.TIMELINE
        if shown == self._shown and not (busy and moves):
            return
        self._shown = shown
        try:
            if not selection.is_known and tab is tabs.OUTPUT:
                raise GraphError("This node is newer than the run. Step or Run takes it up.")
            row = _position(selection, self._row.value) if tab.by_row else None
        except GraphError as error:
            return pane.refuse(error)
        pane.draw(tab, replace(selection, row=row, iteration=self._pass.value or None))

    def _paint_head(self, selection: Selection) -> None:
        known = selection.is_known
        node, mark, record = selection.scene.plan.find(selection.path)[1], selection.mark, selection.view.record
        facts = " · ".join(dict.fromkeys(filter(None, [node.kind, mark.state, mark.note])))
        self._title.value = joined([parts.badge(mark.state), tag("b", selection.path), " ", tag("span", facts)])
        kind = {NodeStatus.FAILED.value: "bad", STALE: "warning", NodeStatus.RUNNING.value: "warning"}
        # The toolbar has already said why the run rests.
        reason = "" if mark.state == NodeStatus.WAITING or mark.reason[:80] in selection.run.reason else mark.reason
        self._about.value = parts.notice(node.description) + parts.notice(reason, kind.get(mark.state, ""))
        counts = selection.view.counts(selection.path) if known and node.for_each else None
        busy = self._driver.is_busy
        parts.reveal(self._retry, known and not busy and counts and counts[NodeStatus.FAILED])
        self._again.disabled = busy or not known or record.status_of(selection.path) is NodeStatus.PENDING
        (self._breakpoint.add_class if selection.path in selection.run.breakpoints else self._breakpoint.remove_class)(
            "on"
        )

    def _paint_pickers(self, selection: Selection, tab: Tab) -> None:
        passes = {address.passes for address in selection.view.record.addresses(selection.path)} - {()}
        here = self._place.passes if self._place and self._place.node == selection.path else ()
        passes |= {here} if here and tab.ahead else set()
        options = [("last", 0), *((" › ".join(map(str, each)), as_position(each)) for each in sorted(passes))]
        wanted = as_position(here) if self._chosen_pass is None and tab.ahead else self._chosen_pass
        parts.offer(self._pass, options, wanted if wanted in dict(options).values() else 0)
        parts.reveal(self._pass, passes and tab.by_pass and not (tab is tabs.CALLS and selection.has_rows))
        parts.reveal(self._row, selection.is_known and selection.has_rows and tab.by_row)


def _row_text(selection: Selection, place: Address | None) -> str:
    """The rows of `place` in the maps that are around the selected node too."""
    view = selection.view
    if place is None or not place.rows or not selection.is_known or place.node not in view.record.signatures:
        return ""
    around = zip(view.levels(selection.path), view.levels(place.node), view.record.positions(place) or (), strict=False)
    return ", ".join(str(position) for own, theirs, position in around if own == theirs)


def _position(selection: Selection, typed: str) -> Position:
    if label := re.fullmatch(r"(?i)\s*index\b[\s=]*(.+?)\s*", typed):
        try:
            index = ast.literal_eval(label[1])
        except (SyntaxError, ValueError):
            index = label[1]
        return selection.view.row(selection.path, None, index)
    if not re.fullmatch(r"[\d\s,()]*", typed):
        raise GraphError(f"A row is a position from 0, such as 3, not {typed!r}. For a label, write: index {typed}")
    return as_position(tuple(map(int, re.findall(r"\d+", typed))))
