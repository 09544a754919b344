"""Reusing a node's value from an earlier run: from the store, or from where its kind keeps it."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

from agentnb.base.files import files_unchanged
from agentnb.base.threads import in_thread
from agentnb.engine.context import NodeContext
from agentnb.engine.state import outside
from agentnb.pycode.fingerprints import Reader, Unreadable
from agentnb.record.record import Record
from agentnb.record.results import Address, NodeStatus, Result
from agentnb.spec.context import Cache, Cached
from agentnb.spec.node import ITEM
from agentnb.spec.plan import Plan
from agentnb.store.memos import Memos
from agentnb.values.codec import Unstorable, digest
from agentnb.values.types import SKIPPED


async def cached(context: NodeContext, cache: Cache, compute: Callable[[], Awaitable[Any]]) -> Any:
    if found := await in_thread(cache.find, context.since):
        context.origin = "cached"
        for file in found.files:
            context.depends_on(file)
        return found.value
    value = await compute()
    try:
        await in_thread(cache.keep, value)
    except Unstorable as error:
        _not_cached(context, f"it gives a {error}, which cannot be stored")
    return value


class NodeCache:
    """What `cache=True` uses, for one node at one address. Values are kept row by row, under all that made them."""

    def __init__(self, context: NodeContext) -> None:
        node, plan, options = context.node, context.scope.plan, context.session.options
        self._context, self._inner = context, plan.inner.get(node.name)
        self._inside = [(holder, each) for _, holder, each in self._inner.walk()] if self._inner else []
        self._nodes = [(plan, node), *self._inside]
        self._memos = Memos(context.session.store, "value")
        self._age = min(each.cache_seconds for _, each in self._nodes)
        acts = any(each.has_effects(holder.workflow) for holder, each in self._nodes)
        is_preview = options.preview and (acts or any(each.save_to for _, each in self._inside))
        self._keeps = not options.stand_in and not is_preview
        self._parts = self._key_parts()
        self._key = digest(self._parts)
        # The parts of the last key are stored only to tell what has changed since.
        self._name = digest(["last key", context.record.graph, context.address.node])
        last = self._memos.find(self._name)
        self._changes = [why for why, part in self._parts.items() if last and last.value.get(why) != part]
        self._is_noted = bool(last and not self._changes) or bool(context.address.rows)

    @classmethod
    def of(cls, context: NodeContext) -> NodeCache | None:
        try:
            return cls(context)
        except Unreadable as error:
            _not_cached(context, str(error))
            return None

    def entry(self, context: NodeContext) -> Cache | None:
        """For the node, or one of its rows."""
        try:
            return _Entry(self, context, digest([self._key, _content(ITEM, context.values.get(ITEM))]))
        except Unreadable as error:
            _not_cached(context, str(error))
            return None

    def find(self, key: str, since: float) -> Cached | None:
        if not (memo := self._memos.find(key, since)):
            why = self._changes[0] if self._changes and not since else None
        elif memo.created < time.time() - self._age:
            why = "its value was too old"
        elif not files_unchanged(memo.value["files"]):
            why = outside.FILE_CHANGED
        else:
            return Cached(memo.value["value"], list(map(Path, memo.value["files"])))
        if why:
            self._context.note(not_reused=why)
        return None

    def keep(self, key: str, context: NodeContext, value: Any) -> None:
        if not self._keeps:
            return
        files = dict(context.detail("files", {}))
        for result in _results_inside(self._inner, context.record, context.address) if self._inner else ():
            if result.status is NodeStatus.FAILED or result.origin == "set":
                return  # Running it again would give something else.
            files |= result.detail("files", {})
        kept: dict[str, Any] = {key: {"value": value, "files": files}}
        if not self._is_noted:
            kept[self._name], self._is_noted = self._parts, True
        context.session.store.commit(self._memos.putting(kept))

    def _key_parts(self) -> dict[str, str]:
        """All but the row, each under what to say when it differs from last time. Raises `Unreadable`."""
        context, reader = self._context, Reader(thorough=True)
        node, workflow, options = context.node, context.workflow, context.session.options
        own = {read.name for read in node.reads_in(workflow)} | set(node.input_mapping.values())
        # The table that is mapped over counts row by row.
        read = {name: value for name, value in context.values.items() if name != node.for_each or name in own}
        prefix, signatures = context.address.node + ".", context.record.signatures if self._inner else {}
        inner = sorted(
            [step.removeprefix(prefix), each] for step, each in signatures.items() if step.startswith(prefix)
        )
        # A sample takes its rows from the outermost maps, which may be inside.
        is_outermost = not node.for_each and not context.address.rows
        is_sampled = is_outermost and any(each.takes_a_sample for _, each in self._inside)
        asks = options.draw and any(each.may_call_a_model(holder.workflow) for holder, each in self._nodes)
        return {
            outside.EDITED: digest([node.signature(workflow), inner, str(workflow.path(""))]),
            outside.CHANGED: digest([outside.of_node(holder, each, options, reader) for holder, each in self._nodes]),
            outside.OTHER_ROWS: digest([options.sample, options.seed] if is_sampled else None),
            "it is drawn afresh": digest(options.draw if asks else 0),
            "what it reads has changed": digest({name: _content(name, value) for name, value in read.items()}),
        }


class _Entry:
    def __init__(self, cache: NodeCache, context: NodeContext, key: str) -> None:
        self._cache, self._context, self._key = cache, context, key

    def find(self, since: float) -> Cached | None:
        return self._cache.find(self._key, since)

    def keep(self, value: Any) -> None:
        self._cache.keep(self._key, self._context, value)


def _results_inside(plan: Plan, record: Record, within: Address) -> Iterator[Result]:
    """Of every node and row of the graph that ran at `within`."""
    for name in plan.nodes:
        for address in record.made(within.inner(name), within):
            rows = record.rows(address)
            for place, result in [(address, record.get(address)), *(record.each_row(rows) if rows else ())]:
                if result:
                    yield result
                    if name in plan.inner:
                        yield from _results_inside(plan.inner[name], record, place)


def _content(name: str, value: Any) -> str:
    try:
        return digest(None if value is SKIPPED else value)
    except Unstorable:
        return Reader(thorough=True).of(value, name).digest


def _not_cached(context: NodeContext, why: str) -> None:
    context.warn(f"Node {context.node.name!r} is not cached: {why}.")
    context.whole.note(not_reused=why)
