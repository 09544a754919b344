"""Which rows the model is asked, stage by stage, and which the shortcut then takes.

Rows are numbered here by lot, so the first few are a random sample. Every choice follows from the lots and from the
model's answers alone, so going through it again asks nothing new.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import NamedTuple, Protocol

import numpy as np

from agentnb.shortcuts import proof
from agentnb.shortcuts.learner import Answer, Guesses, risks
from agentnb.shortcuts.proof import Floats
from agentnb.shortcuts.sizes import allowance, is_worth

MOST_EXAMPLES = 5000
POOL = 20_000
"""Of a larger table, so many rows are enough to choose examples from, and to forecast."""
_WORST_RISK = 1 / 3
"""Guesses that are wrong more often are not worth having, even where the promise has room for them."""
_MOST_UNANSWERED = 0.2
_LEAST_ROUND = 50
_LEARNING_GAIN = 0.5
"""A row that is learnt from settles about this many other doubtful ones."""

TOO_FEW = "there are too few rows for an audit to prove this agreement and still save much"
UNSURE = "the shortcut could not tell the model's answers well enough"
UNANSWERED = "the node's own model left too many rows unanswered for an audit to prove anything"


class Stage(NamedTuple):
    rows: list[int]
    """To ask the model."""
    rate: float | None = None
    """In the last stage, the share of the other rows that is audited."""


class Table(Protocol):
    """The rows, their model, and what guesses in its place."""

    async def ask(self, rows: Sequence[int]) -> Sequence[Answer | None]:
        """`None` where the model itself gave no answer."""

    async def guess(self, known: Mapping[int, Answer], rows: Sequence[int]) -> Guesses:
        """For a row that is `known`, the guess is made without its answer."""

    async def remembered(self, number: int, plan: Callable[[], Awaitable[Stage]]) -> Stage:
        """What `plan` gave for this stage before, if it has run."""


@dataclass
class Verdict:
    taken: dict[int, tuple[Answer, float]] = field(default_factory=dict)
    """The shortcut's rows, each with its guess and the chance that the model would agree."""
    audited: Collection[int] = ()
    checked: dict[int, tuple[Answer, Answer | None]] = field(default_factory=dict)
    """The guess and the model's answer, for the audited rows that were sure enough to be taken."""
    bound: int = 0
    """At most so many of the taken rows differ from the model."""
    why_not: str = ""


def _after_learning(chances: Floats, rows: int, more: int) -> Floats:
    """The risks to expect in a pool that stands for `rows`, once the model has answered `more` of its least sure."""
    gone, settled = round(more * len(chances) / rows), round(more * _LEARNING_GAIN)
    return np.append(np.zeros(settled), chances[: len(chances) - gone - settled])


class Rounds:
    """`lots` has a number from 0 to 1 for each row, which only the audit uses.

    `rounds` limits the stages after the first, for a batch. With 0 the guesser does not learn.
    """

    def __init__(self, table: Table, lots: Floats, agreement: float, first: int, rounds: int | None) -> None:
        self._table, self._lots, self._agreement, self._first, self._rounds = table, lots, agreement, first, rounds
        self._asked: set[int] = set()
        self._known: dict[int, Answer] = {}
        self._unanswered = 0

    async def decide(self) -> Verdict:
        stage = await self._table.remembered(0, self._begin)
        self._first = len(stage.rows)
        for number in count(1):
            self._asked.update(stage.rows)
            audit = [row for row in self._open() if self._lots[row] < stage.rate] if stage.rate else []
            answers = dict(zip(rows := stage.rows + audit, await self._table.ask(rows), strict=True))
            self._unanswered += (unanswered := list(answers.values()).count(None))
            if unanswered > _MOST_UNANSWERED * len(answers):
                return Verdict(why_not=UNANSWERED)
            # The audit's answers are never learnt from. They are first looked at when all else is fixed.
            self._known |= {row: answer for row in stage.rows if (answer := answers[row]) is not None}
            if stage.rate is not None:
                break
            stage = await self._table.remembered(number, partial(self._plan, number))
        if not stage.rate:
            return Verdict(why_not=UNSURE)
        return await self._conclude({row: answers[row] for row in audit}, stage.rate)

    async def _begin(self) -> Stage:
        return Stage(list(range(self._first)))

    def _open(self) -> list[int]:
        return [row for row in range(len(self._lots)) if row not in self._asked]

    @property
    def _allowed(self) -> int:
        """A row that failed, or that a fallback answered, is not known to agree."""
        return max(allowance(len(self._lots), self._agreement) - self._unanswered, 0)

    async def _ranked(self, rows: list[int]) -> tuple[list[int], list[Answer | None], Floats]:
        """`rows` with their guesses and risks, the surest first."""
        checked = [row for row in range(self._first) if row in self._known]
        answers, sureness = await self._table.guess(self._known, checked + rows)
        wrong = [guess != self._known[row] for row, guess in zip(checked, answers, strict=False)]
        answers, seen, sureness = answers[len(checked) :], sureness[: len(checked)], sureness[len(checked) :]
        chances = np.where([each is None for each in answers], 1.0, risks(sureness, seen, wrong))
        order = np.lexsort((-sureness, chances == 1))
        return [rows[at] for at in order], [answers[at] for at in order], chances[order]

    async def _plan(self, number: int) -> Stage:
        left = self._open()
        if not is_worth(len(left), len(self._lots)):
            return Stage([], 0.0)
        rows, _, chances = await self._ranked(left[:POOL])
        room = 0 if self._rounds == 0 else min(MOST_EXAMPLES - len(self._known), len(rows) // 2)
        plans = {
            more: proof.forecast(_after_learning(chances, len(left), more), len(left) - more, self._allowed)
            for more in (0, *(room >> halvings for halvings in range(7) if room >= _LEAST_ROUND << halvings))
        }
        more = max(plans, key=lambda more: plans[more].taken)
        if not more or (self._rounds is not None and number >= self._rounds):
            return Stage(rows[len(rows) - more :], plans[more].rate)
        # In small steps, since each changes which rows are in doubt.
        return Stage(rows[-min(max(more // 2, _LEAST_ROUND), max(len(self._known) // 2, 2 * _LEAST_ROUND)) :])

    async def _conclude(self, audit: dict[int, Answer | None], rate: float) -> Verdict:
        rows, guesses, chances = await self._ranked(self._open())
        # The threshold. The audit can only move it towards the surest.
        sure = int((np.cumsum(chances) <= _WORST_RISK * np.arange(1, len(rows) + 1)).sum())
        guessed = {row: guess for row, guess in zip(rows[:sure], guesses, strict=False) if guess is not None}
        agreed = {row: answer is not None and guessed.get(row) == answer for row, answer in audit.items()}
        proven = proof.prove(list(guessed), agreed, rate, self._allowed)
        verdict = Verdict(audited=audit.keys(), bound=proven.bound)
        for (row, guess), chance in zip(list(guessed.items())[: proven.rows], chances, strict=False):
            if row in audit:
                verdict.checked[row] = guess, audit[row]
            else:
                verdict.taken[row] = guess, round(1 - float(chance), 4)
        if is_worth(len(verdict.taken), len(self._lots)) and proven.found <= _WORST_RISK * len(verdict.checked):
            return verdict
        return Verdict(audited=audit.keys(), why_not=UNSURE)
