"""Every problem that can be found before a run spends anything."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from agentnb.base import limits, notebook
from agentnb.base.errors import NodeError, listing, suggest
from agentnb.spec import pins, tags
from agentnb.spec.advice import for_unknown_name
from agentnb.spec.node import ITEM, Container, Node
from agentnb.spec.plan import Plan
from agentnb.templates.jinja import expression
from agentnb.values.keys import ids_by_key
from agentnb.values.types import column_named, is_table, with_named_index

_PRINTED_COLUMN = re.compile(r"\{\{\s*item\.(\w+)\s*\}\}")


def problems(plan: Plan, inputs: Mapping[str, Any], needed: Collection[str] | None = None) -> list[str]:
    """What is wrong with running `plan` on `inputs`. With `needed`, other nodes' faults do not count."""
    found = [*_of_plan(plan, needed), *_of_inputs(plan, inputs, needed), *filter(None, [refusal(plan)])]
    return list(dict.fromkeys(found))


def doubts(plan: Plan) -> Iterator[str]:
    """What a run warns of before it spends."""
    for path, why in cell_doubts(plan).items():
        yield f"Node {path!r} is still in the graph, though {why}. Run the cell again, or %workflow remove the node."
    for _, holder, node in plan.walk():
        yield from node.doubts(holder)
        if node.flow and node.name not in holder.flowing:
            yield (
                f"Node {node.name!r} has flow=True, and waits all the same. Rows flow only straight from another "
                "map, into a node that has the same key and does not also read the whole of that result."
            )


def cell_doubts(plan: Plan) -> dict[str, str]:
    """By path: why the cell that declared a node may be gone."""
    doubted = notebook.doubted_nodes()
    return {path: doubted[id(node)] for path, _, node in (plan.walk() if doubted else ()) if id(node) in doubted}


def former_node(plan: Plan, name: str) -> str:
    """What became of the node that gave `name`. Its readers must not go on with a notebook variable instead."""
    inner = (former_node(each, name) for each in plan.inner.values())
    return notebook.former_node(plan.workflow.identity, name) or next(filter(None, inner), "")


def refusal(plan: Plan) -> str | None:
    """What keeps `plan` from running for want of trust."""
    if not (listed := "".join(f"\n  - {wish}" for wish in dict.fromkeys(_needs_trust(plan)))):
        return None
    return (
        f"This file is not trusted, and it wants to do more than an untrusted file may:{listed}\n"
        "  If you trust it, load it with trust=True (--trust)."
    )


def _of_plan(plan: Plan, needed: Collection[str] | None = None) -> Iterator[str]:
    workflow = plan.workflow
    if not plan.nodes:
        yield f"The graph {workflow.name!r} has no nodes. Add one first."
    if len(plan.nodes) > limits.NODES:
        yield f"The graph has {len(plan.nodes):,} nodes; the limit is {limits.NODES:,}. Use for_each for repeated work."
        return
    yield from plan.problems
    if plan.cycle:
        yield plan.cycle
    else:
        yield from _of_rivals(plan)
    for name, node in plan.nodes.items():
        if needed is not None and name not in needed:
            continue
        found = [*node.problems(workflow), *_of_mappings(plan, node)]
        if name in workflow.pins:
            found += pins.problems(node, workflow.pins[name])
        if workflow.tags:
            found += tags.problems(node, workflow, plan.saved_files)
        for problem in found:
            yield f"Node {name!r} {problem}"
        if isinstance(node, Container) and name in plan.inner:
            yield from (f"In {name!r}: {problem}" for problem in _of_child(node, plan.inner[name]))


def _of_rivals(plan: Plan) -> Iterator[str]:
    def always_runs(name: str) -> bool:
        return name not in plan.deciding and not plan.nodes[name].when

    for one, rivals in plan.rivals.items():
        for two, name in rivals:
            if one < two and always_runs(one) and always_runs(two):
                yield rivalry(one, two, name)


def rivalry(one: str, two: str, name: str) -> str:
    return (
        f"Nodes {one!r} and {two!r} both write {name!r}, and nothing says which goes first. "
        "Order them with `after`, or make their conditions exclusive."
    )


def _of_mappings(plan: Plan, node: Node) -> Iterator[str]:
    known = node.output_names
    for output in node.output_mapping:
        if known is not None and output not in known and output != node.name:
            yield f"has no output {output!r} for its output_mapping.{suggest(output, known)}"
    for local, read in plan.reads[node.name].items():
        writers = plan.writers.get(read.name, ())
        if len(writers) != 1 or (offered := (source := plan.nodes[writers[0]]).output_names) is None:
            continue
        if not (source.for_each or source.writes[read.name] or source.gate):
            for field in _fields_read(node, local):
                if field not in offered and not hasattr(dict, field):
                    yield f"reads {local}.{field}, which is not an output of {source.name!r}.{suggest(field, offered)}"


def _fields_read(node: Node, name: str) -> list[str]:
    in_when = expression(node.when).fields(name) if node.when else None
    return [*(node.fields_read(name) or ()), *(in_when or ())]


