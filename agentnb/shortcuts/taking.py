"""A map with a shortcut, from start to end: the rows that were decided before, and an audit of those that are new."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from agentnb.base.errors import NodeError
from agentnb.base.signals import Waiting
from agentnb.models.model import Model
from agentnb.record.results import SHORTCUT
from agentnb.shortcuts import kept, rounds
from agentnb.shortcuts.guessers import WithLearner, WithModel
from agentnb.shortcuts.kept import AUDIT, UNDECIDED, Cohort, Decision, Row
from agentnb.shortcuts.option import Labeller
from agentnb.shortcuts.rounds import Rounds, Verdict
from agentnb.shortcuts.sizes import first_rows, most_taken
from agentnb.spec.node import ITEM
from agentnb.spec.stages import Stages
from agentnb.templates.jinja import template
from agentnb.values.codec import digest_text
from agentnb.values.identity import content_of, hash_of

_PAID_FOR = "the model's own answers were stored already"
_NO_CHEAPER = "the shortcut's model is the node's own"


async def take(node: Labeller, stages: Stages) -> None:
    """Gives the shortcut's rows their values. The engine asks the model about the others."""
    context = stages.context
    rows = await context.blocking(_read, node, stages)
    cohorts = await kept.recall(stages, rows)
    await _give(node, stages, rows)
    if any(not row.decision for row in rows):
        new = await context.blocking(_NewRows, node, stages, rows)
        if context.run.offline:
            return await new.rehearse()
        cohorts[new.name] = await new.decide()
    facts = kept.facts(rows, cohorts)
    taken = sum(each["taken"] for each in facts)
    context.note(**{AUDIT: facts}, remark=f"the shortcut took {f'{taken:,}' if taken else 'none'} of the rows")
    await _give(node, stages, rows)


def _read(node: Labeller, stages: Stages) -> list[Row]:
    texts = [text for text in node.tagged_texts(stages.context.workflow) if text]
    own, fields = [text for text in texts if ITEM in template(text).names], node.fields_read(ITEM)
    common = [stages.context.prompt(text) for text in texts if text not in own]
    rows = []
    for row in stages.rows():
        item = row.values[ITEM]
        read = [item.get(name) for name in fields] if fields and isinstance(item, dict) else item
        with suppress(NodeError):  # It fails in its turn, like any row.
            request = digest_text(f"{content_of(read)} {common} {[row.prompt(text) for text in own]}")[:24]
            rows.append(Row(row.row or 0, row.address.rows[-1], request, row.since))
    return rows


async def _give(node: Labeller, stages: Stages, rows: Sequence[Row]) -> None:
    def value(guess: list[Any], confidence: float) -> dict[str, Any]:
        return dict(zip(node.label_outputs, guess, strict=True)) | dict.fromkeys(node.confidences.values(), confidence)

    taken = ((row.position, each) for row in rows if (each := row.decision))
    values = {
        at: value(each.guess, each.confidence) for at, each in taken if each.guess and each.confidence is not None
    }
    await stages.give(values, SHORTCUT)


class _NewRows:
    """One cohort. Its lots come from what the rows ask, so neither their order nor other columns change a draw."""

    def __init__(self, node: Labeller, stages: Stages, rows: list[Row]) -> None:
        self._node, self._stages, self._all = node, stages, rows
        seed, twins, tickets = hash_of(f"{node.prompt} {node.label_outputs}"), Counter[str](), {}
        for row in sorted(rows, key=lambda row: row.id):
            twins[row.request] += 1
            tickets[row.id] = f"{seed} {row.request} {twins[row.request]}"
        drawn = sorted(rows, key=lambda row: hash_of(f"order {tickets[row.id]}"))
        self._rows = [row for row in drawn if not row.decision]
        self._lots = np.array([hash_of(f"audit {tickets[row.id]}") / 2**64 for row in self._rows])
        self.name = digest_text(" ".join(tickets[row.id] for row in self._rows))[:16]
        positions = [row.position for row in self._rows]
        self._table: WithModel | WithLearner
        self._rounds: int | None
        if isinstance(node.shortcut, Model):
            self._table, self._rounds = WithModel(node, stages, self.name, positions), 0
            self._first = first_rows(len(positions))
        else:
            earlier = [row.position for row in drawn if row.decision and row.decision.confidence is None]
            self._table = WithLearner(node, stages, self.name, positions, earlier)
            self._rounds = 1 if stages.by_batch else None
            self._first = first_rows(len(positions), by_batch=stages.by_batch, examples=len(earlier))

    def _hopeless(self) -> str:
        """Why nothing is to be spent on trying."""
        context, cheaper = self._stages.context, self._node.shortcut
        own = context.model_for(self._node.named_model(context.workflow))
        if isinstance(cheaper, Model) and (cheaper.endpoint, cheaper.request()) == (own.endpoint, own.request()):
            return _NO_CHEAPER
        return "" if most_taken(len(self._rows), self._node.agreement, self._first) else rounds.TOO_FEW

    async def rehearse(self) -> None:
        """An estimate learns nothing. It counts every new row as asked, and by the cheaper model too."""
        if not self._hopeless():
            self._stages.context.note(**{UNDECIDED: len(self._rows)})
            if isinstance(self._table, WithModel):
                with suppress(Waiting):
                    await self._table.ask_cheaply()

    async def decide(self) -> Cohort:
        stages, verdict = self._stages, await self._verdict()
        found = sum(guess != answer for guess, answer in verdict.checked.values())
        cohort = Cohort(
            len(self._rows), len(verdict.taken), verdict.bound, len(verdict.checked), found, verdict.why_not
        )
        # A guess never stands in for an answer that has been paid for.
        paid = await stages.paid_for([self._rows[at].position for at in verdict.taken])
        taken = {at: each for (at, each), is_paid in zip(verdict.taken.items(), paid, strict=True) if not is_paid}
        if verdict.taken and not taken:
            cohort = cohort._replace(why_not=_PAID_FOR)
        for at, row in enumerate(self._rows):
            guess, confidence = taken.get(at) or (verdict.checked[at][0] if at in verdict.checked else None, None)
            row.decision = Decision(
                row.id, self.name, list(guess) if guess else None, confidence, at in verdict.audited
            )
        if verdict.why_not == rounds.UNANSWERED:
            stages.check()  # And nothing is kept, so that the shortcut has another try once the model is back.
        else:
            await kept.keep(stages, self._all, self.name, cohort)
        return cohort

    async def _verdict(self) -> Verdict:
        if why_not := self._hopeless():
            return Verdict(why_not=why_not)
        return await Rounds(self._table, self._lots, self._node.agreement, self._first, self._rounds).decide()
