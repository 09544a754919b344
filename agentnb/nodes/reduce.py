"""One answer from more than fits in a prompt."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from functools import partial
from math import ceil
from operator import is_not
from statistics import fmean
from typing import Any, Self, TypeVar

from pydantic import Field, PositiveInt, model_validator

from agentnb.agents.agent import Agent
from agentnb.agents.nodes import AnsweringNode
from agentnb.base.errors import NodeError
from agentnb.base.signals import Halted, Skipped, Waiting
from agentnb.engine.attaching import excerpt_of
from agentnb.models.backend import Message
from agentnb.models.model import Model
from agentnb.spec import tags
from agentnb.spec.context import Context
from agentnb.spec.node import ITEM, ExpressionText, Read, TemplateText
from agentnb.spec.plan import Plan
from agentnb.spec.workflow import Workflow
from agentnb.templates.jinja import expression, template
from agentnb.templates.portions import Portions, Texts
from agentnb.values.excerpts import Excerpt, files_in, with_excerpts
from agentnb.values.files import File
from agentnb.values.keys import drawn, ids_by_content
from agentnb.values.sources import list_from, table_from
from agentnb.values.types import is_table, rows_of, table_of

T = TypeVar("T")
ITEMS = "items"
_AT_ONCE = 16
_SHORTENINGS = 3
"""How often the model may be asked in vain for shorter answers."""
_PROGRESS = 3 / 4
_USUAL_FAN = 8
"""How many partial answers are taken to fit one prompt, until some have come."""
_MERGE = (
    "{task}\n\nThe material for this task was too long, so it was done in parts. The answers for the parts follow, "
    "in order. Merge them into one answer for the whole.\n\n{answers}"
)
_BRIEFLY = "Answer in at most {words:,} words. Keep what matters most."


class Reduce(AnsweringNode):
    """Asks `prompt` about as many items as fit, again and again, and then about the answers, until one is left.

    Gives its text or, with `outputs`, a dict. With `group_by`, it gives a table with a row for each group.
    """

    kind = "reduce"
    main = "prompt"
    has_prompt = True
    gives_text = True

    over: ExpressionText = Field(description="A list, a table, a text or a File, of any length.")
    prompt: TemplateText = Field(description="The user message, as a template that reads `items`.")
    size: PositiveInt = Field(description="The most characters that `items` may add to a prompt.")
    combine: TemplateText | None = Field(default=None, description="The prompt for partial answers, as `items`.")

    def model_post_init(self, context: Any, /) -> None:
        # Groups are the rows of a map. Since the user did not set this field, no copy or export holds it.
        if self.group_by and not self.for_each:
            vars(self)["for_each"] = self.over

    @model_validator(mode="after")
    def _check_prompts(self) -> Self:
        for option in ("prompt", "combine"):
            if (source := getattr(self, option)) is not None and ITEMS not in template(source).names:
                raise ValueError(f"{option} does not read `items`, so the model would see none. Add {{{{ items }}}}")
        return self

    @property
    def _source(self) -> str:
        return f"{ITEM}.rows" if self.group_by and self.for_each == self.over else self.over

    def reads(self) -> Iterable[Read]:
        in_prompts = (name for source in (self.prompt, self.combine or "") for name in template(source).names)
        return map(Read, [*expression(self._source).names, *(name for name in in_prompts if name != ITEMS)])

    def agents_named(self) -> Sequence[Agent | str]:
        return ()

    def tagged_texts(self, workflow: Workflow) -> Iterable[str]:
        return [self.prompt, self.combine or ""]

    def named_model(self, workflow: Workflow) -> Model | None:
        return self.model

    def can_be_rehearsed(self, workflow: Workflow) -> bool:
        return True

    def may_skip(self, workflow: Workflow) -> bool:
        return True

    def is_newer(self, fields: dict[str, Any]) -> bool:
        return True

    @property
    def takes_a_sample(self) -> bool:
        return True

    def doubts(self, plan: Plan) -> Iterator[str]:
        if ITEM not in expression(self._source).names:
            yield from super().doubts(plan)

    def preview(self, workflow: Workflow, values: dict[str, Any]) -> list[Message] | None:
        portions, items = self._items(values, lambda phrase: None)
        unread = with_excerpts(items, {file: Excerpt(file, file.path) for file in files_in(items)})
        first = next(portions.of(unread), None)
        return None if first is None else self._messages(portions.prompt(first))

    async def run(self, context: Context) -> Any:
        def warn(phrase: str) -> None:
            context.warn(f"Node {context.address.node!r} {phrase}")

        sample = None if context.address.rows else context.run.sample
        portions, items = await context.blocking(self._items, context.values, warn, sample, context.run.seed)
        items = await _with_files_read(context, portions, items)  # The prompts' marks last only as long as these.
        if not (first := await _listed(context, map(portions.prompt, portions.of(items)))):
            raise Skipped(f"there is nothing in {self._source!r} to reduce")
        if len(first) == 1:
            return (await self._ask(context, first, None))[0]
        merging = await context.blocking(self._merging, context.values, warn)
        answers = await self._ask(context, first, merging)
        while len(answers) > 1:
            level = await self._mergeable(context, answers, merging)
            # An answer that is left over goes up as it is.
            prompts = (merging.prompt(each) for each in level if len(each) > 1)
            merged = iter(await self._ask(context, await _listed(context, prompts), merging, len(level)))
            answers = [next(merged) if len(each) > 1 else each[0] for each in level]
        return answers[0]

    # Prompts.

    def _items(
        self, values: dict[str, Any], warn: Callable[[str], None], sample: int | None = None, seed: int | None = None
    ) -> tuple[Portions, list[Any]]:
        given, render = expression(self._source).evaluate(values), partial(_render, self.prompt, values, warn)
        items: list[Any]
        if isinstance(given, File):
            return Portions(render, Texts, self.size), [given]
        if isinstance(given, str | None):
            portions, items = Portions(render, Texts, self.size), [given] if given and given.strip() else []
            return portions, _sampled(portions.pieces(given), sample, seed) if items and sample else items
        if is_table(given):
            table = table_from(given, self._source)
            portions, items = Portions(render, partial(table_of, columns=[*table]), self.size), rows_of(table)
        else:
            portions, items = Portions(render, list, self.size), list_from(given, self._source)
        items = _sampled(items, sample, seed)
        if gaps := len(items) - len(whole := portions.without_gaps(items)):
            warn(f"left out {gaps:,} of {len(items):,} items, which are missing or lack a cell that its prompt prints.")
        items = list(map(portions.without_repeats, whole))
        if any(map(is_not, items, whole)):
            warn("sends only the paths of the files whose `text` it prints. To attach them, print `file` alone.")
        return portions, items

    def _merging(self, values: dict[str, Any], warn: Callable[[str], None]) -> Portions:
        """How partial answers are put to the model. It is made before any is paid for."""
        render, names = partial(_render, self.combine or self.prompt, values, warn), self.output_names
        hold = partial(table_of, columns=names) if names else Texts
        if self.combine or _prints_answers(render, hold, names):
            return Portions(render, hold, self.size)
        given = expression(self._source).evaluate(values)
        try:
            task = render(table_from(given.head(0), self._source) if is_table(given) else Texts())
        except NodeError:
            raise NodeError(
                "The items need several calls, and the prompt cannot read their answers in place of them. "
                "Give combine=, a prompt that merges {{ items }}."
            ) from None
        show = partial(_render, "{{ items }}", {}, warn)
        return Portions(lambda items: _MERGE.format(task=task.strip(), answers=show(items)), hold, self.size)

    def _messages(self, prompt: str, briefly: str = "") -> list[Message]:
        system = "\n\n".join(filter(None, [briefly, self.shape.instruction if self.shape else ""]))
        return [*([{"role": "system", "content": system}] if system else []), {"role": "user", "content": prompt}]

    # Calls.

    async def _mergeable(self, context: Context, answers: list[Any], merging: Portions) -> list[list[Any]]:
        """The answers in portions, which are fewer by a quarter at least, so that the tree ends soon."""
        if (length := await context.blocking(merging.length, answers)) <= self.size:
            return [answers]
        each_in_parts, attempt = [[answer] for answer in answers], 1
        while attempt <= _SHORTENINGS:
            each_in_parts = await self._shortened(context, each_in_parts, merging, attempt)
            parts = [part for each in each_in_parts for part in each]
            if len(portions := await _listed(context, merging.of(parts))) <= len(answers) * _PROGRESS:
                return portions
            before, length = length, await context.blocking(merging.length, parts)
            attempt += length >= before * _PROGRESS
        raise NodeError(
            f"Its partial answers are too long to merge within size={self.size:,}, and the model does not shorten "
            "them when asked. Raise size, or give combine=, a prompt that asks for less. "
            "A new combine= keeps the answers that were paid for."
        )

    async def _shortened(
        self, context: Context, answers: list[list[Any]], merging: Portions, attempt: int
    ) -> list[list[Any]]:
        """Asks again for each that takes over half of `size`. One that fits no prompt comes back in several parts."""

        def too_long() -> dict[int, list[str]]:
            long = (at for at, parts in enumerate(answers) if merging.length(parts) > half)
            return {at: list(map(merging.prompt, merging.of(answers[at]))) for at in long}

        def shortest(at: int) -> list[Any]:
            return min(answers[at], [next(replies) for _ in prompts[at]], key=merging.length)

        between = merging.length(answers[0][:1] * 2) - 2 * merging.length(answers[0][:1])
        half = (self.size - max(between, 0)) // 2
        prompts, briefly = await context.blocking(too_long), _BRIEFLY.format(words=max(half // (8 * attempt), 1))
        asked = [prompt for each in prompts.values() for prompt in each]
        replies = iter(await self._ask(context, asked, merging, len(answers), briefly))
        return await _listed(context, (shortest(at) if at in prompts else each for at, each in enumerate(answers)))

    async def _ask(
        self, context: Context, prompts: list[str], merging: Portions | None, width: int = 0, briefly: str = ""
    ) -> list[Any]:
        """One level of the tree, which leaves `width` answers if that is more than its own."""
        model, answers = context.model_for(self.model), dict[int, Any]()
        most = self.concurrency or model.concurrency or (1 if model.is_local else _AT_ONCE)
        room = context.shared((Reduce, context.address.node), partial(asyncio.Semaphore, most))  # For all groups.

        async def ask(at: int) -> None:
            async with room:
                messages = self._messages(prompts[at], briefly)
                answers[at] = (await context.chat(messages, model=self.model, outputs=self.shape)).value

        try:
            await _side_by_side(ask, len(prompts), most)
        except (Waiting, Halted):
            seen = [*answers.values()][:20]
            fan = self.size / max(fmean(merging.length([each]) for each in seen), 1) if merging and seen else _USUAL_FAN
            context.note(calls_left=_calls_left(len(prompts) - len(answers), width or len(prompts), max(int(fan), 2)))
            raise
        return [answers[at] for at in range(len(prompts))]


async def _listed(context: Context, rendering: Iterable[T]) -> list[T]:
    return await context.blocking(lambda: list(rendering))


async def _side_by_side(ask: Callable[[int], Awaitable[None]], count: int, most: int) -> None:
    """A failure starts no more, and lets those under way end. Waiting holds up no other, so a batch gets them all."""
    todo, ends, waits = iter(range(count)), list[BaseException](), list[Waiting]()

    async def lane() -> None:
        while not ends and (at := next(todo, None)) is not None:
            try:
                await ask(at)
            except Waiting as waiting:
                waits.append(waiting)
            except (Exception, Halted) as end:
                ends.append(end)

    async with asyncio.TaskGroup() as lanes:
        for _ in range(min(most, count)):
            lanes.create_task(lane())
    if ends or waits:
        raise [*ends, *waits][0]


def _render(source: str, values: dict[str, Any], warn: Callable[[str], None], items: Any) -> str:
    return tags.prompt(source, values | {ITEMS: items}, warn)


def _prints_answers(render: Callable[[Any], str], hold: Callable[[list[Any]], Any], names: list[str] | None) -> bool:
    """A prompt that picks columns from its rows may find none in an answer, or only some."""
    marks = {name: f"73905{at}81" for at, name in enumerate(names or ["text"])}
    try:
        prompt = render(hold([marks if names else marks["text"]]))
    except NodeError:
        return False
    return all(mark in prompt for mark in marks.values())


async def _with_files_read(context: Context, portions: Portions, items: list[Any]) -> list[Any]:
    """So that `size` counts the files that the prompt prints, and a long one can go in pieces."""
    files = await _listed(context, (file for item in items for file in portions.files_printed(item)))
    if not files:
        return items
    excerpts: dict[File, Excerpt] = {}

    async def read(at: int) -> None:
        excerpts[files[at]] = await excerpt_of(context, files[at])

    await _side_by_side(read, len(files), _AT_ONCE)
    return await _listed(context, (with_excerpts(item, excerpts) for item in items))


def _sampled(items: list[Any], size: int | None, seed: int | None) -> list[Any]:
    if size is None or seed is None:
        return items[:size]
    return [items[at] for at in drawn(ids_by_content(items), size, seed)]


def _calls_left(unanswered: int, width: int, fan: int) -> int:
    """Those of this level, and those above that will read their answers."""
    left = unanswered
    while width > 1:
        width, unanswered = ceil(width / fan), ceil(unanswered / fan)
        left += unanswered
    return left
