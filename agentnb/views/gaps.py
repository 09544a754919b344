"""The failures that `on_error="continue"` or `max_failed` let pass, in words."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from agentnb.base.errors import brief
from agentnb.record.results import TOLERATED, Address, NodeStatus, Result
from agentnb.views.run import RunView

_MOST_NAMED, _MOST_READ = 4, 200


def gaps(view: RunView) -> list[str]:
    """A sentence for each node that went on after a failure."""
    with view.record.lock:
        found = (
            _told(view, path) for path, _, node in view.plan.walk() if node.on_error == "continue" or node.max_failed
        )
        return list(filter(None, found))


def _told(view: RunView, path: str) -> str:
    if not (first := next(_failures(view, path), None)):
        return ""
    address, result = first
    reason = brief(result.reason.removeprefix(TOLERATED), 300)
    if (counts := view.counts(path)) is None:
        return f"Node {path!r} failed, and the run went on without it: {reason}"
    failed = counts[NodeStatus.FAILED] or sum(1 for _ in _failures(view, path))
    return (
        f"Node {path!r} went on with gaps: {failed:,} of {counts.total():,} rows failed. "
        f"The first is {view.row_name(address)}: {reason}"
    ) + "".join(  # A failure that is new must not hide behind one that is there every night.
        f"\n  Also {view.row_name(place)}: {brief(each.reason.removeprefix(TOLERATED), 300)}"
        for place, each in _unlike(result, _failures(view, path))
    )


def _unlike(first: Result, failures: Iterator[tuple[Address, Result]]) -> list[tuple[Address, Result]]:
    """A few that have other reasons."""
    by_reason = {first.reason: (Address(""), first)}
    for address, result in islice(failures, _MOST_READ):
        by_reason.setdefault(result.reason, (address, result))
    return [*by_reason.values()][1:_MOST_NAMED]


def _failures(view: RunView, path: str) -> Iterator[tuple[Address, Result]]:
    for address, result in view.record.latest(path).items():
        if result.status is NodeStatus.SKIPPED and result.reason.startswith(TOLERATED):
            yield address, result
        elif result.status is not NodeStatus.FAILED and (rows := view.record.rows(address)):
            for position in rows.having(NodeStatus.FAILED):
                yield from view.record.each_row(rows, [position])
