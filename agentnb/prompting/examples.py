"""`examples` as turns of the conversation, and `nearest`, which picks those most like a row."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from agentnb.models.backend import Message
from agentnb.models.model import Model
from agentnb.spec.context import Context
from agentnb.spec.operations import Operation
from agentnb.values.codec import digest

if TYPE_CHECKING:
    from agentnb.models.embedding import Vectors

_SECONDS = 1800


class Example(NamedTuple):
    question: Any
    answer: str
    subject: str
    """What the prompt reads of it. The prompt's own words would make all examples look alike."""


def turns(examples: Iterable[Example]) -> list[Message]:
    return [
        {"role": role, "content": content}
        for example in examples
        for role, content in (("user", example.question), ("assistant", example.answer))
    ]


async def nearest(context: Context, examples: Sequence[Example], subject: str, k: int, model: Model) -> list[Example]:
    """The `k` most like `subject`, and the likest last, where it stands next to the row. Never the row itself."""
    subjects = tuple(each.subject for each in examples)

    async def search(_: Mapping[str, Any]) -> list[int]:
        key = nearest, model.endpoint, model.name, subjects
        known = context.shared(key, lambda: asyncio.ensure_future(_embedded(context.whole, model, list(subjects))))
        own = (await _embedded(context, model, [subject]))[0]
        # Rounded, so that the last bits of another machine's arithmetic do not reorder near ties.
        order = (-(await asyncio.shield(known) @ own).round(4)).argsort(kind="stable")
        return list(islice((int(at) for at in order if _bare(subjects[at]) != _bare(subject)), k))

    if model.is_local:
        found = await search({})
    else:  # As a tool call, a server's answer is recorded and replayed, and an estimate does not pay for it.
        version = digest([model.endpoint, model.name, subjects])
        operation = Operation("examples.nearest", "", {}, search, timeout=_SECONDS, version=version, parse=dict)
        found = (
            await context.call_tool(operation, {"text": subject, "k": k, "examples": digest(subjects)[:12]})
        ).result
    return [examples[at] for at in reversed(found)]


def _bare(text: str) -> str:
    return " ".join(text.casefold().split())


async def _embedded(context: Context, model: Model, texts: list[str]) -> Vectors:
    from agentnb.models.embedding import embed

    texts = [text.strip() or "-" for text in texts]  # Servers refuse an empty text.
    return await (context.blocking(embed, model, texts) if model.is_local else context.embed(model, texts, keep=True))
