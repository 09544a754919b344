"""A workflow as parts that can be put in and taken out one by one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from agentnb.spec.workflow import Workflow

Place = tuple[str, Any]
"""A section of a workflow, such as `nodes`, and a key in it. The model and the goal have the key `None`."""

MODEL, GOAL = ("model", None), ("goal", None)


def parts_of(workflow: Workflow) -> dict[Place, Any]:
    """Its nodes, edges, variables, agents and whatever else it holds by name, and its model and goal."""
    sections = {each.name: getattr(workflow, each.name) for each in fields(workflow)}
    named = {
        (section, key): part
        for section, parts in sections.items()
        if isinstance(parts, Mapping)
        for key, part in parts.items()
    }
    return named | {place: sections[place[0]] for place in (MODEL, GOAL) if sections[place[0]]}


def part_at(workflow: Workflow, place: Place) -> Any:
    section, key = place
    return getattr(workflow, section) if key is None else getattr(workflow, section).get(key)


def with_parts(workflow: Workflow, parts: Mapping[Place, Any]) -> Workflow:
    """`workflow` with these parts put in their places. `None` empties a place."""
    changes: dict[str, Any] = {}
    if MODEL in parts:
        changes |= {"model": parts[MODEL], "untrusted": workflow.untrusted - {".model"}}
    if GOAL in parts:
        changes |= {"goal": parts[GOAL] or "", "variables": dict(workflow.variables_for_goal(parts[GOAL] or ""))}
    for (section, key), part in parts.items():
        if key is not None:
            if section not in changes:
                changes[section] = dict(getattr(workflow, section))
            if part is None:
                changes[section].pop(key, None)
            else:
                changes[section][key] = part
    return replace(workflow, **changes)


def described(place: Place) -> str:
    section, key = place
    if section == "edges":
        return f"the edge {key[0]} → {key[1]}"
    noun = {"memories": "memory", "pins": "pins of"}.get(section, section.removesuffix("s"))
    return f"the {noun}" if key is None else f"the {noun} {key!r}"


def renamed(workflow: Workflow, old: str, new: str) -> Workflow:
    """The node `new` takes the place, the connected edges and the pins of `old`."""

    def rename(name: str) -> str:
        return new if name == old else name

    edges = dict(workflow.edges)
    for pair in workflow.edges:
        if old in pair:
            source, target = map(rename, pair)
            edges.setdefault((source, target), edges.pop(pair).replace(source=source, target=target))
    nodes = {rename(name): workflow.nodes[rename(name)] for name in workflow.nodes}
    pins = dict(workflow.pins)
    if old in pins:
        pins[new] = tuple({pin.key: pin for pin in (*pins.get(new, ()), *pins.pop(old))}.values())
    return replace(workflow, nodes=nodes, edges=edges, pins=pins)
