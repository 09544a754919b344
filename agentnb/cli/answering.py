"""Approvals, shown and answered in a terminal."""

from __future__ import annotations

import re
from typing import Any

import typer

from agentnb.cli.arguments import as_text, pairs
from agentnb.cli.terminal import say
from agentnb.run import Run
from agentnb.spec.errors import GraphError, brief, suggest
from agentnb.spec.record import Address

_MOST_LISTED = 20


def _label(address: Address) -> str:
    return ":".join([address.node, *map(str, address.rows)])


def _edited(text: str) -> dict[str, Any]:
    return {"approved": True, "text": as_text(text)}


def waiting(run: Run) -> str:
    questions = run._runner.questions()
    lines = [f"  {_label(address)}  {brief(result.detail('question'), 200)}" for address, result in questions.items()]
    more = [f"  and {len(lines) - _MOST_LISTED:,} more"] * (len(lines) > _MOST_LISTED)
    return "\n".join([*lines[:_MOST_LISTED], *more])


def answer(run: Run, approve: list[str], reject: list[str], edit: list[str]) -> None:
    """The answer for one row beats that for its whole node. One mistake, and nothing is answered."""
    given: list[tuple[str, Any]] = [
        *((as_text(each), True) for each in approve),
        *((as_text(x), False) for x in reject),
    ]
    given += ((label, _edited(text)) for label, text in pairs("--edit", edit, "NODE[:ROW]=TEXT"))
    questions, answers = list(run._runner.questions()), dict[Address, Any]()
    for label, value in given:
        node, rows = re.findall(r"(?s)^(.*?)((?::\d+)*)$", label)[0]
        place = Address(node, tuple(map(int, rows.split(":")[1:])))
        if not any(map(place.contains, questions)):
            raise GraphError(f"Nothing waits for an answer at {label!r}.{suggest(label, map(_label, questions))}")
        if answers.setdefault(place, value) != value:
            raise GraphError(f"{label!r} is given two different answers. Keep one.")
    for place in sorted(answers, key=lambda place: (len(place.rows), len(place.node)), reverse=True):
        if run._runner.questions(place.node, place.rows or None):
            run.answer(place.node, answers[place], place.rows or None)


def ask(run: Run) -> None:
    for address, result in run._runner.questions().items():
        say(f"\n{_label(address)}\n{result.detail('question')}")
        choice = ""
        while choice not in ("y", "n", "e", "l"):
            choice = typer.prompt("Approve? [y]es, [n]o, [e]dit, [l]ater", err=True).strip().lower()[:1]
        if choice != "l":
            value = _edited(typer.prompt("Text", err=True)) if choice == "e" else choice == "y"
            run.answer(address.node, value, address.rows or None)
