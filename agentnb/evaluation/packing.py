"""How the tokens of a row change when it shares its request with others."""

from __future__ import annotations

import json
from collections.abc import Sequence
from math import ceil
from os.path import commonprefix
from statistics import fmean
from typing import NamedTuple

from agentnb.evaluation.rehearsal import size_of
from agentnb.models.backend import ROWS_PER_CALL, Request
from agentnb.record.events import Call

_FOR_A_PACK, _FOR_A_ROW = 250, 70
"""The characters that packing adds to a request: its instructions, and each row's name in the text and the schema."""
TOKENS_FOR_A_NAME = 5
"""What it adds to each row's answer."""


class Sharing(NamedTuple):
    """The characters of a request that a pack says once, and those that it says for each row."""

    shared: float
    own: float
    schema: float = 0
    """The part of `shared` that only some servers bill."""

    @classmethod
    def of(cls, requests: Sequence[Request]) -> Sharing:
        first, *_ = every = [each["messages"] for each in requests]
        same = [turn for at, turn in enumerate(first[:-1]) if all(each[at : at + 1] == [turn] for each in every)]
        prompts = [each[-1]["content"] for each in every]
        whole, schema = fmean(map(size_of, every)), len(json.dumps(requests[0].get("response_format", "")))
        systems = {json.dumps(each[0]) for each in every if each[0]["role"] == "system"}
        if len(systems) > 1 or not all(isinstance(each, str) for each in prompts):  # Such rows go alone.
            return cls(0, whole + schema)
        before = _alike(prompts)
        after = _alike([each[before:][::-1] for each in prompts])
        shared = size_of([*same, {"role": "user", "content": ""}]) + before + after
        return cls(shared + schema, max(whole - shared, 0), schema)

    def size(self, rows: float) -> float:
        """A row's part of a request for so many."""
        if rows <= 1 or not self.shared:
            return self.shared + self.own
        return (self.shared + _FOR_A_PACK) / rows + self.own + _FOR_A_ROW


def rows_with(call: Call) -> int:
    """How many rows shared its request. A stored reply does not say, so its pack is taken to have been full."""
    return call.packed or ((call.settings or {}).get(ROWS_PER_CALL, 1) if call.cached else 1)


def requests_in(calls: Sequence[Call]) -> int:
    """A pack is one."""
    return ceil(sum(1 / rows_with(call) if call.cached else not call.rides for call in calls) - 1e-9)


def _alike(texts: list[str]) -> int:
    """The length of the start that different texts have in common."""
    return len(commonprefix(texts)) if len(set(texts)) > 1 else 0  # noqa: RUF071 (characters are what is meant)
