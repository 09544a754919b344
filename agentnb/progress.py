"""A progress line on standard error while a caller waits for a run."""

from __future__ import annotations

import sys
from typing import Any

from agentnb.engine.runner import Runner
from agentnb.spec.record import SETTLED, NodeStatus

_QUIET_SECONDS = 1.0
_REFRESH_SECONDS = 0.25


def wait_with_progress(runner: Runner) -> None:
    """Block until the run rests. A short run prints nothing."""
    if runner.wait(_QUIET_SECONDS):
        return
    from tqdm import tqdm

    form = "{desc}: {n_fmt}/{total_fmt} nodes [{elapsed}]{postfix}"
    bar: Any = tqdm(
        desc=runner.record.graph, total=len(runner.plan.nodes), file=sys.stderr, bar_format=form, leave=False
    )
    with bar:
        while not runner.wait(_REFRESH_SECONDS):
            done, doing = _state(runner)
            if (done, doing) != (bar.n, bar.postfix):
                bar.n = done
                bar.set_postfix_str(doing)


def _state(runner: Runner) -> tuple[int, str]:
    record, done, doing = runner.record, 0, []
    for name in runner.plan.nodes:
        status = record.status_of(name)
        done += status in SETTLED
        if status is NodeStatus.RUNNING and len(doing) < 3:
            address, result = max(record.results[name].copy().items())
            text, remarks = name, [result.reason]
            if rows := record.rows.get(address):
                counts = rows.counts()
                text += f" {counts[NodeStatus.COMPLETED] + counts[NodeStatus.SKIPPED]:,}/{len(rows.results):,}"
                text += f", {failed:,} failed" if (failed := counts[NodeStatus.FAILED]) else ""
                remarks += (each.reason for each in rows.results if each and each.status is NodeStatus.RUNNING)
            doing.append(" ".join([text, *[f"({remark[:80]})" for remark in remarks if remark][:1]]))
    return done, "; ".join(doing)
