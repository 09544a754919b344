"""A review: a fixed set of rows, and what a person says of each. The widget only draws it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from agentnb.base.errors import GraphError, suggest
from agentnb.evaluation import caveats, labelled
from agentnb.evaluation.cases import Case, Cases, table_for
from agentnb.evaluation.labelling import orders
from agentnb.evaluation.labelling.editing import succeeding
from agentnb.evaluation.labelling.key import AnswerKey
from agentnb.evaluation.labelling.label import Index, Label, Subject, id_of, spelt
from agentnb.evaluation.labelling.outputs import Output, outputs_by_case, typed_like
from agentnb.evaluation.labelling.stored import Labelled
from agentnb.evaluation.scoring import Scoring
from agentnb.values.types import isolate, twin
from agentnb.views.run import Viewable

if TYPE_CHECKING:
    import pandas as pd

ORDERS = "random", "unsure", "changed"


@dataclass
class Card:
    """One question. Equal rows are asked about once."""

    case: Case
    subject: Subject
    outputs: dict[str, Output]
    own: dict[str, Any]
    """The node's answers, with their confidences."""
    found: list[Label]
    """The row's labels when the review began."""
    before: dict[str, Any] | None = None
    """The node's answers in the earlier run."""
    weight: int = 1
    right: dict[str, Any] | None = None
    """What the person said. Empty if they skipped it, and `None` while it is open."""
    replaced: list[Label] | None = None
    """The labels that this review wrote over, to undo that."""

    @property
    def earlier(self) -> dict[str, Any]:
        """What a person said before this review, as far as the node can still give it."""
        said = {name: value for label in reversed(self.found) for name, value in label.outputs.items()}
        return {name: said[name] for name, output in self.outputs.items() if name in said and output.fits(said[name])}

    @property
    def offered(self) -> dict[str, Any]:
        """What one key confirms."""
        return {name: self.own[name] for name in self.outputs if name in self.own} | self.earlier

    @property
    def agrees(self) -> bool:
        right = self.right or {}
        return all(name in self.own and spelt(self.own[name]) == spelt(value) for name, value in right.items())


class Review:
    def __init__(
        self, run: Viewable, path: str, order: str = "random", rows: int = 100, outputs: Iterable[str] | None = None
    ) -> None:
        if order not in ORDERS:
            raise GraphError(f"There is no order {order!r}.{suggest(order, ORDERS)}")
        if type(twin(rows)) is not int or rows < 1:
            raise GraphError(f"rows is how many rows to review, such as 100, not {rows!r}.")
        self.run, self.path, self.order, self.cases = run, path, order, Cases(run.view, path)
        self.names, self._stored = _asked(self.cases, outputs), Labelled.in_run(run, path)
        view = self.cases.view
        self.is_random = order == "random" and not (view.sample and view.options.seed is None)
        """Whether its rows stand for the table. The first rows of a table do not."""
        self._among = caveats.population(self.cases) if self.is_random else None
        key = AnswerKey(self.cases, self._stored.all(skipped=True))
        self.change = orders.last_change(run, self.cases, self.names) if order == "changed" else None
        if self.change:
            chosen = list(self.change.before)[:rows]
        else:
            chosen = (
                orders.at_random(key, rows) if order == "random" else orders.least_sure(self.cases, self.names, rows)
            )
        self.cards = self._dealt(key, chosen)
        self.size = len(chosen)
        available = len(self.change.before) if self.change else sum(not case.skipped for case in self.cases.each)
        self.left = available - self.size
        """How many more rows a larger review could show."""

    def _dealt(self, key: AnswerKey, rows: list[int]) -> list[Card]:
        cases, index, cards = self.cases, Index(key.labels), dict[str, Card]()
        allowed = outputs_by_case(cases, self.names, [cases.each[row] for row in rows])
        for row, outputs in zip(rows, allowed, strict=True):
            case, subject = cases.each[row], key.subjects[row]
            if card := cards.get(id := id_of(subject.key | subject.read)):
                card.weight += 1
                continue
            outputs = typed_like(outputs, cases)
            before = self.change.before[row] if self.change else None
            cards[id] = Card(case, subject, outputs, cases.outputs(case), index.matching(subject), before)
        for card in cards.values():
            if card.found and (not self.is_random or max(label.draws for label in card.found) >= card.weight):
                is_skip = not any(label.outputs for label in card.found)
                card.right = {} if is_skip else card.earlier if len(card.earlier) == len(self.names) else None
        return list(cards.values())

    def answer(self, at: int, changes: Mapping[str, Any]) -> None:
        """Store what is offered on a card, with these corrections. Raises `ValueError` if they do not fit."""
        card = self.cards[at]
        right = card.offered | {name: card.outputs[name].read(given) for name, given in changes.items()}
        for name in card.outputs.keys() - right.keys():
            raise ValueError(f"{name!r} needs a value, since the node gave none.")
        self._keep(card, {name: isolate(right[name]) for name in card.outputs})

    def skip(self, at: int) -> None:
        """A skip is stored and counted, but never takes the place of an answer from before."""
        card = self.cards[at]
        self.reopen(at)
        if any(label.outputs for label in self._labels_of(card)):
            card.right = {}
        else:
            self._keep(card, {})

    def reopen(self, at: int) -> None:
        """Put the row's labels back as the review found them."""
        card = self.cards[at]
        if card.replaced is not None:
            self._stored.change(self._labels_of(card), reversed(card.replaced))
        card.right = card.replaced = None

    def _keep(self, card: Card, right: dict[str, Any]) -> None:
        now = self._labels_of(card)
        label = succeeding(now, card.subject, right)
        if self.is_random:
            label = replace(label, draws=max(label.draws, card.weight), among=label.among or self._among)
        self._stored.change(now, [label])
        card.right, card.replaced = right, now if card.replaced is None else card.replaced

    def _labels_of(self, card: Card) -> list[Label]:
        """From the store, where another cell may have changed them."""
        return Index(self._stored.all(skipped=True)).matching(card.subject)

    @property
    def done(self) -> int:
        return sum(card.weight for card in self.cards if card.right is not None)

    def score(self) -> labelled.Headline:
        """As `run.evaluate` gives it. Raises `GraphError` if there is no figure."""
        return labelled.headline(self.run, self.cases, Scoring())

    def table(self) -> pd.DataFrame:
        cards = [card for card in self.cards for _ in range(card.weight)]
        held = [replace(card.case, inputs=card.subject.key | card.subject.read) for card in cards]
        columns = list(dict.fromkeys(name for case in held for name in case.inputs))
        added: dict[str, list[Any]] = {}
        for name in self.names:
            added["actual" + f"_{name}" * (len(self.names) > 1)] = [card.own.get(name) for card in cards]
            column = f"{self.cases.node.name}_{name}" if name in columns else name
            added[column] = [(card.right or {}).get(name) for card in cards]
        return table_for(held, columns, added | {"_drawn": ["random" if self.is_random else "picked"] * len(cards)})

    def __repr__(self) -> str:
        return f"<Review of {self.path!r}, order {self.order!r}: {self.done:,} of {self.size:,} rows done>"


def _asked(cases: Cases, outputs: Iterable[str] | None) -> list[str]:
    names = [outputs] if isinstance(outputs, str) else list(outputs or cases.output_names)
    for name in names:
        if name not in cases.output_names:
            raise GraphError(f"Node {cases.path!r} has no output {name!r}.{suggest(name, cases.output_names)}")
    return list(dict.fromkeys(names))
