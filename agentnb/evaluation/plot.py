"""A sweep's accuracy against its cost, as SVG."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from markupsafe import Markup

from agentnb.base.markup import style_sheet, tag
from agentnb.views.layout import text_width

if TYPE_CHECKING:
    import pandas as pd

_WIDTH, _HEIGHT = 620, 300
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 596, 14, 252
_BEST, _FRONTIER, _OTHER = "#1f9148", "#3574d4", "#7d8590"
_RADIUS, _FONT, _LINE = 4, 11, 12
# As an image it inherits no colour from the page.
_INK = style_sheet("svg:root{color:#1f2328}@media(prefers-color-scheme:dark){svg:root{color:#e6edf3}}")

_Place = tuple[float, float]
_Box = tuple[float, float, float, float]


class _Point(NamedTuple):
    variant: int
    price: float
    accuracy: float
    low: float
    high: float


def plot(table: pd.DataFrame, best: int, sample: str) -> Markup:
    """Each variant is a point at its cost, with its interval. A line joins those that no cheaper one beats."""
    scored = table[table["accuracy"].notna()]
    known = (name for name in ("cost", "tokens") if scored[name].notna().all() and scored[name].any())
    measure = next(known, "calls")
    points = [_Point(*row) for row in scored[[measure, "accuracy", "low", "high"]].astype(float).itertuples()]
    across = _ticks(0, max(point.price for point in points) * 1.05 or 1)
    up = [tick for tick in _ticks(min(each.low for each in points), max(each.high for each in points)) if tick < 1.001]
    x, y = _scale(across, _LEFT, _RIGHT), _scale(up, _BOTTOM, _TOP)
    frontier = _frontier(points)

    parts = []
    for tick in up:
        parts.append(_line(_LEFT, y(tick), _RIGHT, y(tick), "currentColor", opacity=0.12))
        parts.append(_label(f"{tick * 100:.4g}%", _LEFT - 8, y(tick) + 4, "end"))
    decimals = max(-math.floor(math.log10(across[1])), 0)
    decimals += measure == "cost" and decimals == 1
    for tick in across:
        written = f"{tick:,.{decimals}f}"
        parts.append(_line(x(tick), _BOTTOM, x(tick), _BOTTOM + 4, "currentColor", opacity=0.4))
        parts.append(_label(f"${written}" if measure == "cost" else written, x(tick), _BOTTOM + 18))
    parts.append(_line(_LEFT, _BOTTOM, _RIGHT, _BOTTOM, "currentColor", opacity=0.4))
    parts.append(_label(f"{measure} of one run" + f" on a {sample}" * bool(sample), (_LEFT + _RIGHT) / 2, _HEIGHT - 8))
    parts.append(tag("g", _label("accuracy", 0, 0), transform=f"translate(12 {(_TOP + _BOTTOM) / 2}) rotate(-90)"))
    path = " ".join(f"{x(point.price)},{y(point.accuracy)}" for point in frontier)
    parts.append(tag("polyline", points=path, fill="none", stroke=_FRONTIER, stroke_dasharray="4 4", opacity=0.7))
    places = [(x(point.price), y(point.accuracy)) for point in points]
    colours = [_BEST if each.variant == best else _FRONTIER if each in frontier else _OTHER for each in points]
    drawn = list(zip(points, places, colours, strict=True))
    parts += (_line(at, y(point.low), at, y(point.high), colour, 0.3, width=2) for point, (at, _), colour in drawn)
    parts += (_dot(point, *place, colour) for point, place, colour in drawn)
    parts += _numbers({point.variant: place for point, place in zip(points, places, strict=True)}, best)
    size = {
        "width": _WIDTH,
        "height": _HEIGHT,
        "viewBox": f"0 0 {_WIDTH} {_HEIGHT}",
        "style": "max-width:100%;height:auto",
    }
    font = {"font_family": "system-ui,sans-serif", "font_size": _FONT}
    about = {"xmlns": "http://www.w3.org/2000/svg", "role": "img", "aria_label": f"Accuracy against {measure}"}
    return tag("svg", _INK, *parts, **size, **font, **about)


def _frontier(points: list[_Point]) -> list[_Point]:
    kept: list[_Point] = []
    for point in sorted(points, key=lambda point: (point.price, -point.accuracy)):
        if not kept or point.accuracy > kept[-1].accuracy:
            kept.append(point)
    return kept


def _numbers(places: dict[int, _Place], best: int) -> Iterator[Markup]:
    """Dots too close to tell apart share a label. It goes on the side where it covers the least."""
    groups: dict[_Place, list[int]] = {}
    for variant, place in sorted(places.items(), key=lambda each: each[1][1]):
        groups.setdefault(next((at for at in groups if math.dist(at, place) < _LINE), place), []).append(variant)
    taken = [(x - _RADIUS, y - _RADIUS, x + _RADIUS, y + _RADIUS) for x, y in places.values()]
    for variants in groups.values():
        spans = _spans(sorted(variants), best)
        xs, y = [places[each][0] for each in variants], fmean(places[each][1] for each in variants)
        width = text_width(", ".join(spans), _FONT)
        right, left, middle = max(xs) + 9, min(xs) - 9 - width, fmean(xs) - width / 2
        spots = [(right, y), (left, y), *((x, y + shift) for shift in (-_LINE, _LINE) for x in (middle, right, left))]
        boxes = [(x, y - _FONT / 2, x + width, y + _FONT / 2) for x, y in spots]
        taken.append(box := min(boxes, key=lambda box: (box[0] < _LEFT or box[2] > _WIDTH, _covered(box, taken))))
        texts = [tag("tspan", each, fill=_BEST, font_weight=700) if each == str(best) else each for each in spans]
        yield tag("text", Markup(", ").join(texts), x=round(box[0], 1), y=round(box[3] - 1.5, 1), fill="currentColor")


def _covered(box: _Box, others: list[_Box]) -> int:
    return sum(box[0] < right and left < box[2] and box[1] < low and top < box[3] for left, top, right, low in others)


def _spans(numbers: list[int], alone: int) -> list[str]:
    """Such as "0–4", "7" and "8"."""
    spans: list[list[int]] = []
    for number in numbers:
        if spans and spans[-1][-1] == number - 1 and alone not in (number, number - 1):
            spans[-1].append(number)
        else:
            spans.append([number])
    return [text for span in spans for text in ([f"{span[0]}–{span[-1]}"] if len(span) > 2 else map(str, span))]


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that cover a range in about five steps."""
    unit = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 6 >= high - low)
    return [count * step for count in range(math.floor(low / step), math.ceil(high / step - 1e-9) + 1)]


def _scale(ticks: list[float], start: int, end: int) -> Callable[[float], float]:
    return lambda value: round(start + (value - ticks[0]) / (ticks[-1] - ticks[0]) * (end - start), 1)


def _line(x1: float, y1: float, x2: float, y2: float, colour: str, opacity: float, width: int = 1) -> Markup:
    return tag("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=colour, stroke_width=width, opacity=opacity)


def _label(text: str, x: float, y: float, anchor: str = "middle") -> Markup:
    return tag("text", text, x=x, y=y, text_anchor=anchor, fill="currentColor", opacity=0.7)


def _dot(point: _Point, x: float, y: float, colour: str) -> Markup:
    """The best is larger, so that no other hides it."""
    hint = tag("title", f"Variant {point.variant}: {point.accuracy:.1%}")
    return tag("g", hint, tag("circle", cx=x, cy=y, r=_RADIUS + 2.5 * (colour == _BEST), fill=colour))
