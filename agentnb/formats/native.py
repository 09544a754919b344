"""Our own JSON: a workflow to data and back. Reading runs no code."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import Field, PositiveInt

from agentnb.base import limits
from agentnb.base.errors import GraphError, brief, suggest
from agentnb.models.model import ModelField
from agentnb.nodes import kinds
from agentnb.spec.node import Container, Node
from agentnb.spec.pins import Pin
from agentnb.spec.variables import Variable
from agentnb.spec.workflow import Edge, Resource, Workflow
from agentnb.values import codec
from agentnb.values.definition import Definition, Export

FORMAT, NEWER_FORMAT = FORMATS = "agentnb/1", "agentnb/2"
"""A file has the newer only if it uses a key that the first lacks, so that older installs read all that they can."""
RESOURCES = {
    "agents": ("agentnb.agents.agent", "Agent"),
    "tags": ("agentnb.spec.tags", "Tag"),
    "memories": ("agentnb.memory.collection", "Memory"),
}


class File(Definition):
    """An agentnb workflow."""

    format: str = Field(default=FORMAT, description="The format and its version.")
    name: str = "workflow"
    goal: str = ""
    model: ModelField = None
    built_with: str | None = Field(
        default=None, description="The model that the environment gave it. It then does not fall to the embedded one."
    )
    concurrency: PositiveInt | None = Field(default=None, description="How many nodes may run at once.")
    folder: str | None = Field(default=None, description="Where paths start, relative to this file.")
    inputs: list[str] = Field(default=[], description="What a caller must supply. For information only.")
    variables: dict[str, Any] = Field(default={}, description="By name: a default, or a JSON Schema.")
    agents: list[dict[str, Any]] = []
    tags: list[dict[str, Any]] = []
    memories: list[dict[str, Any]] = []
    nodes: list[dict[str, Any]]
    edges: list[dict[str, Any]] = []
    pins: dict[str, list[dict[str, Any]]] = Field(
        default={}, description="By node: `inputs` and the `value` pinned to them."
    )


def dump(workflow: Workflow, export: Export) -> dict[str, Any]:
    """`workflow` as JSON data. What cannot be written is added to `export.missing`."""
    export.dump_workflow = _dump_child
    data: dict[str, Any] = {"format": FORMAT, "name": workflow.name, "goal": workflow.goal}
    outer = export.folder
    if outer and export.place and (folder := export.place(workflow, outer)):
        data["folder"], export.folder = folder, workflow.path("")
    if workflow.model:
        data["model"] = _short(workflow.model.dump(export))
    if workflow.built_with:
        data |= {"format": NEWER_FORMAT, "built_with": workflow.built_with}
    if workflow.concurrency:
        data["concurrency"] = workflow.concurrency
    data["variables"] = {
        name: export.encode(variable.declared, f"The variable {name!r}")
        for name, variable in workflow.variables.items()
    }
    for resource in workflow.resources:
        data.setdefault(resource.section, []).append(_dump_part(resource, type(resource).__name__, export))
    data["nodes"] = [{"kind": node.kind} | _dump_part(node, "Node", export) for node in workflow.nodes.values()]
    data["edges"] = [edge.dump() for edge in workflow.edges.values()]
    if workflow.pins:
        data["pins"] = {
            node: [export.encode(vars(pin), f"A pin of {node!r}") for pin in pins]
            for node, pins in workflow.pins.items()
        }
    if any(map(_is_newer, workflow.nodes.values(), data["nodes"])) or export.has_newer_model:
        data["format"] = NEWER_FORMAT
    export.folder = outer
    return data


def _is_newer(node: Node, fields: dict[str, Any]) -> bool:
    child = fields.get(node.main)
    return node.is_newer(fields) or (isinstance(child, dict) and child.get("format") == NEWER_FORMAT)


def _dump_child(workflow: Workflow, export: Export) -> dict[str, Any]:
    if workflow.identity in export.open:
        raise GraphError(f"The graph {workflow.name!r} includes itself. Use a loop edge instead.")
    export.open.append(workflow.identity)
    data = dump(workflow, export)
    export.open.pop()
    return data


def _dump_part(part: Node | Resource, noun: str, export: Export) -> dict[str, Any]:
    known = len(export.missing)
    data = part.dump(export)
    if len(export.missing) > known:
        export.missing[known:] = [f"{noun} {part.name!r}: {each}" for each in export.missing[known:]]
    if isinstance(data.get("model"), dict):
        data["model"] = _short(data["model"])
    if (main := getattr(part, "main", None)) in data:  # Last, after the options.
        data[main] = data.pop(main)
    return {"name": data["name"]} | data if "name" in data else data


def _short(model: dict[str, Any]) -> Any:
    return model["name"] if model.keys() == {"name"} else model


def is_native(data: Any) -> bool:
    if not isinstance(data, dict):
        return False
    nodes = data.get("nodes")
    return "format" in data or (isinstance(nodes, list) and any(isinstance(n, dict) and "kind" in n for n in nodes))


@dataclass(frozen=True)
class Origin:
    """Where data came from."""

    folder: Path | None
    trust: bool
    load: Callable[[Path, bool], Workflow]
    depth: int = 0


def parse(data: Any, origin: Origin) -> Workflow:
    """Raises `GraphError` with every problem, each naming its field."""
    if not isinstance(data, dict):
        raise GraphError(f"Expected an object with 'nodes', not {brief(json.dumps(data, default=str), 40)}.")
    if (version := data.get("format", FORMAT)) not in FORMATS:
        newer = re.match(r"agentnb/[1-9]", str(version))
        raise GraphError(
            f"The format is {version!r}, and this agentnb reads up to {NEWER_FORMAT!r}."
            + (" Upgrade agentnb." if newer else "")
        )
    if unknown := [key for key in data if key != "$schema" and key not in File.model_fields]:
        raise GraphError(*(f"A workflow has no field {key!r}.{suggest(key, File.model_fields)}" for key in unknown))
    file = File(**{key: part for key, part in data.items() if key != "$schema" and part is not None})
    if len(file.nodes) > limits.NODES:
        raise GraphError(f"The file has {len(file.nodes):,} nodes; the limit is {limits.NODES:,}.")
    untrusted = {".model"}
    if file.folder:
        base = origin.folder or Path.cwd()
        origin = replace(origin, folder=(base / file.folder).resolve())
        if origin.folder and not origin.folder.is_relative_to(base.resolve()):
            untrusted.add(".folder")
    problems: list[str] = []

    def each(field: str, items: Mapping[Any, Any], read: Callable[[Any], Any]) -> Iterator[tuple[Any, Any]]:
        for key, item in items.items():
            try:
                yield key, read(item)
            except GraphError as error:
                problems.extend(f"{field}[{key!r}]: {problem}" for problem in error.problems)
            except Exception as error:  # A tagged value is handed to its own library, which may raise anything.
                problems.append(f"{field}[{key!r}] cannot be read: {brief(error)}.")

    def named(field: str, read: Callable[[Any], Any]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for index, part in each(field, dict(enumerate(getattr(file, field))), read):
            if found.setdefault(part.name, part) is not part:
                problems.append(f"{field}[{index}]: the name {part.name!r} is used twice. Rename one.")
        return found

    edges: dict[tuple[str, str], Edge] = {}
    for index, edge in each("edges", dict(enumerate(file.edges)), lambda fields: Edge(**fields)):
        if edges.setdefault((edge.source, edge.target), edge) is not edge:
            problems.append(f"edges[{index}]: {edge.source!r} is connected to {edge.target!r} twice. Keep one edge.")
    workflow = Workflow(
        file.name,
        file.goal,
        variables=dict(each("variables", file.variables, lambda given: Variable.of(codec.decode(given)))),
        nodes=named("nodes", lambda fields: parse_node(fields, origin)),
        edges=edges,
        agents=named("agents", lambda fields: _parse_resource("agents", fields)),
        tags=named("tags", lambda fields: _parse_resource("tags", fields)),
        memories=named("memories", lambda fields: _parse_resource("memories", fields)),
        pins=dict(each("pins", file.pins, lambda pins: tuple(Pin(**codec.decode(pin)) for pin in pins))),
        model=file.model,
        built_with=file.built_with,
        concurrency=file.concurrency,
        folder=origin.folder,
        load=origin.load,
    )
    if problems:
        raise GraphError(*problems)
    return workflow if origin.trust else distrust(workflow, untrusted)


def distrust(workflow: Workflow, also: set[str] | None = None) -> Workflow:
    """`workflow`, marked as coming from a file that the user has not said they trust."""
    parts = {*workflow.nodes, *(f"{each.section}.{each.name}" for each in workflow.resources)}
    return replace(workflow, untrusted=frozenset(parts | (also or {".model"})))


def kind_named(name: Any) -> type[Node]:
    """A kind by its name. A dialect's own kinds are called `<dialect>.<kind>`."""
    dialect, dot, _ = str(name).partition(".")
    if dot and dialect in ("evoagentx", "oxy", "routekit", "flows"):
        import_module(f"agentnb.dialects.{dialect}")
    if str(name) not in kinds():
        raise GraphError(f"There is no kind {name!r}.{suggest(name, (each for each in kinds() if '.' not in each))}")
    return kinds()[name]


def parse_node(data: dict[str, Any], origin: Origin) -> Node:
    fields = dict(data)
    if "kind" not in fields:
        raise GraphError(f"'kind' is required.{suggest('', kinds())}")
    kind = kind_named(fields.pop("kind"))
    if issubclass(kind, Container) and isinstance(fields.get(kind.main), dict):
        if origin.depth >= limits.SUBGRAPH_DEPTH:
            raise GraphError(f"Subgraphs nest past the limit of {limits.SUBGRAPH_DEPTH}.")
        fields[kind.main] = parse(fields[kind.main], replace(origin, depth=origin.depth + 1))
    return kind(**kind.decoded(fields))


def resource_class(section: str) -> type[Resource]:
    module, name = RESOURCES[section]
    found: type[Resource] = getattr(import_module(module), name)
    return found


def _parse_resource(section: str, fields: dict[str, Any]) -> Resource:
    kind = resource_class(section)
    return kind(**kind.decoded(fields))
