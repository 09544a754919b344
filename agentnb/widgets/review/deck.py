"""A review as the page gets it. It gets every row at once, so that no key ever waits for the kernel."""

from __future__ import annotations

import json
from typing import Any

from agentnb.base.markup import plain
from agentnb.engine.rows.addresses import as_position, row_name
from agentnb.evaluation import reports
from agentnb.evaluation.labelling.label import id_of, spelt
from agentnb.evaluation.labelling.outputs import Output
from agentnb.evaluation.review import Card, Review
from agentnb.values.codec import digest_text
from agentnb.values.files import File
from agentnb.values.plain import for_files
from agentnb.widgets.review import static

_LONGEST_TEXT, _LONGEST_DECK, _SHORTEST_CUT = 50_000, 8_000_000, 2_000


def deck_of(review: Review) -> dict[str, Any]:
    room = max(min(_LONGEST_TEXT, _LONGEST_DECK // max(len(review.cards), 1)), _SHORTEST_CUT)
    forms: dict[int, tuple[int, list[dict[str, Any]]]] = {}
    cards = []
    for card in review.cards:
        if id(card.outputs) not in forms:
            forms[id(card.outputs)] = len(forms), [_field(output) for output in card.outputs.values()]
        cards.append(_card(review, card, room) | {"form": forms[id(card.outputs)][0]})
    view = review.cases.view
    return {
        "name": digest_text(repr((view.store.home, view.plan.workflow.name, review.path, review.order))),
        "title": plain(reports.named(review.cases)),
        "subject": plain(static.subject(review)),
        "caveat": static.caveat(review),
        "more": min(review.left, more_of(review)),
        "forms": [form for _, form in forms.values()],
        "cards": cards,
    }


def more_of(review: Review) -> int:
    """How many rows the button at the end adds."""
    return min(review.size, 100)


def mark_of(card: Card) -> dict[str, Any] | None:
    """What was said of a card, as the page would send it."""
    if not card.right:
        return None if card.right is None else {"skipped": True}
    offered = card.offered
    changed = (
        name for name, value in card.right.items() if name not in offered or spelt(offered[name]) != spelt(value)
    )
    return {"changes": {name: _written(card.outputs[name], card.right[name]) for name in changed}}


def _field(output: Output) -> dict[str, Any]:
    if output.choices:
        kind, choices = "labels" if output.type == "array" else "label", output.choices
    elif output.type == "boolean":
        kind, choices = "label", {True: "", False: ""}
    else:
        kind, choices = output.type if output.type in ("integer", "number", "array", "object") else "text", {}
    options = [{"value": _text(label), "definition": plain(definition)} for label, definition in choices.items()]
    return {"name": output.name, "kind": kind, "options": options, "optional": output.optional}


def _card(review: Review, card: Card, room: int) -> dict[str, Any]:
    def written(values: dict[str, Any]) -> dict[str, Any]:
        return {name: _written(output, values[name]) for name, output in card.outputs.items() if name in values}

    case, subject, told = card.case, card.subject, review.cases.node.confidences
    place = [row_name(as_position(case.rows), case.label)] * bool(case.rows)
    place += [f"{name} {reports.cell(value, 40)}" for name, value in subject.key.items() if name not in subject.read]
    place += [f"drawn with {card.weight - 1:,} equal"] * (card.weight > 1)
    texts = {name: value for name, value in subject.read.items() if not isinstance(value, File)}
    return {
        "id": id_of(subject.key | subject.read),
        "place": plain(" · ".join(place)),
        "texts": [[plain(name), _cut(plain(reports.text_of(value)), room)] for name, value in texts.items()],
        "pictured": any(isinstance(value, File) for value in subject.read.values()),
        "error": plain(reports.cell(case.error)) if case.error else "",
        "own": written(card.own),
        "source": case.given_by_hand or "",
        "offered": written(card.offered),
        "before": None if card.before is None else written(card.before),
        "sure": {name: float(sure) for name in card.outputs if (sure := card.own.get(told.get(name, ""))) is not None},
        "weight": card.weight,
    }


def _written(output: Output, value: Any) -> Any:
    if value is None:
        return None
    return [_text(each) for each in value] if output.choices and isinstance(value, list) else _text(value)


def _text(value: Any) -> str:
    value = for_files(value)
    return plain(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _cut(text: str, room: int) -> str:
    return text if len(text) <= room else f"{text[:room]}… ({len(text) - room:,} more characters are in run.rows)"
