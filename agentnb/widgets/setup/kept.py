"""The store's copy of what was done in a setup panel. It comes back to the graph that the same notebook builds again.

A graph is known by its name and by the variable that holds it, since the graphs of one notebook often share a name.
"""

from __future__ import annotations

import contextlib
import json
import threading
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from agentnb.base import notebook
from agentnb.base.errors import StoreError
from agentnb.store.database import Store, existing_store, open_store
from agentnb.store.memos import Memos
from agentnb.store.right_answers import this_notebook

if TYPE_CHECKING:
    from agentnb.widgets.protocols import GraphLike
    from agentnb.widgets.setup.changes import Change

_KIND = "setup"
editing = threading.RLock()
_added_to: WeakKeyDictionary[GraphLike, dict[str, object]] = WeakKeyDictionary()
"""By change, the agent or workflow that has had it. What a cell removes from that one stays removed."""


def variable_of(graph: GraphLike) -> str | None:
    shell = notebook.shell()
    names = shell.user_ns.copy() if shell else {}
    return min((name for name, value in names.items() if value is graph and name[:1] != "_"), default=None)


def changes_of(graph: GraphLike) -> list[Change]:
    from agentnb.widgets.setup.changes import Change

    store = existing_store()
    memo = store and Memos(store, _KIND).find(_key(store, graph))
    return [Change(**each) for each in memo.value] if memo else []


def keep(graph: GraphLike, change: Change) -> None:
    """Several changes to one thing are kept as one, from what the cells declare to what it is now."""
    changes = {each.subject: each for each in changes_of(graph)}
    if (earlier := changes.pop(change.subject, None)) and earlier.after == change.before:
        change = change._replace(before=earlier.before, makes_agent=earlier.makes_agent)
    if change.before != change.after:
        changes[change.subject] = change
        _added_to.setdefault(graph, {})[change.subject] = _target(change, graph)
    store = open_store()
    store.commit(Memos(store, _KIND).putting({_key(store, graph): [each._asdict() for each in changes.values()]}))


def restore(graph: GraphLike) -> None:
    """Make each change again, where the cells still declare what they did when it was made."""
    with editing:
        added_to, made = _added_to.setdefault(graph, {}), []
        if not graph.workflow.nodes and not graph.workflow.resources:  # It was reset, to be built again.
            added_to.clear()
        for change in changes_of(graph):
            was_removed = change.before is None and added_to.get(change.subject) is _target(change, graph)
            if change.is_due(graph) and not was_removed:
                made.append(change.again(graph))
            added_to[change.subject] = _target(change, graph)
    if made:
        print(f"From the setup panel of {graph.name!r}: {'; '.join(made)}.")


def restore_all(_: object = None) -> None:
    """For each graph in a variable of this notebook."""
    if (shell := notebook.shell()) is None:
        return
    with contextlib.suppress(StoreError):  # A run will say so. This is called after cells that have no part in it.
        store = existing_store()
        for key in Memos(store, _KIND).all() if store else ():
            home, variable, name = json.loads(key)
            graph: Any = shell.user_ns.get(variable)
            if store and home == this_notebook(store) and hasattr(type(graph), "workflow") and graph.name == name:
                restore(graph)


def restore_after_each_cell() -> None:
    if (shell := notebook.shell()) and restore_all not in shell.events.callbacks["post_run_cell"]:
        shell.events.register("post_run_cell", restore_all)


def _target(change: Change, graph: GraphLike) -> object:
    return change.holder(graph) or graph.workflow.identity


def _key(store: Store, graph: GraphLike) -> str:
    return json.dumps([this_notebook(store), variable_of(graph), graph.name])
