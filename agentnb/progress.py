"""A progress line while a caller waits for a run."""

from __future__ import annotations

import time

from agentnb.base import progress_line
from agentnb.base.errors import brief
from agentnb.engine.controller import Controller
from agentnb.record.results import SETTLED, NodeStatus, RunStatus
from agentnb.views.marks import Mark, mark_of
from agentnb.views.run import RunView
from agentnb.views.wording import count, dollars

_QUIET_SECONDS = progress_line.QUIET_SECONDS
_SHARE = 0.02
"""How much of the time may go to counting rows."""
_MOST_NAMED = 3


def wait_with_progress(controller: Controller) -> None:
    """Block until the run rests. A short run prints nothing, and a longer one leaves a line saying how it ended."""
    began = time.monotonic()
    with progress_line.hosting() as line:
        if controller.wait(_QUIET_SECONDS):
            return
        name = brief(controller.record.graph) + (f" ({sample})" if (sample := RunView(controller).sample) else "")
        rests = False
        while True:
            counting = time.thread_time()
            done, doing = _state(controller)
            counting = time.thread_time() - counting
            clock = _clock(time.monotonic() - began)
            nodes = f"{name}: {done}/{len(controller.plan.nodes)} nodes [{clock}]"
            line.show(", ".join(filter(None, [nodes, _bill(controller), doing])))
            if rests:
                return
            rests = controller.wait(max(line.interval, counting / _SHARE))


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}".removeprefix("0:")


def _bill(controller: Controller) -> str:
    totals = controller.record.totals()
    parts = {count(totals.calls, "call"): totals.calls, f"{totals.cached:,} reused": totals.cached}
    return ", ".join(part for part, amount in (parts | {dollars(totals.spent): totals.spent}).items() if amount)


def _state(controller: Controller) -> tuple[int, str]:
    record = controller.record
    statuses = {name: record.status_of(name) for name in controller.plan.nodes}
    done = sum(status in SETTLED for status in statuses.values())
    if record.status is not RunStatus.RUNNING:
        return done, record.status.value
    running = [name for name, status in statuses.items() if status is NodeStatus.RUNNING][:_MOST_NAMED]
    doing = (_doing(name, mark_of(RunView(controller), name)) for name in running)
    return done, "; ".join([*doing, *progress_line.chores()])


def _doing(name: str, mark: Mark) -> str:
    return " ".join(filter(None, [name, mark.note, mark.reason and f"({brief(mark.reason, 80)})"]))
