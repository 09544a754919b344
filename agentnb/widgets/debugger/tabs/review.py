"""The Review tab: `run.review`, in place."""

from __future__ import annotations

from agentnb.base.markup import tag
from agentnb.record.results import NodeStatus
from agentnb.widgets.debugger.pane import Content, Pane, Tab
from agentnb.widgets.debugger.selection import Selection

_ORDERS = {"drawn at random": "random", "least sure first": "unsure", "changed since the last run": "changed"}


def _review(selection: Selection, pane: Pane) -> Content:
    from agentnb.evaluation.review import Review
    from agentnb.widgets.review.panel import ReviewPanel

    run, path = selection.run, selection.path
    offered = [name for name, order in _ORDERS.items() if order != "unsure" or selection.node.confidences]
    chosen = pane.chosen if pane.chosen in offered else offered[0]
    pane.offer("Rows", offered, chosen)
    # A review is of the answers as they were when it began, so new answers get a new one.
    began = max(result.started for result in selection.view.record.latest(path).values())
    order = _ORDERS[chosen]
    panel = pane.kept((REVIEW.name, run.id, path, order, began), lambda: ReviewPanel(Review(run, path, order)))
    code = selection.code("review", order=None if order == "random" else order)
    return Content(tag("code", code), widget=panel)


def _has_answers(selection: Selection) -> bool:
    if not selection.node.has_prompt or selection.mark.state == NodeStatus.PENDING:
        return False
    results = selection.view.record.latest(selection.path).values()
    return any(result.status in (NodeStatus.COMPLETED, NodeStatus.FAILED) for result in results)


REVIEW = Tab("Review", _review, _has_answers)
