"""Forgetting results. What depended on them is found by replay: it is whatever is no longer reached."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from agentnb.engine.frame import TOP, Frame
from agentnb.spec.plan import Plan
from agentnb.spec.record import Address, Mapped, NodeStatus, Put, Record, Result

_BY_A_PERSON = ("set", "pinned")


def forget_steps(plan: Plan, record: Record, steps: Iterable[str]) -> None:
    """Forget these steps in every row and pass, and all that follows from them."""
    around: set[str] = set()
    for step in steps:
        for address in list(record.results.get(step, ())):
            record.emit(Put(address, None, None))
        around.update(_containers(step))
    for container in around:
        for address, result in list(record.results.get(container, {}).items()):
            if result.status is not NodeStatus.SKIPPED and result.origin not in _BY_A_PERSON:
                rows = record.rows.get(address)
                for row, each in enumerate(rows.results if rows else ()):
                    if each and each.status is not NodeStatus.SKIPPED and each.origin not in _BY_A_PERSON:
                        record.emit(Put(address, row, Result(NodeStatus.PENDING)))
                reopen(record, address)
    sweep(plan, record)


def reopen(record: Record, address: Address) -> None:
    """Make a node pending, keeping its rows and what is inside it."""
    record.emit(Put(address, None, Result(NodeStatus.PENDING)))


def reopen_around(plan: Plan, record: Record, address: Address) -> None:
    """Make the subgraph nodes, and their rows, that hold `address` pending."""
    rows = passes = 0
    for container in _containers(address.node):
        holder, node = plan.find(container)
        passes += len(holder.loops_around[node.name])
        outer = Address(container, address.rows[:rows], address.passes[:passes])
        if node.for_each and outer in record.rows:
            record.emit(Put(outer, address.rows[rows], Result(NodeStatus.PENDING)))
        rows += bool(node.for_each)
        reopen(record, outer)


def sweep(plan: Plan, record: Record) -> None:
    """Forget every result that a replay no longer reaches, except one that was set before its turn."""
    reached = set(_reached(plan, record, TOP))
    for results in list(record.results.values()):
        for address in results.keys() - reached:
            if not results[address].detail("early"):
                record.emit(Put(address, None, None))


def _reached(plan: Plan, record: Record, within: Address) -> Iterator[Address]:
    for step, address, result in Frame(plan, {}, within).replay(record):
        if result is None:
            continue
        yield address
        if inner := plan.inner.get(step):
            if not plan.nodes[step].for_each:
                yield from _reached(inner, record, address)
            elif rows := record.rows.get(address):
                for row, each in enumerate(rows.results):
                    if each:
                        yield from _reached(inner, record, address.row(row))


def _containers(path: str) -> list[str]:
    parts = path.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts))]


def copy_results(source: Record, target: Record) -> None:
    for address, rows in source.rows.items():
        target.emit(Mapped(address, rows.source))
    for address, row, result in source.everything():
        target.emit(Put(address, row, replace(result, origin=result.origin or "reused", seconds=0.0)))
