"""The debugger for places without widgets."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from agentnb.views.report import report
from agentnb.widgets.debugger.driver import Driver
from agentnb.widgets.protocols import RunLike


class StaticDebugger:
    """Shows `run` as it is when displayed. Drive that from Python, and display this again."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    @property
    def run(self) -> RunLike:
        return self._driver.run or self._driver.start()

    def restart(self, inputs: Mapping[str, Any] | None = None) -> None:
        """Go on with a new run, paused, with the same options and breakpoints. `inputs` are added to the old ones."""
        self._driver.restart(inputs)

    def __repr__(self) -> str:
        return f"<Debugger of {self.run!r}>"

    def _repr_html_(self) -> str:
        return str(report(self.run.view))
