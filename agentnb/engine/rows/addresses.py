"""From a user's words (a node, a row, a label, a pass) to an address, and to what the node read there."""

from __future__ import annotations

import operator
from typing import Any

from agentnb.base.errors import GraphError, NodeError, brief, listing
from agentnb.engine.rows.items import Items, items_of
from agentnb.engine.state.options import Options
from agentnb.engine.state.scope import Scope
from agentnb.record.record import Positions, Record
from agentnb.record.results import TOP, Address, Result
from agentnb.record.rows import Rows
from agentnb.spec.node import ITEM, Container, Node
from agentnb.spec.plan import Plan
from agentnb.values.types import is_table

Position = int | tuple[int, ...] | None
"""A row or a pass. Where maps or loops nest, a tuple, outermost first."""


def as_tuple(position: Position) -> tuple[int, ...]:
    if position is None:
        return ()
    try:
        return tuple(map(int, position)) if isinstance(position, tuple | list) else (operator.index(position),)
    except (TypeError, ValueError):
        raise GraphError(
            f"A row or a pass is a position, such as 0, not {position!r}. For a label of the index, use index=."
        ) from None


def as_position(numbers: tuple[int, ...] | None) -> Position:
    """Rows or passes as a user writes them."""
    return numbers[0] if numbers and len(numbers) == 1 else numbers or None


