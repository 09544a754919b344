"""A progress line on standard error while a caller waits for a run."""

from __future__ import annotations

import sys
import time
from typing import Any

from agentnb import notebook
from agentnb.engine.runner import Runner
from agentnb.spec.errors import brief
from agentnb.spec.record import SETTLED, NodeStatus, RunStatus
from agentnb.views.marks import Mark, mark_of

_QUIET_SECONDS = 1.0
_WATCHED_SECONDS, _LOGGED_SECONDS = 0.25, 5.0
_SHARE = 0.02
"""How much of the time may go to counting rows."""
_MOST_NAMED = 3


def wait_with_progress(runner: Runner) -> None:
    """Block until the run rests. A short run prints nothing, and a longer one leaves a line saying how it ended."""
    if runner.wait(_QUIET_SECONDS):
        return
    from tqdm import tqdm

    done, doing = _state(runner)
    bar: Any = tqdm(
        desc=brief(runner.record.graph),
        total=len(runner.plan.nodes),
        initial=done,
        postfix=doing,
        file=sys.stderr,
        bar_format="{desc}: {n_fmt}/{total_fmt} nodes [{elapsed}]{postfix}",
    )
    # A log keeps every version of the line.
    interval = _WATCHED_SECONDS if sys.stderr.isatty() or notebook.shell() else _LOGGED_SECONDS
    with bar:
        rests, counting = False, 0.0
        while not rests:
            rests = runner.wait(max(interval, counting / _SHARE))
            began = time.thread_time()
            bar.n, doing = _state(runner)
            counting = time.thread_time() - began
            bar.set_postfix_str(doing)


def _state(runner: Runner) -> tuple[int, str]:
    record = runner.record
    statuses = {name: record.status_of(name) for name in runner.plan.nodes}
    done = sum(status in SETTLED for status in statuses.values())
    if record.status is not RunStatus.RUNNING:
        return done, record.status.value
    running = [name for name, status in statuses.items() if status is NodeStatus.RUNNING][:_MOST_NAMED]
    return done, "; ".join(_doing(name, mark_of(record, name)) for name in running)


def _doing(name: str, mark: Mark) -> str:
    return " ".join(filter(None, [name, mark.note, mark.reason and f"({brief(mark.reason, 80)})"]))
