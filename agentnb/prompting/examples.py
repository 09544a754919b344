"""`examples` as turns of the conversation, and `nearest`, which picks those most like a row."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from agentnb.base.errors import FatalError, NodeError
from agentnb.models.backend import Message
from agentnb.models.model import Model
from agentnb.prompting.answering import Form
from agentnb.spec import tags
from agentnb.spec.context import Context
from agentnb.spec.node import ITEM
from agentnb.spec.operations import Operation
from agentnb.templates import released
from agentnb.templates.jinja import template
from agentnb.templates.prompts import steady
from agentnb.templates.wrappers import printed
from agentnb.values.codec import digest
from agentnb.values.types import Row, is_table, plain, rows_of, unpacked

if TYPE_CHECKING:
    from agentnb.models.embedding import Vectors

_ANSWER_KEYS = ("output", "answer", "reply")
_SECONDS = 1800


def records_in(given: Any) -> Any:
    return [dict(row) for row in rows_of(given)] if is_table(given) else plain(unpacked(given))


def right_answer(record: Mapping[str, Any], node: str, form: Form) -> str:
    """As the model should write it. Raises `ValueError`."""
    if form.outputs:
        answer = form.outputs.check(steady(dict(record)))
        return json.dumps(answer, ensure_ascii=False) if released.is_in_force() else form.example(answer, record)
    for key in (node, *_ANSWER_KEYS):
        if key in record:
            return str(record[key]) if released.is_in_force() else printed(steady(record[key]))
    raise ValueError(f"it needs the right reply, under {node!r} or 'output'")


class _Example(NamedTuple):
    turns: tuple[Message, Message]
    values: Mapping[str, Any]


class Examples:
    """Those of one node, for all of its rows."""

    def __init__(self, records: Sequence[Any], node: str, prompt: str, form: Form, values: Mapping[str, Any]) -> None:
        self._prompt = template(prompt)
        self._answers = form.outputs.names if form.outputs else (node, *_ANSWER_KEYS)
        self._columns = {column for record in records for column in record}
        self._each: list[_Example] = []
        for number, record in enumerate(records):
            try:
                own = {**values, ITEM: Row(record), **steady(record)}
                question, answer = tags.prompt(prompt, own), right_answer(record, node, form)
            except (ValueError, NodeError) as error:
                raise FatalError(f"Example {number} is wrong: {error}") from None
            turns = {"role": "user", "content": question}, {"role": "assistant", "content": answer}
            self._each.append(_Example(turns, own))
        self.turns = [turn for each in self._each for turn in each.turns]

    def _subject(self, values: Mapping[str, Any]) -> str:
        """What the prompt reads of a row or an example. The prompt's own words would make all of them look alike."""
        if ITEM not in self._prompt.names:
            return "\n".join(printed(values[name]) for name in self._prompt.names if name in self._columns)
        if not isinstance(item := values[ITEM], dict):
            return printed(item)
        fields = self._prompt.fields(ITEM) or [name for name in item if name not in self._answers]
        return "\n".join(printed(steady(item[name])) for name in fields if name in item and item[name] is not None)

    @cached_property
    def _subjects(self) -> list[str]:
        return [self._subject(each.values) for each in self._each]

    @cached_property
    def _digest(self) -> str:
        return digest(self._subjects)[:16]

    async def nearest(self, context: Context, k: int, model: Model) -> list[Message]:
        """The `k` most like the row, and the likest last, where it stands next to the row. Never the row itself."""
        subject, version = self._subject(context.values), f"{model.label} {self._digest}"

        async def search(_: object = None) -> list[int]:
            embedding = partial(_embedded, context.whole, model, self._subjects)
            known = await asyncio.shield(
                context.shared((Examples, version), lambda: asyncio.ensure_future(embedding()))
            )
            own = (await _embedded(context, model, [subject]))[0]
            # Rounded, so that the last bits of another machine's arithmetic do not reorder near ties.
            order = (-(known @ own).round(4)).argsort(kind="stable")
            return list(islice((int(at) for at in order if _bare(self._subjects[at]) != _bare(subject)), k))

        if model.is_local:
            found = await search()
        else:  # As a tool call, a server's answer is recorded and replayed, and an estimate does not pay for it.
            operation = Operation("examples.nearest", "", {}, search, timeout=_SECONDS, version=version, parse=dict)
            found = (await context.call_tool(operation, {"text": subject, "k": k, "examples": self._digest})).result
        return [turn for at in reversed(found) for turn in self._each[at].turns]


def _bare(text: str) -> str:
    return " ".join(text.casefold().split())


async def _embedded(context: Context, model: Model, texts: list[str]) -> Vectors:
    from agentnb.models.embedding import embed

    texts = [text.strip() or "-" for text in texts]  # Servers refuse an empty text.
    return await (context.blocking(embed, model, texts) if model.is_local else context.embed(model, texts, keep=True))
