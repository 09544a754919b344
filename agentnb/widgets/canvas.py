"""The picture as a widget. It is laid out once, and after that only its marks travel."""

from __future__ import annotations

import secrets
from collections.abc import Collection
from pathlib import Path

import anywidget
import traitlets

from agentnb.views import picture
from agentnb.views.diagram import Diagram
from agentnb.views.marks import GLYPHS
from agentnb.widgets.scene import Scene

_HERE = Path(__file__).parent


class Canvas(anywidget.AnyWidget):
    """When `interactive`, it sends an `action` (`select`, `breakpoint`, `open`, or a button's name) with a `node`."""

    _esm = (_HERE / "canvas.js").read_text("utf-8")
    _css = picture.style() + (_HERE / "canvas.css").read_text("utf-8")

    svg = traitlets.Unicode().tag(sync=True)
    marks = traitlets.Dict().tag(sync=True)
    caption = traitlets.Unicode().tag(sync=True)
    legend = traitlets.Unicode(picture.legend().inline()).tag(sync=True)
    glyphs = traitlets.Dict(GLYPHS).tag(sync=True)
    token = traitlets.Unicode().tag(sync=True)
    """The class of the snapshot that is hidden while this is on the page."""

    interactive = traitlets.Bool().tag(sync=True)
    selected = traitlets.Unicode().tag(sync=True)
    heard = traitlets.Int().tag(sync=True)
    """The `number` of the last action that `selected` takes into account."""
    upcoming = traitlets.Unicode().tag(sync=True)
    breakpoints = traitlets.List(traitlets.Unicode()).tag(sync=True)

    def __init__(self, *, interactive: bool = False) -> None:
        super().__init__(interactive=interactive, token=f"agentnb-{secrets.token_hex(4)}")
        self._drawn: object = None

    def paint(self, scene: Scene, closed: Collection[str] = ()) -> None:
        """All but the caption, whose estimate can take a second and so is best set afterwards."""
        with self.hold_sync():
            if self._drawn != (wanted := (scene.plan, frozenset(closed), scene.doubts)):
                self._drawn = wanted
                self.svg = picture.draw(Diagram(scene.plan, closed, doubts=scene.doubts), {}).inline()
            self.marks = {path: list(mark) for path, mark in scene.marks().items()}

    def __repr__(self) -> str:
        return "<Canvas>"
