"""The columns that a node's rows will have, as far as can be told without a run."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from agentnb.base.errors import AgentnbError
from agentnb.spec.node import Node
from agentnb.spec.plan import Plan
from agentnb.spec.source import Source
from agentnb.templates.jinja import expression
from agentnb.values.types import is_table, with_named_index


class Sketches:
    """`known` holds inputs, and may hold values that nodes had earlier, for where nothing better can be told."""

    def __init__(self, plan: Plan, known: Mapping[str, Any]) -> None:
        self._plan, self._known = plan, known
        self._made: dict[str, Any] = {}

    def row(self, node: Node) -> list[Any]:
        """What `item` holds in `node`. Empty where that is not known."""
        return [] if node.group_by else fields_of(self._rows(node))

    def value(self, name: str) -> Any:
        if name not in self._made:
            self._made[name] = None  # Ends a cycle.
            made = self._of(self._plan.nodes[name]) if name in self._plan.nodes else None
            self._made[name] = self._known[name] if made is None and name in self._known else made
        return self._made[name]

    def _values(self, node: Node) -> dict[str, Any]:
        values = {local: self.value(read.name) for local, read in self._plan.reads[node.name].items()}
        return {name: value for name, value in values.items() if value is not None}

    def _rows(self, node: Node) -> Any:
        if not node.for_each:
            return None
        over, reads = expression(node.for_each), self._plan.reads[node.name]
        try:
            return over.evaluate({name: self.value(reads[name].name) for name in over.names})
        except AgentnbError:
            return None

    def _of(self, node: Node) -> Any:
        if node.for_each and not isinstance(node, Source):
            if not is_table(rows := self._rows(node)):
                return [dict.fromkeys(node.output_names)] if node.output_names and rows is not None else None
            known = node.output_names or node.gives_text
            return node.columns.beside(rows.iloc[:0], []) if known and not node.group_by else None
        # Faults and warnings are for the run to give.
        with suppress(AgentnbError, ValueError), warnings.catch_warnings(action="ignore"):
            if (sketch := node.sketch(self._plan.workflow, self._values(node))) is not None:
                return sketch
        return dict.fromkeys(node.output_names) if node.output_names else None


def fields_of(value: Any) -> list[Any]:
    """The columns of a table or of a list of records, or the keys of one record."""
    if is_table(value):
        return list(with_named_index(value.iloc[:0]).columns)
    record = value[0] if isinstance(value, list | tuple) and value else value
    return list(record) if isinstance(record, Mapping) else []
