"""The debugger as the kernel sees it. Import the `debug` fixture into a test module to use it."""

import html
import re

import ipywidgets as w
import pytest

from agentnb.widgets.canvas import Canvas
from agentnb.widgets.debugger.grid import Grid
from agentnb.widgets.debugger.parts import Page
from tests.support.machine import until


class Screen:
    """What a person can see and press."""

    def __init__(self, debugger):
        self.debugger, self.downloads = debugger, {}
        widgets = list(self._walk(debugger, hidden_too=True))
        self.grid, self.canvas, page = (
            next(x for x in widgets if isinstance(x, kind)) for kind in (Grid, Canvas, Page)
        )
        page.send = lambda message, buffers: self.downloads.update({message["download"]: buffers[0]})

    def _walk(self, widget, hidden_too=False):
        if hidden_too or widget.layout is None or widget.layout.display != "none":
            yield widget
            for child in getattr(widget, "children", ()):
                yield from self._walk(child, hidden_too)

    def _all(self, kind):
        return [widget for widget in self._walk(self.debugger) if isinstance(widget, kind)]

    @property
    def run(self):
        return self.debugger.run

    @property
    def text(self):
        return html.unescape(re.sub(r"<[^>]*>", " ", " ".join(widget.value for widget in self._all(w.HTML))))

    @property
    def enabled(self):
        return {button.description for button in self._all(w.Button) if not button.disabled}

    @property
    def toolbar(self):
        return self.enabled & {"Step", "Run", "Pause", "Stop", "Restart"}

    def shows(self, *texts):
        until(lambda: all(text in self.text for text in texts))

    def press(self, name):
        until(lambda: not self.debugger._driver.is_busy)
        self._painted()  # A paint that began while it was busy would disable the button under the click.
        until(lambda: [b for b in self._all(w.Button) if b.description == name and not b.disabled])[0].click()

    def type(self, label, value):
        until(lambda: [each for each in self._all(w.ValueWidget) if each.description == label])[0].value = value

    def open(self, node, tab):
        self.debugger.select(node)
        if self.run.status != "running":
            self._painted()  # A tab that is left over from before would not count as chosen.
        title = next(each for each in self._walk(self.debugger, True) if "title" in each._dom_classes)
        until(lambda: f"<b>{node}</b>" in title.value)
        until(lambda: tab in self._all(w.ToggleButtons)[0].options)
        with self.debugger._inspector._lock:
            self._all(w.ToggleButtons)[0].value = tab

    def pick(self, row, column=0):
        self.grid.hear({"action": "pick", "row": row, "column": column, "edition": self.grid.page["edition"]})

    def column(self, name):
        page = self.grid.page
        names = [column["name"] for column in page.get("columns", ())]
        return [row["cells"][names.index(name)] for row in page["rows"]] if name in names else None

    def rests(self):
        """All that was pressed has been done, and painted."""
        driver = self.debugger._driver
        until(lambda: not driver.is_busy and not (driver._latest and driver._latest.is_alive()))
        self._painted()

    def _painted(self):
        until(lambda: not any(each._painting for each in self.debugger._followers))

    def finishes(self):
        until(lambda: self.run.status == "completed" and self.toolbar == {"Restart"})


@pytest.fixture
def debug():
    opened = []

    def debug(subject, *inputs, **options):
        opened.append(subject.debug(*inputs, static=False, **options))
        return Screen(opened[-1])

    yield debug
    for debugger in opened:
        debugger.close()
