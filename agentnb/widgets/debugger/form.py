"""Asks for the inputs that a run cannot start without."""

from __future__ import annotations

import ipywidgets as w

from agentnb.base.markup import tag
from agentnb.spec.variables import Variable
from agentnb.widgets.debugger import fields, parts
from agentnb.widgets.debugger.driver import Driver
from agentnb.widgets.debugger.fields import Field


class InputForm:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._asked: dict[str, Variable] = {}
        self._fields: dict[str, Field] = {}
        self._box = w.VBox()
        start = parts.button("Start", lambda: driver.drive(self._start), "graph.start(inputs, paused=True)", "primary")
        asking = "This graph needs inputs. Give them here, or pass them: "
        heading = parts.Text(asking + tag("code", "graph.debug({…})"))
        self.widget = parts.styled(w.VBox([heading, self._box, parts.row(start)]), "form")

    def _start(self) -> None:
        self._driver.restart_in_writing(fields.read_all(self._fields))

    def paint(self) -> None:
        waiting = self._driver.run is None
        parts.reveal(self.widget, waiting)
        if (missing := self._driver.missing() if waiting else {}) != self._asked:
            self._asked = missing
            self._fields = {name: Field(name, variable.schema) for name, variable in missing.items()}
            fields.place(self._box, self._fields)
