"""A review where there is no widget, and what the widget leaves in a saved notebook."""

from __future__ import annotations

from typing import TYPE_CHECKING

from agentnb.base.errors import GraphError
from agentnb.evaluation import reports
from agentnb.evaluation.review import Review
from agentnb.views.wording import count

if TYPE_CHECKING:
    import pandas as pd


class StaticReview:
    def __init__(self, review: Review) -> None:
        self._review = review

    @property
    def rows(self) -> pd.DataFrame:
        """The rows of the review, with the node's `actual` answers and a column for the right ones.

        Fill that in, here or in a spreadsheet, and give the table to `graph.add_labels`.
        """
        return self._review.table()

    def __repr__(self) -> str:
        return repr(self._review)

    def _repr_html_(self) -> str:
        return progress(self._review)


def subject(review: Review) -> str:
    """Which rows these are."""
    if review.change:
        return f"{count(review.size, 'row')} that changed since {review.change.since.removeprefix('before ')}"
    if review.order == "unsure":
        return f"the {count(review.size, 'row')} that it was least sure of"
    return count(review.size, "row") + (" drawn at random" if review.is_random else " of the table's first")


def caveat(review: Review) -> str:
    if review.is_random or not review.cards:
        return ""
    if review.order == "random":
        return "This run took the first rows, so these labels count as picked. For a score, run a sample with a seed."
    return "These rows are picked, so they are kept out of the headline score."


def progress(review: Review) -> str:
    how = "Run this cell in a notebook to go on. Without one, fill in its .rows and pass them to graph.add_labels."
    done = reports.figures(reports.figure("Reviewed", f"{review.done:,} of {review.size:,}"))
    notes = filter(None, [caveat(review), how * (review.done < review.size)])
    return reports.report(f"Review of {review.path}", subject(review), done, reports.remarks((), notes))


def outcome(review: Review) -> str:
    """What a finished review found."""
    problems = []
    if review.is_random:
        try:
            return review.score()._repr_html_()
        except GraphError as error:
            problems.append(str(error))
    answered = [card for card in review.cards if card.right]
    right, total = (sum(card.weight for card in cards) for cards in ([c for c in answered if c.agrees], answered))
    figures = [reports.figure("The node was right", f"{right:,} of {total:,}")] * bool(total)
    figures += [reports.figure("Skipped", f"{review.done - total:,}")] * (review.done > total)
    advice = f"For a score that holds for the table: run.review({review.path!r})." * (review.order != "random")
    notes = [advice] if review.cards else ["There is nothing to review."]
    return reports.report(
        review.path, subject(review), reports.figures(*figures), reports.remarks(problems, filter(None, notes))
    )
