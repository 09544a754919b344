"""`confidence`: how sure the model is of a label, from its log-probabilities or from several samples."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from agentnb.base.errors import FatalError
from agentnb.base.threads import all_of
from agentnb.models.backend import Tokens, tokens_within
from agentnb.models.faults import WITHOUT_LOGPROBS
from agentnb.models.model import Model
from agentnb.models.structured import members
from agentnb.prompting.answering import Checks, Reading
from agentnb.spec.context import Answer
from agentnb.values.outputs import Outputs

Ask = Callable[..., Awaitable[Answer]]
"""Takes `settings`. The answer's value is a `Reading`."""


def name_of(output: str) -> str:
    return f"{output}_confidence"


async def by_logprobs(ask: Ask, model: Model, outputs: Outputs, columns: Mapping[str, str]) -> Reading:
    """`columns` names the confidence of each output."""
    (value, evidence), reply = await ask(settings={"logprobs": True})
    if not (tokens := reply.logprobs):
        raise FatalError(f"{model.label} did not say how sure it is. {WITHOUT_LOGPROBS}")
    sure = {column: _probability(tokens, outputs.keys[name], outputs.labels(name)) for name, column in columns.items()}
    return Reading(value | sure, evidence)


def _probability(tokens: Tokens, key: str, labels: Iterable[Any]) -> float | None:
    """The probability of the tokens that spell the value under `key`."""
    text = "".join(token for token, _ in tokens)
    if not (found := members(text, [key]).get(key)):
        return None
    start, end = found.start, found.end
    if isinstance(found.value, str):
        # The closing quote is a choice only where a longer label begins with this one.
        is_stem = any(str(label).startswith(found.value) and label != found.value for label in labels)
        start, end = start + 1, end - (not is_stem)
    return round(min(math.exp(sum(logprob for _, logprob in tokens_within(tokens, start, end))), 1.0), 6)


async def by_samples(ask: Ask, model: Model, count: int, columns: Mapping[str, str], checks: Checks) -> Reading:
    """Each label is its commonest. The other outputs are those of the sample that agrees with most of these.

    Where that mixture would fail a check, the sample is taken whole.
    """
    # The embedded model is greedy unless it is told otherwise.
    settings = {"temperature": 1.0} if model.is_local and model.temperature is None else {}
    samples: list[Reading] = [each.value for each in await all_of(ask(settings=settings) for _ in range(count))]
    votes = {name: [each.value[name] for each in samples] for name in columns}
    voted = {name: max(given, key=given.count) for name, given in votes.items()}
    best = max(samples, key=lambda each: sum(each.value[name] == voted[name] for name in voted))
    value = best.value | voted if checks.are_met(best.value | voted) else best.value
    sure = {column: votes[name].count(value[name]) / count for name, column in columns.items()}
    if best.evidence is None:
        return Reading(value | sure)
    evidence = best.evidence
    for name in (name for name in columns if best.value[name] != value[name]):
        quoted = samples[votes[name].index(value[name])].evidence or []
        evidence = [each for each in evidence if each["field"] != name] + [e for e in quoted if e["field"] == name]
    return Reading(value | sure, evidence)
