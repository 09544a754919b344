"""Which node a step would run, and where stepping stands among subgraphs."""

from __future__ import annotations

from collections.abc import Iterator

from agentnb.engine.state.scope import Scope
from agentnb.engine.state.session import Stepping
from agentnb.record.record import Record
from agentnb.record.results import SETTLED, TOP, Address, NodeStatus
from agentnb.spec.node import Node
from agentnb.spec.plan import Plan

_NOT_READY = {*SETTLED, NodeStatus.RUNNING, NodeStatus.WAITING}


def upcoming(plan: Plan, record: Record, inside: str) -> Address | None:
    """The next node of the subgraph at the path `inside` or, once that has no more, of the graph around it."""
    inners = (
        {path: holder.inner[node.name] for path, holder, node in plan.walk() if node.name in holder.inner}
        if inside
        else {}
    )
    with record.lock:
        while inside:
            for within in _open_places(record, inside, plan.find(inside)[1]) if inside in inners else ():
                if ready := _ready(inners[inside], record, within):
                    return ready
            inside = inside.rpartition(".")[0]
        return _ready(plan, record, TOP)


def _open_places(record: Record, path: str, node: Node) -> Iterator[Address]:
    """Where the graph of the subgraph node at `path` has begun and not ended."""
    for address, result in record.latest(path).items():
        if result.status not in SETTLED:
            rows = record.rows(address)
            keeps_gaps = rows and node.goes_on_after(rows.counts()[NodeStatus.FAILED], len(rows))
            unfinished = [NodeStatus.PENDING, *[NodeStatus.FAILED] * (not keeps_gaps)]
            begun = (at for at in rows.having(*unfinished) if rows.numbers[at]) if rows else ()
            yield from (address.row(rows.ids[at]) for at in begun) if rows else [address]


def _ready(plan: Plan, record: Record, within: Address) -> Address | None:
    steps = Scope(plan, record, {}, within).replay()
    found = {
        step: at for step, at, result in steps if step in plan.nodes and not (result and result.status in _NOT_READY)
    }
    return found[min(found, key=plan.ranks.__getitem__)] if found else None


def next_step(plan: Plan, record: Record, inside: str, into: bool, out: bool) -> Stepping:
    """What one step may do, from the subgraph at the path `inside`."""
    path = address.node if (address := upcoming(plan, record, inside)) else ""
    here = path.rpartition(".")[0]
    if out and here:
        around, _, name = here.rpartition(".")
        return Stepping(1, around, name)
    if into and path and path.rpartition(".")[2] in plan.find(path)[0].inner:
        return Stepping(0, path)
    return Stepping(1, here)
