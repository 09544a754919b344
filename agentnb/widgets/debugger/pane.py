"""What the inspector's tabs draw on: some text, a table, the picked cell in full, and buttons."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

import ipywidgets as w
from markupsafe import Markup

from agentnb.base.errors import AgentnbError
from agentnb.base.markup import NOTHING
from agentnb.record.results import Address
from agentnb.views.conversation import block
from agentnb.widgets.debugger import parts
from agentnb.widgets.debugger.driver import Driver, explain
from agentnb.widgets.debugger.editor import Editor
from agentnb.widgets.debugger.grid import Grid, Sheet
from agentnb.widgets.debugger.lines import call_of
from agentnb.widgets.debugger.selection import Selection

Actions = Mapping[str, Callable[[], object]]
Picked = tuple[int, int] | None
"""The positions of the picked row and column."""
_BUTTONS = {
    "Edit": "Replace this value: run.set()",
    "Run row again": "Ask afresh: run.rerun(node, row), then run.resume()",
    "Pin": "Keep this value wherever the node meets this input: graph.pin()",
    "Unpin": "graph.unpin()",
    "Show as table": "run.inputs(node, name)",
    "All inputs": "run.inputs(node)",
    "Take back": "Have it wait again: run.unanswer(node, row)",
}


@dataclass
class Detail:
    """What stands under the table."""

    html: Markup = NOTHING
    actions: Actions = field(default_factory=dict)
    about: Address | None = None
    """The picked row, which the other tabs then show too."""


@dataclass
class Content:
    html: Markup = NOTHING
    sheet: Sheet | None = None
    detail: Callable[[Picked], Detail] = lambda picked: Detail()
    widget: w.DOMWidget | None = None
    """One of the tab's own, from `Pane.kept`."""


@dataclass(frozen=True)
class Tab:
    name: str
    show: Callable[[Selection, Pane], Content]
    """Called again whenever the run has changed."""
    applies: Callable[[Selection], object] = lambda selection: True
    by_row: bool = False
    by_pass: bool = False
    """Whether it obeys the Row box, and the Pass box."""
    ahead: bool = False
    """Whether it can show a pass that is yet to be made."""


class Pane:
    def __init__(self, driver: Driver, page: parts.Page, on_pick: Callable[[], None]) -> None:
        self.driver, self._page = driver, page
        self.grid = Grid(self.download, on_pick)
        self.editor = Editor(driver)
        self.opened_input: str | None = None
        self.chosen: str | None = None
        """What the user took of that which the tab offered."""
        self.choice = parts.styled(w.Dropdown(), "picker", "choice")
        self._has_choice = False
        self._content, self.detail = Content(), Detail()
        self._above, self._below = parts.text("reading"), parts.text("reading")
        self._kept: dict[Hashable, Any] = {}
        self._own = w.VBox()
        self._buttons = {name: parts.button(name, self._acting(name), tooltip) for name, tooltip in _BUTTONS.items()}
        self._actions = parts.row(*self._buttons.values())
        children = [self.choice, self._above, self._own, self.grid, self._actions, self.editor.widget, self._below]
        self.widget = parts.styled(w.VBox(children), "pane")
        self.show(Content())

    def _acting(self, name: str) -> Callable[[], None]:
        def act() -> None:
            if action := self.detail.actions.get(name):
                self.driver.do(action)

        return act

    def download(self, name: str, data: Callable[[], bytes], code: str) -> None:
        def send() -> None:
            with self.driver.transcript.writing(call_of(f"{code}.to_csv", name)):
                self._page.download(name, data())

        self.driver.do_at_once(send)

    def kept(self, key: Hashable, make: Callable[[], parts.W]) -> parts.W:
        """A widget that is made once, and stays as it is while other tabs show. It is closed with the debugger."""
        if key not in self._kept:
            self._kept[key] = make()
            self._own.children = list(self._kept.values())
        return cast(parts.W, self._kept[key])

    def offer(self, label: str, options: list[str], value: str) -> None:
        """Put a choice above the tab, which is then shown again with `chosen`."""
        self.choice.description, self._has_choice = label, True
        parts.offer(self.choice, options, value)

    def draw(self, tab: Tab, selection: Selection) -> None:
        self._has_choice = False
        try:
            self.show(tab.show(selection, self))
        except Exception as error:  # Such as a value whose repr fails. The other tabs still work.
            self.refuse(error)

    def refuse(self, error: Exception) -> None:
        self.show(Content(parts.notice(explain(error), "" if isinstance(error, AgentnbError) else "bad")))

    def show(self, content: Content) -> None:
        self._content, self._above.value = content, content.html
        if content.sheet:
            self.grid.show(content.sheet)
        parts.reveal(self.grid, content.sheet)
        parts.reveal(self.choice, self._has_choice)
        parts.reveal(self._own, content.widget is not None)
        for widget in self._kept.values():
            parts.reveal(widget, widget is content.widget)
        self.show_detail()

    def picked_cell(self) -> Markup:
        """In full."""
        cell = self.grid.cell()
        return block(str(cell[0]), "(missing)" if cell[1] is None else cell[1]) if cell else NOTHING

    def show_detail(self) -> None:
        self.detail = detail = self._content.detail(self.grid.picked if self._content.sheet else None)
        self._below.value = detail.html
        parts.reveal(self._actions, detail.actions)
        for name, button in self._buttons.items():
            parts.reveal(button, name in detail.actions)
