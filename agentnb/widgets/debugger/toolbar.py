"""Step, Run, Pause, Stop and Restart, and how the run stands."""

from __future__ import annotations

from collections.abc import Callable

from agentnb.base.markup import joined, tag
from agentnb.record.results import Address, NodeStatus, RunStatus
from agentnb.spec.node import Container
from agentnb.views.report import facts
from agentnb.widgets.debugger import parts
from agentnb.widgets.debugger.driver import Driver
from agentnb.widgets.debugger.stops import Stop, told
from agentnb.widgets.protocols import RunLike
from agentnb.widgets.scene import Scene


class Toolbar:
    def __init__(self, driver: Driver, page: parts.Page, on_step: Callable[[Address | None], None]) -> None:
        self._driver, self._on_step = driver, on_step

        def step(**where: bool) -> None:
            driver.drive(lambda: self._step(**where))

        def restart() -> None:
            driver.do_at_once(driver.restart_in_writing)

        def export() -> None:
            page.download(f"{driver.graph.name}.json", driver.doing_to_graph.to_json().encode())

        made = [
            parts.button("Step", step, "Run the next node: run.step()", "step"),
            parts.button("Step in", lambda: step(into=True), "Enter the subgraph: run.step(into=True)", "quiet"),
            parts.button("Step out", lambda: step(out=True), "Finish the subgraph: run.step(out=True)", "quiet"),
            parts.button("Run", lambda: driver.drive(lambda: self._doing.resume()), "Go on: run.resume()", "run"),
            parts.button(
                "Pause", lambda: driver.do_at_once(self._doing.pause), "Start nothing new: run.pause()", "pause"
            ),
            parts.button(
                "Stop", lambda: driver.do_at_once(self._doing.stop), "Stop now, keeping results: run.stop()", "stop"
            ),
            parts.button("Restart", restart, "A new run: graph.start(paused=True)", "again"),
        ]
        self.buttons = {button.description: button for button in made}
        self._status, self.notice = parts.text("status"), parts.text("notices")
        exporting = parts.button("Export JSON", lambda: driver.do_at_once(export), "graph.to_json()", "quiet")
        self.widget = parts.row(*made, self._status, exporting, classes="toolbar")

    @property
    def _doing(self) -> RunLike:
        assert self._driver.run is not None
        return self._driver.doing(self._driver.run)

    def _step(self, **where: bool) -> None:
        run = self._driver.run
        self._on_step(run.view.upcoming if run and not where.get("into") else None)
        self._doing.step(**where)

    def paint(self, scene: Scene, upcoming: str | None, stop: Stop | None) -> None:
        driver, run = self._driver, scene.run
        enabled = self._enabled(scene, run, upcoming) if run else set()
        for name, button in self.buttons.items():
            button.disabled = name not in enabled
        for name in ("Step in", "Step out"):
            parts.reveal(self.buttons[name], scene.plan.inner)
        state = "pending" if run is None else run.status.value
        pausing = run and run.status is RunStatus.RUNNING and run.view.is_pausing
        word = "needs inputs" if run is None else "pausing" if pausing else state
        details = " · ".join(facts(run.view)) if run and run.view.record.has_begun else ""
        self._status.value = joined([parts.badge(state), tag("b", word), " ", tag("span", details, title=details)])
        if driver.error or run is None:
            self.notice.value = parts.notice(driver.error, "bad")
        else:
            # The inspector has the traceback.
            reason = run.reason.partition("\n")[0] if run.status is not RunStatus.RUNNING else ""
            reason = " ".join(filter(None, [reason, told(run.view, stop)]))
            warnings = joined(parts.notice(warning, "warning") for warning in run.view.record.warnings[-3:])
            self.notice.value = parts.notice(reason, "bad" if run.status is RunStatus.FAILED else "") + warnings

    def _enabled(self, scene: Scene, run: RunLike, upcoming: str | None) -> set[str]:
        status, statuses = run.status, set(run.statuses.values())
        if self._driver.is_busy:
            return {"Pause", "Stop", "Restart"} if status is RunStatus.RUNNING else set()
        unfinished = status is not RunStatus.COMPLETED and NodeStatus.WAITING not in statuses
        applies = {
            "Step": upcoming or scene.is_edited,
            "Step in": upcoming and isinstance(run.view.plan.find(upcoming)[1], Container),
            "Step out": upcoming and "." in upcoming,
            "Run": upcoming or scene.is_edited or unfinished or run.view.record.batches or _has_answered_rows(run),
            "Stop": status is RunStatus.PAUSED,
            "Restart": run.view.record.has_begun or scene.is_edited or status is RunStatus.STOPPED,
        }
        return {name for name, holds in applies.items() if holds}


def _has_answered_rows(run: RunLike) -> bool:
    """Whether some rows can go on while others still wait."""
    waiting = (name for name, status in run.statuses.items() if status is NodeStatus.WAITING)
    return any((counts := run.view.counts(name)) and counts[NodeStatus.PENDING] for name in waiting)
