"""The inspector's tabs. Each is a function from a place in a run to what the desk shows."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from agentnb.engine import locating, tagging
from agentnb.engine.locating import Position
from agentnb.spec.errors import UnknownName
from agentnb.spec.node import ITEM
from agentnb.spec.record import SETTLED, Address, NodeStatus, RunStatus
from agentnb.spec.values import as_picture, is_missing, is_table
from agentnb.views import conversation, frames
from agentnb.views.conversation import block
from agentnb.views.marks import STALE
from agentnb.views.markup import plain
from agentnb.views.paging import literal
from agentnb.widgets.debugger.desk import Actions, Content, Desk, Detail
from agentnb.widgets.debugger.grid import Sheet
from agentnb.widgets.debugger.parts import notice
from agentnb.widgets.debugger.spot import Spot

if TYPE_CHECKING:
    import pandas as pd

Picked = tuple[int, int] | None
_MOST_LOGS = 20


def offered(spot: Spot) -> list[str]:
    """The tabs that have something to say about this node, the most telling first."""
    record, state, here = spot.run._record, spot.mark.state, Address(spot.path)
    holder, node = spot.scene.plan.find(spot.path)
    calls_model = node.named_model(holder.workflow) is not False
    shown = {
        "Approve": state == NodeStatus.WAITING and spot.run._runner.questions(spot.path),
        "Output": True,
        "Inputs": True,
        "Prompt": calls_model and hasattr(node, "preview") and state not in SETTLED,
        "Calls": calls_model or any(here.contains(call.address) for call in record.calls),
        "Tools": any(here.contains(call.address) for call in record.tool_calls),
        "Log": True,
        "Compare": record.status_of(spot.path) is NodeStatus.COMPLETED,
        "Timeline": True,
    }
    return [name for name, holds in shown.items() if holds]


def most_telling(spot: Spot, tabs: list[str]) -> str:
    state, single = spot.mark.state, not spot.has_rows
    wishes = {
        "Approve": True,
        "Log": state in (NodeStatus.FAILED, NodeStatus.SKIPPED) and single,
        "Calls": state == NodeStatus.RUNNING and single,
        "Output": spot.mark.note,
        "Prompt": True,
    }
    return next((name for name, holds in wishes.items() if holds and name in tabs), "Inputs")


def output(spot: Spot, desk: Desk) -> Content:
    if spot.has_rows and spot.address():
        return _rows(spot, desk)

    def actions(position: int | None = None) -> dict[str, Callable[[], object]]:
        can_edit = not (spot.has_rows or spot.node.gate or spot.iteration)
        return {"Edit": partial(desk.editor.open, spot, None, position)} | _pinning(spot, None) if can_edit else {}

    try:
        table, code = spot.table("outputs", iteration=spot.iteration)
    except UnknownName as error:
        return Content(notice(str(error)), detail=lambda picked: Detail(actions=actions()))
    result = spot.result()
    if result and as_picture(result.value):
        return Content(block(spot.path, result.value))

    def detail(picked: Picked) -> Detail:
        if result and is_table(result.value):
            edit = {name: action for name, action in actions(picked[0]).items() if name == "Edit"} if picked else {}
            return Detail(_cell(table, picked), edit)
        return Detail(_cell(table, picked or ((0, 0) if table.shape == (1, 1) else None)), actions())

    return Content(sheet=Sheet(table, code, spot.path), detail=detail)


def _rows(spot: Spot, desk: Desk) -> Content:
    table, code = spot.table("rows", iteration=spot.iteration)
    run, path = spot.run, spot.path

    def row_at(position: int) -> Position:
        if not spot.maps:
            return position
        owners = list(table["_row"].iloc[: position + 1])
        own = [owners.count(owners[-1]) - 1] if spot.node.for_each else []
        return frames.position((*locating.as_tuple(owners[-1]), *own))

    def tag(position: int) -> str:
        origin = table["_origin"].iloc[position] if "_origin" in table.columns else None
        pinned = _is_pinned(spot, row_at(position)) if spot.scene.is_edited else origin == "pinned"
        return "pinned" if pinned else "edited" if origin == "set" else ""

    def detail(picked: Picked) -> Detail:
        if picked is None:
            return Detail()
        row = row_at(picked[0])
        address = spot.address(row)
        html = _cell(table, picked) + (conversation.story(run._record, address) if address else "")
        if spot.iteration:
            return Detail(html)
        again: Actions = {"Run row again": lambda: run.rerun(path, row).resume()}
        edit: Actions = {"Edit": partial(desk.editor.open, spot, row, None), **_pinning(spot, row)}
        return Detail(html, again if spot.node.gate else {**edit, **again})

    return Content(sheet=Sheet(table, code, path, tag=tag, edition=len(table)), detail=detail)


def _is_pinned(spot: Spot, row: Position) -> bool:
    holder, node = spot.scene.plan.find(spot.path)
    if node.name not in holder.workflow.pins:
        return False
    from agentnb.evaluation.pinning import is_pinned

    return is_pinned(spot.run, spot.path, row)


def _pinning(spot: Spot, row: Position) -> dict[str, Callable[[], object]]:
    graph, result = spot.run.graph, spot.result(row)
    if not result or result.status is not NodeStatus.COMPLETED:
        return {}
    if _is_pinned(spot, row):
        return {"Unpin": partial(graph.unpin, spot.path, row, run=spot.run)}
    return {"Pin": partial(graph.pin, spot.path, result.value, row, run=spot.run)}


def _cell(table: pd.DataFrame, picked: Picked) -> str:
    if picked is None:
        return ""
    value = table.iloc[picked[0] : picked[0] + 1, picked[1]].tolist()[0]
    return block(str(table.columns[picked[1]]), "(missing)" if value is None or is_missing(value) else value)


def inputs(spot: Spot, desk: Desk) -> Content:
    def opening(name: str | None) -> Callable[[], None]:
        return partial(setattr, desk, "opened_input", name)

    where = {"row": spot.row, "iteration": spot.iteration}
    table, code = spot.table("inputs", **where)
    if table.empty:
        return Content(notice("This node reads nothing."))
    names = list(table["name"])
    opened = desk.opened_input if desk.opened_input in names else None
    if desk.opened_input is None and len(names) == 1 and is_table(table["value"].iloc[0]):
        opened = names[0]
    if opened:
        part, code = spot.table("inputs", opened, **where)
        back = {"All inputs": opening("")}
        return Content(sheet=Sheet(part, code, opened), detail=lambda picked: Detail(_cell(part, picked), back))

    def detail(picked: Picked) -> Detail:
        if picked is None:
            return Detail()
        name = names[picked[0]]
        return Detail(block(name, table["value"].iloc[picked[0]]), {"Show as table": opening(name)})

    return Content(sheet=Sheet(table, code, f"{spot.path} inputs"), detail=detail)


def prompt(spot: Spot, desk: Desk) -> Content:
    """By the graph as it is now, since that is what Step and Run follow."""
    plan = spot.scene.plan
    holder, node = plan.find(spot.path)
    values = locating.values_at(plan, spot.run._record, spot.path, spot.row, spot.iteration)
    values |= tagging.known_contents(node, holder.workflow)
    turns = node.preview(holder.workflow, values)  # type: ignore[attr-defined]
    which = f" for row {spot.row or 0}" if ITEM in values else ""
    line = f"What this node {'sends' if spot.mark.state != NodeStatus.PENDING else 'will send'}{which}"
    if spot.mark.state == STALE:
        line += ", as it is defined now, on the values that this run has"
    if node.recalls_from:
        line += ". The recalled passages are added when it runs"
    return Content(notice(f"{line}.") + conversation.messages(turns))


def calls(spot: Spot, desk: Desk) -> Content:
    record = spot.run._record
    if not spot.has_rows and not spot.run._plan.inner.get(spot.path):
        address = spot.address()
        return Content((address and conversation.story(record, address)) or notice("No call has been made yet."))
    made = frames.within(spot.run._plan, spot.path, record.calls)
    table, code = spot.table("calls")
    if table.empty:
        return Content(notice("No call has been made yet."))
    columns = ["node"] * (table["node"].nunique() > 1) + [name for name in ("row", "iteration") if table[name].count()]
    columns += ["reply", "input_tokens", "output_tokens", "cost", "seconds", "cached", "retries", "error"]
    code += f"[[{', '.join(map(literal, columns))}]]"

    def detail(picked: Picked) -> Detail:
        return Detail(conversation.story(record, made[picked[0]].address)) if picked else Detail()

    sheet = Sheet(table[columns].iloc[: len(made)], code, f"{spot.path} calls", edition=len(made))
    return Content(sheet=sheet, detail=detail)


def tools(spot: Spot, desk: Desk) -> Content:
    made = frames.within(spot.run._plan, spot.path, spot.run._record.tool_calls)
    table, code = spot.table("tool_calls")
    sheet = Sheet(table.iloc[: len(made)], code, f"{spot.path} tools", edition=len(made))
    return Content(sheet=sheet, detail=lambda picked: Detail(conversation.tool_call(made[picked[0]]) if picked else ""))


def log(spot: Spot, desk: Desk) -> Content:
    record, rows = spot.run._record, locating.as_tuple(spot.row)
    found = []
    for address in locating.addresses(spot.run._plan, record, spot.path, spot.row, spot.iteration):
        mapped = record.rows.get(address)
        places = [address.row(row) for row in range(len(mapped.results))] if mapped else [address]
        found += [(at, result) for at in places if at.rows[: len(rows)] == rows and (result := record.at(at))]
    telling = [
        (at, result)
        for at, result in found
        if result.status is NodeStatus.FAILED
        or (result.reason and not (at.rows and result.status in (NodeStatus.SKIPPED, NodeStatus.WAITING)))
        or any(map(result.detail, ("retries", *conversation.NOTES)))
    ]
    telling.sort(key=lambda each: each[1].status is not NodeStatus.FAILED)
    html = "".join(
        f'<div class="facts">Row {frames.position(at.rows)}</div>' * bool(at.rows) + conversation.log(result)
        for at, result in telling[:_MOST_LOGS]
    )
    more = f"{len(telling) - _MOST_LOGS:,} more rows have a log. Name one under Row." * (len(telling) > _MOST_LOGS)
    return Content(html + notice(more) or notice("Nothing was printed, and nothing went wrong."))


def approve(spot: Spot, desk: Desk) -> Content:
    run = spot.run
    waiting = run._runner.questions(spot.path)
    addresses, table = list(waiting), frames.questions(waiting)

    def answer(position: int, value: bool | dict[str, object]) -> None:
        run.answer(addresses[position].node, value, frames.position(addresses[position].rows))

    def edited() -> dict[str, object]:
        return {"approved": True, "text": desk.answer.value}

    def detail(picked: Picked) -> Detail:
        everything = {
            "Approve all": partial(run.answer, spot.path, True),
            "Reject all": partial(run.answer, spot.path, False),
        }
        if picked is None and len(addresses) != 1:
            return Detail(actions=everything)
        position = picked[0] if picked else 0
        asked = plain(table["question"].iloc[position])
        one = {
            "Approve": lambda: answer(position, desk.answer.value == asked or edited()),
            "Reject": lambda: answer(position, False),
        }
        return Detail(actions=one | (everything if len(addresses) > 1 else {}), question=asked)

    if len(addresses) < 2:
        return Content(detail=detail)
    actions: dict[str, Callable[[int], None]] = {
        "Approve": lambda position: desk.session.do(partial(answer, position, True)),
        "Reject": lambda position: desk.session.do(partial(answer, position, False)),
    }
    inside = ", ".join(map(literal, dict.fromkeys(address.node for address in addresses)))
    code = f'{spot.spelling}.questions().loc[lambda t: t.node.isin([{inside}]), ["row", "question"]]'
    sheet = Sheet(table[["row", "question"]], code, f"{spot.path} questions", actions, edition=tuple(addresses))
    return Content(sheet=sheet, detail=detail)


def compare(spot: Spot, desk: Desk) -> Content:
    from agentnb.evaluation.comparing import compare, previous_run

    if spot.run.status is RunStatus.RUNNING:
        return Content(notice("The comparison is made once the run rests."))
    if (before := previous_run(spot.run, spot.path)) is None:
        return Content(notice("No earlier run has this node. Edit it, press Restart and Run, and look again."))
    return Content(compare(before, spot.run, spot.path, overlap=True)._repr_html_())


def timeline(spot: Spot, desk: Desk) -> Content:
    return Content(spot.run.timeline()._drawing.inline())


TABS: dict[str, Callable[[Spot, Desk], Content]] = {
    "Approve": approve,
    "Output": output,
    "Inputs": inputs,
    "Prompt": prompt,
    "Calls": calls,
    "Tools": tools,
    "Log": log,
    "Compare": compare,
    "Timeline": timeline,
}
BY_ROW = ("Inputs", "Prompt", "Log")
BY_PASS = (*BY_ROW, "Output", "Calls")
