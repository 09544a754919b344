"""The new rows of a running map as a `Table`, with a learner or a cheaper model to guess for them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from math import prod
from typing import Any

import numpy as np

from agentnb.base.signals import Waiting
from agentnb.models.embedding import Vectors, embed
from agentnb.models.model import Model, named_model
from agentnb.prompting.frame import frame
from agentnb.record.results import SHORTCUT
from agentnb.shortcuts.learner import Answer, Guesses, Learner, features
from agentnb.shortcuts.option import Labeller
from agentnb.shortcuts.rounds import MOST_EXAMPLES, POOL, Stage
from agentnb.spec.context import Context
from agentnb.spec.node import ITEM
from agentnb.spec.stages import Stages
from agentnb.templates.jinja import template

_PAGE = 500


class _Rows:
    """`positions` has the place in the map of each row, in the order of their lots."""

    def __init__(self, node: Labeller, stages: Stages, cohort: str, positions: Sequence[int]) -> None:
        self._node, self._stages, self._cohort, self._positions = node, stages, cohort, positions
        self._context = stages.context

    async def ask(self, rows: Sequence[int]) -> Sequence[Answer | None]:
        return await self._answers([self._positions[row] for row in rows])

    async def _answers(self, positions: Sequence[int]) -> list[Answer | None]:
        return [self._answer_in(value) for value in await self._stages.run(positions)]

    def _answer_in(self, value: Mapping[str, Any] | None) -> Answer | None:
        return tuple(value[name] for name in self._node.label_outputs) if value else None

    async def remembered(self, number: int, plan: Callable[[], Awaitable[Stage]]) -> Stage:
        async def listed() -> list[Any]:
            return list(await plan())

        return Stage(*await self._once(f"stage {number}", listed))

    async def _once(self, what: str, make: Callable[[], Awaitable[Any]]) -> Any:
        """So that a resume goes on as the run began, whatever another machine's arithmetic says, and at no cost."""
        if note := (await self._stages.recall([key := f"{self._cohort} {what}"]))[0]:
            return note.value
        await self._stages.keep({key: (value := await make())})
        return value


class WithLearner(_Rows):
    """`earlier` has the positions of rows that the model answered in an earlier run, to learn from as well."""

    def __init__(
        self, node: Labeller, stages: Stages, cohort: str, positions: Sequence[int], earlier: Sequence[int]
    ) -> None:
        super().__init__(node, stages, cohort, positions)
        self._earlier = earlier[:MOST_EXAMPLES]
        self._features: dict[int, Vectors] = {}
        self._learnt: tuple[list[int], Learner] | None = None

    async def ask(self, rows: Sequence[int]) -> Sequence[Answer | None]:
        """The earlier rows go along, so that any which are not stored take no stage of their own."""
        return (await self._answers([*(self._positions[row] for row in rows), *self._earlier]))[: len(rows)]

    async def guess(self, known: Mapping[int, Answer], rows: Sequence[int]) -> Guesses:
        examples, learner = await self._learn({self._positions[row]: answer for row, answer in known.items()})
        found = dict(zip(examples, zip(*learner.held_out, strict=True), strict=True))
        others = [self._positions[row] for row in rows if row not in known]
        for start in range(0, len(others), _PAGE):
            self._stages.tell(f"the shortcut is reading its rows: {start:,} of {len(others):,}")
            page = others[start : start + _PAGE]
            guesses = await self._context.blocking(learner.guess, await self._features_of(page))
            found |= zip(page, zip(*guesses, strict=True), strict=True)
        answers, sureness = map(list, zip(*(found[self._positions[row]] for row in rows), strict=True))
        if self._node.has_rules_for_each_row:
            answers = await self._context.blocking(lambda: list(map(self._if_allowed, rows, answers)))
        return Guesses(answers, np.array(sureness))

    def _if_allowed(self, row: int, answer: Answer) -> Answer | None:
        outputs = dict(zip(self._node.label_outputs, answer, strict=True))
        return answer if self._node.allows(outputs, self._stages.row(self._positions[row]).values) else None

    async def _learn(self, known: dict[int, Answer]) -> tuple[list[int], Learner]:
        earlier = zip(self._earlier, await self._answers(self._earlier), strict=True)
        known |= islice(((at, answer) for at, answer in earlier if answer), max(MOST_EXAMPLES - len(known), 0))
        if not self._learnt or self._learnt[0] != list(known):
            examples, pages = list(known), []
            for start in range(0, len(examples), _PAGE):
                self._stages.tell(f"the shortcut is learning from {len(examples):,} rows")
                pages.append(await self._features_of(examples[start : start + _PAGE]))
            self._learnt = examples, await self._context.blocking(Learner, np.vstack(pages), list(known.values()))
        return self._learnt

    async def _features_of(self, positions: Sequence[int]) -> Vectors:
        """Only those of the pool stay in memory. The other rows are read once."""
        fresh: dict[int, Vectors] = {}
        if missing := [at for at in positions if at not in self._features]:
            context, model = self._context, self._node.embeddings or named_model("local")
            texts = await context.blocking(lambda: [self._text(self._stages.row(at)) for at in missing])
            vectors = await (context.blocking(embed, model, texts) if model.is_local else context.embed(model, texts))
            fresh = dict(zip(missing, await context.blocking(features, texts, vectors), strict=True))
            if len(self._features) < POOL + 2 * MOST_EXAMPLES:
                self._features |= fresh
        return np.array([fresh[at] if at in fresh else self._features[at] for at in positions])

    @cached_property
    def _frames(self) -> dict[str, tuple[str, str]]:
        texts = self._node.tagged_texts(self._context.workflow)
        return {text: frame(text, self._context.values) for text in texts if ITEM in template(text).names}

    def _text(self, row: Context) -> str:
        """What the model is told of a row. The words around that would make all rows look alike."""
        parts = (row.prompt(text).removeprefix(one).removesuffix(two) for text, (one, two) in self._frames.items())
        return "\n".join(parts).strip() or "-"  # Servers refuse an empty text.


class WithModel(_Rows):
    _guesses: list[Any] | None = None

    async def ask(self, rows: Sequence[int]) -> Sequence[Answer | None]:
        """The cheaper model goes first, so that one which cannot answer has cost nothing."""
        try:
            self._guesses = self._guesses or await self._once("guesses", self.ask_cheaply)
        except Waiting:
            with suppress(Waiting):  # In the same stage.
                await super().ask(rows)
            raise
        return await super().ask(rows)

    async def ask_cheaply(self) -> list[Any]:
        """For each row, its answer and how sure the cheaper model is of all of it."""
        node = self._node.replace(confidence=self._node.confidence or True)
        assert isinstance(node.shortcut, Model)
        self._stages.tell(f"{node.shortcut.name} is answering for the shortcut")
        return [
            [list(self._answer_in(value) or ()), prod(value[name] or 0 for name in node.confidences.values())]
            if value
            else [[], 0]
            for value in await self._stages.aside(self._positions, node.run, node.shortcut, SHORTCUT)
        ]

    async def guess(self, known: Mapping[int, Answer], rows: Sequence[int]) -> Guesses:
        assert self._guesses is not None
        answers, chances = zip(*(self._guesses[row] for row in rows), strict=True)
        # As log-odds, since a model's probabilities crowd just under 1.
        sure = np.clip(chances, 1e-6, 1 - 1e-6)
        return Guesses([tuple(each) or None for each in answers], np.log(sure / (1 - sure)))
