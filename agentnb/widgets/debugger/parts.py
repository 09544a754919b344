"""Small things that the debugger's panels share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import anywidget
import ipywidgets as w
import traitlets
from markupsafe import Markup

from agentnb.base.markup import NOTHING, joined, tag
from agentnb.views.marks import GLYPHS

W = TypeVar("W", bound=w.DOMWidget)


def asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


class Page(anywidget.AnyWidget):
    """The debugger's hand in the browser: its style sheet, downloads, and the guard against double clicks."""

    _esm = asset("page.js")
    _css = asset("debugger.css")

    def download(self, name: str, data: bytes) -> None:
        self.send({"download": name}, [data])


class Lines(anywidget.AnyWidget):
    """What the buttons did, as Python."""

    _esm = asset("transcript.js")

    lines = traitlets.List(traitlets.Unicode()).tag(sync=True)


def button(name: str, action: Callable[[], object], tooltip: str = "", *classes: str) -> w.Button:
    made = w.Button(description=name, tooltip=tooltip)
    # A click can be on its way while the button is being disabled.
    made.on_click(lambda _: made.disabled or action())
    return styled(made, *classes)


def row(*children: w.Widget, classes: str = "") -> w.HBox:
    return styled(w.HBox(children), "line", *classes.split())


class Text(w.HTML):  # type: ignore[misc]
    """Shows `Markup` as HTML, and any other value as text."""

    @traitlets.validate("value")
    def _escaped(self, proposal: Any) -> Markup:
        return joined([proposal["value"]])


def text(*classes: str) -> Text:
    return styled(Text(), *classes)


def styled(widget: W, *classes: str) -> W:
    widget._dom_classes = (*widget._dom_classes, *classes)
    return widget


def reveal(widget: w.DOMWidget, shown: object) -> None:
    widget.layout.display = None if shown else "none"


def offer(control: Any, options: list[Any], value: Any) -> None:
    if list(control.options) != options:
        control.options = options
    control.value = value


def badge(state: str) -> Markup:
    return tag("span", GLYPHS.get(state, ""), kind=f"badge {state}", aria_hidden="true")


def notice(message: str, kind: str = "") -> Markup:
    role = "alert" if kind == "bad" else "status"
    return tag("div", message, kind=f"notice {kind}", role=role) if message else NOTHING


def close_all(widget: w.Widget) -> None:
    """ipywidgets keeps every widget alive until it is closed itself."""
    for part in (*getattr(widget, "children", ()), getattr(widget, "layout", None), getattr(widget, "style", None)):
        if part is not None:
            close_all(part)
    w.Widget.close(widget)
