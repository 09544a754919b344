"""The Approve tab."""

from __future__ import annotations

from agentnb.record.results import NodeStatus
from agentnb.views import frames
from agentnb.views.paging import Pages, literal
from agentnb.widgets.debugger.desk import Desk
from agentnb.widgets.debugger.grid import Sheet
from agentnb.widgets.debugger.pane import Content, Pane, Tab
from agentnb.widgets.debugger.selection import Selection


def _has_questions(selection: Selection) -> bool:
    view, path = selection.view, selection.path
    if selection.node.gate or selection.mark.state == NodeStatus.WAITING:
        return bool(view.questions(path, answered=True))
    # Rows that run, or that never ask, are not read through on every repaint.
    may_be_answered = view.record.answers and selection.mark.state == NodeStatus.PENDING
    return bool(may_be_answered and view.questions(path, answered=True))


def _approve(selection: Selection, pane: Pane) -> Content:
    view, desk = selection.view, pane.kept(Desk, lambda: Desk(pane.driver, pane.download))
    heard, asked = desk.heard, view.questions(selection.path, answered=True)
    telling = {
        "node": len({address.node for address in asked}) > 1,
        "iteration": any(address.passes for address in asked),
        "question": len({result.detail("question") for result in asked.values()}) > 1,
        "text": any(result.detail("text") is not None for result in asked.values()),
        "reason": False,
    }
    dropped = [name for name, tells in telling.items() if not tells]
    pages = Pages.of_each(
        list(asked),
        lambda part: frames.questions(view, {at: asked[at] for at in part}, verdicts=True).drop(columns=dropped),
    )
    code = f"{selection.code('questions', answered=True)}.drop(columns=[{', '.join(map(literal, dropped))}])"
    sheet = Sheet(pages, code, f"{selection.path} questions", labelled=False, edition=tuple(asked))
    desk.lay_out(selection, asked, sheet, heard)
    return Content(widget=desk)


APPROVE = Tab("Approve", _approve, _has_questions)
