"""`agentnb.load`: a file in any format that we read, known by its content."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

from agentnb.formats import native
from agentnb.formats.documents import read_document
from agentnb.graph import Graph, load_workflow
from agentnb.spec.errors import GraphError, suggest

Tools = Mapping[str, Sequence[Callable[..., Any]]]


def load(path: str | PathLike[str], trust: bool = False, *, tools: Tools | None = None) -> Graph:
    """Read a workflow: our JSON or YAML, an EvoAgentX file or an Oxy file. No code in it is run.

    Without `trust`, it can run only templates, approvals, your own model, and SELECTs over its inputs and
    its folder. `tools` supplies, by name, the tools that an EvoAgentX file mentions.
    """
    file = Path(path).expanduser().absolute()
    if not file.is_file():
        near = suggest(file.name, (each.name for each in file.parent.glob("*") if each.suffix == file.suffix))
        raise GraphError(f"There is no file {path}.{near}")
    try:
        graph = from_data(read_document(file), file, trust, tools)
    except GraphError as error:
        raise GraphError(*(f"{file.name}: {problem}" for problem in error.problems)) from None
    graph.workflow = replace(graph.workflow, identity=file.resolve())
    return graph


def from_data(data: Any, file: Path | None, trust: bool, tools: Tools | None = None) -> Graph:
    """A graph from a parsed document. `file` is where it came from; a notebook cell has none."""
    if native.is_native(data):
        named = data if file is None else {"name": file.name.partition(".")[0]} | data
        return Graph.of(native.parse(named, native.Origin(file and file.parent, trust, load_workflow)))
    if isinstance(data, dict) and ("class_name" in data or {"goal", "nodes"} <= data.keys() or _has_prompts(data)):
        dialect = "evoagentx"
    elif isinstance(data, list) or (isinstance(data, dict) and data.keys() & {"tasks", "steps"}):
        dialect = "oxy"
    else:
        raise GraphError("This is not a workflow: expected 'nodes' (agentnb, EvoAgentX) or 'tasks' (Oxy) at the top.")
    graph: Graph = import_module(f"agentnb.dialects.{dialect}").from_data(data, file, trust, tools or {})
    return graph


def _has_prompts(data: dict[str, Any]) -> bool:
    """Whether these are EvoAgentX's tasks, which unlike Oxy's have no `type`."""
    tasks = data.get("tasks")
    return "goal" in data and isinstance(tasks, list) and not any(isinstance(t, dict) and "type" in t for t in tasks)
