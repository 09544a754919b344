"""What was probably meant by a name that nothing provides."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping
from typing import Any

from agentnb.base.errors import listing, suggest
from agentnb.spec.node import ITEM, Node
from agentnb.spec.plan import Plan
from agentnb.spec.sketches import Sketches
from agentnb.spec.source import Source
from agentnb.templates import slips
from agentnb.templates.jinja import expression

_FILTERS = {"len": "length", "str": "string", "sorted": "sort", "int": "int", "float": "float", "abs": "abs"}
_CONSTANTS = {"null": "none", "nan": "none", "true": "true", "false": "false"}
_FOR_A_ROW = {"row", "record", "this", "it", "x", "each", "items"}


def for_unknown_name(plan: Plan, inputs: Mapping[str, Any], name: str, readers: list[str]) -> str:
    """Sentences to append to the error."""
    node = plan.nodes[readers[0]]
    over = expression(node.for_each).names if node.for_each else ()
    if name in over and (advice := slips.for_a_file(node.for_each or "")):
        return advice
    is_mapped = bool(node.for_each) and not isinstance(node, Source) and name not in over
    columns = Sketches(plan, inputs).row(node) if is_mapped else []
    if name in columns:
        return f" For the row's column, read {cell(name)}."
    if name in _FILTERS:
        return f" Templates and conditions are Jinja: for {name}(x), write x | {_FILTERS[name]}."
    if name.lower() in _CONSTANTS:
        return f" Templates and conditions are Jinja: write {_CONSTANTS[name.lower()]}."
    # To suggest the table that it runs over would send all of that for each row.
    others = [each for each in (*plan.writers, *plan.workflow.variables, *inputs) if each not in readers]
    hint = suggest(name, (each for each in others if not (is_mapped and each in over)))
    has = f" A row has {listing(columns)}." if columns else ""
    if is_mapped and (meant := _of_the_row(node, name, columns, over)):
        return f" {meant}{has}"
    if "Did you" in hint:
        return hint
    if re.search(rf"[=!]= *{re.escape(name)}\b(?![.\[(])", node.when or ""):
        return f" If it is text, put it in quotes: {name!r}."
    if is_mapped and not columns:
        return f" If it is a column, read {cell(name)}. Otherwise pass it as an input, or add a node of that name."
    return f" Pass it as an input, or add a node of that name.{has}"


def cell(column: Any) -> str:
    """How a template reads that column of its row."""
    return f"{ITEM}.{column}" if isinstance(column, str) and column.isidentifier() else f"{ITEM}[{column!r}]"


def _of_the_row(node: Node, name: str, columns: list[Any], over: tuple[str, ...]) -> str:
    fields = [*(node.fields_read(name) or ()), *((expression(node.when).fields(name) or ()) if node.when else ())]
    if fields and (name in _FOR_A_ROW or f"{name}s" in over or set(fields) <= set(columns)):
        return f"The row is called item: write {cell(fields[0])}."
    folded = {re.sub(r"\W+", "_", str(column).casefold()): column for column in columns}
    if close := difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0.75):
        return f"For the row's column, read {cell(folded[close[0]])}."
    if name in _FOR_A_ROW or f"{name}s" in over:
        return f"The row is called item{'' if columns else f', and a column of it {cell(name)}'}."
    return ""
