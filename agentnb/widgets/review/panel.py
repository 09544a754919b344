"""The review's widget. The page keeps the place, and each message names its row, so a slow kernel misplaces nothing."""

from __future__ import annotations

import secrets
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anywidget
import traitlets

from agentnb.base.errors import AgentnbError
from agentnb.base.markup import plain
from agentnb.evaluation.review import Review
from agentnb.views import previews
from agentnb.widgets import cells
from agentnb.widgets.review import static
from agentnb.widgets.review.deck import deck_of, mark_of, more_of

if TYPE_CHECKING:
    import pandas as pd

_HERE = Path(__file__).parent


class ReviewPanel(anywidget.AnyWidget):
    _esm = "\n".join((_HERE / name).read_text("utf-8") for name in ("search.js", "review.js"))
    _css = (_HERE / "review.css").read_text("utf-8")

    deck = traitlets.Dict().tag(sync=True)
    state = traitlets.Dict().tag(sync=True)
    """What the store has: a mark for each card. `heard` is the last message of each view that this takes in."""
    takes_focus = traitlets.Bool().tag(sync=True)
    token = traitlets.Unicode().tag(sync=True)
    """The class of the snapshot that is hidden while this is on the page."""

    def __init__(self, review: Review, *, takes_focus: bool = False) -> None:
        super().__init__(takes_focus=takes_focus, token=f"agentnb-{secrets.token_hex(4)}")
        self._lock = threading.RLock()
        self._snapshots: list[cells.Snapshot] = []
        self._heard: dict[str, int] = {}
        self._begin(review)
        self.on_msg(lambda _, message, buffers: self.hear(message))

    @property
    def rows(self) -> pd.DataFrame:
        """The rows of the review, with the node's `actual` answers, and the right ones as far as they are given."""
        return self._review.table()

    def _begin(self, review: Review) -> None:
        self._review, self._outcome = review, ""
        self._marks = [mark_of(card) for card in review.cards]
        self._refused: dict[str, str] = {}
        self._latest: dict[tuple[str, int], int] = {}
        with self.hold_sync():
            self.deck = deck_of(review)
            self._places = {card["id"]: at for at, card in enumerate(self.deck["cards"])}
            self._tell()

    def hear(self, message: dict[str, Any]) -> None:
        with self._lock:
            if message["action"] == "show" and (at := self._places.get(message["card"])) is not None:
                html = previews.of_files_in(self._review.cards[at].subject.read)
                self.send({"card": message["card"], "pictures": str(html)})
            elif message["action"] == "mark":
                self._mark(message["view"], message["number"], message["card"], message["mark"])
                self._tell()
            elif message["action"] == "more" and self._review.done == self._review.size:
                old = self._review
                self._begin(Review(old.run, old.path, old.order, old.size + more_of(old), old.names))

    def _mark(self, view: str, number: int, card: str, mark: dict[str, Any] | None) -> None:
        self._heard[view] = max(number, self._heard.get(view, 0))
        # A kernel with several shells may hand over two messages in the wrong order.
        if (at := self._places.get(card)) is None or number < self._latest.get((view, at), 0):
            return
        self._latest[view, at], self._outcome = number, ""
        self._refused.pop(card, None)
        try:
            if mark is None:
                self._review.reopen(at)
            elif mark.get("skipped"):
                self._review.skip(at)
            else:
                self._review.answer(at, mark["changes"])
        except (ValueError, AgentnbError) as error:
            self._refused[card] = plain(error)
        self._marks[at] = mark_of(self._review.cards[at])

    def _tell(self) -> None:
        if (
            not self._outcome and self._review.done == self._review.size
        ):  # No sooner, or one would stop at a good score.
            self._outcome = static.outcome(self._review)
        told = {"heard": dict(self._heard), "refused": dict(self._refused), "outcome": self._outcome}
        self.state = told | {"marks": list(self._marks)}
        for snapshot in self._snapshots:
            snapshot.update(self._still())

    def _still(self) -> dict[str, str]:
        return {"text/html": self._outcome or static.progress(self._review), "text/plain": repr(self)}

    def _ipython_display_(self) -> None:
        if self.comm:
            self._snapshots.append(cells.Snapshot(self, self.token, self._still()))
        else:
            cells.publish(self._still())

    def __repr__(self) -> str:
        return repr(self._review)
