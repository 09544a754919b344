"""From a user's words (a node, a row, a pass) to an address, and to what the node read there."""

from __future__ import annotations

from typing import Any

from agentnb.engine.context import child_frame
from agentnb.engine.frame import Frame
from agentnb.engine.items import items_of
from agentnb.spec.errors import GraphError
from agentnb.spec.node import ITEM, Container
from agentnb.spec.plan import Plan
from agentnb.spec.record import Address, Record

Position = int | tuple[int, ...] | None
"""A row or a pass. Where maps or loops nest, a tuple, outermost first."""


def as_tuple(position: Position) -> tuple[int, ...]:
    if position is None:
        return ()
    try:
        return tuple(map(int, position)) if isinstance(position, tuple | list) else (position.__index__(),)
    except (AttributeError, ValueError):
        raise GraphError(f"A row or a pass is a position, such as 0, not {position!r}.") from None


def depth(plan: Plan, path: str) -> tuple[int, int]:
    """How many maps and loops are around the node at `path`, its own `for_each` aside."""
    plan.find(path)
    *containers, name = path.split(".")
    maps = loops = 0
    for container in containers:
        maps += bool(plan.nodes[container].for_each)
        loops += len(plan.loops_around[container])
        plan = plan.inner[container]
    return maps, loops + len(plan.loops_around[name])


def addresses(plan: Plan, record: Record, path: str, row: Position = None, iteration: Position = None) -> list[Address]:
    """Where the node at `path` has a result: for each row of the maps around it, the last pass that fits."""
    maps, loops = depth(plan, path)
    rows, passes = as_tuple(row), as_tuple(iteration)
    if len(rows) > maps + bool(plan.find(path)[1].for_each):
        raise GraphError(f"Node {path!r} has no for_each{' that deep' if maps else ''}, so it has no row {row}.")
    known = sorted(record.results.get(path, {}).copy())
    found = {
        address.rows: address
        for address in known
        if address.rows[: len(rows)] == rows[:maps] and address.passes[: len(passes)] == passes
    }
    if passes and not found:
        made = ", ".join(dict.fromkeys(str(each.passes[0] if loops == 1 else each.passes) for each in known))
        raise GraphError(
            f"Node {path!r} has no pass {iteration}. " + (f"It has: {made}." if loops else "It is in no loop.")
        )
    return list(found.values())


def own_row(record: Record, address: Address, row: Position) -> int | None:
    """The part of `row` that is a position in the node's own `for_each`, checked."""
    positions = as_tuple(row)[len(address.rows) :]
    if not positions:
        return None
    count = len(rows.results) if (rows := record.rows.get(address)) else 0
    if not 0 <= positions[0] < count:
        known = f"its rows are 0 to {count - 1}" if count else "it has no rows yet"
        raise GraphError(f"Node {address.node!r} has no row {positions[0]}: {known}.")
    return positions[0]


def frame_at(plan: Plan, record: Record, path: str, address: Address | None) -> tuple[Frame, bool]:
    """The blackboard as the node at `path` found it at `address`, or else as far as the run has come.

    The flag says whether everything that the node waits for had settled.
    """
    frame, names = Frame(plan, record.inputs), path.split(".")
    rows, passes = (address.rows, address.passes) if address else ((), None)
    for level, name in enumerate(names):
        reached = None
        for step, here, result in frame.replay(record):
            if step == name and (here.passes == passes[: len(here.passes)] if passes is not None else not result):
                reached = here
                break
        if level == len(names) - 1:
            return frame, reached is not None
        node, within = frame.plan.nodes[name], reached or frame.address(name)
        assert isinstance(node, Container)
        values = frame.values_for(name)
        if node.for_each:
            each, row = items_of(node, values).each, rows[len(within.rows)] if len(rows) > len(within.rows) else 0
            values, within = values | ({ITEM: each[row]} if each else {}), within.row(row)
        frame = child_frame(frame, node, values, within)
    raise AssertionError


def values_at(
    plan: Plan, record: Record, path: str, row: Position = None, iteration: Position = None
) -> dict[str, Any]:
    """What the node read, or will read; with `item` if it is mapped (by default its first)."""
    with record.lock:
        found = addresses(plan, record, path, row, iteration)
        frame, ready = frame_at(plan, record, path, found[0] if found else None)
    node = plan.find(path)[1]
    if not ready:
        raise GraphError(f"The inputs of {path!r} are not there yet. Run the nodes before it first.")
    values = frame.values_for(node.name)
    if node.for_each:
        each, position = items_of(node, values).each, (as_tuple(row)[len(frame.within.rows) :] or (0,))[0]
        if not 0 <= position < len(each):
            raise GraphError(f"Node {path!r} has no row {position}: it has {len(each)} rows.")
        values[ITEM] = each[position]
    return values
