"""The rows of a run as labels see them."""

from __future__ import annotations

from typing import Any

from agentnb.base.errors import GraphError
from agentnb.engine.rows.addresses import Position, as_tuple
from agentnb.evaluation.cases import Cases
from agentnb.evaluation.labelling.label import Subject
from agentnb.record.results import PENDING, Address, Result
from agentnb.spec.node import ITEM, Node
from agentnb.spec.pins import fields_shown
from agentnb.spec.plan import Plan
from agentnb.values.types import SKIPPED
from agentnb.views.run import RunView


def subjects_of(cases: Cases) -> list[Subject]:
    """One for each case."""
    view, path, items = cases.view, cases.path, [case.inputs for case in cases.each]
    if not (levels := view.levels(path)):
        return [_whole(cases.node, items[0])]
    if view.plan.find(levels[-1])[1].group_by:  # A case has only its group's keys.
        deep = [at for at, case in enumerate(cases.each) if len(case.rows) == len(levels)]
        groups = view.items_at([_address(view, levels[-1], cases.each[at].rows) for at in deep])
        for at, group in zip(deep, groups, strict=True):
            items[at] = group
    key = key_of(view.plan, path)
    return [_row(cases.node, item, key) for item in items]


def subject_at(view: RunView, path: str, row: Position) -> tuple[Subject, Result]:
    """One row with its outcome so far, without reading the others."""
    node, levels = view.plan.find(path)[1], view.levels(path)
    if len(as_tuple(row)) < len(levels):
        raise GraphError(f"Node {path!r} runs once for each row. Say which, with row= or index=.")
    values = view.values_at(path, row)
    found = [view.address_of(address, row) for address in view.latest(path, row)]
    result = (found and view.record.at(found[0])) or PENDING
    if not levels:
        return _whole(node, values), result
    item = values[ITEM] if node.for_each else view.values_at(levels[-1], row)[ITEM]
    return _row(node, item if isinstance(item, dict) else {ITEM: item}, key_of(view.plan, path)), result


def key_of(plan: Plan, path: str) -> tuple[str, ...]:
    """The key of the innermost map around a node, or of the map whose rows that one inherits."""
    holder, node = plan.find(path)
    if not node.for_each:
        return key_of(plan, path.rpartition(".")[0]) if "." in path else ()
    seen = {node.name}
    while not (node.key or node.group_by) and (above := holder.nodes.get(node.for_each or "")):
        if above.name in seen or not above.for_each:
            break
        seen.add((node := above).name)
    return node.key or node.group_by


def _address(view: RunView, path: str, row: tuple[int, ...]) -> Address:
    return view.address_of(next(iter(view.latest(path, row))), row)


def _row(node: Node, item: dict[Any, Any], key: tuple[str, ...]) -> Subject:
    columns = {str(name): value for name, value in item.items()}
    read = {name: columns[name] for name in fields_shown(node, columns)}
    return Subject(columns, read, {name: columns[name] for name in key if name in columns})


def _whole(node: Node, values: dict[str, Any]) -> Subject:
    # Labels are meant to become examples, and must survive that.
    examples = getattr(node, "examples", None)
    read = {name: None if value is SKIPPED else value for name, value in values.items() if name != examples}
    return Subject(read, read, {})
