"""A workflow as an immutable value. `Graph` holds the current one, and a run keeps the one it ran."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from pydantic import Field, PositiveInt

from agentnb.models.model import Model
from agentnb.spec.node import ExpressionText, Node
from agentnb.spec.pins import Pin
from agentnb.spec.variables import Variable
from agentnb.values.definition import Definition

UNNAMED = "workflow"
"""The name of a graph that was given none."""


class Edge(Definition):
    source: str
    target: str
    when: ExpressionText | None = Field(
        default=None, description="The edge is live, or the loop goes on, while this holds."
    )
    priority: int = Field(default=0, description="Added to the target's priority.")
    max_iterations: PositiveInt | None = Field(default=None, description="Makes a loop of at most this many passes.")


class Resource(Definition):
    """Something that nodes share by name, such as an agent or a tag."""

    section: ClassVar[str]
    """Its field of `Workflow`, and its key in the JSON."""

    name: str = Field(description="What nodes call it.")

    def needs_trust(self, workflow: Workflow) -> Iterable[str]:
        """What it does that an untrusted file may not, as whole sentences without a full stop."""
        return ()

    def files(self) -> Iterable[str]:
        return ()


@dataclass(frozen=True, eq=False)
class Workflow:
    name: str
    goal: str = ""
    variables: Mapping[str, Variable] = field(default_factory=dict)
    nodes: Mapping[str, Node] = field(default_factory=dict)
    edges: Mapping[tuple[str, str], Edge] = field(default_factory=dict)
    """The explicit edges. `Plan` infers the others."""
    agents: Mapping[str, Resource] = field(default_factory=dict)
    tags: Mapping[str, Resource] = field(default_factory=dict)
    memories: Mapping[str, Resource] = field(default_factory=dict)
    pins: Mapping[str, tuple[Pin, ...]] = field(default_factory=dict)
    model: Model | None = None
    built_with: str | None = None
    """The model that the nodes which name none had where this was exported."""
    concurrency: int | None = None
    """How many nodes may run at once."""

    folder: Path | None = None
    """What relative paths start from; `None` for the working folder."""
    untrusted: frozenset[str] = frozenset()
    """What came from a file without trust: node names, `agents.<name>`, `tags.<name>`, `.model`, `.folder`."""
    identity: object = field(default_factory=object)
    """Stays the same through edits, so that a workflow that includes itself is noticed."""
    load: Callable[[Path, bool], Workflow] | None = None
    """Reads a subgraph's file, with or without trust."""

    def variables_for_goal(self, goal: str) -> Mapping[str, Variable]:
        """A variable `goal` whose default is the goal is how nodes read that, so the two change together."""
        known = self.variables.get("goal")
        if known is None or not isinstance(known.default, str) or known.default != self.goal:
            return self.variables
        return {**self.variables, "goal": Variable(known.schema | {"default": goal})}

    def path(self, written: str | Path) -> Path:
        return (self.folder or Path.cwd()) / Path(written).expanduser()

    def contains(self, written: str | Path) -> bool:
        """Whether a path stays inside the workflow's folder."""
        return self.path(written).resolve().is_relative_to(self.path("").resolve())

    def trusts(self, part: Node | Resource) -> bool:
        return (f"{part.section}.{part.name}" if isinstance(part, Resource) else part.name) not in self.untrusted

    @property
    def resources(self) -> list[Resource]:
        return [*self.agents.values(), *self.tags.values(), *self.memories.values()]
