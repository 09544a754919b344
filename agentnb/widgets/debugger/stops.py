"""Where a run rests: the node, its row and its pass."""

from __future__ import annotations

from typing import NamedTuple

from agentnb.record.results import Address, NodeStatus, RunStatus
from agentnb.views.run import RunView


class Stop(NamedTuple):
    address: Address
    cause: str
    """`breakpoint`, `failed`, `waiting`, or `next` after a step or a pause."""


def stop_of(view: RunView) -> Stop | None:
    if view.status in (RunStatus.RUNNING, RunStatus.COMPLETED):
        return None
    if view.stop_at:
        return Stop(view.stop_at, "breakpoint")
    record, upcoming = view.record, view.upcoming
    for status in (NodeStatus.FAILED, NodeStatus.WAITING) if record.reason or not upcoming else ():
        if paths := [path for path, _, _ in view.plan.walk() if record.status_of(path) is status]:
            # The innermost, since a subgraph only passes on what happened inside it.
            path = max(paths, key=lambda each: each.count("."))
            for address, result in record.latest(path).items():
                if result.status is status:
                    rows = record.rows(address)
                    first = next(rows.having(status), None) if rows else None
                    return Stop(address.row(rows.ids[first]) if rows and first is not None else address, status.value)
    return Stop(upcoming, "next") if upcoming else None


def told(view: RunView, stop: Stop | None) -> str:
    """What the run's own reason leaves unsaid."""
    if stop and stop.cause == "next" and (stop.address.rows or stop.address.passes):
        return f"Next is {view.place_name(stop.address)}."
    if stop and stop.cause in ("failed", "waiting") and stop.address.passes:
        return f"That is at {view.place_name(stop.address)}."
    return ""
