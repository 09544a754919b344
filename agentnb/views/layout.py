"""A diagram as DOT, and where Graphviz puts each part of it."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import graphviz

from agentnb.base.markup import plain
from agentnb.views import graphviz_wasm
from agentnb.views.diagram import Arrow, Box, Diagram
from agentnb.views.marks import GLYPHS, STALE, Mark

NAME_SIZE, TEXT_SIZE, LINE_HEIGHT = 13, 11, 14
INDENT, PADDING = 32, 10
"""In a node's box: the room for the glyph, and around the text."""

_DOT_COLOURS = {
    "running": "#dbeafe",
    "completed": "#d9f2e3",
    "failed": "#fde0e0",
    "skipped": "#eeeeee",
    "waiting": "#eee2fc",
    STALE: "#fcefcf",
}
_POINTS_PER_INCH = 72
_MOST_ACROSS = 8

Point = tuple[float, float]


class Place(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class Route(NamedTuple):
    curve: list[Point]
    """A start, and then the three points of each Bézier segment."""
    tip: Point
    label: Point | None


class Layout(NamedTuple):
    width: float
    height: float
    places: dict[Box, Place]
    routes: dict[Arrow, Route]


def text_width(text: str, size: float) -> float:
    """A little more than `text` takes in Helvetica."""

    def width(letter: str) -> float:
        if letter in "mwMW@%…" or unicodedata.east_asian_width(letter) in "WF":
            return 1.0
        return 0.32 if letter in "fijlrt .,:;'|/()·" else 0.72 if letter.isupper() else 0.58

    return size * sum(map(width, text))


def size_of(box: Box) -> Point:
    """The room that a box's own text takes, with whatever a run will add to it."""
    name, *lines = box.lines
    if box.node is None:
        return text_width(name, TEXT_SIZE) + 2 * PADDING, 22
    note = "already done" if box.node.calls_one_tool else "retrying"
    lines = [*lines, "000/000, 00 skipped"] if counts_rows(box) else [f"{lines[0]} · {note}", *lines[1:]]
    widths = text_width(name, NAME_SIZE) * 1.08, *(text_width(line, TEXT_SIZE) for line in lines)
    return INDENT + max(widths) + PADDING, 2 * PADDING + LINE_HEIGHT * (len(lines) + 1) - 4


def counts_rows(box: Box) -> bool:
    return box.in_map or bool(box.node and box.node.for_each)


def to_dot(diagram: Diagram, marks: Mapping[str, Mark]) -> str:
    length, breadth = diagram.extent()
    # Left to right takes the least of a notebook's page, for as long as the text stays legible.
    direction = "TB" if length > max(_MOST_ACROSS, breadth) else "LR"
    font = {"fontname": "Helvetica", "fontsize": str(TEXT_SIZE)}
    spacing = {"nodesep": "0.25", "ranksep": "0.4", "compound": "true", "labeljust": "l"}
    dot = graphviz.Digraph(
        _quoted(diagram.name),
        graph_attr=font | spacing | {"rankdir": direction},
        node_attr=font | {"shape": "box", "style": "rounded,filled", "fillcolor": "white", "margin": "0.05,0.02"},
        edge_attr=font | {"arrowsize": "0.7"},
    )
    names = _names(diagram)
    for box in diagram.boxes:
        _add_box(dot, box, names, marks)
    for number, arrow in enumerate(diagram.arrows):
        source, target, lines = arrow.source, arrow.target, arrow.lines
        style = {"id": f"arrow{number}"}
        if arrow.loop in marks:
            lines = [*lines[:-1], marks[arrow.loop].note]
        if lines:
            style |= {"label": _quoted(*(f" {line} " for line in lines)), "style": "dashed"}
        if arrow.loop:
            style["constraint"] = "false"
        if source is not target:
            style |= {side: names[box] for side, box in (("ltail", source), ("lhead", target)) if box.inside}
        dot.edge(names[source.last], names[target.first], **style)
    return str(dot.source)


def _names(diagram: Diagram) -> dict[Box, str]:
    """What DOT calls each box. It gives a meaning to colons, angle brackets and backslashes in a name."""
    names = {}
    for number, box in enumerate(diagram.walk()):
        name = box.path if box.node and re.fullmatch(r"[\w. -]+", box.path, re.ASCII) else f"#{number}"
        names[box] = f"cluster#{name}" if box.inside else name
    return names


def _add_box(dot: graphviz.Digraph, box: Box, names: dict[Box, str], marks: Mapping[str, Mark]) -> None:
    lines, style = box.lines, {}
    if box.node and (mark := marks.get(box.path)):
        lines = [f"{GLYPHS[mark.state]} {lines[0]}".strip(), *lines[1:], *filter(None, [mark.note])]
        style = {"class": mark.state, "fillcolor": _DOT_COLOURS.get(mark.state, "white")}
    width, height = size_of(box)
    if not box.inside:
        size = {"width": f"{width / _POINTS_PER_INCH:.2f}", "height": f"{height / _POINTS_PER_INCH:.2f}"}
        dot.node(names[box], _quoted(*lines), **style, **size)
        return
    # A cluster is only as large as its label, so blanks keep the room that its heading needs.
    blanks = " " * round(width / (0.278 * TEXT_SIZE))
    with dot.subgraph(name=names[box]) as cluster:
        cluster.attr(label=_quoted(*lines, *[blanks] * (1 + counts_rows(box))), style="rounded,filled", margin="12")
        cluster.attr(**{"fillcolor": "white"} | style)
        for inner in box.inside:
            _add_box(cluster, inner, names, marks)


def _quoted(*lines: str) -> str:
    escaped = (graphviz.escape(plain(line).replace("&", "&amp;")) for line in lines)
    return str(graphviz.nohtml(r"\n".join(escaped)))


def lay_out(diagram: Diagram) -> Layout:
    drawn = _run_graphviz(to_dot(diagram, {}))
    _, _, width, height = map(float, drawn["bb"].split(","))

    def point(text: str) -> Point:
        x, y = map(float, text.split(",")[-2:])
        return x, height - y

    def place(found: dict[str, Any]) -> Place:
        if "pos" not in found:
            left, bottom, right, top = map(float, found["bb"].split(","))
            return Place(left, height - top, right - left, top - bottom)
        (x, y), wide, high = point(found["pos"]), *(float(found[key]) * _POINTS_PER_INCH for key in ("width", "height"))
        return Place(x - wide / 2, y - high / 2, wide, high)

    def route(found: dict[str, Any]) -> Route:
        tip, *curve = map(point, found["pos"].partition(";")[0].split())
        return Route(curve, tip, point(found["lp"]) if "lp" in found else None)

    objects = {each["name"]: each for each in drawn.get("objects", ())}
    edges = {int(each["id"].removeprefix("arrow")): each for each in drawn.get("edges", ()) if "pos" in each}
    places = {box: place(objects[name]) for box, name in _names(diagram).items()}
    return Layout(width, height, places, {diagram.arrows[number]: route(edges[number]) for number in sorted(edges)})


@lru_cache(maxsize=16)
def _run_graphviz(source: str) -> dict[str, Any]:
    drawn: dict[str, Any] = json.loads(graphviz_wasm.render(source, "json0"))
    return drawn
