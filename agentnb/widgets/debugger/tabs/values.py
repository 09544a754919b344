"""The tabs of what a node gave and what it read."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial

from agentnb.base.errors import UnknownName
from agentnb.record.results import SHORTCUT, Address, NodeStatus
from agentnb.values.types import as_picture, is_missing, is_table
from agentnb.views import conversation, frames
from agentnb.views.conversation import block
from agentnb.views.paging import Pages
from agentnb.widgets.debugger.grid import Sheet
from agentnb.widgets.debugger.pane import Actions, Content, Detail, Pane, Picked, Tab
from agentnb.widgets.debugger.parts import notice
from agentnb.widgets.debugger.selection import Selection


def _output(selection: Selection, pane: Pane) -> Content:
    if selection.has_rows and selection.address():
        return _rows(selection, pane)

    def actions(position: int | None = None) -> dict[str, Callable[[], object]]:
        if selection.node.gate and not selection.has_rows:
            return _taking_back(selection, selection.address())
        can_edit = not (selection.has_rows or selection.node.gate or selection.is_past_pass)
        return (
            {"Edit": partial(pane.editor.open, selection, None, position)} | _pinning(selection, None)
            if can_edit
            else {}
        )

    try:
        table, code = selection.table("outputs", iteration=selection.iteration)
    except UnknownName as error:
        return Content(notice(str(error)), detail=lambda picked: Detail(actions=actions()))
    result = selection.result()
    if result and as_picture(result.value):
        return Content(block(selection.path, result.value))

    def detail(picked: Picked) -> Detail:
        if result and is_table(result.value):
            edit = {name: action for name, action in actions(picked[0]).items() if name == "Edit"} if picked else {}
            return Detail(pane.picked_cell(), edit)
        if not picked and table.shape == (1, 1):
            (value,) = table.iloc[:, 0].tolist()
            return Detail(
                block(str(table.columns[0]), "(missing)" if value is None or is_missing(value) else value), actions()
            )
        return Detail(pane.picked_cell(), actions())

    return Content(sheet=Sheet(Pages.of(table), code, selection.path, numbered=table.shape != (1, 1)), detail=detail)


def _rows(selection: Selection, pane: Pane) -> Content:
    view, path = selection.view, selection.path
    pages, address_at, edition = _pages_of_rows(selection)

    def tag(position: int) -> str:
        origin = result.origin if (result := selection.result(address := address_at(position))) else ""
        pinned = _is_pinned(selection, address) if selection.scene.is_edited else origin == "pinned"
        return "pinned" if pinned else {"set": "edited", SHORTCUT: "shortcut"}.get(origin, "")

    def run_again(address: Address) -> None:
        selection.doing.rerun(path, row=selection.position(address))
        selection.doing.resume()

    def detail(picked: Picked) -> Detail:
        if picked is None:
            return Detail()
        address = address_at(picked[0])
        html = pane.picked_cell() + conversation.story(view.record, address)
        if selection.is_past_pass:
            return Detail(html, about=address)
        again: Actions = {"Run row again": partial(run_again, address)}
        edit: Actions = {"Edit": partial(pane.editor.open, selection, address, None), **_pinning(selection, address)}
        return Detail(html, {**(_taking_back(selection, address) if selection.node.gate else edit), **again}, address)

    code = selection.code("rows", iteration=selection.iteration)
    return Content(sheet=Sheet(pages, code, path, tag=tag, numbered=not selection.maps, edition=edition), detail=detail)


def _pages_of_rows(selection: Selection) -> tuple[Pages, Callable[[int], Address], Hashable]:
    """The table of `run.rows`, the address of the row at a position in it, and its edition."""
    view, found = selection.view, selection.view.latest(selection.path, None, selection.iteration)
    mapped = {address: rows for address in found if (rows := view.record.rows(address))}
    if mapped and not selection.maps:
        ((whole, own),) = mapped.items()
        pages = Pages(len(own), partial(frames.page_of_rows, view, own), lambda: list(own.having(NodeStatus.FAILED)))
        return pages, lambda position: whole.row(own.ids[position]), own
    each = [at.row(id) for at, rows in mapped.items() for id in rows.ids] if selection.node.for_each else list(found)
    return Pages.of(frames.rows(view, selection.path, None, selection.iteration)), each.__getitem__, tuple(each)


def _is_pinned(selection: Selection, row: Address | None) -> bool:
    holder, node = selection.scene.plan.find(selection.path)
    if node.name not in holder.workflow.pins:
        return False
    from agentnb.evaluation.pins import is_pinned

    return is_pinned(selection.run, selection.path, selection.position(row))


def _pinning(selection: Selection, row: Address | None) -> dict[str, Callable[[], object]]:
    result = selection.result(row)
    if not result or result.status is not NodeStatus.COMPLETED:
        return {}
    if _is_pinned(selection, row):
        return {"Unpin": partial(selection.unpin, row)}
    return {"Pin": partial(selection.pin, result.value, row)}


def _taking_back(selection: Selection, address: Address | None) -> dict[str, Callable[[], object]]:
    result = selection.result(address)
    if not result or result.status is not NodeStatus.PENDING or not result.detail("answer"):
        return {}
    return {"Take back": lambda: selection.doing.unanswer(selection.path, row=selection.position(address))}


def _inputs(selection: Selection, pane: Pane) -> Content:
    def opening(name: str | None) -> Callable[[], None]:
        return partial(setattr, pane, "opened_input", name)

    # Without a row, a map shows the whole table that it runs over. Inside a subgraph there is always one.
    row = selection.one_row if selection.maps or selection.row is not None else None
    where = {"row": row, "iteration": selection.iteration}
    place = selection.place_name if row is not None or not selection.has_rows else ""
    said = notice(f"What this node reads for {place}." if place else "")
    table, code = selection.table("inputs", **where)
    if table.empty:
        return Content(notice("This node reads nothing."))
    names = list(table["name"])
    opened = pane.opened_input if pane.opened_input in names else None
    if pane.opened_input is None and len(names) == 1 and is_table(table["value"].iloc[0]):
        opened = names[0]
    if opened:
        part, code = selection.table("inputs", opened, **where)
        back = {"All inputs": opening("")}
        sheet = Sheet(Pages.of(part), code, opened, numbered=part.shape != (1, 1))
        return Content(said, sheet, lambda picked: Detail(pane.picked_cell(), back))

    def detail(picked: Picked) -> Detail:
        if picked is None:
            return Detail()
        name = names[picked[0]]
        return Detail(block(name, table["value"].iloc[picked[0]]), {"Show as table": opening(name)})

    return Content(said, Sheet(Pages.of(table), code, f"{selection.path} inputs"), detail)


OUTPUT = Tab("Output", _output, by_pass=True)
INPUTS = Tab("Inputs", _inputs, by_row=True, by_pass=True, ahead=True)
