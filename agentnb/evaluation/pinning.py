"""Making, dropping and listing a graph's pins."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from agentnb.engine import locating
from agentnb.engine.items import beside
from agentnb.engine.locating import Position
from agentnb.spec.codec import Unstorable, encode
from agentnb.spec.errors import GraphError
from agentnb.spec.node import ITEM, Node
from agentnb.spec.pins import Pin, Pins
from agentnb.spec.record import NodeStatus
from agentnb.spec.values import isolate, table_of
from agentnb.spec.workflow import Workflow

if TYPE_CHECKING:
    import pandas as pd

    from agentnb.graph import Graph
    from agentnb.run import Run

Change = Callable[[tuple[Pin, ...]], tuple[Pin, ...]]


def pin(graph: Graph, run: Run | None, path: str, value: Any, row: Position) -> Workflow:
    node, run = graph.plan.find(path)[1], _run_for(graph, run, path)
    values = _values(run, path, row)
    try:
        new = Pin.of(node, values, isolate(node.checked(_completed(node, value, _current(run, path, row)))))
        encode([new.inputs, new.value])
    except ValueError as error:
        raise GraphError(f"That is not a value of {path!r}: {error}") from None
    except Unstorable as error:
        raise GraphError(f"A pin is saved as JSON, and this one of {path!r} would hold a {error}.") from None
    return _changed(graph.workflow, path, lambda pins: (*_without(pins, values), new))


def unpin(graph: Graph, run: Run | None, path: str, row: Position) -> Workflow:
    graph.plan.find(path)
    if row is None:
        return _changed(graph.workflow, path, lambda pins: ())
    values = _values(_run_for(graph, run, path), path, row)
    if not Pins(_pins_of(graph, path)).find(values):
        raise GraphError(f"Row {row} of {path!r} is not pinned. graph.pins({path!r}) lists those that are.")
    return _changed(graph.workflow, path, lambda pins: _without(pins, values))


def is_pinned(run: Run, path: str, row: Position = None) -> bool:
    """Whether the run's graph, as it is now, has a pin for what this row read."""
    try:
        found = _pins_of(run.graph, path)
        return bool(found and Pins(found).find(_values(run, path, row)))
    except GraphError:
        return False


def pins(graph: Graph, path: str) -> pd.DataFrame:
    found = _pins_of(graph, path)
    inputs = [{name.removeprefix(f"{ITEM}."): isolate(part) for name, part in each.inputs.items()} for each in found]
    values = [isolate(each.value) for each in found]
    return beside(graph.plan.find(path)[1], table_of(inputs), values, lambda message: None)


def _pins_of(graph: Graph, path: str) -> tuple[Pin, ...]:
    holder, node = graph.plan.find(path)
    return holder.workflow.pins.get(node.name, ())


def _run_for(graph: Graph, run: Run | None, path: str) -> Run:
    if found := run or graph.last_run:
        return found
    raise GraphError(f"A pin follows the input that {path!r} had in a run, and there is none yet. Run the graph first.")


def _values(run: Run, path: str, row: Position) -> dict[str, Any]:
    plan = run._plan
    if len(locating.as_tuple(row)) < locating.depth(plan, path)[0] + bool(plan.find(path)[1].for_each):
        raise GraphError(f"Node {path!r} runs once for each row. Say which, with row=.")
    return locating.values_at(plan, run._record, path, row)


def _current(run: Run, path: str, row: Position) -> Any:
    for address in locating.addresses(run._plan, run._record, path, row):
        result = run._record.at(address._replace(rows=locating.as_tuple(row)))
        if result and result.status is NodeStatus.COMPLETED:
            return result.value
    return None


def _completed(node: Node, value: Any, current: Any) -> Any:
    """A correction may name only the outputs that were wrong, and need not name the only one."""
    names = node.output_names
    if not names or node.gate:
        return value
    if not isinstance(value, dict):
        return {names[0]: value} if len(names) == 1 else value
    if unknown := [name for name in value if name not in names]:
        raise ValueError(f"it has no output {unknown[0]!r}, only {', '.join(map(repr, names))}.")
    return current | value if isinstance(current, dict) else value


def _without(pins: tuple[Pin, ...], values: dict[str, Any]) -> tuple[Pin, ...]:
    dropped = {id(each) for each in Pins(pins).matching(values)}
    return tuple(each for each in pins if id(each) not in dropped)


def _changed(workflow: Workflow, path: str, change: Change) -> Workflow:
    """A pin belongs to the graph that holds its node, and so travels wherever that graph is used."""
    name, _, rest = path.partition(".")
    if not rest:
        pins = {**workflow.pins, name: change(workflow.pins.get(name, ()))}
        return replace(workflow, pins={node: each for node, each in pins.items() if each})
    container = workflow.nodes[name]
    child = getattr(container, container.main)
    if isinstance(child, Workflow):
        edited = container.replace(**{container.main: _changed(child, rest, change)})
        return replace(workflow, nodes={**workflow.nodes, name: edited})
    if isinstance(child, str):
        raise GraphError(f"Node {name!r} runs the file {child}. Load that file, pin {rest!r} there, and save it.")
    child.workflow = _changed(child.workflow, rest, change)
    return workflow
