"""The inspector's tabs. To add one, write a `Tab` in a file of its own, and list it here."""

from __future__ import annotations

from agentnb.record.results import NodeStatus
from agentnb.widgets.debugger.pane import Content, Tab
from agentnb.widgets.debugger.selection import Selection
from agentnb.widgets.debugger.tabs.approve import APPROVE
from agentnb.widgets.debugger.tabs.calls import CALLS, PROMPT, TOOLS
from agentnb.widgets.debugger.tabs.compare import COMPARE
from agentnb.widgets.debugger.tabs.log import LOG
from agentnb.widgets.debugger.tabs.options import OPTIONS
from agentnb.widgets.debugger.tabs.review import REVIEW
from agentnb.widgets.debugger.tabs.values import INPUTS, OUTPUT

__all__ = ["CALLS", "OUTPUT", "TIMELINE", "most_telling", "offered"]

TIMELINE = Tab("Timeline", lambda selection, pane: Content(selection.run.timeline()._drawing.inline()))
TABS = [
    APPROVE,
    OUTPUT,
    INPUTS,
    PROMPT,
    CALLS,
    TOOLS,
    LOG,
    COMPARE,
    REVIEW,
    OPTIONS,
    TIMELINE,
]


def offered(selection: Selection) -> list[Tab]:
    """The tabs that have something to say about this node."""
    return [tab for tab in TABS if tab.applies(selection)] if selection.is_known else [OUTPUT, OPTIONS]


def most_telling(selection: Selection, tabs: list[Tab]) -> Tab:
    if not selection.is_known:
        return OUTPUT
    state, single = selection.mark.state, not selection.has_rows
    wishes = [
        (APPROVE, state in (NodeStatus.WAITING, NodeStatus.PENDING)),
        (LOG, state in (NodeStatus.FAILED, NodeStatus.SKIPPED) and single),
        (CALLS, state == NodeStatus.RUNNING and single),
        (OUTPUT, selection.mark.note and not selection.is_ahead),
        (PROMPT, True),
        (INPUTS, True),
    ]
    return next((tab for tab, holds in wishes if holds and tab in tabs), OUTPUT)
