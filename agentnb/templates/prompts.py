"""Text for a model. A reply is stored under its prompt, so a cell's text must not depend on the rest of its column."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from agentnb.base.errors import NodeError
from agentnb.templates import file_marks, released
from agentnb.templates.jinja import Text
from agentnb.templates.wrappers import Style, style
from agentnb.values.arrays import ArrayList
from agentnb.values.types import Picture, Row, cells, is_instance, plain

if TYPE_CHECKING:
    import pandas as pd

Warn = Callable[[str], None]
"""Takes a phrase that follows "Node 'x' "."""

_FEW_BYTES = 200
_PICTURES = (
    ("PIL.Image", "Image"),
    ("matplotlib.figure", "Figure"),
    ("matplotlib.axes", "Axes"),
    ("IPython.core.display", "Image"),
)


def render(text: Text, values: Mapping[str, Any], warn: Warn | None = None) -> str:
    if released.is_in_force():
        return text.render(values)
    token = style.set(_Prompt(warn))
    try:
        prompt = file_marks.rendered(lambda: text.render(values))
    finally:
        style.reset(token)
    for column in text.printed_cells if warn else ():
        item = values.get("item")
        cell = item.get(column) if isinstance(item, dict) else None if column else item
        if warn and isinstance(cell, str) and (not cell or cell.isspace()):
            name = "item" if column is None else f"item.{column}" if str(column).isidentifier() else f"item[{column!r}]"
            warn(f'sends the model rows in which {name} is blank. To skip them, add when="{name}.strip()".')
    return prompt


def steady(cell: Any) -> Any:
    """`cell` as it is in a column of any type: one gap or fraction there turns 1 into 1.0."""
    return cell if released.is_in_force() else _steady(cell)


def _steady(cell: Any, depth: int = 20) -> Any:
    kind = type(cell)
    if kind is float:
        return int(cell) if cell.is_integer() and abs(cell) < 2**63 else cell
    if kind is str or kind is int or not depth:
        return cell
    if kind in (list, ArrayList, tuple):
        return kind(_steady(part, depth - 1) for part in cell)
    if kind in (dict, Row):
        return kind({key: _steady(part, depth - 1) for key, part in cell.items()})
    if kind is dt.datetime and not cell.tzinfo and cell.time() == dt.time():
        import pandas as pd

        return pd.Timestamp(cell)
    return cell if (simpler := plain(cell, vectors=True)) is cell else _steady(simpler, depth - 1)


class _Prompt(Style):
    def __init__(self, warn: Warn | None) -> None:
        self._warn = warn

    def cells(self, column: pd.Series[Any]) -> list[Any]:
        return list(map(_steady, cells(column)))

    def cell(self, value: Any) -> Any:
        return _steady(value)

    def check(self, value: Any) -> None:
        if isinstance(value, bytes | bytearray | memoryview):
            advice = "If they are text, print them with .decode()."
            if len(value) > _FEW_BYTES:
                raise NodeError(f"The prompt prints {len(value):,} bytes, and only text is sent to a model. {advice}")
            if self._warn:
                self._warn(f"prints bytes, which the model gets as Python spells them: b'...'. {advice}")
        elif isinstance(value, Picture) or any(is_instance(value, *kind) for kind in _PICTURES):
            raise NodeError(
                "The prompt prints an image, and only text is sent to a model, unless it is a file. "
                "Save it, and print agentnb.File(path)."
            )
