"""Which cell declared what, so that the graph loses what no cell says any more."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from agentnb.base.errors import listing
from agentnb.graph import Graph
from agentnb.magic.front_end import saved_statements, saved_version
from agentnb.magic.parts import Place, described, part_at, renamed, with_parts
from agentnb.magic.pins import follow_renaming
from agentnb.magic.statements import Head, statements


@dataclass
class Claim:
    graph: Graph
    parts: dict[Place, Any]
    text: str
    """The statement, as it was typed."""
    saved: tuple[str, int] | None = field(default_factory=saved_version)
    """How the notebook's file stood when it ran."""
    twin: str = ""
    """A later node whose cell was the same but for the name, where the front end does not say which cell is which."""

    @property
    def nodes(self) -> list[str]:
        return [name for section, name in self.parts if section == "nodes"]

    def in_force(self) -> list[Place]:
        """The places where nothing else has been put since."""
        return [place for place, part in self.parts.items() if part_at(self.graph.workflow, place) is part]


class _Former(NamedTuple):
    fate: str
    namesake: Any
    """The notebook's variable of the node's name when the node went."""


class Claims:
    def __init__(self, variables: Mapping[str, Any]) -> None:
        self._variables = variables
        self._by_cell: dict[str, dict[Head, Claim]] = {}
        self._of_no_cell: list[Claim] = []
        self._taken_out: set[tuple[object, Place]] = set()
        self._former: dict[tuple[object, str], _Former] = {}

    def add(self, cell: str, head: Head, new: Claim) -> None:
        """A statement has run. What only its last version declared leaves the graph."""
        self._forget_former(new)
        of_cell = self._by_cell.pop(cell, {})
        old = of_cell.pop(head, None)
        self._by_cell[cell] = of_cell | {head: new}  # Last, since the latest to run wins.
        if old is None:
            return
        kept = new.parts if new.graph is old.graph else {}
        dropped = [place for place in old.in_force() if place not in kept]
        gone = [name for name in old.nodes if ("nodes", name) in dropped and not self._said(old.graph, ("nodes", name))]
        added = [name for name in new.nodes if name not in old.nodes] if new.graph is old.graph else []
        if len(gone) == len(added) == 1:
            self._rename(new.graph, gone[0], added[0])
            dropped = [place for place in old.in_force() if place not in kept]
        self._take_out(old.graph, dropped, "its cell no longer says so")

    def add_unplaced(self, new: Claim) -> None:
        """A statement has run, and the front end has not said in which cell."""
        self._forget_former(new)
        self._of_no_cell = [claim for claim in self._of_no_cell if claim.in_force()]
        for claim in self._of_no_cell:
            if claim.graph is new.graph and _without_name(claim) == _without_name(new) != "":
                claim.twin = new.nodes[0]
        self._of_no_cell.append(new)

    def before_running(self, cell: str, text: str) -> None:
        """Take back the statements that have left the cell. Not afterwards, since the cell may run the graph."""
        if not (claims := self._by_cell.get(cell)):
            return
        heads = statements(text).keys()
        left, new = [head for head in claims if head not in heads], heads - claims.keys()
        old_nodes, new_nodes = ([head for head in each if head[0] == "node"] for each in (left, new))
        if len(old_nodes) == len(new_nodes) == 1:
            claims[new_nodes[0]] = claims.pop(old_nodes[0])
            left.remove(old_nodes[0])
        self._withdraw([claims.pop(head) for head in left], "its cell no longer says so")

    def deleted(self, cells: Iterable[str]) -> None:
        claims = [claim for cell in cells for claim in self._by_cell.pop(cell, {}).values()]
        self._withdraw(claims, "its cell was deleted", " If you only moved the cell, run it again.")

    def reset(self, graph: Graph) -> None:
        for cell, claims in self._by_cell.items():
            self._by_cell[cell] = {head: claim for head, claim in claims.items() if claim.graph is not graph}
        self._former = {key: each for key, each in self._former.items() if key[0] != graph.workflow.identity}

    def took_out(self, graph: Graph, place: Place) -> bool:
        """Whether the place is empty because its statement went, so that to remove it by hand as well is no error."""
        return (graph.workflow.identity, place) in self._taken_out and part_at(graph.workflow, place) is None

    def former(self, identity: object, name: str) -> str:
        """What became of the node that wrote `name`. Nothing, once the variable of that name has been assigned."""
        if (found := self._former.get((identity, name))) and self._variables.get(name) is not found.namesake:
            self._former.pop((identity, name), None)
            return ""
        return found.fate if found else ""

    def doubts(self) -> dict[int, str]:
        """By the `id` of a node: why its cell may be gone."""
        version, found = saved_version(), dict[int, str]()
        for claim in self._all():
            saved = saved_statements(version) if version and version != claim.saved else None
            if saved is not None and claim.text not in saved:
                why = "its cell was changed or deleted after it ran"
            elif saved is None and claim.twin in claim.graph.workflow.nodes:
                why = f"its cell may have been renamed to {claim.twin!r}"
            else:
                continue
            found |= {id(claim.parts["nodes", name]): why for name in claim.nodes}
        return found

    def _all(self) -> Iterator[Claim]:
        # Copies, since a picture's thread asks while a cell runs.
        yield from (claim for claims in list(self._by_cell.values()) for claim in list(claims.values()))
        yield from list(self._of_no_cell)

    def _said(self, graph: Graph, place: Place) -> Any:
        """What the latest cell to declare anything there did."""
        claims = (claim for each in self._by_cell.values() for claim in each.values() if claim.graph is graph)
        return next(reversed([claim.parts[place] for claim in claims if place in claim.parts]), None)

    def _withdraw(self, claims: list[Claim], why: str, advice: str = "") -> None:
        for claim in claims:
            self._take_out(claim.graph, claim.in_force(), why, advice)

    def _take_out(self, graph: Graph, places: list[Place], why: str, advice: str = "") -> None:
        """What another cell declares too goes back to that. Edges stay, so that no gate is lost without a word."""
        if not places:
            return
        parts = {place: self._said(graph, place) for place in places}
        gone = [place for place, part in parts.items() if part is None]
        for name in (name for section, name in gone if section == "nodes"):
            self._note_former(graph, graph.nodes[name].writes, f"the node {name!r} was removed, as {why}")
            parts["pins", name] = None  # They come back from the store with the node.
        graph.workflow = with_parts(graph.workflow, parts)
        self._taken_out |= {(graph.workflow.identity, place) for place in gone}
        # A graph that the notebook has let go, as by `graph = Graph()`, is of no interest.
        for place in gone if any(each is graph for each in self._variables.values()) else ():
            print(f"Removed {described(place)}: {why}.{advice}")

    def _rename(self, graph: Graph, old: str, new: str) -> None:
        edges = graph.workflow.edges
        self._note_former(graph, [old], f"the node {old!r} was renamed to {new!r}")
        follow_renaming(graph, old, new)
        graph.workflow = renamed(graph.workflow, old, new)
        for claim in self._all():
            for pair in (pair for pair in edges if old in pair and claim.parts.get(("edges", pair)) is edges[pair]):
                moved = "edges", tuple(new if end == old else end for end in pair)
                del claim.parts["edges", pair]
                claim.parts.setdefault(moved, part_at(graph.workflow, moved))
        if found := graph.plan.inputs.get(old):
            print(f"Renamed {old!r} to {new!r}. The old name is still read by {listing(dict.fromkeys(found.readers))}.")

    def _note_former(self, graph: Graph, names: Iterable[str], fate: str) -> None:
        self._former |= {(graph.workflow.identity, name): _Former(fate, self._variables.get(name)) for name in names}

    def _forget_former(self, claim: Claim) -> None:
        for name in (name for node in claim.nodes for name in claim.parts["nodes", node].writes):
            self._former.pop((claim.graph.workflow.identity, name), None)


def _without_name(claim: Claim) -> str:
    return re.sub(rf"\b{re.escape(claim.nodes[0])}\b", "", claim.text) if len(claim.nodes) == 1 else ""
