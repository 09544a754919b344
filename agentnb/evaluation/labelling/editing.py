"""Giving and taking back the label of one row."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from agentnb.base.errors import GraphError, listing, suggest
from agentnb.engine.rows.addresses import Position, as_tuple
from agentnb.evaluation.cases import answered_by
from agentnb.evaluation.labelling.label import Index, Label, Subject
from agentnb.evaluation.labelling.outputs import Output, outputs_at
from agentnb.evaluation.labelling.stored import Labelled
from agentnb.evaluation.labelling.subjects import subject_at
from agentnb.record.results import NodeStatus
from agentnb.values.types import isolate
from agentnb.views.run import Viewable


def label(run: Viewable, path: str, value: Any, row: Position, index: Any) -> None:
    view, stored = run.view, Labelled.in_run(run, path)
    node, row = view.plan.find(path)[1], view.row(path, row, index)
    subject, result = subject_at(view, path, row)
    own: dict[str, Any] = {}
    if result.status is NodeStatus.COMPLETED:
        own = result.value if isinstance(result.value, dict) else {node.name: result.value}
    elif value is None:
        raise GraphError(f"{_place(path, row)} has no answer to confirm: it is {result.status}. Give the right value.")
    names = answered_by(node, node.output_names or own or (value if isinstance(value, dict) else [node.name]))
    outputs = outputs_at(view, path, names, as_tuple(row))
    before = Index(stored.all(skipped=True)).matching(subject)
    right = {name: isolate(own[name]) for name in names if name in own}
    if value is not None:
        try:
            given = _by_output(value, outputs)
        except ValueError as error:
            raise GraphError(f"That is not a label of {path!r}: {error}") from None
        # A correction need only name the outputs that are wrong.
        right |= {name: part for old in reversed(before) for name, part in old.outputs.items() if name in names} | given
    stored.change(before, [succeeding(before, subject, right)])


def unlabel(run: Viewable, path: str, row: Position, index: Any) -> None:
    view, stored = run.view, Labelled.in_run(run, path)
    subject = subject_at(view, path, row := view.row(path, row, index))[0]
    if not (found := Index(stored.all(skipped=True)).matching(subject)):
        raise GraphError(f"{_place(path, row)} has no label. graph.labels({path!r}) lists the rows that have.")
    stored.change(found, [])


def succeeding(before: Iterable[Label], subject: Subject, outputs: dict[str, Any]) -> Label:
    """A row's new label. It keeps the part of those before it, and their place in the random sample."""
    new = Label.of(subject, outputs)
    for old in before:
        merged = old.outputs | new.outputs
        new = replace(new, outputs=merged, part=old.part, draws=max(new.draws, old.draws), among=new.among or old.among)
    return new


def _by_output(value: Any, outputs: Mapping[str, Output]) -> dict[str, Any]:
    names = list(outputs)
    is_the_one = len(names) == 1 and not (isinstance(value, dict) and outputs[names[0]].type != "object")
    if is_the_one and not (isinstance(value, dict) and list(value) == names):
        value = {names[0]: value}
    if not isinstance(value, dict) or not value:
        raise ValueError(f"it gives {listing(names)}. Say which is meant, as in {{{names[0]!r}: ...}}.")
    for name in value.keys() - outputs.keys():
        raise ValueError(f"it has no output {name!r}.{suggest(name, names)}")
    return {name: isolate(outputs[name].read(part)) for name, part in value.items()}


def _place(path: str, row: Position) -> str:
    return f"Node {path!r}" if row is None else f"Row {row} of {path!r}"
