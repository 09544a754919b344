"""The picture of a graph. Graphviz places its parts, and they are drawn here so that a run can recolour them."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from markupsafe import Markup

from agentnb.base.errors import brief
from agentnb.base.markup import image, plain, style_sheet, tag
from agentnb.spec.plan import Plan
from agentnb.views import effects, layout
from agentnb.views.diagram import Arrow, Box, Diagram
from agentnb.views.layout import INDENT, LINE_HEIGHT, PADDING, TEXT_SIZE, Place, Route, text_width
from agentnb.views.marks import GLYPHS, Mark, marks
from agentnb.views.run import RunView

_MARGIN, _TALLEST, _MOST_DOUBTS = 10, 1600, 3
# Inside an <img> this follows the page's theme. It is kept from the live picture, which has Jupyter's colours.
_DARK = "@media(prefers-color-scheme:dark){svg:root.agentnb-svg{fill:#e6edf3}:root.agentnb-svg>.paper{fill:#111}}"
# An exported page names no colour scheme, so its pictures would follow the system's while the page itself does not.
_PAGE_THEME = style_sheet(
    ".agentnb-picture{color-scheme:light}"
    ":is([data-jp-theme-light=false],.vscode-dark,[theme=dark]) .agentnb-picture{color-scheme:dark}"
)


class Drawing(NamedTuple):
    width: float
    height: float
    body: Markup

    def above(self, other: Drawing) -> Drawing:
        body = self.body + tag("g", other.body, transform=f"translate(0 {self.height:.0f})")
        return Drawing(max(self.width, other.width), self.height + other.height, body)

    def inline(self) -> Markup:
        """For a page that has the style sheet."""
        return self._svg()

    def document(self) -> str:
        """An SVG file."""
        paper = tag("rect", kind="paper", width="100%", height="100%", rx=4)
        return str(self._svg(style_sheet(style() + _DARK), paper))

    def _svg(self, *head: Markup) -> Markup:
        width, height = math.ceil(self.width), math.ceil(self.height)
        size = {"width": width, "height": height, "viewBox": f"0 0 {width} {height}"}
        return tag("svg", *head, self.body, xmlns="http://www.w3.org/2000/svg", kind="agentnb-svg", **size)


def as_image(svg: str, description: str) -> Markup:
    """What even an untrusted notebook shows. Only a picture of several screens is scrolled, and then it says so."""
    shown = tag("div", _PAGE_THEME, image(svg.encode(), "image/svg+xml", description), kind="agentnb-picture")
    if not (height := re.match(r'<svg[^>]* height="(\d+)"', svg)) or int(height[1]) <= _TALLEST:
        return shown
    box = tag("div", shown, style=f"max-height:{_TALLEST // 2}px;overflow:auto;border:1px solid #8884")
    return box + tag("small", "Scroll within the picture for the rest.")


def svg_bundle(svg: str, text: str) -> dict[str, str]:
    """A picture in the forms that notebooks keep."""
    return {"text/html": as_image(svg, text), "image/svg+xml": svg, "text/plain": plain(text)}


@cache
def style() -> str:
    return " ".join(files(__package__).joinpath("picture.css").read_text("utf-8").split())


def to_dot(plan: Plan, view: RunView | None) -> str:
    return layout.to_dot(Diagram(plan), marks(plan, view) if view else {})


def to_svg(
    plan: Plan,
    view: RunView | None,
    *,
    stale: Collection[str] = (),
    caption: str = "",
    focus: str | None = None,
    doubts: Mapping[str, str] | None = None,
) -> str:
    """With `focus`, that node stands out, and of a large graph only its neighbours are drawn."""
    diagram = Diagram(plan, focus=focus, doubts=doubts)
    drawing = draw(diagram, marks(plan, view, stale), focus)
    part = f"and {diagram.hidden:,} more: graph.display() shows all" if diagram.hidden else ""
    if view or not focus:
        drawing = drawing.above(legend())
    for line in filter(None, (part, *remarks_on(view), *remarks_on_cells(doubts or {}), caption)):
        drawing = drawing.above(remark(line))
    return drawing.document()


def remarks_on(view: RunView | None) -> list[str]:
    """What holds of a run as a whole, and so stands under its picture."""
    return [*[f"Only a {view.sample}"] * bool(view.sample), *effects.told(view)] if view else []


def remarks_on_cells(doubts: Mapping[str, str]) -> list[str]:
    named = [f"{brief(path, 36)}: {why}" for path, why in list(doubts.items())[:_MOST_DOUBTS]]
    return [*named, "Run a marked node's cell again, or %workflow remove the node"] if named else []


def draw(diagram: Diagram, marks: Mapping[str, Mark], focus: str | None = None) -> Drawing:
    if not diagram.boxes:
        return remark("This graph has no nodes yet.")
    laid = layout.lay_out(diagram)
    parts = [
        _node(box, place, marks.get(box.path, Mark()), box.path == focus) if box.node else _input(box, place)
        for box, place in laid.places.items()
    ]
    parts += (_edge(arrow, route, marks.get(arrow.loop)) for arrow, route in laid.routes.items())
    body = tag("g", *parts, transform=f"translate({_MARGIN} {_MARGIN})")
    return Drawing(laid.width + 2 * _MARGIN, laid.height + 2 * _MARGIN, body)


def legend() -> Drawing:
    x, parts = _MARGIN + 8.0, []
    for state in GLYPHS:
        parts.append(tag("g", badge(state, x, 12), tag("text", state, kind="small", x=round(x + 11), y=16), kind=state))
        x += text_width(state, TEXT_SIZE) + 30
    return Drawing(x - 8, 26, tag("g", *parts, kind="legend"))


def remark(text: str) -> Drawing:
    return Drawing(text_width(text, TEXT_SIZE) + 2 * _MARGIN, 22, tag("text", text, kind="small", x=_MARGIN, y=14))


def badge(state: str, x: float, y: float) -> Markup:
    circle = tag("circle", kind="badge", cx=round(x), cy=round(y), r=7)
    return circle + tag("text", GLYPHS[state], kind="glyph", x=round(x), y=round(y + 3.5, 1))


def _node(box: Box, place: Place, mark: Mark, focused: bool) -> Markup:
    assert box.node is not None
    traits = {"subgraph": box.can_open, "cluster": box.inside, "focus": focused, "doubtful": box.doubt}
    return tag(
        "g",
        tag("title", "\n".join(filter(None, [box.path, brief(box.node.description, 300), box.doubt, mark.reason]))),
        tag("rect", kind="box", width=round(place.width), height=round(place.height), rx=7),
        badge(mark.state, INDENT / 2, PADDING + 5),
        *_texts(box, place, mark),
        kind=" ".join(["node", mark.state, *(name for name, holds in traits.items() if holds)]),
        data_node=box.path,
        transform=f"translate({place.x:.0f} {place.y:.0f})",
    )


def _texts(box: Box, place: Place, mark: Mark) -> Iterator[Markup]:
    def line(number: int, classes: str, *content: str, **fit: object) -> Markup:
        return tag("text", *content, kind=classes, x=INDENT, y=PADDING + 9 + number * LINE_HEIGHT, **fit)

    name, kind, *others = box.lines
    counts = layout.counts_rows(box)
    note = tag("tspan", mark.note and f" · {mark.note}", kind="note", data_before=" · ")
    yield line(0, "name", name)
    yield line(1, "small", kind, "" if counts else note)
    yield from (line(number, "small", text) for number, text in enumerate(others, 2))
    if counts:
        room = place.width - INDENT - PADDING / 2
        fit = {"textLength": round(room), "lengthAdjust": "spacingAndGlyphs"}
        yield line(len(box.lines), "note", mark.note, **(fit if text_width(mark.note, TEXT_SIZE) > room else {}))
        bar = tag("rect", kind="bar", width=f"{mark.progress:.1%}", height=3, rx=1.5)
        yield tag("svg", bar, x=6, y=round(place.height - 4), width=round(place.width - 12), height=3)


def _input(box: Box, place: Place) -> Markup:
    return tag(
        "g",
        tag("title", box.path),
        tag("rect", kind="box", width=round(place.width), height=round(place.height), rx=11),
        tag("text", box.lines[0], kind="small", x=round(place.width / 2), y=15),
        kind="input",
        transform=f"translate({place.x:.0f} {place.y:.0f})",
    )


def _edge(arrow: Arrow, route: Route, mark: Mark | None) -> Markup:
    start, *rest = (f"{x:.0f} {y:.0f}" for x, y in route.curve)
    (x, y), (tip_x, tip_y) = route.curve[-1], route.tip
    side_x, side_y = (tip_y - y) * 0.42, (x - tip_x) * 0.42
    tip = f"M{tip_x:.1f} {tip_y:.1f} {x + side_x:.1f} {y + side_y:.1f} {x - side_x:.1f} {y - side_y:.1f}z"
    parts = [tag("path", kind="line", d=f"M{start}C{' '.join(rest)}"), tag("path", kind="tip", d=tip)]
    lines = [*arrow.lines[:-1], mark.note] if mark else arrow.lines
    for number, text in enumerate(lines if route.label else (), 1):
        assert route.label is not None
        x, y = route.label[0], route.label[1] + (number - len(lines) / 2) * 13 - 3
        classes = "note" if arrow.loop and number == len(lines) else "small"
        parts.append(tag("text", text, kind=classes, x=round(x), y=round(y)))
    return tag("g", *parts, kind="edge conditional" if lines else "edge", data_loop=arrow.loop)
