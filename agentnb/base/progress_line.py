"""One line that says what is going on, rewritten in place. Slow chores, such as a download, share it with a run."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from agentnb.base import notebook

QUIET_SECONDS = 1.0
"""What takes no longer than this shows nothing."""

_chores: dict[object, str] = {}
_hosts: dict[int, Line] = {}
"""By the thread that waits."""


class Line:
    """An output of its own in a notebook, where standard error is red, and otherwise a line of standard error."""

    def __init__(self) -> None:
        self._in_notebook = hasattr(notebook.shell(), "kernel")
        self._output: Any = None
        self._text = ""
        self.interval = 0.25 if self._in_notebook or sys.stderr.isatty() else 5.0
        """Seconds between two versions. A log keeps every one."""

    def show(self, text: str) -> None:
        if text == self._text:
            return
        self._text = text
        if not self._in_notebook:
            from tqdm import tqdm

            if self._output is None:
                self._output = tqdm(desc=text, file=sys.stderr, bar_format="{desc}", dynamic_ncols=True, position=0)
            else:
                self._output.set_description_str(text)
        elif self._output is None:
            from IPython.display import display

            self._output = display({"text/plain": text}, raw=True, display_id=True)
        else:
            self._output.update({"text/plain": text}, raw=True)

    def close(self, *, leave: bool) -> None:
        if not leave:
            self.show("")
        if self._output is not None and not self._in_notebook:
            self._output.leave = leave
            self._output.close()


@contextmanager
def hosting() -> Iterator[Line]:
    """A line whose owner shows the `chores` in it, so that they draw none of their own.

    Inside another such block it is that one's line, which is how the runs of a sweep share one.
    """
    if (thread := threading.get_ident()) in _hosts:
        yield _hosts[thread]
        return
    _hosts[thread] = line = Line()
    try:
        yield line
    finally:
        del _hosts[thread]
        line.close(leave=True)


def chores() -> list[str]:
    return list(_chores.values())


@contextmanager
def chore(what: str) -> Iterator[Callable[[str], None]]:
    """Gives the function to tell how far it is. Nothing of it stays on the screen."""
    line, due = Line(), time.monotonic() + QUIET_SECONDS

    def tell(far: str) -> None:
        nonlocal due
        if line in _chores:  # A library's thread may report once more after the end.
            _chores[line] = text = f"{what}: {far}"
            if time.monotonic() >= due:
                due = time.monotonic() + line.interval
                line.show("" if _hosts else text[0].upper() + text[1:])

    _chores[line] = what
    try:
        yield tell
    finally:
        del _chores[line]
        line.close(leave=False)
