"""A run as static HTML: how it stands, its picture, and its tables."""

from __future__ import annotations

import time
from collections.abc import Collection
from typing import TYPE_CHECKING

from markupsafe import Markup

from agentnb.base.errors import AgentnbError
from agentnb.base.markup import NO_MATHS, NOTHING, plain, tag
from agentnb.record.results import NodeStatus, RunStatus
from agentnb.spec.plan import Plan
from agentnb.views import effects, frames
from agentnb.views.paging import cell_text
from agentnb.views.picture import as_image, to_svg
from agentnb.views.run import RunView
from agentnb.views.timeline import timeline
from agentnb.views.wording import count, dollars, duration

if TYPE_CHECKING:
    import pandas as pd

_ROWS, _COLUMNS, _NODES = 5, 16, 40


def facts(view: RunView) -> list[str]:
    """Time, calls, tokens, cost and side effects."""
    record, totals = view.record, view.record.totals()
    since = record.since if record.status is RunStatus.RUNNING else None
    seconds = record.seconds + (time.time() - since if since else 0)
    # A clock that shows only whole seconds is sent less often.
    found = [f"{seconds:.0f} s" if since and seconds < 59.5 else duration(seconds)]
    if totals.calls or totals.cached:
        reused = f", {totals.cached:,} reused" if totals.cached else ""
        found += [count(totals.tokens, "token"), dollars(totals.spent), count(totals.calls, "call") + reused]
    return [*filter(None, [view.sample, *found, effects.counted(view)])]


def overview(plan: Plan, view: RunView, stale: Collection[str] = ()) -> Markup:
    record = view.record
    line = " · ".join([record.status.value, *facts(view)])
    reason = tag("pre", record.reason) if record.reason else ""
    picture = as_image(to_svg(plan, view, stale=stale), f"The graph {record.graph}")
    return tag("div", tag("p", tag("strong", record.graph), " · ", line), reason, picture, kind=NO_MATHS)


def summed_up(view: RunView) -> Markup:
    """The overview and a line for each node, but none of the run's data."""
    with view.record.lock:
        summary = frames.summary(view).set_index("node").dropna(axis=1, how="all")
    return overview(view.plan, view) + tag("div", _folded("Summary", _table(summary, _NODES)), kind=NO_MATHS)


def report(view: RunView) -> Markup:
    """That, with the timeline and the first rows of what each node gave."""
    plan, record = view.plan, view.record
    parts = [_folded("Timeline", as_image(timeline(view).svg, "Timeline"))]
    begun = [(path, node) for path, _, node in plan.walk() if record.status_of(path) is not NodeStatus.PENDING]
    for path, node in begun[:_NODES]:
        try:
            body = _table((frames.rows if node.for_each else frames.outputs)(view, path), _ROWS)
        except AgentnbError as error:
            body = tag("pre", error)
        parts.append(_folded(f"{path}: {record.status_of(path)}", body))
    return summed_up(view) + tag("div", *parts, kind=NO_MATHS)


def _table(table: pd.DataFrame, most: int) -> Markup:
    part = table.iloc[:most, :_COLUMNS]
    head = tag("tr", tag("th"), *(tag("th", plain(name)) for name in part.columns))
    rows = (
        tag("tr", tag("th", plain(label)), *(tag("td", plain(cell_text(cell) or "")) for cell in cells))
        for label, *cells in part.itertuples(name=None)
    )
    rest = tag("p", cell_text(table), " in all") if part.shape != table.shape else NOTHING
    return tag("table", tag("thead", head), tag("tbody", *rows), kind="dataframe") + rest


def _folded(title: str, body: Markup) -> Markup:
    return tag("details", tag("summary", title), body)
