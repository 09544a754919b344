"""Making, dropping, restoring and listing a graph's pins."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from agentnb.base.errors import GraphError, listing, warn
from agentnb.engine.editing.corrections import filled_in
from agentnb.engine.rows.addresses import Position, as_tuple
from agentnb.evaluation import stored_pins
from agentnb.evaluation.labelling.stored import follow_nodes
from agentnb.spec.node import ITEM, Node
from agentnb.spec.pins import Pin, Pins, identity
from agentnb.spec.workflow import Workflow
from agentnb.values.codec import Unstorable, encode
from agentnb.values.types import isolate, table_of
from agentnb.views.run import HasRuns, RunView, Viewable

if TYPE_CHECKING:
    import pandas as pd


def pin(graph: HasRuns, run: Viewable | None, path: str, value: Any, row: Position, index: Any) -> None:
    node, view = graph.plan.find(path)[1], _run_for(graph, run, path).view
    values = _values(view, path, row := view.row(path, row, index))
    try:
        _check_names(node, value)
        new = Pin.of(node, values, isolate(node.checked(filled_in(view, path, row, value, node))))
        encode([new.inputs, new.value])
    except ValueError as error:
        raise GraphError(f"That is not a value of {path!r}: {error}") from None
    except Unstorable as error:
        raise GraphError(f"A pin is saved as JSON, and this one of {path!r} would hold a {error}.") from None
    _change(graph, path, list(Pins(_pins_of(graph, path)).matching(values)), [new], keep=view.store.home is not None)


def unpin(graph: HasRuns, run: Viewable | None, path: str, row: Position, index: Any) -> None:
    graph.plan.find(path)
    if row is None and index is None:
        return _change(graph, path, list(_pins_of(graph, path)), [])
    view = _run_for(graph, run, path).view
    values = _values(view, path, row := view.row(path, row, index))
    if not (found := list(Pins(_pins_of(graph, path)).matching(values))):
        raise GraphError(f"Row {row} of {path!r} is not pinned. graph.pins({path!r}) lists those that are.")
    _change(graph, path, found, [])


def restore(graph: HasRuns, renamed: Mapping[str, str]) -> None:
    """Add the store's pins, wherever they were made."""
    name, paths = graph.workflow.name, [path for path, _, _ in graph.plan.walk()]
    for new in renamed.values():
        graph.plan.find(new)
    stored_pins.rename_nodes(name, renamed, anywhere=True)
    follow_nodes(name, renamed)
    bring_back(graph, paths, anywhere=True)
    answers, known = stored_pins.stored(), {stored_pins.owner_of(graph.plan, path) for path in paths}
    kept = {each for each in answers.owners(anywhere=True) if answers.of(each, anywhere=True)} if answers else set()
    if left := sorted(each.node for each in kept - known if each.graph == name):
        warn(
            f"The store also has pins of {listing(left)}, which {name!r} does not have. "
            f"For a node that was renamed, use restore_pins(renamed={{{left[0]!r}: 'new name'}})."
        )
    elif not kept & known:
        others = f" It has some of the graphs {listing(sorted({each.graph for each in kept}))}." if kept else ""
        warn(f"The store has no pins of the graph {name!r}.{others}")


def bring_back(graph: HasRuns, paths: Iterable[str], *, anywhere: bool) -> dict[str, int]:
    """Give these nodes the stored pins that they lack, and say how many each got."""
    if not (answers := stored_pins.stored()):
        return {}
    owners, counts = answers.owners(anywhere=anywhere), {}
    for path in paths:
        if (owner := stored_pins.owner_of(graph.plan, path)) in owners and not _file_of(graph, path):
            held = {each.key: each for each in _pins_of(graph, path)}
            found = {key: Pin(**data) for key, data in answers.of(owner, anywhere=anywhere).items()}
            new = [each for key, each in found.items() if key not in held or not _agree(each, held[key])]
            if new:  # Those from elsewhere become this notebook's too.
                _change(graph, path, [held[each.key] for each in new if each.key in held], new, keep=anywhere)
                counts[path] = len(new)
    return counts


def _agree(one: Pin, other: Pin) -> bool:
    return identity(one.value) == identity(other.value)


def _file_of(graph: HasRuns, path: str) -> str | None:
    """The file of the subgraph that a node is in, if it is in one."""
    around = (graph.plan.find(path.rsplit(".", up)[0])[1] for up in range(1, path.count(".") + 1))
    return next((child for node in around if isinstance(child := getattr(node, node.main), str)), None)


def is_pinned(run: Viewable, path: str, row: Position = None) -> bool:
    """Whether the run's graph, as it is now, has a pin for what this row read."""
    try:
        found = _pins_of(run.graph, path)
        return bool(found and Pins(found).find(_values(run.view, path, row)))
    except GraphError:
        return False


def pins(graph: HasRuns, path: str) -> pd.DataFrame:
    found = _pins_of(graph, path)
    inputs = [{name.removeprefix(f"{ITEM}."): isolate(part) for name, part in each.inputs.items()} for each in found]
    values = [isolate(each.value) for each in found]
    return graph.plan.find(path)[1].columns.beside(table_of(inputs), values)


def _pins_of(graph: HasRuns, path: str) -> tuple[Pin, ...]:
    holder, node = graph.plan.find(path)
    return holder.workflow.pins.get(node.name, ())


def _run_for(graph: HasRuns, run: Viewable | None, path: str) -> Viewable:
    if found := run or graph.last_run:
        return found
    raise GraphError(f"A pin follows the input that {path!r} had in a run, and there is none yet. Run the graph first.")


def _values(view: RunView, path: str, row: Position) -> dict[str, Any]:
    if len(as_tuple(row)) < len(view.levels(path)):
        raise GraphError(f"Node {path!r} runs once for each row. Say which, with row= or index=.")
    return view.values_at(path, row)


def _check_names(node: Node, value: Any) -> None:
    names = [] if node.gate or not isinstance(value, dict) else node.output_names
    if names and (unknown := [name for name in value if name not in names]):
        raise ValueError(f"it has no output {unknown[0]!r}, only {', '.join(map(repr, names))}.")


def _change(graph: HasRuns, path: str, dropped: list[Pin], added: list[Pin], keep: bool = True) -> None:
    gone = set(map(id, dropped))
    pins = (*(each for each in _pins_of(graph, path) if id(each) not in gone), *added)
    if file := _file_of(graph, path):
        raise GraphError(f"Node {path!r} comes from the file {file}. Load that file, pin the node there, and save it.")
    if keep:  # First, since a notebook's graph looks in the store when it is edited.
        stored_pins.keep(stored_pins.owner_of(graph.plan, path), dropped, added)
    graph.workflow = _with_pins(graph.workflow, path, pins)


def _with_pins(workflow: Workflow, path: str, pins: tuple[Pin, ...]) -> Workflow:
    """A pin belongs to the graph that holds its node, and so travels wherever that graph is used."""
    name, _, rest = path.partition(".")
    if not rest:
        return replace(workflow, pins={node: each for node, each in {**workflow.pins, name: pins}.items() if each})
    container = workflow.nodes[name]
    child = getattr(container, container.main)
    if isinstance(child, Workflow):
        edited = container.replace(**{container.main: _with_pins(child, rest, pins)})
        return replace(workflow, nodes={**workflow.nodes, name: edited})
    child.workflow = _with_pins(child.workflow, rest, pins)
    return workflow
