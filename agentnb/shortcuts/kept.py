"""What a shortcut decided, row by row, so that a later run leaves those rows as they are.

The rows that were new together, and so share one audit, are a cohort.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from agentnb.spec.stages import Stages

AUDIT = "audit"
"""The detail of a map that holds `facts`."""
UNDECIDED = "undecided"
"""In an estimate, the detail of a map that says how many rows its shortcut has yet to decide on."""


class Cohort(NamedTuple):
    rows: int
    taken: int = 0
    bound: int = 0
    """At most so many of those taken differ from the model."""
    checked: int = 0
    """The audited rows that are a random sample of those taken."""
    found: int = 0
    """The disagreements among them."""
    why_not: str = ""


class Decision(NamedTuple):
    id: str
    """Of the row, which matters only among rows that ask the same."""
    cohort: str
    guess: list[Any] | None = None
    """For a row that was taken, or checked."""
    confidence: float | None = None
    """For a row that was taken."""
    is_audited: bool = False


@dataclass(slots=True)
class Row:
    position: int
    id: str
    request: str
    """A digest of what it asks."""
    since: float
    decision: Decision | None = None


async def recall(stages: Stages, rows: Sequence[Row]) -> dict[str, Cohort]:
    """Give each row its earlier decision, if it has one. As with replies, one that no row claims goes to its twin."""
    twins = _by_request(rows)
    notes = zip(twins.values(), await stages.recall(list(twins)), strict=True)
    earlier = [(alike, [Decision(*each) for each in note.value]) for alike, note in notes if note]
    names = sorted({decision.cohort for _, decisions in earlier for decision in decisions})
    cohorts = {name: note for name, note in zip(names, await stages.recall(names), strict=True) if note}
    for alike, decisions in earlier:
        by_id = {each.id: each for each in decisions if each.cohort in cohorts}
        own = [by_id.pop(row.id, None) for row in alike]
        for row, decision in zip(alike, own, strict=True):
            decision = decision or (by_id.popitem()[1] if by_id else None)
            if decision and cohorts[decision.cohort].created >= row.since:
                row.decision = decision._replace(id=row.id)
    return {name: Cohort(*note.value) for name, note in cohorts.items()}


async def keep(stages: Stages, rows: Sequence[Row], name: str, cohort: Cohort) -> None:
    """Store the decisions of one cohort, beside those of their twins."""
    twins = _by_request(rows)
    changed = {row.request for row in rows if row.decision and row.decision.cohort == name}
    notes: dict[str, Any] = {request: [list(row.decision or ()) for row in twins[request]] for request in changed}
    for request, note in zip(changed, await stages.recall(list(changed)), strict=True):
        present = {row.id for row in twins[request]}  # A sample or a filter may have left others out.
        notes[request] += (each for each in (note.value if note else ()) if Decision(*each).id not in present)
    await stages.keep(notes | {name: list(cohort)})


def _by_request(rows: Iterable[Row]) -> dict[str, list[Row]]:
    twins = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.id):
        twins[row.request].append(row)
    return twins


def facts(rows: Iterable[Row], cohorts: Mapping[str, Cohort]) -> list[dict[str, Any]]:
    """For each cohort, its figures and what the table holds of it now. Its guesses are by the identity of the row."""
    found: dict[str, dict[str, Any]] = {}
    for decision in (row.decision for row in rows if row.decision):
        if (name := decision.cohort) not in found:
            found[name] = {"cohort": list(cohorts[name]), "rows": 0, "taken": 0, "audited": 0, "guesses": {}}
        found[name]["rows"] += 1
        found[name]["taken"] += decision.confidence is not None
        found[name]["audited"] += decision.is_audited
        if decision.is_audited and decision.guess is not None:
            found[name]["guesses"][decision.id] = decision.guess
    return [found[name] for name in sorted(found)]
