"""`recall=k`: the passages that a prompt needs, added to it."""

from __future__ import annotations

from typing import Any

from agentnb.memory.collection import memory_in
from agentnb.memory.index import Index, existing_index
from agentnb.memory.passages import passages_of
from agentnb.memory.save import keep, unstored
from agentnb.spec.context import Context
from agentnb.spec.operations import Operation
from agentnb.store.database import default_home
from agentnb.templates import file_marks
from agentnb.values.codec import digest

_SECONDS = 1800
"""For one recall. The first may have to download the embedding model."""


async def with_recalled(context: Context, prompt: str, k: int, name: str) -> str:
    """`prompt`, after the `k` passages of the memory `name` that are nearest to it."""
    passages = await recall(context, prompt, k, name)
    return f"{quoted(passages)}\n\n{prompt}" if passages else prompt


def quoted(passages: list[str]) -> str:
    return "\n\n".join(["Passages from memory:", *(f"[{n}] {text}" for n, text in enumerate(passages, 1))])


async def recall(context: Context, query: str, k: int, name: str, within: tuple[str, Any] | None = None) -> list[str]:
    """The best passages, which are also noted for the inspector. `within` limits them to a node's value."""
    memory, query = memory_in(context.workflow, name), file_marks.named(query)
    among = await context.blocking(passages_of, within[1]) if within else None

    def search() -> list[dict[str, Any]]:
        if within and among:  # A value that was set, pinned or forgotten is not there yet.
            keep(context, name, among, within[0])
        return [passage._asdict() for passage in memory._search(_indexes(context), query, k, among)]

    def version() -> str:
        return digest(among if within else [index.version(name) for index in _indexes(context)])

    # As a tool call, it is recorded, replayed and estimated like any other look at the world.
    operation = Operation(
        "memory.recall",
        "",
        {},
        lambda arguments: context.blocking(search),
        timeout=_SECONDS,
        version=await context.blocking(version),
    )
    arguments = {"memory": name, "query": query, "k": k} | ({"within": within[0]} if within else {})
    found = (await context.call_tool(operation, arguments)).result
    if not found and not within:
        context.warn(
            f"Node {context.address.node!r} recalled nothing: the memory {name!r} is empty. "
            f"Fill it with save_to='memory:{name}', or with Memory({name!r}).add(text)."
        )
    noted = context.detail("recalled", [])
    context.note(recalled=[*noted, *(passage for passage in found if passage not in noted)])
    return [passage["text"] for passage in found]


def _indexes(context: Context) -> list[Index]:
    stored = existing_index(context.run.home or default_home())
    return [index for index in (stored, unstored(context)) if index]
