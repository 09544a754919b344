"""Small things that the debugger's panels share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import ipywidgets as w

from agentnb.views.marks import GLYPHS
from agentnb.views.markup import escape


def asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


class Page(anywidget.AnyWidget):
    """The debugger's hand in the browser: its style sheet, downloads, and the guard against double clicks."""

    _esm = asset("page.js")
    _css = asset("debugger.css")

    def download(self, name: str, data: bytes) -> None:
        self.send({"download": name}, [data])


def button(name: str, action: Callable[[], object], tooltip: str = "", *classes: str) -> w.Button:
    made = w.Button(description=name, tooltip=tooltip)
    # A click can be on its way while the button is being disabled.
    made.on_click(lambda _: made.disabled or action())
    return styled(made, *classes)


def row(*children: w.Widget, classes: str = "") -> w.HBox:
    return styled(w.HBox(children), "line", *classes.split())


def text(*classes: str) -> w.HTML:
    return styled(w.HTML(), *classes)


def styled(widget: Any, *classes: str) -> Any:
    widget._dom_classes = (*widget._dom_classes, *classes)
    return widget


def reveal(widget: w.DOMWidget, shown: object) -> None:
    widget.layout.display = None if shown else "none"


def badge(state: str) -> str:
    return f'<span class="badge {state}" aria-hidden="true">{GLYPHS.get(state, "")}</span>'


def notice(message: str, kind: str = "") -> str:
    role = "alert" if kind == "bad" else "status"
    return f'<div class="notice {kind}" role="{role}">{escape(message)}</div>' if message else ""


def close_all(widget: w.Widget) -> None:
    """ipywidgets keeps every widget alive until it is closed itself."""
    for part in (*getattr(widget, "children", ()), getattr(widget, "layout", None), getattr(widget, "style", None)):
        if part is not None:
            close_all(part)
    w.Widget.close(widget)
