"""What a picture says about each node and loop of a run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from agentnb.base.errors import brief
from agentnb.base.markup import plain
from agentnb.models.attempts import HELD_BACK
from agentnb.record.results import SETTLED, NodeStatus, Result
from agentnb.spec.plan import Plan
from agentnb.views import effects
from agentnb.views.run import RunView
from agentnb.views.wording import duration

STALE = "stale"
GLYPHS = {
    NodeStatus.PENDING.value: "",
    NodeStatus.RUNNING.value: "►",
    NodeStatus.COMPLETED.value: "✓",
    NodeStatus.FAILED.value: "✕",
    NodeStatus.SKIPPED.value: "–",
    NodeStatus.WAITING.value: "?",
    STALE: "↻",
}


class Mark(NamedTuple):
    state: str = NodeStatus.PENDING.value
    """A node's status, or `stale`."""
    note: str = ""
    """A few words, such as "38/50, 1 failed"."""
    progress: float = 0.0
    reason: str = ""


STALE_MARK = Mark(STALE, STALE, reason="This node, or one before it, was edited. The run redoes it when it goes on.")


def marks(plan: Plan, view: RunView | None, stale: Collection[str] = ()) -> dict[str, Mark]:
    """By the path of each node, and of each loop that has begun."""
    found: dict[str, Mark] = {}
    for path, holder, node in plan.walk():
        if view is None:
            found[path] = Mark()
        elif path in stale:
            found[path] = STALE_MARK
        else:
            found[path] = mark_of(view, path)
        for loop in holder.loops:
            if view and loop.edge.target == node.name:
                inner = len(holder.loops_around[node.name]) - holder.loops_around[node.name].index(loop)
                addresses = view.record.addresses(path)
                if passes := max((each.passes for each in addresses if len(each.passes) >= inner), default=None):
                    note = f"pass {passes[-inner]} of {loop.edge.max_iterations}"
                    found[path.removesuffix(node.name) + loop.name] = Mark(found[path].state, note)
    return found


def mark_of(view: RunView, path: str) -> Mark:
    record = view.record
    if not (latest := record.latest(path)):
        return Mark()
    status, to_come = record.status_of(path), _rows_to_come(view, path, len(latest))
    is_ahead = to_come or (view.stop_at and view.stop_at.node == path)
    status = NodeStatus.PENDING if is_ahead and status in SETTLED else status
    reasons = (result.reason or result.detail("remark") for result in latest.values() if result.status is status)
    reason = next(filter(None, reasons), "")
    reason = reason or ". ".join(effects.told(view, path))
    if (counts := view.counts(path)) is None:
        return Mark(status.value, _note(next(iter(latest.values()))), reason=plain(brief(reason, 300)))
    counts[NodeStatus.PENDING] += 0 if view.plan.find(path)[1].for_each else to_come
    running = [each.so_far() for at in latest if (rows := record.rows(at)) for each in list(rows.running.values())]
    running = running or [result for at, result in latest.items() if at.rows and result.status is NodeStatus.RUNNING]
    # Only a wait gives a reason to something that is still running.
    retries = [result.reason for result in running if result.reason]
    done_before = effects.counts_of(view, path)["skipped"]
    note = ", ".join([*_counted(counts, retries, done_before), *["sample"] * bool(view.sample)])
    wanted = counts.total() - counts[NodeStatus.SKIPPED]
    done = (counts[NodeStatus.COMPLETED] + counts[NodeStatus.FAILED]) / (wanted or 1)
    return Mark(status.value, note, round(done, 3), plain(brief(reason or next(iter(retries), ""), 300)))


def _rows_to_come(view: RunView, path: str, reached: int) -> int:
    """How many rows of the subgraph around a node have yet to reach it."""
    around = view.levels(path.rpartition(".")[0]) if "." in path else []
    if not around or (counts := view.counts(around[-1])) is None:
        return 0
    unfinished = counts[NodeStatus.PENDING] + counts[NodeStatus.RUNNING] + counts[NodeStatus.WAITING]
    return max(0, min(unfinished, counts.total() - counts[NodeStatus.SKIPPED] - reached))


def _counted(counts: Counter[NodeStatus], reasons: list[str], done_before: int) -> Iterator[str]:
    yield f"{counts[NodeStatus.COMPLETED]:,}/{counts.total() - counts[NodeStatus.SKIPPED]:,}"
    others = {
        "failed": counts[NodeStatus.FAILED],
        "held back": (held := sum(reason.startswith(HELD_BACK) for reason in reasons)),
        "retrying": len(reasons) - held,
        "waiting": counts[NodeStatus.WAITING],
        "already done": done_before,
    }
    told = [f"{number:,} {word}" for word, number in others.items() if number][:2]
    # A box has little room, and the total already leaves these out.
    yield from told or [f"{counts[NodeStatus.SKIPPED]:,} skipped"] * bool(counts[NodeStatus.SKIPPED])


def _note(result: Result) -> str:
    if result.status is NodeStatus.COMPLETED:
        return result.origin or duration(result.seconds)
    if result.status is NodeStatus.RUNNING and result.reason:
        return "held back" if result.reason.startswith(HELD_BACK) else "retrying"
    return "" if result.status is NodeStatus.PENDING else result.status.value
