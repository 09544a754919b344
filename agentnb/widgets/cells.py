"""A widget's life in a notebook: whether there can be one, the snapshot beside it, and its end."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from agentnb.base import notebook
from agentnb.base.markup import style_sheet, tag

_WIDGET = "application/vnd.jupyter.widget-view+json"
# After a restart JupyterLab puts an error in a widget's place. The snapshot is there to be seen instead.
_HIDE_DEAD_WIDGET = style_sheet("""
.jp-OutputArea-child:has(+ .jp-OutputArea-child .agentnb-snapshot):not(:has(.agentnb)) { display: none }
""")
_closers: dict[str, list[Callable[[], None]]] = defaultdict(list)


def is_static(static: bool | None) -> bool:
    """Whether to do without widgets: as asked, or else by `AGENTNB_STATIC`, or for want of a kernel."""
    if static is not None:
        return static
    return os.environ.get("AGENTNB_STATIC", "0") not in ("", "0") or not hasattr(notebook.shell(), "kernel")


def close_with_cell(close: Callable[[], None]) -> None:
    """Call `close` when the cell that is running now is run again, which replaces its output."""
    shell = notebook.shell()
    if hasattr(shell, "kernel") and (cell := shell.get_parent().get("metadata", {}).get("cellId")):
        shell.events.register("pre_run_cell", _before_cell)
        _closers[cell].append(close)


def _before_cell(info: Any) -> None:
    for close in _closers.pop(info.cell_id, ()):
        close()


def after_each_cell(callback: Callable[[], None]) -> Callable[[], None]:
    """Returns the function that ends this."""
    if (shell := notebook.shell()) is None:
        return lambda: None

    def after(result: Any) -> None:
        callback()

    shell.events.register("post_run_cell", after)
    return lambda: shell.events.unregister("post_run_cell", after)


def publish(bundle: dict[str, Any], **options: Any) -> Any:
    from IPython.display import display

    return display(bundle, raw=True, **options) if notebook.shell() else print(bundle["text/plain"])


class Snapshot:
    """Displays `widget` and, hidden for as long as that lives, a still of it for the saved notebook."""

    def __init__(self, widget: Any, token: str, bundle: dict[str, str]) -> None:
        self._token, self._bundle = token, bundle
        publish({_WIDGET: {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}, "text/plain": ""})
        self._handle = publish(self._marked(), display_id=True)

    def update(self, bundle: dict[str, str]) -> None:
        if bundle != self._bundle and self._handle and notebook.shell():
            self._bundle = bundle
            self._handle.update(self._marked(), raw=True)

    def _marked(self) -> dict[str, str]:
        # A page that was reloaded takes no more updates, and nor does any after a restart.
        age = f"As of {time.strftime('%Y-%m-%d %H:%M %Z')}, and perhaps out of date. Run the cell for a live picture."
        note = tag("div", tag("small", age), style="opacity:.72")
        html = tag("div", _HIDE_DEAD_WIDGET, note, self._bundle["text/html"], kind=f"agentnb-snapshot {self._token}")
        return self._bundle | {"text/html": html}
