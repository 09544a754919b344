"""Running one node: for its value, or each row's, the pin, the cache, the timeout and the retries."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Awaitable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from agentnb.base.errors import NodeError
from agentnb.base.signals import Waiting
from agentnb.base.threads import in_thread
from agentnb.engine import save_to, stragglers, tag_contents
from agentnb.engine.cache import NodeCache, cached
from agentnb.engine.context import NodeContext
from agentnb.engine.for_each import Mapping
from agentnb.engine.retries import retried
from agentnb.engine.rows.flow import Feed
from agentnb.engine.state.options import NotRecorded
from agentnb.engine.state.scope import published
from agentnb.record.results import Derived, NodeStatus
from agentnb.spec.node import Node
from agentnb.spec.pins import Pins
from agentnb.spec.source import Source


def execute(context: NodeContext, source: Feed | None = None, feed: Feed | None = None) -> Awaitable[Any]:
    """What to record as the node's value. The feeds are those of `Mapping`."""
    return _Attempts(context).run(source, feed)


class _Attempts:
    """One node at one address."""

    def __init__(self, context: NodeContext) -> None:
        self._context, self._node = context, context.node
        pins = context.workflow.pins.get(self._node.name)
        self._pins = Pins(pins) if pins else None
        self._cache: NodeCache | None = None

    async def run(self, source: Feed | None, feed: Feed | None) -> Any:
        context, node = self._context, self._node
        if context.address.node in context.session.options.withheld:
            raise Waiting
        context.scope.begin(node.name)
        values = context.scope.values_for(node.name)
        if context.workflow.tags:
            values |= await tag_contents.contents(context)
        context.values = node.prepare(values)
        if isinstance(node, Source):
            context.values[str(node.for_each)] = await node.rows(context)
        if node.cache and not node.gate and node.named_model(context.workflow) is False:
            self._cache = await in_thread(NodeCache.of, context)
        value_of = self._value if self._has_more_to_do else self._directly
        if node.for_each:
            await Mapping(context, value_of, self._pins, source, feed).run()
            value = await in_thread(context.session.record.value, context.address, context.warn)
        else:
            value = await value_of(context)
        for name in node.output_mapping.values():
            published(node, name, value)
        if node.save_to and not node.saves_each_row:
            await save_to.save(context, value)
        return Derived.FROM_ROWS if node.for_each else value

    @property
    def _has_more_to_do(self) -> bool:
        """Than to run the node. Most have not, and each of their rows is spared the asking."""
        node = self._node
        return bool(self._pins or self._cache or node.retries or node.timeout or type(node).own_cache != Node.own_cache)

    def _directly(self, context: NodeContext) -> Awaitable[Any]:
        return self._own_value(context) if context.previous else self._node.run(context)

    async def _value(self, context: NodeContext) -> Any:
        if not (pin := self._pins and self._pins.find(context.values)):
            return await self._own_value(context)
        if not context.session.options.obeys_pins_of(self._node):
            with suppress(NotRecorded):  # A recording of a run that obeyed the pin has no other answer.
                return await self._own_value(context)
        context.origin = "pinned"
        return pin.value

    async def _own_value(self, context: NodeContext) -> Any:
        if context.previous and (late := await stragglers.outcome(context)):
            return late[0]
        compute = partial(self._try if self._node.retries or self._node.timeout else self._node.run, context)
        if (own := self._node.own_cache(context)) and not context.run.is_trial:
            compute = partial(cached, context, own, compute)
        if self._cache and (stored := self._cache.entry(context)):
            return await cached(context, stored, compute)
        return await compute()

    async def _try(self, context: NodeContext) -> Any:
        # Waiting gives no retry back, or a row that fails in every batch would be sent for ever.
        previous = context.previous
        used = previous.detail("retried", 0) if previous and previous.status is NodeStatus.WAITING else 0
        waits = (min(0.1 * 2**retry, 10) * random.uniform(0.5, 1) for retry in range(used, self._node.retries))
        return await retried(context, partial(self._once, context, count(used)), waits)

    async def _once(self, context: NodeContext, retries: Iterator[int]) -> Any:
        context.turns.clear()
        used = next(retries)
        try:
            async with asyncio.timeout(self._node.timeout) as limit:
                return await self._node.run(context)
        except Waiting:
            context.note(retried=used or None)
            raise
        except TimeoutError:
            if limit.expired():
                raise NodeError(f"It timed out: no result within its timeout of {self._node.timeout:g} s.") from None
            raise
