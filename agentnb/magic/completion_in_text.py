"""Tab completion of columns and outputs, wherever a cell reads `item.` or `node.`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from agentnb.base import notebook
from agentnb.base.errors import AgentnbError
from agentnb.graph import Graph
from agentnb.magic.line import DEFAULT_GRAPH, Line, straightened
from agentnb.magic.session import Session
from agentnb.nodes.template import Template
from agentnb.spec.node import ITEM
from agentnb.spec.plan import Plan
from agentnb.spec.sketches import Sketches, fields_of

FIELD = re.compile(r"""(?<![\w.@])([^\W\d]\w*)(?:\.(\w*)|\[(['"])([^'"\]]*))$""")
"""A name, and the start of a field of it after a dot or a bracket."""


def fields(session: Session, line: Line, cell: str, typed: re.Match[str]) -> Iterator[tuple[int, str]]:
    """Each way to go on: how many characters it replaces, and with what."""
    name, word, quote, quoted = typed.groups()
    into = line.options["into"][-1].text if "into" in line.options else DEFAULT_GRAPH
    graph = session.graphs().get(into) or Graph()
    for field in _fields(graph, name, _for_each(line, cell)):
        if not str(field).casefold().startswith((quoted if quote else word).casefold()):
            continue
        if quote:
            yield len(quoted), str(field)
        elif isinstance(field, str) and field.isidentifier():
            yield len(word), field
        else:
            yield len(word) + 1, f"[{field!r}]"


def _for_each(line: Line, cell: str) -> str | None:
    if "for_each" in line.options:
        return straightened(line.options["for_each"][-1].text).removeprefix("@")
    found = re.search(r"""^for[-_]each: *["']?@?(.*?)["']?\s*$""", cell, re.MULTILINE)
    return found[1] if found else None


def _fields(graph: Graph, name: str, for_each: str | None) -> list[Any]:
    if name != ITEM:
        return fields_of(_sketches(graph, graph.plan).value(name)) if name in graph.plan.writers else []
    with suppress(AgentnbError):
        # The cell may never have run, so a node stands in for it.
        node = Template(name="the cell", for_each=for_each, template="")
        return _sketches(graph, Graph.of(graph.workflow).add(node).plan).row(node)
    return []


def _sketches(graph: Graph, plan: Plan) -> Sketches:
    defaults = {name: each.default for name, each in plan.workflow.variables.items() if not each.required}
    return Sketches(plan, _Known(graph, notebook.variables(plan.inputs) | defaults))


class _Known(dict[str, Any]):
    """The inputs, and what the last run gave. That is read only if it is asked for, since it may be large."""

    def __init__(self, graph: Graph, inputs: dict[str, Any]) -> None:
        super().__init__(inputs)
        self._graph = graph

    def __contains__(self, name: object) -> bool:
        if not super().__contains__(name) and name in self._graph.plan.writers:
            with suppress(AgentnbError):
                self[str(name)] = run[str(name)] if (run := self._graph.last_run) else None
        return super().__contains__(name)
