"""`run.review`: labelling by keyboard."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from agentnb.evaluation.review import Review
from agentnb.views.run import Viewable
from agentnb.widgets.cells import close_with_cell, is_static
from agentnb.widgets.review.static import StaticReview

if TYPE_CHECKING:
    from agentnb.widgets.review.panel import ReviewPanel


def review(
    run: Viewable, node: str, order: str, rows: int, outputs: Iterable[str] | None, static: bool | None
) -> ReviewPanel | StaticReview:
    chosen = Review(run, node, order, rows, outputs)
    if is_static(static):
        return StaticReview(chosen)
    from agentnb.widgets.review.panel import ReviewPanel

    panel = ReviewPanel(chosen, takes_focus=True)
    close_with_cell(panel.close)
    return panel
