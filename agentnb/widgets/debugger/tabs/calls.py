"""The tabs about models and tools: what is sent, and what came back."""

from __future__ import annotations

from functools import partial

from markupsafe import Markup

from agentnb.engine import tag_contents
from agentnb.engine.rows.addresses import Locator
from agentnb.record.events import Call
from agentnb.record.results import SHORTCUT, Address, NodeStatus, Result, is_within
from agentnb.views import conversation, frames
from agentnb.views.marks import STALE
from agentnb.views.paging import Pages, literal
from agentnb.widgets.debugger.grid import Sheet
from agentnb.widgets.debugger.pane import Content, Detail, Pane, Picked, Tab
from agentnb.widgets.debugger.parts import notice
from agentnb.widgets.debugger.selection import Selection

_NOT_SENT = {
    "set": "its value was set by hand",
    "pinned": "its value is pinned",
    "reused": "its value was taken over from an earlier run",
    SHORTCUT: "the shortcut answered it",
}
_LEFT_OUT = {
    "recall": "The recalled passages are added when it runs",
    "nearest": "The nearest examples are added when it runs",
    "rows_per_call": "Several rows go in one request",
    "shortcut": "The shortcut may answer it instead",
}
"""By option, what a preview cannot show."""


def _is_set(selection: Selection, option: str) -> bool:
    field = type(selection.node).model_fields.get(option)
    return field is not None and bool(getattr(selection.node, option) != field.default)


def _calls_a_model(selection: Selection) -> bool:
    holder, node = selection.scene.plan.find(selection.path)
    return node.named_model(holder.workflow) is not False


def _has_called(selection: Selection, tools: bool = False) -> bool:
    return any(is_within(path, selection.path) for path in selection.view.record.callers(tools=tools))


def _prompt(selection: Selection, pane: Pane) -> Content:
    which = f" for {place}" if (place := selection.place_name) else ""
    address = None if selection.mark.state == STALE else selection.one_address()
    result = selection.result(address) if address else None
    if address and result and result.status is not NodeStatus.PENDING and (call := _sent(selection, address, result)):
        line = f"What this node sent{which}."
        line += f" It went as one of {call.packed} rows in a request, with their shared text once." * (call.packed > 1)
        line += f" The shortcut, {call.model}, answered it." * (result.origin == SHORTCUT)
        return Content(notice(line) + conversation.messages(call.messages))
    line = f"What this node will send{which}"
    if selection.mark.state == STALE:
        line = f"What this node sends{which}, as it is defined now, on the values that this run has"
    elif result and (why := _why_not_sent(result)):
        line = f"Nothing was sent{which}, since {why}. This is what would have been"
    line += "".join(f". {remark}" for option, remark in _LEFT_OUT.items() if _is_set(selection, option))
    return Content(notice(f"{line}.") + _preview(selection))


def _sent(selection: Selection, address: Address, result: Result) -> Call | None:
    """The first request behind a result."""
    record = selection.view.record
    if result.origin == SHORTCUT:  # A cheaper model is asked before its rows are given to it.
        return next((call for call in reversed(record.calls(address)) if call.purpose == SHORTCUT), None)
    calls = record.read(list(filter(record.stands, record.listed(address)))[: conversation.MOST_CALLS])
    return next((call for call in calls if not call.purpose), None)


def _why_not_sent(result: Result) -> str:
    return (
        f"it was skipped: {result.reason}" if result.status is NodeStatus.SKIPPED else _NOT_SENT.get(result.origin, "")
    )


def _preview(selection: Selection) -> Markup:
    """By the graph as it is now, since that is what Step and Run follow."""
    plan, view = selection.scene.plan, selection.view
    holder, node = plan.find(selection.path)
    values = Locator(plan, view.record, view.options).values_at(selection.path, selection.one_row, selection.iteration)
    values |= tag_contents.known_contents(node, holder.workflow)
    return conversation.messages(node.preview(holder.workflow, values) or [])


def _calls(selection: Selection, pane: Pane) -> Content:
    record = selection.view.record
    if not selection.has_rows and not selection.view.plan.inner.get(selection.path):
        address = selection.address()
        return Content((address and conversation.story(record, address)) or notice("No call has been made yet."))
    if not (listed := selection.view.listed(selection.path)):
        return Content(notice("No call has been made yet."))
    columns = ["node"] * (listed[0].address.node != listed[-1].address.node)
    columns += ["row"] * any(call.address.rows for call in listed)
    columns += ["iteration"] * any(call.address.passes for call in listed)
    columns += ["packed"] * _is_set(selection, "rows_per_call")
    columns += ["model"] * bool(_is_set(selection, "shortcut") or record.stood_in(selection.path))
    columns += ["reply", "input_tokens", "output_tokens", "cost", "seconds", "cached", "retries", "error"]
    code = f"{selection.code('calls')}[[{', '.join(map(literal, columns))}]]"

    def detail(picked: Picked) -> Detail:
        address = listed[picked[0]].address if picked else None
        return Detail(conversation.story(record, address), about=address) if address else Detail()

    pages = Pages.of_each(listed, lambda part: frames.calls(selection.view, part)[columns])
    sheet = Sheet(pages, code, f"{selection.path} calls", labelled=False, edition=len(listed))
    return Content(sheet=sheet, detail=detail)


def _tools(selection: Selection, pane: Pane) -> Content:
    view, listed = selection.view, selection.view.listed(selection.path, tools=True)

    def detail(picked: Picked) -> Detail:
        return Detail(conversation.tool_call(*view.record.read([listed[picked[0]]]))) if picked else Detail()

    pages, code = Pages.of_each(listed, partial(frames.tool_calls, view)), selection.code("tool_calls")
    sheet = Sheet(pages, code, f"{selection.path} tools", labelled=False, edition=len(listed))
    return Content(sheet=sheet, detail=detail)


PROMPT = Tab(
    "Prompt", _prompt, lambda each: _calls_a_model(each) and each.node.has_prompt, by_row=True, by_pass=True, ahead=True
)
CALLS = Tab("Calls", _calls, lambda each: _calls_a_model(each) or _has_called(each), by_pass=True)
TOOLS = Tab("Tools", _tools, partial(_has_called, tools=True))
