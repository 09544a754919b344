"""Giving a map its rows: which they are, and whether what they share is as it was."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from agentnb.engine.rows.items import Items, items_of
from agentnb.engine.state.options import Options
from agentnb.engine.state.scope import Scope
from agentnb.record.events import Mapped
from agentnb.record.results import Address
from agentnb.record.rows import Rows
from agentnb.spec.node import Node
from agentnb.values.codec import Unstorable, digest, digest_text
from agentnb.values.identity import content_of
from agentnb.values.keys import RowId
from agentnb.values.types import SKIPPED, is_table

Digests = dict[tuple[str, str], tuple[Any, str]]
"""By node and name: the value last read there, and its digest. The rows of a subgraph read the same one."""


def rows_above(scope: Scope, node: Node) -> Rows | None:
    """The rows of the map whose result `node` runs straight over."""
    if above := scope.plan.row_by_row.get(node.name):  # It may not have completed yet.
        return scope.record.rows(scope.address(above))
    read = scope.plan.reads[node.name].get(node.for_each or "")
    found = scope.writer_of(read.name) if read and not node.group_by else None
    return scope.record.rows(found[1].address) if found else None


def maker_of(scope: Scope, node: Node) -> Node | None:
    """The node whose whole value `node` runs over."""
    read = scope.plan.reads[node.name].get(node.for_each or "")
    found = scope.writer_of(read.name) if read and not node.group_by else None
    return scope.plan.nodes[found[0]] if found else None


def lay_out(
    scope: Scope, node: Node, address: Address, values: Mapping[str, Any], options: Options, digests: Digests
) -> tuple[Mapped, Items | None]:
    """The event for a map that reads `values`, and its items if they had to be made. Raises `NodeError`."""
    shared, above = shared_digest(scope, node, address, digests), rows_above(scope, node)
    if above and node.name in scope.plan.row_by_row:
        return Mapped(address, node.columns, above.mapped.tabular, shared, above=above.mapped.address), None
    inherits = above and set(node.key) in (set(), set(above.root.mapped.key))
    items = items_of(node, values, None if address.rows or above else options.sample, options.seed)
    ids = above.ids if above and inherits else items.ids
    if not above and not node.key and node.name in scope.plan.straight:
        ids = _as_known_before(scope.record.rows(address, set_aside=True), items)
    key = above.root.mapped.key if above and inherits else node.key
    return Mapped(address, node.columns, is_table(items.source), shared, items.source, ids, key=key), items


def _as_known_before(old: Rows | None, items: Items) -> Sequence[RowId]:
    """A person replaced the whole result of the map above. Rows that they left as they were stay themselves."""
    by_content: dict[int, list[RowId]] = defaultdict(list)
    for id, entry in old.every_entry().items() if old else ():
        by_content[entry.basis].insert(0, id)
    known = [twins.pop() if (twins := by_content.get(content_of(item))) else None for item in items.each]
    taken = set(known)
    return [
        old_id or (digest_text(id)[:16] if id in taken else id) for old_id, id in zip(known, items.ids, strict=True)
    ]


def shared_digest(scope: Scope, node: Node, address: Address, digests: Digests) -> str:
    reads = scope.plan.reads[node.name]
    names = {reads[local].name for local in scope.plan.shared[node.name]}
    parts = []
    for name in sorted({*names, *scope.inputs} if node.reads_every_input else names):
        value, known = scope.read(name), digests.get((address.node, name))
        if not known or known[0] is not value:
            known = digests[address.node, name] = value, _digest(scope, name, value)
        parts.append(known[1])
    return digest_text(" ".join(parts))


def _digest(scope: Scope, name: str, value: Any) -> str:
    try:
        return digest(None if value is SKIPPED else value)
    except Unstorable:  # Such as a connection. It is the same for as long as nothing made it again.
        writer = scope.writer_of(name)
        return str(writer[1].result.started if writer else id(value))