class Locator:
    """Finds things in one run. It changes nothing."""

    def __init__(self, plan: Plan, record: Record, options: Options) -> None:
        self.plan, self.record, self.options = plan, record, options

    def depth(self, path: str) -> tuple[int, int]:
        """How many maps and loops are around the node at `path`, its own `for_each` aside."""
        self.plan.find(path)
        plan, (*containers, name) = self.plan, path.split(".")
        maps = loops = 0
        for container in containers:
            maps += bool(plan.nodes[container].for_each)
            loops += len(plan.loops_around[container])
            plan = plan.inner[container]
        return maps, loops + len(plan.loops_around[name])

    def levels(self, path: str) -> list[str]:
        """The paths of the maps around a node, outermost first, and its own if it is one."""
        self.plan.find(path)
        names = path.split(".")
        paths = (".".join(names[: count + 1]) for count in range(len(names)))
        return [each for each in paths if self.plan.find(each)[1].for_each]

    def latest(self, path: str, row: Position = None, iteration: Position = None) -> dict[Address, Result]:
        """Where the node at `path` has a result: for each row of the maps around it, the last pass that fits."""
        (maps, loops), rows, passes = self.depth(path), as_tuple(row), as_tuple(iteration)
        if len(rows) > maps + bool(self.plan.find(path)[1].for_each):
            raise GraphError(f"Node {path!r} has no for_each{' that deep' if maps else ''}, so it has no row {row}.")
        found = self.record.latest(path, rows[:maps], passes)
        if passes and not found:
            made = ", ".join(dict.fromkeys(str(as_position(each.passes)) for each in self.record.addresses(path)))
            raise GraphError(
                f"Node {path!r} has no pass {iteration}. " + (f"It has: {made}." if loops else "It is in no loop.")
            )
        return found

    def own_row(self, address: Address, row: Position) -> int | None:
        """The part of `row` that is a position in the node's own `for_each`, checked."""
        positions = as_tuple(row)[len(address.rows) :]
        if not positions:
            return None
        count = len(self.record.rows(address) or ())
        if not 0 <= positions[0] < count:
            known = f"its rows are 0 to {count - 1}" if count else "it has no rows yet"
            raise GraphError(f"Node {address.node!r} has no row {positions[0]}: {known}.")
        return positions[0]

    def address_of(self, address: Address, row: Position) -> Address:
        """`address`, or that row of it if `row` goes so deep."""
        position, rows = self.own_row(address, row), self.record.rows(address)
        return address if position is None or rows is None else address.row(rows.ids[position])

    # Labels of the index.

    def row(self, path: str, row: Position, index: Any, iteration: Position = None) -> Position:
        """The position that a caller means, who may have given a label in place of it."""
        if index is None:
            return row
        if row is not None:
            raise GraphError("Give row=, which is a position, or index=, which is a label of the index, not both.")
        if not (levels := self.levels(path)):
            raise GraphError(f"Node {path!r} has no for_each, so it has no row with the index {index!r}.")
        labels = index if len(levels) > 1 and isinstance(index, tuple) else (index,)
        if len(labels) > len(levels):
            raise GraphError(f"Node {path!r} is in {len(levels)} maps, so an index has at most as many labels.")
        found: Positions = ()
        for level, label in zip(levels, labels, strict=False):
            passes = as_tuple(iteration)[: self.depth(level)[1]]
            found += (_position_of(self._first_source(level, found, passes), label, level),)
        return as_position(found)

    def labels(self, address: Address) -> tuple[Any, ...]:
        """The label of each row in `address`. That of a list's item is its position."""
        around = zip(self.record.maps_around(address), self.record.positions(address) or (), strict=False)
        return tuple(_label(rows.root.mapped.source, position) for rows, position in around)

    def labels_at(self, path: str, row: Position) -> tuple[Any, ...]:
        """The labels of these rows of the maps around a node, which need not have begun."""
        positions = as_tuple(row)
        found = []
        for depth, (level, position) in enumerate(zip(self.levels(path), positions, strict=False)):
            source = self._first_source(level, positions[:depth], ())
            if not 0 <= position < len(source):
                raise GraphError(f"Node {level!r} has no row {position}: it has {len(source):,} rows.")
            found.append(_label(source, position))
        return tuple(found)

    def place_name(self, address: Address) -> str:
        """Such as "'replies.draft', row 3 (index 119), pass 2"."""
        return ", ".join(
            [repr(address.node), *place(self.record.positions(address), self.labels(address), address.passes)]
        )

    def _first_source(self, path: str, outer: Positions, passes: tuple[int, ...]) -> Any:
        """A list or table with the index that the map at `path` has."""
        address = next(iter(self.latest(path, outer, passes)), None)
        if rows := address and self.record.rows(address):
            return rows.root.mapped.source if is_table(rows.root.mapped.source) else range(len(rows))
        scope, ready = self.scope_at(path, address, outer)
        if not ready:
            raise GraphError(f"Node {path!r} has no rows yet. Run the nodes before it first.")
        return self.items(scope, self.plan.find(path)[1]).source

    # What a node read.

    def items(self, scope: Scope, node: Node) -> Items:
        rows = self.record.rows(scope.address(node.name))
        if rows and not node.group_by:
            return Items.of(self.record.source(rows))
        sample = None if scope.within.rows else self.options.sample
        try:
            return items_of(node, scope.values_for(node.name), sample, self.options.seed)
        except NodeError as error:
            raise GraphError(f"Node {scope.within.inner(node.name)!r}: {error}") from None

    def scope_at(
        self, path: str, address: Address | None, positions: Positions = (), *, inputs: bool = True
    ) -> tuple[Scope, bool]:
        """The blackboard as the node at `path` found it at `address`, or else as far as the run has come in these rows.

        The flag says whether everything that the node waits for had settled.
        """
        scope, names = Scope(self.plan, self.record, self.record.inputs), path.split(".")
        positions = (self.record.positions(address) or ()) if address else positions
        for level, name in enumerate(names):
            reached = scope.replay_to(name, address and address.passes)
            if level == len(names) - 1:
                return scope, reached
            node, within = scope.plan.nodes[name], scope.address(name)
            assert isinstance(node, Container)
            values = scope.values_for(name) if inputs else {}
            if node.for_each:
                position, rows = (*positions[len(within.rows) :], 0)[0], self.record.rows(within)
                each = self.items(scope, node).each if inputs else ()
                values |= {ITEM: each[position]} if position < len(each) else {}
                within = within.row(rows.ids[position] if rows and position < len(rows) else "")
            inner = scope.plan.inner[name]
            scope = scope.child(node, values, within) if inputs else Scope(inner, self.record, {}, within)
        raise AssertionError

    def scope_for(self, path: str, row: Position, iteration: Position) -> tuple[Scope, bool]:
        """`scope_at`, for a row and a pass. That may be the pass that the node is about to make."""
        rows, passes = as_tuple(row), as_tuple(iteration)
        with self.record.lock:
            if passes and not self.record.latest(path, rows[: self.depth(path)[0]], passes):
                scope, ready = self.scope_at(path, None, rows)
                if ready and scope.address(path.rpartition(".")[2]).passes == passes:
                    return scope, True
            address = next(iter(self.latest(path, row, iteration)), None)
            scope, ready = self.scope_at(path, address, rows)
            return scope, ready or bool(address and self.record.rows(address))

    def values_at(self, path: str, row: Position = None, iteration: Position = None) -> dict[str, Any]:
        """What the node read, or will read; with `item` if it is mapped (by default its first)."""
        scope, ready = self.scope_for(path, row, iteration)
        node = self.plan.find(path)[1]
        if not ready:
            raise GraphError(f"The inputs of {path!r} are not there yet. Run the nodes before it first.")
        values = scope.values_for(node.name)
        if node.for_each:
            each, position = self.items(scope, node).each, (as_tuple(row)[len(scope.within.rows) :] or (0,))[0]
            if not 0 <= position < len(each):
                raise GraphError(f"Node {path!r} has no row {position}: it has {len(each)} rows.")
            values[ITEM] = each[position]
        return values

    def items_at(self, addresses: list[Address]) -> list[Any]:
        """The item of the innermost row in each address, or `None` outside any map."""
        made: dict[int, Items] = {}
        found: list[Any] = []
        for address in addresses:
            if not (around := self.record.maps_around(address)):
                found.append(None)
                continue
            if id(rows := around[-1]) not in made:
                made[id(rows)] = self._items_of(rows)
            found.append(made[id(rows)].each[rows.positions[address.rows[-1]]])
        return found

    def _items_of(self, rows: Rows) -> Items:
        address = rows.mapped.address
        node = self.plan.find(address.node)[1]
        if not node.group_by:
            return Items.of(self.record.source(rows))
        return self.items(self.scope_at(address.node, address)[0], node)

    def enclosing(self, address: Address) -> list[tuple[Plan, Address]]:
        """The graphs around a node, innermost first, each with the subgraph node or row that it runs in."""
        found, plan, (*containers, _) = [(self.plan, TOP)], self.plan, address.node.split(".")
        for name in containers:
            outer = found[0][1]
            rows, passes = len(outer.rows) + bool(plan.nodes[name].for_each), len(plan.loops_around[name])
            within = Address(outer.inner(name), address.rows[:rows], address.passes[: len(outer.passes) + passes])
            found.insert(0, (plan := plan.inner[name], within))
        return found


