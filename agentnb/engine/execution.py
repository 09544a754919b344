"""Running one node: for its value, or each row's, the pin, the cache, the timeout and the retries."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Awaitable
from typing import Any

from agentnb.engine import saving, tagging
from agentnb.engine.capture import describe
from agentnb.engine.context import Context, files_unchanged
from agentnb.engine.frame import published
from agentnb.engine.mapping import Mapping
from agentnb.engine.signals import Waiting
from agentnb.engine.threads import in_thread
from agentnb.spec.codec import Unstorable, digest
from agentnb.spec.errors import FatalError, NodeError, StoreError
from agentnb.spec.node import ITEM
from agentnb.spec.pins import Pins
from agentnb.spec.values import SKIPPED


def execute(context: Context) -> Awaitable[Any]:
    return _Execution(context).run()


class _Execution:
    """One node at one address."""

    def __init__(self, context: Context) -> None:
        self._context, self._node = context, context.node
        pins = context.workflow.pins.get(self._node.name)
        self._pins = Pins(pins) if pins else None
        self._memo_key: str | None = None

    async def run(self) -> Any:
        context, node = self._context, self._node
        if context.address.node in context.drive.options.withheld:
            raise Waiting
        context.frame.begin(node.name)
        values = context.frame.values_for(node.name)
        if context.workflow.tags:
            values |= await tagging.contents(context)
        context.values = node.prepare(values)
        if node.cache and node.named_model(context.workflow) is False:
            self._memo_key = await in_thread(self._shared_key)
        value = await (Mapping(context, self._value).run() if node.for_each else self._value(context))
        for name in node.output_mapping.values():
            published(node, name, value)
        if node.save_to and not node.saves_each_row:
            await saving.save(context, value)
        return value

    async def _value(self, context: Context) -> Any:
        if self._pins and (pin := self._pins.find(context.values)):
            context.result.origin = "pinned"
            return pin.value
        return await (self._remembered(context) if self._memo_key else self._try(context))

    async def _try(self, context: Context) -> Any:
        node = self._node
        for retry in range(node.retries):
            try:
                return await self._once(context)
            except (FatalError, StoreError):
                raise
            except Exception as error:
                context.note(retries=[*context.result.detail("retries", ()), reason := describe(error)[0]])
                await context.drive.wait_to_retry(context, min(0.1 * 2**retry, 10) * random.uniform(0.5, 1), reason)
                context.turns.clear()
        return await (self._once(context) if node.timeout else node.run(context))

    async def _once(self, context: Context) -> Any:
        try:
            async with asyncio.timeout(self._node.timeout) as limit:
                return await self._node.run(context)
        except TimeoutError:
            if limit.expired():
                raise NodeError(f"It timed out: no result within its timeout of {self._node.timeout:g} s.") from None
            raise

    def _shared_key(self) -> str | None:
        """What `cache=True` keys on, apart from the row."""
        context, node = self._context, self._node
        own = {read.name for read in node.reads_in(context.workflow)} | set(node.input_mapping.values())
        # The table that is mapped over counts row by row.
        shared = {name: value for name, value in context.values.items() if name != node.for_each or name in own}
        inner = sorted(
            each for step, each in context.drive.signatures.items() if step.startswith(context.address.node + ".")
        )
        workflow = context.workflow
        parts = [node.signature(workflow), node.outside_values(workflow), inner, str(workflow.path(""))]
        return self._digest([parts, {name: None if value is SKIPPED else value for name, value in shared.items()}])

    def _digest(self, value: Any) -> str | None:
        try:
            return digest(value)
        except Unstorable as error:
            self._context.warn(f"Node {self._node.name!r} is not cached: it reads a {error}, which cannot be compared.")
            return None

    async def _remembered(self, context: Context) -> Any:
        node, drive = self._node, context.drive
        if not (key := self._digest([self._memo_key, context.values.get(ITEM)])):
            return await self._try(context)
        memo = await in_thread(drive.memos.find, "value", key, max(context.since, time.time() - node.cache_seconds))
        if memo and files_unchanged(memo.value["files"]):
            context.result.origin = "cached"
            context.note(files=memo.value["files"])
            return memo.value["value"]
        value = await self._try(context)
        if not drive.options.stand_in and not (drive.options.preview and node.has_effects(context.workflow)):
            try:
                await in_thread(
                    drive.memos.put, "value", key, {"value": value, "files": context.result.detail("files", {})}
                )
            except Unstorable as error:
                context.warn(f"Node {node.name!r} is not cached: it gives a {error}, which cannot be stored.")
        return value
