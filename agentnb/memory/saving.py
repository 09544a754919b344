"""`save_to="memory"`."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

from agentnb.engine.context import Context
from agentnb.memory.collection import DEFAULT, memory_in
from agentnb.memory.index import Index, open_index
from agentnb.memory.passages import passages_of
from agentnb.spec.record import Record
from agentnb.spec.templates import template

unstored: WeakKeyDictionary[Record, Index] = WeakKeyDictionary()
"""What a run saved with `store=False`, or from a file without trust. It lasts as long as the run."""


async def remember(context: Context, value: Any, name: str | None = None) -> None:
    """Add the node's value to the memory `name`, by default the one that its `save_to` names."""
    if context.drive.options.stand_in:  # A replay has its recalls on file, and reaches no model.
        return
    name = name or template(context.node.saved_in or DEFAULT).render(context.values)
    texts = await context.blocking(passages_of, value)
    new = await context.blocking(keep, context, name, texts, context.address.node)
    context.note(saved=f"the memory {name!r}: {len(texts):,} passages, {new:,} of them new")


def keep(context: Context, name: str, texts: list[str], node: str) -> int:
    store = context.drive.store
    record = context.drive.record
    if store.home and context.trusted:
        index = open_index(store.home)
    else:
        index = unstored.get(record) or unstored.setdefault(record, Index(None))
    return memory_in(context.workflow, name)._add(index, texts, f"{record.graph}/{node}")
