"""The step-by-step debugger. Each of its buttons calls a method of `Run` or `Graph` that a user could type."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from agentnb.widgets.cells import is_static
from agentnb.widgets.debugger.session import Session
from agentnb.widgets.debugger.static import StaticDebugger

if TYPE_CHECKING:
    from agentnb.graph import Graph
    from agentnb.run import Run
    from agentnb.widgets.debugger.panel import Debugger


def debug_graph(
    graph: Graph, inputs: Mapping[str, Any] | None = None, *, static: bool | None = None, **options: Any
) -> Debugger | StaticDebugger:
    """Start a paused run with the options of `Graph.start`. A widget first asks for the inputs that are missing."""
    session = Session(graph, inputs, options)
    if is_static(static):
        return StaticDebugger(session.start())
    if not session.missing():
        session.start()
    return _widget(session)


def debug_run(run: Run, *, static: bool | None = None) -> Debugger | StaticDebugger:
    return StaticDebugger(run) if is_static(static) else _widget(Session.of(run))


def _widget(session: Session) -> Debugger:
    from agentnb.widgets.debugger.panel import Debugger

    return Debugger(session)
