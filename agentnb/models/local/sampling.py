"""Choosing the next token: within a JSON Schema, and out of the loops that a small model falls into."""

from __future__ import annotations

from collections import Counter, defaultdict

import numpy as np
from llguidance import LLMatcher, LLTokenizer

from agentnb.base.errors import FatalError, NodeError, brief
from agentnb.models.backend import Request
from agentnb.models.local.network import Logits
from agentnb.values.schemas import Schema

_PHRASE = 4
"""A token that has followed the same this many tokens more than once is held back, further each time."""
_HOLD_BACK = 3.0


class Sampler:
    """Collects one reply's `tokens`. It is greedy unless the request has a temperature."""

    def __init__(self, vocabulary: LLTokenizer, request: Request, schema: Schema | None) -> None:
        self.tokens: list[int] = []
        self.logprobs: dict[int, float] | None = {} if request.get("logprobs") else None
        """By position, among the tokens that the schema allowed. One that it forced has none."""
        self._end = vocabulary.eos_token
        self._ended = False
        self._temperature, self._top_p = request.get("temperature") or 0, request.get("top_p") or 1
        self._random = np.random.default_rng(request.get("seed"))
        self._followers: dict[tuple[int, ...], Counter[int]] = defaultdict(Counter)
        self._matcher = None if schema is None else _matcher(vocabulary, schema)

    @property
    def finished(self) -> bool:
        return self._ended or (self._matcher is not None and self._matcher.is_stopped())

    def forced(self) -> list[int]:
        """Take the tokens that the schema leaves no choice about. The network reads them all in one step."""
        return self._take(self._matcher.compute_ff_tokens()) if self._matcher and not self.finished else []

    def choose(self, logits: Logits) -> list[int]:
        """Take the next token, and those that it forces."""
        followers = self._followers[tuple(self.tokens[-_PHRASE:])]
        for token, count in followers.items():
            logits[token] -= _HOLD_BACK * (count - 1)
        if self._matcher:
            logits[np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)[: len(logits)] == 0] = -np.inf
        token = self._draw(logits) if self._temperature else int(logits.argmax())
        followers[token] += 1
        if self.logprobs is not None:
            self.logprobs[len(self.tokens)] = float(
                logits[token] - logits.max() - np.log(np.exp(logits - logits.max()).sum())
            )
        self._ended = token == self._end
        return [] if self._ended else self._take([token]) + self.forced()

    def _draw(self, logits: Logits) -> int:
        order = np.argsort(-logits)
        weights = np.exp((logits[order] - logits.max()).astype(np.float64) / self._temperature)
        kept = weights[: np.searchsorted(weights.cumsum(), self._top_p * weights.sum()) + 1]
        return int(order[self._random.choice(len(kept), p=kept / kept.sum())])

    def _take(self, tokens: list[int]) -> list[int]:
        if self._matcher and not self._matcher.consume_tokens(tokens):
            raise NodeError(f"The embedded model could not follow the schema: {brief(self._matcher.get_error())}")
        self.tokens += tokens
        return tokens


def _matcher(vocabulary: LLTokenizer, schema: Schema) -> LLMatcher:
    # Lenient: a keyword that no grammar can express is left to the check that every reply gets.
    grammar = LLMatcher.grammar_from_json_schema(
        schema,
        overrides={
            "whitespace_flexible": False,
            "item_separator": ", ",
            "key_separator": ": ",
            "coerce_one_of": True,
            "lenient": True,
        },
    )
    matcher = LLMatcher(vocabulary, grammar, log_level=0)
    if matcher.is_error():
        raise FatalError(f"The embedded model cannot follow this schema: {brief(matcher.get_error())}")
    return matcher
