"""The many short runs of one search, on one budget and one line of progress."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

from tqdm import tqdm

from agentnb import launch
from agentnb.base import notebook
from agentnb.base.errors import GraphError, Interrupted, NodeError
from agentnb.engine.controller import Controller
from agentnb.engine.state.options import Options
from agentnb.evaluation.improvement.purse import NOTHING, OutOfBudget, Purse
from agentnb.models.budget import Budget, Spend
from agentnb.record.results import NodeStatus, RunStatus
from agentnb.spec.plan import Plan
from agentnb.store.database import open_store
from agentnb.views.run import RunView
from agentnb.views.wording import count, dollars

_KEPT = "What was paid for is kept: call improve again to go on."
_QUIET_SECONDS = 1.0
_WATCHED_SECONDS, _LOGGED_SECONDS = 0.25, 5.0
_IN_TRANSIT = re.compile(r"\(tried \d+ times?\)")
"""Such a failure is the server's. Scored as a mistake, it would decide which prompt wins."""


class Runner:
    """Its runs reuse and store replies, preview side effects, and are not listed."""

    def __init__(self, path: str, budget: Budget) -> None:
        self.purse = Purse(budget)
        self.standing = ""
        """How the search stands, for the line."""
        self._trial: Controller | None = None
        self._options = Options(budget=budget, preview=True)
        self._line: Any = tqdm(
            desc=f"improve {path}",
            file=sys.stderr,
            bar_format="{desc} [{elapsed}]{postfix}",
            delay=_QUIET_SECONDS,
            mininterval=_WATCHED_SECONDS if sys.stderr.isatty() or notebook.shell() else _LOGGED_SECONDS,
            miniters=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._trial and not self._trial.idle.is_set():
            self._trial.stop()
        self._show("")
        self._line.close()
        if isinstance(error, KeyboardInterrupt):
            raise Interrupted(_KEPT) from None

    def prepare(self, plan: Plan, path: str, inputs: Mapping[str, Any]) -> RunView:
        """Run what leads to the node. Its pins hold there, since the labels were given with them in place."""
        view = self._finished(plan, path, inputs, replace(self._options), "the nodes before it", NOTHING)
        self.purse.charge(view.record, as_paid=True)
        if view.record.status is not RunStatus.COMPLETED:
            raise GraphError(f"The nodes before {path!r} did not finish. {_why(view)}")
        return view

    def run(self, plan: Plan, inputs: Mapping[str, Any], doing: str, set_aside: Spend) -> tuple[RunView, Spend]:
        """Run a plan of one node. Also gives what that takes when no reply is reused."""
        (name,) = plan.nodes
        view = self._finished(plan, name, inputs, replace(self._options, pins=False), doing, set_aside)
        spend = self.purse.charge(view.record)
        if view.record.reason.startswith("The budget"):
            raise OutOfBudget(view.record.reason)
        outage = next((each.reason for _, each in view.results() if _IN_TRANSIT.search(each.reason)), "")
        if outage or view.record.status is not RunStatus.COMPLETED:
            raise NodeError(f"improve stopped at {doing}. {outage or _why(view)} {_KEPT}")
        return view, spend

    def _finished(
        self, plan: Plan, path: str, inputs: Mapping[str, Any], options: Options, doing: str, set_aside: Spend
    ) -> RunView:
        options.targets, options.ledger = [path], self.purse.ledger(set_aside)
        # Paused at first, so that no interrupt leaves one running that cannot be stopped.
        trial = self._trial = launch.launch(plan, inputs, options, store=open_store(), paused=True)
        with trial.holding():
            trial.start()
        while not trial.wait(_WATCHED_SECONDS):
            rows = RunView(trial).counts(path)
            done = rows and rows[NodeStatus.COMPLETED] + rows[NodeStatus.FAILED]
            self._show(doing + (f": {done}/{rows.total()} rows" if rows else ""), trial)
        self._show(doing, trial)
        return RunView(trial)

    def _show(self, doing: str, trial: Controller | None = None) -> None:
        paid = self.purse.paid.plus(trial.record.totals()) if trial else self.purse.paid
        parts = [doing, self.standing, count(paid.calls, "call"), dollars(paid.spent) if paid.spent else ""]
        self._line.set_postfix_str(", ".join(filter(None, parts)), refresh=False)
        self._line.update(0)


def _why(view: RunView) -> str:
    return view.record.reason or f"The run is {view.record.status}."
