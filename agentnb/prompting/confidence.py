"""`confidence`: how sure the model is of a label, from its log-probabilities or from several samples."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from agentnb.models.backend import Tokens, tokens_within
from agentnb.models.structured import members


def name_of(output: str) -> str:
    return f"{output}_confidence"


def from_tokens(tokens: Tokens, key: str, labels: Iterable[Any]) -> float | None:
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


def commonest(samples: Sequence[Mapping[str, Any]], outputs: Iterable[str]) -> tuple[int, dict[str, Any]]:
    """Which sample is most typical, and each output's commonest value with the share of the samples that gave it."""
    voted: dict[str, Any] = {}
    support = [0] * len(samples)
    for output in outputs:
        votes = [json.dumps(sample[output]) for sample in samples]
        winner, count = Counter(votes).most_common(1)[0]
        voted |= {output: json.loads(winner), name_of(output): count / len(samples)}
        support = [so_far + (vote == winner) for so_far, vote in zip(support, votes, strict=True)]
    return support.index(max(support)), voted
