"""Where a run has asked a person something."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from agentnb.base.errors import GraphError, NodeError
from agentnb.engine.rows.addresses import Locator
from agentnb.engine.state.scope import holds
from agentnb.record.record import Positions
from agentnb.record.results import Address, NodeStatus, Result, is_within
from agentnb.spec.node import ITEM
from agentnb.templates.jinja import expression

Asked = dict[Address, Result]


def questions_at(
    locator: Locator,
    path: str = "",
    positions: Positions = (),
    statuses: Collection[NodeStatus] = (NodeStatus.WAITING,),
) -> Asked:
    """The results with a question, at or inside the node at `path` and these rows of it, by node and then by row."""
    record, found = locator.record, Asked()
    paths = sorted(each for each, _, _ in locator.plan.walk() if is_within(each, path))
    with record.lock:
        for address, result in (pair for each in paths for pair in record.latest(each, positions).items()):
            own = positions[len(address.rows) :]
            if not (rows := record.rows(address)):
                found |= {address: result} if result.status in statuses and not own else {}
                continue
            wanted = [at for at in own if 0 <= at < len(rows) and rows.status(at) in statuses and len(own) == 1]
            wanted = [at for at in (wanted if own else rows.having(*statuses)) if at not in rows.running]
            results = zip(wanted, record.row_results(rows, wanted), strict=True)
            found |= {address.row(rows.ids[at]): each for at, each in results if each}
    return {address: result for address, result in found.items() if result.detail("question") is not None}


def answer_in(asked: Result) -> dict[str, Any] | None:
    """The person's answer to a question, whether or not the run has gone on with it."""
    answer = asked.value if asked.status is NodeStatus.COMPLETED else asked.detail("answer")
    return answer if isinstance(answer, dict) and "approved" in answer else None


def verdict_in(asked: Result) -> str:
    answer = answer_in(asked)
    return "waiting" if answer is None else "approved" if answer["approved"] else "rejected"


def those_where(locator: Locator, asked: Asked, condition: str) -> Asked:
    """Those whose row, as `item`, meets the condition."""
    if others := set(expression(condition).names) - {ITEM}:
        raise GraphError(f"where= reads only the row, as in item.{min(others)}, not {min(others)!r}.")
    try:
        items = zip(asked.items(), locator.items_at(list(asked)), strict=True)
        return {at: result for (at, result), item in items if holds(condition, {ITEM: item})}
    except NodeError as error:
        raise GraphError(str(error)) from None
