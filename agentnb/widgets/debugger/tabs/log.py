"""The Log tab."""

from __future__ import annotations

from agentnb.base.markup import joined
from agentnb.record.results import Address, NodeStatus, Result
from agentnb.views import conversation
from agentnb.widgets.debugger.pane import Content, Pane, Tab
from agentnb.widgets.debugger.parts import notice
from agentnb.widgets.debugger.selection import Selection

_MOST_LOGS = 20


def _log(selection: Selection, pane: Pane) -> Content:
    view, found = selection.view, list[tuple[Address, Result]]()
    for address, whole in view.latest(selection.path, selection.row, selection.iteration).items():
        if not (rows := view.record.rows(address)):
            found.append((address, whole))
        elif (own := view.own_row(address, selection.row)) is not None:
            found += view.record.each_row(rows, [own])
        else:
            found += view.record.each_row(rows, sorted({*rows.noted(), *rows.having(NodeStatus.FAILED)}))
    telling = [
        (at, result)
        for at, result in found
        if result.status is NodeStatus.FAILED
        or (result.reason and not (at.rows and result.status in (NodeStatus.SKIPPED, NodeStatus.WAITING)))
        or any(map(result.detail, ("retries", *conversation.NOTES)))
    ]
    telling.sort(key=lambda each: each[1].status is not NodeStatus.FAILED)
    html = joined(
        (conversation.heading([view.row_name(at).replace("r", "R", 1)]) if at.rows else "") + conversation.log(result)
        for at, result in telling[:_MOST_LOGS]
    )
    more = f"{len(telling) - _MOST_LOGS:,} more rows have a log. Name one under Row." * (len(telling) > _MOST_LOGS)
    return Content(html + notice(more) or notice("Nothing was printed, and nothing went wrong."))


LOG = Tab("Log", _log, by_row=True, by_pass=True)
