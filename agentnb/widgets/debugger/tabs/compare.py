"""The Compare tab: a node now, and before an edit or in another run."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from markupsafe import Markup

from agentnb.base.markup import tag
from agentnb.record.results import NodeStatus, RunStatus
from agentnb.views.marks import STALE
from agentnb.views.paging import Pages, literal
from agentnb.views.run import EarlierRun, Viewable
from agentnb.widgets.debugger.grid import Sheet
from agentnb.widgets.debugger.pane import Content, Detail, Pane, Picked, Tab
from agentnb.widgets.debugger.parts import notice
from agentnb.widgets.debugger.selection import Selection

_MOST_RUNS = 20


class Before(NamedTuple):
    open: Callable[[], Viewable]
    code: str


def _versions(selection: Selection) -> dict[str, Before]:
    """Those in which the node had an outcome that it has since replaced, newest first."""
    view, found = selection.view, {}
    redone = max((result.started for result in view.record.latest(selection.path).values()), default=0)
    for back, version in enumerate(reversed(view.versions), 1):
        if selection.path in version.finished and version.ended <= redone:
            number, when = len(view.versions) + 1 - back, time.strftime("%H:%M:%S", time.localtime(version.ended))
            found[f"this run before change {number}, the {version.cause} at {when}"] = Before(
                partial(_earlier, selection.run, back),
                f"{selection.spelling}.earlier({back if back > 1 else ''})",
            )
    return found


def _earlier(run: Viewable, back: int) -> Viewable:
    return EarlierRun(run.view.earlier(back), run.graph)


def _stored(selection: Selection, ids: Iterable[str]) -> dict[str, Before]:
    graph, spelling = selection.run.graph, selection.driver.graph_spelling
    return {
        f"run {id}": Before(partial(graph.open_run, id), f"{spelling}.open_run({literal(id)})")
        for id in ids
        if id != selection.run.id
    }


def _compare(selection: Selection, pane: Pane) -> Content:
    from agentnb.evaluation.comparing import Comparison, previous_run
    from agentnb.evaluation.scoring import Scoring

    run, path = selection.run, selection.path
    if run.status is RunStatus.RUNNING:
        return Content(notice("The comparison is made once the run rests."))
    likely = _versions(selection)
    if not likely and (previous := previous_run(run, path)):
        likely = _stored(selection, [previous.id])
    if not likely:
        return Content(notice("This node has no earlier result. Edit it, press Run, and look again."))
    choices = likely | _stored(selection, run.graph.runs()["id"].head(_MOST_RUNS))
    chosen = pane.chosen if pane.chosen in choices else next(iter(likely))
    pane.offer("Against", list(choices), chosen)
    comparison = Comparison(choices[chosen].open().view, run.view, path, Scoring(), overlap=True)
    said = notice(f"Before is {chosen}. After is this run, {run.id}, as it stands.")
    if selection.mark.state == STALE:
        said += notice("The latest edit has not been run yet, and is in neither.", "warning")
    html = said + Markup(comparison.overview())
    if (changed := comparison.changed).empty:
        return Content(html)

    def detail(picked: Picked) -> Detail:
        difference = tag("div", comparison.difference(picked[0]), kind="anb-report turn difference") if picked else ""
        return Detail(pane.picked_cell() + difference)

    arguments = f"{choices[chosen].code}, {selection.spelling}, {literal(path)}, overlap=True"
    code = f"import agentnb; agentnb.compare({arguments}).changed"
    return Content(html, Sheet(Pages.of(changed), code, f"{path} changed"), detail)


def _has_completed(selection: Selection) -> bool:
    is_under_way = selection.mark.state in (NodeStatus.PENDING, NodeStatus.RUNNING)
    return not is_under_way and selection.view.record.status_of(selection.path) is NodeStatus.COMPLETED


COMPARE = Tab("Compare", _compare, _has_completed)
