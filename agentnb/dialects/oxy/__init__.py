"""Oxy's YAML workflows, translated into ordinary graphs. `agentnb.load` comes here by itself."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentnb.base.errors import GraphError
from agentnb.dialects.oxy.entries import Entry
from agentnb.dialects.oxy.project import Project
from agentnb.dialects.oxy.translation import PROMPT, Translator, is_agent
from agentnb.graph import Graph

if TYPE_CHECKING:
    from agentnb.evaluation.consistency import Consistency

__all__ = ["run_tests"]

_SAME_ANSWER = "The two answers state the same facts and figures."


def from_data(data: Any, file: Path | None, trust: bool, tools: Mapping[str, Any] | None = None) -> Graph:
    """A graph from a parsed workflow, app or agent, or from a bare list of tasks. A notebook cell has no `file`."""
    bare = isinstance(data, list)
    project = Project.around(file, trust)
    folder = None if file is None and project.root == Path.cwd() else project.root
    translator = Translator(project, folder, open_names=bare and file is None)
    workflow = translator.translate(Entry({"tasks": data}, None) if bare else Entry(data, file))
    if not trust and file and not file.is_relative_to(project.root):
        workflow = replace(workflow, untrusted=workflow.untrusted | {".folder"})
    return Graph.of(workflow)


def run_tests(
    path: str | PathLike[str], inputs: Mapping[str, Any] | None = None, *, trust: bool = False, **options: Any
) -> list[Consistency[Any]]:
    """The result of each of a file's `tests`. `options`, such as `model` or `n`, go to `Graph.consistency`."""
    file = Path(path).expanduser().absolute()
    document = Entry.read(file, file.name)
    graph = from_data(document.data, file, trust)
    planned: list[tuple[str, Any, dict[str, Any]]] = []
    for test in document.list("tests"):
        if test.text("type") != "consistency":
            raise test.error("type", "only consistency tests run here. Score against a dataset with run.evaluate().")
        task = test.text("task_ref", graph.nodes[-1].name)
        with test.blamed("task_ref"):
            graph.plan.find(task)
        rubric = f"{_SAME_ANSWER} {test.text('task_description', '')}".strip()
        settings = {"n": test.count("n", 10), "concurrency": test.count("concurrency", 10), "rubric": rubric}
        given = {PROMPT: test.text("task_description"), **(inputs or {})} if is_agent(document.data) else inputs
        planned.append((task, given, settings))
    if not planned:
        raise GraphError(f"{file.name} has no tests. To measure any node, use graph.consistency(node).")
    return [graph.consistency(task, given, **settings | options) for task, given, settings in planned]
