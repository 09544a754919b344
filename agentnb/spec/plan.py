"""What a workflow means: who reads whom, which edges guard a node, and where the loops are."""

from __future__ import annotations

import graphlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from agentnb.base import limits
from agentnb.base.errors import AgentnbError, GraphError, UnknownName, listing, suggest
from agentnb.base.garbage import collecting_rarely
from agentnb.models.model import Model
from agentnb.spec import tags
from agentnb.spec.node import ITEM, Container, Node, Read
from agentnb.spec.source import Source
from agentnb.spec.workflow import Edge, Workflow
from agentnb.templates.jinja import expression, template


@dataclass(eq=False)
class Loop:
    """A loop edge and the nodes on its cycle. Its decision to go round again is a step of its own."""

    edge: Edge
    body: set[str]

    @cached_property
    def name(self) -> str:
        return f"{self.edge.source}→{self.edge.target}"


@dataclass(eq=False)
class Input:
    """A name that some node reads and no earlier node writes."""

    readers: list[str] = field(default_factory=list)
    required_by: list[str] = field(default_factory=list)
    fed_back: bool = False


class Plan:
    """The analysis of one workflow. It never raises: a half-written graph can be drawn, with `problems`."""

    @collecting_rarely()
    def __init__(self, workflow: Workflow, parents: tuple[Plan, ...] = ()) -> None:
        self._declared, self._parents = workflow, parents
        self.workflow: Workflow = tags.handed_down(parents[-1].workflow, workflow) if parents else workflow
        self.nodes = workflow.nodes
        self.model: Model | None = workflow.model or (parents[-1].model if parents else None)
        self.problems: list[str] = []
        self.inner: dict[str, Plan] = {}
        self.reads: dict[str, dict[str, Read]] = {}
        """By node: each name as the node knows it, and the name in the run that it stands for."""
        self.shared: dict[str, set[str]] = {}
        """By mapped node: those of its names that it reads besides running over them."""
        self.writers: dict[str, list[str]] = defaultdict(list)
        self.inputs: dict[str, Input] = defaultdict(Input)
        self.incoming: dict[str, dict[str, Edge | None]] = {name: {} for name in self.nodes}
        """By target and source: forward edges. An inferred one is `None`."""
        self.before: dict[str, set[str]] = {name: set() for name in self.nodes}
        """Every node that must settle first: the sources of edges, and those that a `when` reads."""
        self.loops: list[Loop] = []
        """Outer loops come before the loops inside them."""
        self.cycle: str | None = None
        self._counted = len(self.nodes)
        """In the outermost plan: the nodes at every depth so far, which a few files can multiply without end."""

        for node in self.nodes.values():
            if isinstance(node, Container):
                self._add_child(node, parents)
            self.reads[node.name] = self._reads_of(node)
            for name in node.writes:
                self.writers[name].append(node.name)
        self._connect()
        self.writers, self.inputs = dict(self.writers), dict(self.inputs)
        if not self._declared_in_order():
            self.order = self._sort(self.before)  # Now, to find a cycle.
        if self.loops and not self.cycle:
            self._sort(self.waits)

    def _add_child(self, node: Container, parents: tuple[Plan, ...]) -> None:
        if (top := (*parents, self)[0])._counted > limits.NODES:
            return
        try:
            child = node.child(self.workflow)
        except AgentnbError as error:
            self.problems.append(f"Node {node.name!r}: {error}")
            return
        lineage = (*parents, self)
        if any(plan.workflow.identity == child.identity for plan in lineage):
            route = " → ".join(each.name for each in (*(plan.workflow for plan in lineage), child))
            self.problems.append(f"Node {node.name!r} makes a graph include itself: {route}. Use a loop edge instead.")
        elif len(lineage) > limits.SUBGRAPH_DEPTH:
            self.problems.append(f"Node {node.name!r} nests subgraphs past the limit of {limits.SUBGRAPH_DEPTH}.")
        elif top._counted + len(child.nodes) > limits.NODES:
            top._counted += len(child.nodes)
            top.problems.append(f"With those of its subgraphs, the graph is past the limit of {limits.NODES:,} nodes.")
        else:
            top._counted += len(child.nodes)
            self.inner[node.name] = Plan(child, lineage)

    def _reads_of(self, node: Node) -> dict[str, Read]:
        own = list(node.reads_in(self.workflow))
        for_its_rows = list(own) if isinstance(node, Source) else []
        if isinstance(node, Container) and (inner := self.inner.get(node.name)):
            supplied = set(node.supplies())
            own += [read for read in inner.open_inputs() if read.name not in supplied]
        if node.when:
            own += map(Read, expression(node.when).names)
        if node.save_to:
            own += (Read(name) for name in template(node.save_to).names if name != node.name)
        if node.for_each:
            over = set(expression(node.for_each).names)
            self.shared[node.name] = {read.name for read in own} - {ITEM} | set(node.input_mapping.values()) - over
            for_its_rows += map(Read, expression(node.for_each).names)
            own = [*for_its_rows, *(read for read in own if read.name != ITEM)]
        reads: dict[str, Read] = {}
        for read in own:
            if read.name not in reads or not read.optional:
                reads[read.name] = read
        for source, local in node.input_mapping.items():
            reads[local] = Read(source, local in reads and reads[local].optional)
        return reads

    def _connect(self) -> None:
        explicit: dict[str, list[str]] = defaultdict(list)
        edges = list(self._explicit_edges())
        for edge in edges:
            if not edge.max_iterations:
                self.incoming[edge.target][edge.source] = edge
                explicit[edge.source].append(edge.target)
        back = {(edge.source, edge.target) for edge in edges if edge.max_iterations}
        open_reads: list[tuple[str, Read]] = []

        def earlier_writers(reader: str, read: Read) -> list[str]:
            writers = [name for name in self.writers.get(read.name, ()) if (name, reader) not in back]
            later = reachable([reader], explicit) if reader in explicit and writers else (reader,)
            if not (found := [name for name in writers if name not in later]):
                open_reads.append((reader, read))
            return found

        for name, reads in self.reads.items():
            for read in reads.values():
                for writer in earlier_writers(name, read):
                    self.incoming[name].setdefault(writer, None)
            self.before[name].update(self.incoming[name])
        for edge in edges:
            if edge.when and not edge.max_iterations:
                for name in expression(edge.when).names:
                    self.before[edge.target].update(earlier_writers(edge.target, Read(name)))
        self._order_memory()
        self._find_loops([edge for edge in edges if edge.max_iterations])
        for loop in self.loops:
            names = expression(loop.edge.when).names if loop.edge.when else ()
            open_reads += ((loop.edge.source, Read(name)) for name in names if name not in self.writers)
        for reader, read in open_reads:
            self._add_input(reader, read)

    def _order_memory(self) -> None:
        """Have a recall wait for the saves to its memory, so that what it finds never depends on timing."""
        # Backwards, so that of two nodes which both recall and save, the first declared goes first.
        for name, node in reversed(list(self.nodes.items())):
            if node.recalls_from:
                later = reachable([name], inverted(self.before))
                for saver, other in self.nodes.items():
                    if other.saved_in == node.recalls_from and saver not in later:
                        self.incoming[name].setdefault(saver, None)
                        self.before[name].add(saver)

    def _explicit_edges(self) -> Iterator[Edge]:
        after = (Edge(source=source, target=node.name) for node in self.nodes.values() for source in node.after)
        for edge in (*after, *self.workflow.edges.values()):
            unknown = [name for name in (edge.source, edge.target) if name not in self.nodes]
            for name in unknown:
                self.problems.append(
                    f"The edge {edge.source} → {edge.target} names {name!r}, "
                    f"which is not a node.{suggest(name, self.nodes)}"
                )
            if not unknown:
                yield edge

    def _add_input(self, reader: str, read: Read) -> None:
        found = self.inputs[read.name]
        found.readers.append(reader)
        writers = self.writers.get(read.name, ())
        if any(reader in loop.body and not loop.body.isdisjoint(writers) for loop in self.loops):
            found.fed_back = True
        elif not read.optional:
            found.required_by.append(reader)

    def _find_loops(self, edges: list[Edge]) -> None:
        for edge in edges:
            body = reachable([edge.target], self.after) & reachable([edge.source], self.before)
            if body:
                self.loops.append(Loop(edge, body))
            else:
                self.problems.append(
                    f"The loop edge {edge.source} → {edge.target} closes no cycle: nothing leads from "
                    f"{edge.target!r} to {edge.source!r}. Point it from the loop's last node back to its first."
                )
        self.loops.sort(key=lambda loop: -len(loop.body))
        for index, outer in enumerate(self.loops):
            for loop in self.loops[index + 1 :]:
                if (shared := outer.body & loop.body) and not loop.body <= outer.body:
                    self.problems.append(
                        f"The loops {outer.name} and {loop.name} overlap at {listing(sorted(shared))}. "
                        "Put one wholly inside the other, or keep them apart."
                    )

    def _declared_in_order(self) -> bool:
        seen: set[str] = set()
        for name, before in self.before.items():
            if not before <= seen:
                return False
            seen.add(name)
        return True

    def _sort(self, before: Mapping[str, Iterable[str]]) -> list[str]:
        try:
            return list(graphlib.TopologicalSorter(before).static_order())
        except graphlib.CycleError as error:
            self.cycle = (
                f"These nodes wait for each other: {' → '.join(error.args[1])}. "
                "To make a loop, connect the last to the first with max_iterations."
            )
            return list(self.nodes)

    @cached_property
    def order(self) -> list[str]:
        """Each node after those that it waits for."""
        return self._sort(self.before)

    @cached_property
    def after(self) -> dict[str, list[str]]:
        return inverted(self.before)

    @cached_property
    def loops_around(self) -> dict[str, tuple[Loop, ...]]:
        """By step, outermost first. A loop's own decision is inside it."""
        around: dict[str, tuple[Loop, ...]] = dict.fromkeys(self.nodes, ())
        for loop in self.loops:
            around[loop.name] = (*around[loop.edge.source], loop)
            for name in loop.body:
                around[name] += (loop,)
        return around

    @cached_property
    def waits(self) -> dict[str, set[str]]:
        """By step, the steps that it waits for. Outside a loop, one waits for the whole loop."""
        if not self.loops:
            return self.before
        before = dict(self.before)
        for loop in self.loops:
            names = expression(loop.edge.when).names if loop.edge.when else ()
            later = reachable(loop.body, self.after) - loop.body
            before[loop.name] = {loop.edge.source, *(w for name in names for w in self.writers.get(name, ()))} - later
        around = self.loops_around
        return {
            step: {next((loop.name for loop in around[name] if loop not in around[step]), name) for name in names}
            for step, names in before.items()
        }

    @cached_property
    def followers(self) -> dict[str, list[str]]:
        return inverted(self.waits)

    @cached_property
    def ranks(self) -> dict[str, tuple[int, int, str]]:
        """Sort keys among ready nodes: highest priority, then first declared."""
        ranks = {}
        for index, (name, node) in enumerate(self.nodes.items()):
            edges = self.incoming[name].values()
            boost = max(edge.priority for edge in edges if edge) if any(edges) else 0
            ranks[name] = (-node.priority - boost, index, name)
        return ranks

    @cached_property
    def deciding(self) -> dict[str, list[str]]:
        """By node that has any, the sources of the edges that decide whether it is skipped."""
        if not self.workflow.edges and not any(_can_skip(node, self.workflow) for node in self.nodes.values()):
            return {}
        bits: dict[object, int] = defaultdict(lambda: 1 << len(bits))
        guards: dict[str, int] = {}
        deciding = {}
        for name in self.order:
            node, edges = self.nodes[name], self.incoming[name]
            above = {
                source: guards.get(source, 0) | (bits[source, name] if edge and edge.when else 0)
                for source, edge in edges.items()
            }
            guards[name] = bits[name] if _can_skip(node, self.workflow) else 0
            for mask in above.values():
                guards[name] |= mask
            if masks := set(above.values()) - {0}:
                widest = {mask for mask in masks if not any(mask != other == mask | other for other in masks)}
                deciding[name] = [source for source in edges if node.join or above[source] in widest]
        return deciding

    @cached_property
    def rivals(self) -> dict[str, list[tuple[str, str]]]:
        """By node: each other node that writes one of its names with no path between them, and that name."""
        rivals: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for name, writers in self.writers.items():
            if len(writers) > 1:
                below = {writer: reachable([writer], self.followers) for writer in writers}
                for one in writers:
                    rivals[one] += [(two, name) for two in writers if two not in below[one] and one not in below[two]]
        return {node: found for node, found in rivals.items() if found}

    @cached_property
    def straight(self) -> dict[str, str]:
        """By map: the map whose result it runs straight over, if that is the only one that it can be."""
        found = {}
        for name in self.shared:
            node = self.nodes[name]
            read = None if node.group_by else self.reads[name].get(node.for_each or "")
            writers = self.writers.get(read.name, ()) if read else ()
            if read and len(writers) == 1 and writers[0] in self.before[name] and writers[0] in self.shared:
                found[name] = writers[0]
        return found

    def left_to_the_environment(self) -> Iterator[tuple[str, Plan]]:
        """The path and the plan of each node that may call a model, and has none named for it."""
        for path, holder, node in self.walk():
            if not (holder.model or node.named_model(holder.workflow)) and node.may_call_a_model(holder.workflow):
                yield path, holder

    def key_of(self, name: str) -> tuple[str, ...]:
        """The columns that identify a map's rows: its own, or those of the maps before it."""
        node = self.nodes[name]
        inherits = name in self.straight and not self.cycle
        return node.group_by or node.key or (self.key_of(self.straight[name]) if inherits else ())

    @cached_property
    def row_by_row(self) -> dict[str, str]:
        """Those of `straight` in which a row depends on nothing of that map but its own row."""
        return {name: above for name, above in self.straight.items() if self._is_row_by_row(name, above)}

    def _is_row_by_row(self, name: str, above: str) -> bool:
        node, reads, written = self.nodes[name], self.reads[name], self.nodes[above].writes
        conditions = (expression(edge.when).names for edge in self.incoming[name].values() if edge and edge.when)
        others = {reads[local].name for local in self.shared[name]}.union(*conditions)
        return (
            written[reads[node.for_each or ""].name] is None
            and others.isdisjoint(written)
            and set(node.key) in (set(), set(self.key_of(above)))
            and self.loops_around[name] == self.loops_around[above]
        )

    @cached_property
    def flowing(self) -> dict[str, str]:
        """Those of `row_by_row` that start each row as soon as it is ready."""
        return {name: above for name, above in self.row_by_row.items() if self._flows(self.nodes[name], above)}

    def _flows(self, node: Node, above: str) -> bool:
        if node.flow is not None:
            return node.flow
        # It may be waiting for a file or a memory that the map above writes.
        awaits_saving = self.nodes[above].save_to and (node.recalls_from or self.workflow.tags)
        waits = awaits_saving or node.join == "any" or above in node.after
        return node.is_harmless(self.workflow) and not node.save_to and not waits

    @cached_property
    def open_readers(self) -> list[str]:
        """The nodes that read every input. With any, no input is unknown."""
        return [name for name, node in self.nodes.items() if node.reads_every_input]

    @property
    def edges(self) -> list[Edge]:
        forward = [
            edge or Edge.model_construct(source=source, target=target)
            for target, edges in self.incoming.items()
            for source, edge in edges.items()
        ]
        return forward + [loop.edge for loop in self.loops]

    @property
    def ends(self) -> list[str]:
        """The nodes that nothing follows."""
        return [name for name in self.nodes if not self.after[name]]

    def open_inputs(self) -> Iterator[Read]:
        """What a parent graph has to provide, or may."""
        for name, found in self.inputs.items():
            variable = self.workflow.variables.get(name)
            if (variable is None or variable.required) and (found.required_by or not found.fed_back):
                yield Read(name, optional=not found.required_by)

    def needed_for(self, targets: Iterable[str]) -> set[str]:
        """The steps that must run to give `targets` their final values."""
        names = [target.partition(".")[0] for target in targets]
        return reachable([*names, *(loop.name for name in names for loop in self.loops_around[name])], self.waits)

    def downstream(self, steps: Iterable[str]) -> set[str]:
        """These steps, and every step whose value can depend on them."""
        return reachable(steps, self.followers | {x.name: [*self.followers[x.name], x.edge.target] for x in self.loops})

    def walk(self, prefix: str = "") -> Iterator[tuple[str, Plan, Node]]:
        """Every node with its path, such as `replies.draft`, and the plan that holds it."""
        for name, node in self.nodes.items():
            yield prefix + name, self, node
            if name in self.inner:
                yield from self.inner[name].walk(f"{prefix}{name}.")

    def find(self, path: str) -> tuple[Plan, Node]:
        *containers, name = str(path).split(".")
        try:
            plan = self
            for container in containers:
                plan = plan.inner[container]
            return plan, plan.nodes[name]
        except KeyError:
            paths = [each for each, _, _ in self.walk()]
            inner = next((each for each in paths if each.endswith(f".{path}")), None)
            raise UnknownName(f"There is no node {path!r}.{suggest(inner or path, paths)}") from None

    @cached_property
    def _kept_in_files(self) -> list[Node]:
        return [node for node in self.nodes.values() if type(node).reads_in is not Node.reads_in and any(node.files())]

    @cached_property
    def saved_files(self) -> set[Path]:
        """What the nodes of this graph, and of those around it, have as `save_to`."""
        own = {self.workflow.path(node.save_to) for node in self.nodes.values() if node.save_to}
        return own | self._parents[-1].saved_files if self._parents else own

    def is_current(self, workflow: Workflow) -> bool:
        """Whether this is still the plan of `workflow`, whose subgraphs can change by themselves."""
        if workflow is not self._declared or self.problems:
            return False
        if any(self._reads_of(node) != self.reads[node.name] for node in self._kept_in_files):
            return False
        try:
            containers = ((self.nodes[name], inner) for name, inner in self.inner.items())
            return all(isinstance(n, Container) and inner.is_current(n.child(workflow)) for n, inner in containers)
        except GraphError:
            return False


def _can_skip(node: Node, workflow: Workflow) -> bool:
    if node.for_each:
        return bool(node.when) and not node.when_is_for_rows
    return bool(node.when) or node.gate or node.on_error == "continue" or node.may_skip(workflow)


def reachable(starts: Iterable[str], links: Mapping[str, Iterable[str]]) -> set[str]:
    """`starts`, and everything that `links` lead to from them."""
    seen = set(starts)
    todo = list(seen)
    while todo:
        for name in links.get(todo.pop(), ()):
            if name not in seen:
                seen.add(name)
                todo.append(name)
    return seen


def inverted(links: Mapping[str, Iterable[str]]) -> dict[str, list[str]]:
    result: dict[str, list[str]] = {name: [] for name in links}
    for name, others in links.items():
        for other in others:
            result[other].append(name)
    return result
