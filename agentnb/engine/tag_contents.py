"""The contents of the tags that a node mentions: values, and the text of files and URLs."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from agentnb.base import threads
from agentnb.base.errors import GraphError, NodeError, brief
from agentnb.spec import tags
from agentnb.spec.context import Context
from agentnb.spec.node import Node
from agentnb.spec.workflow import Workflow
from agentnb.tables.decoding import plain_text

TAG_BYTES = 10_000_000
TAG_SECONDS = 30


async def contents(context: Context) -> dict[str, Any]:
    """What to add to a node's values, for `tags.render`."""
    found = {}
    for tag in tags.used_by(context.node, context.workflow):
        try:
            found[tag.name] = tag.value if tag.file is None else await context.blocking(_text, context, tag)
        except NodeError as error:
            raise NodeError(f"The tag #{tag.name} cannot be read from {tag.file}: {error}") from None
    return {tags.CONTENTS: found} if found else {}


def known_contents(node: Node, workflow: Workflow) -> dict[str, Any]:
    """`contents`, for a preview outside a run. A URL, or a file that cannot be read, is left out."""
    found = {}
    for tag in tags.used_by(node, workflow):
        if not tag.is_remote and (workflow.trusts(tag) or not any(tag.needs_trust(workflow))):
            with contextlib.suppress(NodeError):
                found[tag.name] = tag.value if tag.file is None else _read(workflow, tag, lambda doubt: None)
    return {tags.CONTENTS: found} if found else {}


def text_now(tag: tags.Tag, workflow: Workflow) -> str:
    """The text of a tag's file or URL, outside a run. Raises `NodeError`."""
    if tag.file and tag.is_remote:
        return _decode(threads.submit(_fetch(tag.file)).result(), tag.file, lambda doubt: None)
    return _read(workflow, tag, lambda doubt: None)


def _text(context: Context, tag: tags.Tag) -> str:
    assert tag.file is not None
    if tag.is_remote:
        # The nodes and rows of a run see one version of a URL.
        url = tag.file
        return context.shared((tags.Tag, url), lambda: _decode(threads.submit(_fetch(url)).result(), url, context.warn))
    context.depends_on(context.workflow.path(*tag.files()))
    return _read(context.workflow, tag, context.warn)


def _read(workflow: Workflow, tag: tags.Tag, tell: Callable[[str], None]) -> str:
    try:
        with workflow.path(*tag.files()).open("rb") as file:
            return _decode(file.read(TAG_BYTES + 1), str(tag.file), tell)
    except OSError as error:
        raise NodeError(f"{error.strerror}.") from None


async def _fetch(url: str) -> bytes:
    import httpx2

    data = bytearray()
    try:
        async with (
            asyncio.timeout(TAG_SECONDS),
            httpx2.AsyncClient(follow_redirects=True, timeout=None) as client,
            client.stream("GET", url) as response,
        ):
            if not response.is_success:
                raise NodeError(f"the server answered {response.status_code}. Check the address.")
            async for chunk in response.aiter_bytes():
                data += chunk
                if len(data) > TAG_BYTES:
                    break
    except TimeoutError:
        raise NodeError(f"it took longer than the limit of {TAG_SECONDS} seconds. Download it first.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise NodeError(f"{brief(error).rstrip('.')}. Check the address.") from None
    return bytes(data)


def _decode(data: bytes, name: str, tell: Callable[[str], None]) -> str:
    if len(data) > TAG_BYTES:
        raise NodeError(f"it is larger than the limit of {TAG_BYTES:,} bytes. Save it to memory and use recall.")
    try:
        return plain_text(data, name, nameable=True, tell=tell).replace("\r\n", "\n").replace("\r", "\n")
    except GraphError as error:
        raise NodeError(str(error)) from None
