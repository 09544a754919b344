"""Step, Run, Pause, Stop and Restart, and how the run stands."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from agentnb.spec.record import NodeStatus, RunStatus
from agentnb.views.markup import escape
from agentnb.views.report import facts
from agentnb.views.totals import Totals
from agentnb.widgets.debugger import parts
from agentnb.widgets.debugger.session import Session
from agentnb.widgets.scene import Scene

if TYPE_CHECKING:
    from agentnb.run import Run


class Toolbar:
    def __init__(self, session: Session, page: parts.Page, on_step: Callable[[str], None]) -> None:
        self._session, self._on_step = session, on_step
        self._totals: tuple[Run | None, Totals] = None, Totals()

        def export() -> None:
            page.download(f"{session.graph.name}.json", session.graph.to_json().encode())

        made = [
            parts.button("Step", lambda: session.drive(self._step), "Run the next node: run.step()", "step"),
            parts.button("Run", lambda: session.drive(self._run.resume), "Go on: run.resume()", "run"),
            parts.button("Pause", lambda: session.do(self._run.pause), "Start nothing new: run.pause()", "pause"),
            parts.button("Stop", lambda: session.do(self._run.stop), "Stop now, keeping results: run.stop()", "stop"),
            parts.button(
                "Restart", lambda: session.do(session.restart), "A new run: graph.start(paused=True)", "again"
            ),
        ]
        self.buttons = {button.description: button for button in made}
        self._status, self.notice = parts.text("status"), parts.text("notices")
        exporting = parts.button("Export JSON", lambda: session.do(export), "graph.to_json()", "quiet")
        self.widget = parts.row(*made, self._status, exporting, classes="toolbar")

    @property
    def _run(self) -> Run:
        assert self._session.run is not None
        return self._session.run

    def _step(self) -> None:
        if upcoming := self._run.next:
            self._on_step(upcoming)
        self._run.step()

    def paint(self, scene: Scene, upcoming: str | None) -> None:
        session, run = self._session, scene.run
        enabled = self._enabled(scene, run, upcoming) if run else set()
        for name, button in self.buttons.items():
            button.disabled = name not in enabled
        state = "pending" if run is None else run.status.value
        pausing = run and run.status is RunStatus.RUNNING and (drive := run._runner._drive) and drive.holding
        word = "needs inputs" if run is None else "pausing" if pausing else state
        details = escape(" · ".join(facts(run._record, self._add_up(run)))) if run and run._record.results else ""
        self._status.value = f'{parts.badge(state)}<b>{word}</b> <span title="{details}">{details}</span>'
        if session.error or run is None:
            self.notice.value = parts.notice(session.error, "bad")
        else:
            # The inspector has the traceback.
            reason = run.reason.partition("\n")[0] if run.status is not RunStatus.RUNNING else ""
            warnings = "".join(parts.notice(warning, "warning") for warning in run._record.warnings[-3:])
            self.notice.value = parts.notice(reason, "bad" if run.status is RunStatus.FAILED else "") + warnings

    def _enabled(self, scene: Scene, run: Run, upcoming: str | None) -> set[str]:
        status, statuses = run.status, set(run.statuses.values())
        if self._session.is_busy:
            return {"Pause", "Stop", "Restart"} if status is RunStatus.RUNNING else set()
        unfinished = status is not RunStatus.COMPLETED and NodeStatus.WAITING not in statuses
        applies = {
            "Step": upcoming or scene.is_edited,
            "Run": upcoming or scene.is_edited or unfinished,
            "Stop": status is RunStatus.PAUSED,
            "Restart": statuses != {NodeStatus.PENDING} or scene.is_edited or status is RunStatus.STOPPED,
        }
        return {name for name, holds in applies.items() if holds}

    def _add_up(self, run: Run) -> Totals:
        """Only the calls since the last time are added."""
        if self._totals[0] is not run:
            self._totals = run, Totals()
        totals = self._totals[1]
        for call in run._record.calls[totals.calls + totals.cached :]:
            totals.add(call)
        return totals
