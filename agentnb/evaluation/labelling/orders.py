"""Which rows a review shows."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from agentnb.base.errors import GraphError
from agentnb.evaluation.cases import Cases
from agentnb.evaluation.labelling.key import AnswerKey
from agentnb.evaluation.labelling.label import id_of
from agentnb.evaluation.row_pairs import pair
from agentnb.values.identity import hash_of
from agentnb.views.run import RunView, Viewable

_RUNS_SEARCHED = 10


class Change(NamedTuple):
    since: str
    before: dict[int, dict[str, Any]]
    """The earlier outputs of the rows that differ."""


def at_random(key: AnswerKey, size: int) -> list[int]:
    """The rows that were drawn before, and then new ones up to `size`. A picked row has the same chance as any.

    A row draws its lot by what a label holds of it, so neither a sort nor another column changes the draw.
    """
    twins: dict[str, list[int]] = defaultdict(list)
    for row, subject in enumerate(key.subjects):
        if not key.cases.each[row].skipped:
            twins[id_of(subject.key | subject.read)].append(row)
    lots = {
        row: lot
        for id, rows in twins.items()
        for row, lot in zip(rows, sorted(hash_of(f"review {id} {rank}") for rank in range(len(rows))), strict=True)
    }
    drawn = {row for row, label in (key.by_row | key.skipped).items() if label.draws}
    return sorted(lots, key=lambda row: (row not in drawn, lots[row]))[: max(size, len(drawn))]


def least_sure(cases: Cases, outputs: Sequence[str], size: int) -> list[int]:
    """Failed rows come first. Rows with no confidence, such as pinned ones, come last."""
    if not (told := [cases.node.confidences[name] for name in outputs if name in cases.node.confidences]):
        raise GraphError(
            f"order='unsure' needs to know how sure {cases.path!r} was of a label or a boolean. "
            "Give the node confidence=True, and run it again."
        )

    def sureness(row: int) -> float:
        found = (cases.outputs(cases.each[row]).get(name) for name in told)
        return min((each for each in found if each is not None), default=2 if cases.each[row].completed else -1)

    return sorted((row for row, case in enumerate(cases.each) if not case.skipped), key=sureness)[:size]


def last_change(run: Viewable, cases: Cases, outputs: Sequence[str]) -> Change:
    """Runs that gave the same answers are passed over, so that running a cell again does not empty a review."""
    compared = []
    for name, view in _earlier(run):
        with contextlib.suppress(GraphError):  # The node did not finish there, or had other rows.
            old = Cases(view, cases.path)
            pairs = [(old.outputs(old.each[one]), two) for one, two in pair(old, cases, (), overlap=True)]
            compared.append(name)
            before = {
                row: was
                for was, row in pairs
                if not cases.each[row].skipped and _said(was, outputs) != _said(cases.outputs(cases.each[row]), outputs)
            }
            if before:
                return Change(name, before)
    if not compared:
        raise GraphError(
            f"order='changed' needs an earlier run in which {cases.path!r} finished some of these rows, "
            "and there is none. Edit the node, run the graph, and review that run."
        )
    return Change(compared[0], {})


def _said(values: dict[str, Any], outputs: Sequence[str]) -> str:
    return id_of({name: values.get(name) for name in outputs})


def _earlier(run: Viewable) -> Iterator[tuple[str, RunView]]:
    """Newest first: the run before each edit that it took up, and then the stored ones before it."""
    for back in range(1, len(run.view.versions) + 1):
        yield "before the last edit" if back == 1 else f"{back} edits ago", run.view.earlier(back)
    ids = run.graph.runs()["id"].tolist()
    for id in ids[ids.index(run.id) + 1 if run.id in ids else 0 :][:_RUNS_SEARCHED]:
        yield f"run {id}", run.graph.open_run(id).view
