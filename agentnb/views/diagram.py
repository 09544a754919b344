"""What a picture of a plan holds: boxes, and the arrows between them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from agentnb.base.errors import brief
from agentnb.spec.node import Node
from agentnb.spec.plan import Plan

NEIGHBOURS, _REACH = 12, 3
"""How many nodes a picture that centres on one of them shows, and from how many edges away."""
_LONGEST_LINE = 36


@dataclass(eq=False)
class Box:
    """A node or an input. An open subgraph has boxes `inside`."""

    path: str
    lines: list[str]
    """Its name, and what is written under that."""
    node: Node | None = None
    inside: list[Box] = field(default_factory=list)
    in_map: bool = False
    """Whether it runs once for each row of a subgraph around it."""
    can_open: bool = False
    doubt: str = ""
    """Why the cell that declared it may be gone."""

    def walk(self) -> Iterator[Box]:
        yield self
        for box in self.inside:
            yield from box.walk()

    @property
    def first(self) -> Box:
        return self.inside[0].first if self.inside else self

    @property
    def last(self) -> Box:
        return self.inside[-1].last if self.inside else self


@dataclass(eq=False)
class Arrow:
    source: Box
    target: Box
    lines: list[str] = field(default_factory=list)
    loop: str = ""
    """The path of the loop that it closes."""


class Diagram:
    """`plan`, without the insides of the `closed` subgraphs. With `focus`, only the nodes nearest to that one."""

    def __init__(
        self,
        plan: Plan,
        closed: Collection[str] = (),
        focus: str | None = None,
        doubts: Mapping[str, str] | None = None,
    ) -> None:
        self.name = plan.workflow.name
        self.arrows: list[Arrow] = []
        self._closed, self._doubts = closed, doubts or {}
        shown = _nearest(plan, focus) if focus and focus in plan.nodes else plan.nodes
        self.hidden = len(plan.nodes) - len(shown)
        boxes = self._boxes(plan, shown, "")
        self.boxes = [*self._inputs(plan, boxes), *boxes.values()]

    def walk(self) -> Iterator[Box]:
        for box in self.boxes:
            yield from box.walk()

    def _boxes(self, plan: Plan, shown: Collection[str], prefix: str) -> dict[str, Box]:
        boxes = {name: self._box(plan, plan.nodes[name], prefix + name) for name in plan.order if name in shown}
        for name, box in boxes.items():
            for source, edge in plan.incoming[name].items():
                if source in boxes:
                    self.arrows.append(Arrow(boxes[source], box, _lines("if", edge.when if edge else None)))
        for loop in plan.loops:
            edge = loop.edge
            if edge.source in boxes and edge.target in boxes:
                lines = [*_lines("while", edge.when), f"at most {edge.max_iterations} passes"]
                self.arrows.append(Arrow(boxes[edge.source], boxes[edge.target], lines, prefix + loop.name))
        return boxes

    def _box(self, plan: Plan, node: Node, path: str) -> Box:
        over = f"{', '.join(node.group_by)} in {node.for_each}" if node.group_by else node.for_each
        kind = brief(f"{node.kind} · for each {over}" if over else node.kind, _LONGEST_LINE)
        box = Box(path, [brief(node.name, _LONGEST_LINE), kind, *_lines("if", node.when)], node)
        if path in self._doubts:
            box.doubt, box.lines = self._doubts[path], [*box.lines, "cell changed or gone"]
        box.can_open = node.name in plan.inner
        if box.can_open and path not in self._closed:
            inner = plan.inner[node.name]
            box.inside = list(self._boxes(inner, inner.nodes, f"{path}.").values())
            for each in box.walk():
                each.in_map |= each is not box and bool(node.for_each)
        return box

    def _inputs(self, plan: Plan, boxes: dict[str, Box]) -> Iterator[Box]:
        for name, found in plan.inputs.items():
            readers = found.readers if name in plan.workflow.variables else found.required_by
            if drawn := [boxes[reader] for reader in dict.fromkeys(readers) if reader in boxes]:
                box = Box(f"input {name}", [brief(name, _LONGEST_LINE)])
                self.arrows += (Arrow(box, reader) for reader in drawn)
                yield box

    def extent(self) -> tuple[int, int]:
        """How many boxes stand on the longest path, and how many side by side."""
        sources = defaultdict(list)
        for arrow in self.arrows:
            if not arrow.loop:
                sources[arrow.target.first].append(arrow.source.last)
        ranks: dict[Box, int] = {}
        for box in self.walk():
            if not box.inside:
                ranks[box] = 1 + max((ranks.get(source, 0) for source in sources[box]), default=0)
        return max(ranks.values(), default=1), max(Counter(ranks.values()).values(), default=1)


def _lines(word: str, condition: str | None) -> list[str]:
    return [brief(f"{word} {condition}", _LONGEST_LINE)] if condition else []


def _nearest(plan: Plan, focus: str) -> Collection[str]:
    if len(plan.nodes) <= NEIGHBOURS:
        return plan.nodes
    found = ring = [focus]
    for _ in range(_REACH):
        ring = sorted({each for name in ring for each in (*plan.before[name], *plan.after[name])} - set(found))
        found = found + ring
    return found[:NEIGHBOURS]
