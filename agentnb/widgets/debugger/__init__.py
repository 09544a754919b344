"""The step-by-step debugger. Each of its buttons calls a method of `Run` or `Graph` that a user could type."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from agentnb.widgets.cells import is_static
from agentnb.widgets.debugger.driver import Driver
from agentnb.widgets.debugger.static import StaticDebugger
from agentnb.widgets.protocols import GraphLike, RunLike

if TYPE_CHECKING:
    from agentnb.widgets.debugger.panel import Debugger


def debug_graph(
    graph: GraphLike, inputs: Mapping[str, Any] | None = None, *, static: bool | None = None, **options: Any
) -> Debugger | StaticDebugger:
    """Start a paused run with the options of `Graph.start`. A widget first asks for the inputs that are missing."""
    driver = Driver(graph, inputs, options)
    if is_static(static):
        driver.start()
        return StaticDebugger(driver)
    if not driver.missing():
        driver.start()
    return _widget(driver)


def debug_run(run: RunLike, *, static: bool | None = None) -> Debugger | StaticDebugger:
    return (StaticDebugger if is_static(static) else _widget)(Driver.of(run))


def _widget(driver: Driver) -> Debugger:
    from agentnb.widgets.debugger.panel import Debugger

    return Debugger(driver)