def place(positions: Positions | None, labels: tuple[Any, ...], passes: tuple[int, ...]) -> list[str]:
    """The row and the pass in words, where there are any."""
    row = [row_name(as_position(positions), labels[0] if len(labels) == 1 else labels)] if positions else []
    return row + [f"pass {as_position(passes)}"] * bool(passes)


def row_name(position: object, label: object) -> str:
    """Such as "row 3", or "row 3 (index 119)" where the two differ."""
    return f"row {position}" + f" (index {label!r})" * (repr(label) != repr(position))


def _label(source: Any, position: int) -> Any:
    return source.index[position : position + 1].tolist()[0] if is_table(source) else position


def _position_of(source: Any, label: Any, path: str) -> int:
    import numpy as np
    import pandas as pd

    index = source.index if is_table(source) else pd.RangeIndex(len(source))
    try:
        found = index.get_loc(label)
    except (KeyError, TypeError, ValueError, pd.errors.InvalidIndexError):
        found = slice(0)
    positions = [int(found)] if isinstance(found, int | np.integer) else np.arange(len(index))[found].tolist()
    if not positions:
        known = f" Its labels begin {brief(listing(index[:5].tolist()))}." if len(index) else ""
        raise GraphError(f"No row of {path!r} has the index {label!r}.{known}")
    if len(positions) > 1:
        raise GraphError(
            f"{len(positions):,} rows of {path!r} have the index {label!r}: rows {listing(positions, 5)}. "
            "Say which with row=, or reset the index."
        )
    return int(positions[0])
