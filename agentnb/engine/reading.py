"""Reading a document within a run: once for each content, since what was read is kept in the store."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from agentnb.base.errors import FatalError, NodeError
from agentnb.documents import ocr, processes, readers
from agentnb.documents.pages import BREAK, Outline, Page
from agentnb.pycode.code import Code
from agentnb.spec.context import Context
from agentnb.spec.node import ITEM
from agentnb.store.database import open_store
from agentnb.store.memos import Memos
from agentnb.values.codec import digest
from agentnb.values.files import File, content_in

_STRIDE = 8
"""The row of page 1 also reads pages 9, 17 and so on. Neighbours then run at once, and no file is sent much oftener."""

Do = Callable[[processes.Job], Awaitable[Any]]


class Reading:
    def __init__(self, context: Context, do: Do) -> None:
        self._context, self._do = context, do
        self.is_reused = True
        """Whether the store had all that was asked for."""

    @classmethod
    def here(cls, context: Context) -> Reading:
        return cls(context, partial(context.blocking, processes.do))

    @classmethod
    def anywhere(cls, context: Context) -> Reading:
        """On the run's cluster, if it has one and the node is portable."""
        code = context.shared(processes.do, partial(Code, processes.do))
        return cls(context, lambda job: context.call(code, {ITEM: job}))

    async def outline(self, file: File) -> Outline:
        return Outline(*await self._kept(readers.outline, file))

    async def text(self, file: File) -> str:
        """Of its page, or else of all, parted by form feeds."""
        if file.page:
            return await self._text_of(file, file.page, await self._page(file, file.page))
        pages = await self._kept(readers.pages, file, 1, 1)
        texts = [await self._text_of(file, number, Page(*page)) for number, page in enumerate(pages, 1)]
        return BREAK.join(texts) if any(texts) else ""

    async def _page(self, file: File, number: int) -> Page:
        first = (number - 1) % _STRIDE + 1
        stripes: dict[object, _Stripe] = self._context.shared(Reading, lambda: defaultdict(_Stripe))
        stripe = stripes[file.path, content_in(file).digest, first]
        async with stripe.lock:
            if number not in stripe.unclaimed:
                pages = await self._kept(readers.pages, file, first, _STRIDE)
                stripe.unclaimed = {first + _STRIDE * at: Page(*page) for at, page in enumerate(pages)}
                stripe.is_reused = self.is_reused
            self.is_reused = stripe.is_reused
            if number not in stripe.unclaimed:
                raise NodeError(f"{file.path} has no page {number}.")
            return stripe.unclaimed.pop(number)

    async def _text_of(self, file: File, number: int, page: Page) -> str:
        context, text = self._context, page.text
        if page.doubt:
            context.warn(f"{file.path}: {page.doubt}")
        if page.is_scan and ocr.is_installed():
            text = await self._kept(readers.recognised, file, number) or text
        if page.is_scan and not (text and ocr.is_installed()):
            where = file.path if number == 1 else f"page {number} of {file.path}"
            example = context.shared((Reading, context.address.node), lambda: where)  # One warning serves all.
            remedy = "" if ocr.is_installed() else 'For OCR, run pip install ".[ocr]" in your clone of agentnb. '
            context.warn(
                f"Node {context.address.node!r} found no text in scans or pictures, such as {example}. {remedy}"
                "A model that can see reads them if the prompt prints {{ item.file }}."
            )
        return text

    async def _kept(self, read: Callable[..., Any], file: File, *numbers: int) -> Any:
        context, suffix = self._context, readers.suffix_of(file.name)
        key = digest([readers.VERSION, read.__name__, content_in(file).digest, suffix, *numbers])
        store = context.run.home and open_store(context.run.home)
        memos = Memos(store, "value") if store and context.node.cache is not False else None
        if memos and (found := memos.find(key, context.since)):
            return found.value
        self.is_reused = False
        data = await context.blocking(file.read_bytes)
        try:
            value = await self._do(processes.Job(read, data, suffix, numbers))
        except FatalError:
            raise
        except NodeError as error:
            raise NodeError(f"{file.path} cannot be read: {error}") from None
        if store and memos:
            await store.acommit(memos.putting({key: value}))
        return value


class _Stripe:
    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.is_reused = False
        self.unclaimed: dict[int, Page] = {}