def _of_child(node: Container, child: Plan) -> Iterator[str]:
    yield from _of_plan(child)
    known = [*child.inputs, *child.workflow.variables]
    for name in node.supplies():
        if name not in known:
            yield f"nothing reads the variable {name!r}.{suggest(name, known)}"
    for name in node.output_names or ():
        if name not in child.writers and name not in known:
            yield f"nothing writes the output {name!r}.{suggest(name, child.writers)}"


def _of_inputs(plan: Plan, inputs: Mapping[str, Any], needed: Collection[str] | None) -> Iterator[str]:
    workflow, variables = plan.workflow, plan.workflow.variables
    for name, found in plan.inputs.items():
        readers = [reader for reader in found.required_by if needed is None or reader in needed]
        if not readers or name in inputs:
            continue
        who = f"Node {readers[0]!r} reads" if len(readers) == 1 else f"Nodes {listing(readers)} read"
        if name == ITEM:
            yield f"{who} 'item', which exists only with for_each. Name the list or table to run over."
        elif name in variables:
            yield f"{who} the variable {name!r}, which has no default. Pass it as an input."
        elif fate := former_node(plan, name):
            unused = " To read the notebook's variable instead, assign it again." * bool(notebook.variables([name]))
            yield f"{who} {name!r}, which nothing provides: {fate}. Edit what reads it, or declare it again.{unused}"
        else:
            yield f"{who} {name!r}, which nothing provides.{for_unknown_name(plan, inputs, name, readers)}"
    for name, value in inputs.items():
        if name in variables:
            if reason := variables[name].mismatch(value):
                yield f"The input {name!r} does not fit its schema: {reason}."
        elif name in plan.inputs or plan.open_readers:
            continue
        elif name in plan.writers:
            yield f"{name!r} is written by a node, so it cannot be an input. To replace its value, use run.set()."
        else:
            single = any(f"{{{name}}}" in text for node in plan.nodes.values() for text in node.tagged_texts(workflow))
            advice = f" A placeholder has double braces: {{{{ {name} }}}}." if single else suggest(name, plan.inputs)
            yield f"Nothing reads the input {name!r}.{advice}"
    for name, node in plan.nodes.items():
        if needed is None or name in needed:
            yield from (f"Node {name!r} {problem}" for problem in _of_columns(plan, inputs, node))
            yield from (f"Node {name!r}: {problem}" for problem in _of_key(plan, inputs, node))


def _columns(plan: Plan, inputs: Mapping[str, Any], node: Node) -> list[Any] | None:
    """The columns that `node` runs over, if its table is an input."""
    read = plan.reads[node.name].get(node.for_each) if node.for_each else None
    if read and read.name not in plan.writers and is_table(table := inputs.get(read.name)):
        return list(with_named_index(table.iloc[:0]).columns)
    return None


def _of_columns(plan: Plan, inputs: Mapping[str, Any], node: Node) -> Iterator[str]:
    if (columns := _columns(plan, inputs, node)) is None:
        return
    for column in node.group_by:
        if column_named(column, columns) not in columns:
            yield f"groups by {column!r}, which is not a column.{suggest(column, columns)}"
    if node.group_by or node.when or node.name in plan.deciding or not columns:
        return
    # Only what every row prints: a column under a condition or with a default may well be absent.
    texts = (text for text in node.tagged_texts(plan.workflow) if "{%" not in text)
    for column in (column for text in texts for column in _PRINTED_COLUMN.findall(text)):
        if column not in columns:
            yield f"reads item.{column}, and {node.for_each!r} has no column {column!r}.{suggest(column, columns)}"


def _of_key(plan: Plan, inputs: Mapping[str, Any], node: Node) -> Iterator[str]:
    """Of rows that are an input, also where they reach the node through other maps. Others are checked when made."""
    if not node.key or node.group_by or plan.cycle:
        return
    first = node
    while first.name in plan.straight:
        first = plan.nodes[plan.straight[first.name]]
        if first.group_by or set(first.key) == set(node.key):
            return
    read = plan.reads[first.name].get(first.for_each or "")
    rows = inputs.get(read.name) if read and read.name not in plan.writers else None
    known = _columns(plan, inputs, first) or ()
    if (is_table(rows) or isinstance(rows, list)) if first is node else all(column in known for column in node.key):
        try:
            ids_by_key(rows, node.key)
        except NodeError as error:
            yield str(error)


def _needs_trust(plan: Plan, prefix: str = "") -> Iterator[str]:
    workflow = plan.workflow
    if workflow.untrusted:
        if ".folder" in workflow.untrusted:
            yield f"The graph reads files in {workflow.folder}, outside the file's own folder"
        if ".model" in workflow.untrusted and workflow.model:
            yield from (f"The graph {wish}" for wish in workflow.model.needs_trust())
        for resource in workflow.resources:
            if not workflow.trusts(resource):
                yield from resource.needs_trust(workflow)
        for name, node in plan.nodes.items():
            if not workflow.trusts(node):
                wishes = [*node.needs_trust(workflow), *([f"writes to {node.save_to!r}"] if node.save_to else [])]
                yield from (f"Node {prefix + name!r} {wish}" for wish in wishes)
    for name, inner in plan.inner.items():
        yield from _needs_trust(inner, f"{prefix}{name}.")
