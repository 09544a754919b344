"""A node's labels in the store, and how far they have been used up."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from agentnb.base.errors import GraphError, StoreError
from agentnb.evaluation.labelling.label import Label
from agentnb.evaluation.stored_pins import owner_of
from agentnb.spec.workflow import Workflow
from agentnb.store import files
from agentnb.store.database import default_home, existing_store, open_store
from agentnb.store.right_answers import Owner, RightAnswers
from agentnb.values.codec import Unstorable
from agentnb.values.files import Content, File, facts_of, fixed
from agentnb.views.run import HasRuns, Viewable

_LABEL, _NOTE = "label", "label note"
_IMPROVED = "improved"
_WHOLE = ""
"""Stands for the node's name, under which a value without outputs goes, so that the node can be renamed."""


class Labelled:
    """Every notebook and script of a project sees the same labels. Nothing is held in memory."""

    def __init__(self, owner: Owner, has_outputs: bool = False) -> None:
        self.owner, self._has_outputs = owner, has_outputs
        self._name = owner.node.rpartition(".")[2]

    @classmethod
    def of(cls, graph: HasRuns, path: str) -> Labelled:
        return cls(owner_of(graph.plan, path), bool(graph.plan.find(path)[1].output_names))

    @classmethod
    def in_run(cls, run: Viewable, path: str) -> Labelled:
        """The graph may have been renamed since the run."""
        plan = run.view.plan
        has_outputs, owner = bool(plan.find(path)[1].output_names), owner_of(plan, path)
        return cls(Owner(run.graph.workflow.name, path) if owner.node == path else owner, has_outputs)

    def all(self, *, skipped: bool = False) -> list[Label]:
        """Oldest first. With `skipped`, also the drawn rows that have no answer."""
        labels = map(_loaded, self._read(_LABEL).values())
        return [_renamed(label, _WHOLE, self._name) for label in labels if label.outputs or skipped]

    def change(self, dropped: Iterable[Label], added: Iterable[Label]) -> None:
        """All or nothing, and on disk when it returns."""
        kept = (label if self._has_outputs else _renamed(label, self._name, _WHOLE) for label in added)
        changes = dict.fromkeys(label.id for label in dropped) | {label.id: _dumped(label) for label in kept}
        try:
            if changes:
                RightAnswers(open_store(), _LABEL).write(self.owner, changes)
        except Unstorable as error:
            raise GraphError(f"A label is stored as JSON, and one of {self._name!r} would hold a {error}.") from None

    @property
    def is_improved(self) -> bool:
        """Whether a search has fitted the node to `dev`, so that only `test` can score it."""
        return _IMPROVED in self._read(_NOTE)

    @property
    def looks(self) -> int:
        """How often `test` has given a score by itself."""
        return len(self._read(_NOTE).keys() - {_IMPROVED})

    def note_improved(self) -> None:
        self._note(_IMPROVED)

    def note_look(self) -> int:
        self._note(secrets.token_hex(8))
        return self.looks

    def _note(self, key: str) -> None:
        RightAnswers(open_store(), _NOTE).write(self.owner, {key: True})

    def _read(self, kind: str) -> dict[str, Any]:
        return RightAnswers(store, kind).of(self.owner, anywhere=True) if (store := existing_store()) else {}


def owners() -> list[Owner]:
    """The nodes that have labels, in any graph."""
    found = RightAnswers(store, _LABEL).owners(anywhere=True) if (store := existing_store()) else ()
    return sorted(owner for owner in found if Labelled(owner).all())


def follow_nodes(graph: str, names: Mapping[str, str]) -> None:
    """Labels follow a node to its new name, and so do those of the nodes inside it."""
    _copy(
        (owner, Owner(graph, new + owner.node.removeprefix(old)))
        for owner in _known()
        for old, new in names.items()
        if owner.graph == graph and f"{owner.node}.".startswith(f"{old}.")
    )


def follow_graph(workflow: Workflow, name: str) -> None:
    """The labels of a graph's nodes follow it to its new name."""
    with contextlib.suppress(StoreError):  # They stay under the old name, where `evaluate` points to them.
        own = (each for each in _known() if each.graph == workflow.name != name)
        _copy((each, Owner(name, each.node)) for each in own if each.node.partition(".")[0] in workflow.nodes)


def _known() -> set[Owner]:
    store = existing_store()
    return {each for kind in (_LABEL, _NOTE) if store for each in RightAnswers(store, kind).owners(anywhere=True)}


def _copy(moves: Iterable[tuple[Owner, Owner]]) -> None:
    """The old name keeps them too, since another notebook may still use it."""
    if pairs := dict(moves):
        for kind in (_LABEL, _NOTE):
            RightAnswers(open_store(), kind).copy(pairs)


def _dumped(label: Label) -> dict[str, Any]:
    """A file is kept by its digest, since all labels are read together."""
    held = {name: facts_of(each) for name, each in label.inputs.items() if isinstance(each, File)}
    return vars(label) | {"inputs": label.inputs | dict.fromkeys(held), "files": held}


def _loaded(data: dict[str, Any]) -> Label:
    for name, (path, page, digest) in data.pop("files", {}).items():
        places = [*files.kept(default_home(), digest).places, Path(path).expanduser().absolute()]
        data["inputs"][name] = fixed(path, page, Content(digest, places))
    return Label(**data)


def _renamed(label: Label, old: str, new: str) -> Label:
    return replace(label, outputs={new: label.outputs[old]}) if label.outputs.keys() == {old} else label
