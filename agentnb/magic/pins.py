"""Pins come back to the graph that a notebook builds again."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from agentnb.base.errors import StoreError, warn
from agentnb.evaluation import pins, stored_pins
from agentnb.evaluation.labelling.stored import follow_nodes
from agentnb.graph import Graph
from agentnb.views.wording import count


class PinWatcher:
    """Gives each node that comes into a graph the pins that were made for it in this notebook."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._name = graph, graph.name
        self._seen: set[tuple[str, str, object]] = set()
        graph.watch(self._look)
        self._look()

    def _look(self) -> None:
        graph, name, self._name = self._graph, self._name, self._graph.name
        with _going_on():
            if name != graph.name:
                stored_pins.rename_graph(name, graph.name)
            if not (stored := stored_pins.stored()) or not stored.owners(anywhere=False):
                return
            nodes = [(graph.name, path, holder.workflow.identity) for path, holder, _ in graph.plan.walk()]
            new, self._seen = [each[1] for each in nodes if each not in self._seen], set(nodes)
            for path, number in pins.bring_back(graph, new, anywhere=False).items() if new else ():
                print(f"Restored {count(number, 'pin')} of {path!r}, made earlier in this notebook.")


def follow_renaming(graph: Graph, old: str, new: str) -> None:
    with _going_on():
        stored_pins.rename_nodes(graph.name, {old: new}, anywhere=False)
        follow_nodes(graph.name, {old: new})


@contextmanager
def _going_on() -> Iterator[None]:
    """A fault of the store must not keep a node from being declared."""
    try:
        yield
    except StoreError as error:
        warn(f"Stored pins cannot be restored. {error}")
