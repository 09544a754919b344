"""The run that a debugger drives, what its buttons do to it, and how to start it over."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import Any, cast

from agentnb import launch
from agentnb.base.errors import AgentnbError, GraphError
from agentnb.engine.state.scope import with_defaults
from agentnb.record.results import Lost, RunStatus
from agentnb.spec.node import ITEM
from agentnb.spec.variables import Variable
from agentnb.widgets.debugger import lines
from agentnb.widgets.debugger.lines import Transcribed, Transcript
from agentnb.widgets.protocols import GraphLike, RunLike

_USUAL = {"cache": True, "store": True, "pins": True, "batch": False, "trace": False, "breakpoints": []}
"""The options of `Graph.start` that a line need not name."""


class Driver:
    def __init__(self, graph: GraphLike, inputs: Mapping[str, Any] | None, options: dict[str, Any]) -> None:
        self.graph, self._inputs, self._options = graph, inputs, options
        self.run: RunLike | None = None
        self.debugger: object = None
        """What the user holds, and so may have a name for."""
        self.transcript = Transcript()
        self.error = ""
        """Why the last action was refused."""
        self.done = 0
        """How many actions have ended."""
        self.on_change: Callable[[], None] = lambda: None
        self._started: RunLike | None = None
        self._driving = threading.Lock()
        self._latest: threading.Thread | None = None

    @classmethod
    def of(cls, run: RunLike) -> Driver:
        view, defaults = run.view, with_defaults(run.view.plan, {})
        inputs = {
            name: value
            for name, value in view.record.inputs.items()
            if not isinstance(value, Lost) and not (name in defaults and launch.same(value, defaults[name]))
        }
        kept = ("targets", "sample", "seed", "model", "budget", "pins", "batch", "trace")
        options = {name: getattr(view.options, name) for name in kept} | {
            "store": view.is_stored,
            "cache": "" not in view.record.afresh,
            "executor": getattr(view.options.cluster, "client", None),
            "replay": getattr(view.options.stand_in, "file", None),
        }
        driver = cls(run.graph, inputs, options)
        driver._watch(run)
        return driver

    # Starting.

    def missing(self) -> dict[str, Variable]:
        """The inputs that a new run needs, and that neither the call, a default nor the notebook gives."""
        plan, targets = self.graph.plan, self._options.get("targets")
        known = launch.gather_inputs(plan, self._inputs, warn=False)
        needed = plan.needed_for(targets) if isinstance(targets, list) and {*targets} <= {*plan.nodes} else plan.nodes
        return {
            name: plan.workflow.variables.get(name, Variable())
            for name, found in plan.inputs.items()
            if name not in known and name != ITEM and any(reader in needed for reader in found.required_by)
        }

    def start(self, more: Mapping[str, Any] | None = None) -> RunLike:
        inputs = {**(self._inputs or {}), **more} if more else self._inputs
        self._options["paused"] = True
        self._watch(run := self.graph.start(inputs, **self._options))
        self._inputs, self._started = inputs, run
        return run

    def restart(self, more: Mapping[str, Any] | None = None) -> None:
        """Leave the run for a new one of the graph as it is now. The breakpoints stay."""
        self._leave()
        if more or not self.missing():
            self.start(more)
        else:
            self.run = None
        self.on_change()

    def _leave(self) -> None:
        if (old := self.run) is None:
            return
        if old.view.options.stand_in and not self._options.get("replay"):
            raise GraphError("This run was a replay, and a new one would be real. Use graph.debug(replay=...).")
        plan = self.graph.plan
        self._options["breakpoints"] = sorted(old.breakpoints & {path for path, _, _ in plan.walk()})
        still_read = {*plan.inputs, *plan.workflow.variables}
        self._inputs = {name: value for name, value in (self._inputs or {}).items() if name in still_read}
        if old.status is RunStatus.RUNNING:
            old.interrupt()

    def restart_in_writing(self, more: Mapping[str, Any] | None = None) -> None:
        self._leave()
        if not more and self.missing():
            return self.restart()
        with self.transcript.writing(self._starting_line(more or {})):
            self.restart(more)

    def _starting_line(self, more: Mapping[str, Any]) -> str:
        more = {name: lines.typed(name, value) for name, value in more.items()}
        if name := lines.names().get(id(self.debugger)):
            return lines.call_of(f"{name}.restart", *[more] * bool(more))
        old = f"{self.spelling(self.run)}.view"
        inputs = {
            name: lines.written(value, f'{old}.record.inputs["{name}"]') for name, value in (self._inputs or {}).items()
        } | more
        options = {
            name: lines.written(value, f"{old}.options.{name}" + ".client" * (name == "executor"))
            for name, value in (self._options | {"paused": True}).items()
            if name not in _USUAL or value != _USUAL[name]
        }
        return lines.call_of(f"{self.graph_spelling}.start", *[inputs] * bool(inputs), **options)

    def _watch(self, run: RunLike) -> None:
        run.stream(True)
        self.run = run

    def release(self) -> None:
        """Nobody is watching any longer."""
        if self.run:
            self.run.stream(False)

    def abandon(self) -> None:
        """A run that was started here must not go on spending with no Stop button in sight."""
        if self._started:
            self._started.pause()

    # Acting.

    @property
    def is_busy(self) -> bool:
        return self._driving.locked() or (self.run is not None and self.run.status is RunStatus.RUNNING)

    def drive(self, action: Callable[[], object]) -> None:
        """Do `action` unless another such is under way, so that a click too many changes nothing."""

        def alone() -> None:
            try:
                action()
            finally:
                self._driving.release()

        if not self.is_busy and self._driving.acquire(blocking=False):
            self.do(alone)

    def do(self, action: Callable[[], object]) -> None:
        """Do `action` after those before it, so that Run never overtakes a verdict."""
        self._latest = self._begin(action, self._latest)

    def do_at_once(self, action: Callable[[], object]) -> None:
        """For what must not wait for a step to end."""
        self._begin(action, None)

    def _begin(self, action: Callable[[], object], after: threading.Thread | None) -> threading.Thread:
        """Off the kernel's thread, which must stay free to hear Pause and Stop."""

        def attempt() -> None:
            if after:
                after.join()
            try:
                action()
            except Exception as error:  # Raised on this thread, it would be lost or land in some other cell.
                self.error = explain(error)
            finally:
                self.done += 1
                self.on_change()

        self.error = ""
        (thread := threading.Thread(target=attempt, name="agentnb-debugger", daemon=True)).start()
        self.on_change()
        return thread

    def doing(self, run: RunLike) -> RunLike:
        """`run`, for a button: each call shows as a line of Python."""
        return cast(RunLike, Transcribed(run, self.spelling(run), self.transcript))

    @property
    def doing_to_graph(self) -> GraphLike:
        return cast(GraphLike, Transcribed(self.graph, self.graph_spelling, self.transcript))

    # How the notebook can name things.

    def spelling(self, run: RunLike | None) -> str:
        names = lines.names()
        if id(self.debugger) in names and run is self.run:
            return f"{names[id(self.debugger)]}.run"
        if run is None or id(run) in names or id(self.graph) not in names:
            return names.get(id(run), "run") if run else "run"
        graph = names[id(self.graph)]
        return f"{graph}.last_run" if run is self.graph.followed_run else f'{graph}.open_run("{run.id}")'

    @property
    def graph_spelling(self) -> str:
        return lines.names().get(id(self.graph)) or (f"{self.spelling(self.run)}.graph" if self.run else "graph")


def explain(error: Exception) -> str:
    return str(error) if isinstance(error, AgentnbError) else f"{type(error).__name__}: {error}"
