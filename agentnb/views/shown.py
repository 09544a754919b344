"""A node's value as a cell's output."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from agentnb.base.markup import NO_MATHS, plain, tag
from agentnb.values.types import as_picture
from agentnb.views.run import RunView

if TYPE_CHECKING:
    import pandas as pd

_MOST_PRINTED, _WIDEST = 4000, 200


@dataclass(frozen=True, repr=False)
class Text:
    """Markdown that anyone may have written, so its HTML stays text and it fetches no image."""

    text: str

    def __repr__(self) -> str:
        return plain(self.text)

    def _repr_html_(self) -> str:
        from markdown_it import MarkdownIt

        html = MarkdownIt("js-default", {"breaks": True}).disable("image").render(plain(self.text))
        return str(tag("div", Markup(html), kind=NO_MATHS))


def printed(view: RunView, node: str) -> str:
    """The end of what a node, its rows and the nodes inside it printed."""
    text = "".join(result.detail("prints", "") for _, result in view.results(node, noted=True))
    return plain(text if len(text) <= _MOST_PRINTED else f"…{text[-_MOST_PRINTED:]}")


def legible(table: pd.DataFrame) -> pd.DataFrame:
    """`table`, to be displayed: its replies are not cut at 50 characters, nor typeset between two prices."""
    import pandas as pd

    def html() -> str | None:
        with pd.option_context("display.max_colwidth", max(pd.get_option("display.max_colwidth") or 10**9, _WIDEST)):
            usual = type(table)._repr_html_(table)  # type: ignore[attr-defined]
        return usual and str(tag("div", Markup(usual), kind=NO_MATHS))

    table = table.copy(deep=False)
    vars(table)["_repr_html_"] = html  # On this one alone: pandas's own switch is the user's.
    return table


def shown(value: Any, as_table: Callable[[], Any]) -> Any:
    """Text as Markdown, a figure as a picture, and anything else as a table."""
    return Text(value) if isinstance(value, str) else as_picture(value) or legible(as_table())
