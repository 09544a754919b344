"""What packing, a shortcut and batches might save of an estimate. It only tells, and changes nothing."""

from __future__ import annotations

from collections.abc import Iterator
from math import isnan
from typing import Any, NamedTuple

from agentnb.base.errors import GraphError
from agentnb.evaluation.packing import TOKENS_FOR_A_NAME, Sharing
from agentnb.evaluation.projection import Work
from agentnb.models.prices import BATCH_SHARE
from agentnb.shortcuts import sizes
from agentnb.spec.node import Node
from agentnb.spec.workflow import Workflow
from agentnb.views.wording import dollars

_LEAST_ROWS, _LEAST_SHARE = 20, 0.1
_PACKS = 5, 25
_WITHOUT_A_SAMPLE = 300, 10
"""The tokens of a long and of a short answer."""
_WITHOUT_PRICES = 1, 4


class Advice(NamedTuple):
    node: str
    lever: str
    low: float
    high: float
    """Shares of the node's cost."""
    cost: float
    how: str
    caveat: str

    def __str__(self) -> str:
        shares = dict.fromkeys(f"{share:.0%}" for share in (self.low, self.high))
        amounts = () if isnan(self.cost) else dict.fromkeys(dollars(self.cost * s) for s in (self.low, self.high))
        money = f" ({' to '.join(amounts)})" if amounts else ""
        return f"{self.node}: {self.how} might save {' to '.join(shares)}{money}. {self.caveat}"


def advice(path: str, node: Node, workflow: Workflow, work: Work, cost: float, is_batch: bool) -> Iterator[Advice]:
    model = work.model
    if not model or not work.rows >= _LEAST_ROWS or ((listed := model.prices()) and listed.is_free):
        return
    if work.packed == 1 and work.sharing and _could_have(node, workflow, rows_per_call=_PACKS[1]):
        low, high = _by_packing(work, work.sharing)
        caveat = "Rows in a pack can sway one another." if high >= _LEAST_SHARE else "Its rows have little to share."
        yield Advice(path, "rows_per_call", low, high, cost, "rows_per_call={} to {}".format(*_PACKS), caveat)
    rows, agreement = round(work.undecided if node.staging else work.rows), getattr(node, "agreement", 1)
    if high := sizes.most_taken(rows, agreement, sizes.first_rows(rows, by_batch=is_batch)) / work.rows:
        if node.staging:
            caveat = "The figure above assumes that it takes no row."
            yield Advice(path, "shortcut", 0, high * work.own_share, cost, "its shortcut", caveat)
        elif _could_have(node, workflow, shortcut="learn"):
            caveat = (
                f"That depends on how well the rows can be learnt, and up to {1 - agreement:.0%} of them may differ."
            )
            yield Advice(path, "shortcut", 0, high, cost, 'shortcut="learn"', caveat)
    # A server of the user's own, with no price, is unlikely to take batches.
    if not is_batch and model.has_batches and (listed or not model.base_url):
        share = 1 - BATCH_SHARE
        yield Advice(path, "batch", share, share, cost, "batch=True", "Each stage can take a day.")


def _could_have(node: Node, workflow: Workflow, **option: Any) -> bool:
    if not (option.keys() <= type(node).model_fields.keys() and node.for_each and node.asks_once(workflow)):
        return False
    try:
        node.replace(**option)
    except GraphError:
        return False
    return True


def _by_packing(work: Work, sharing: Sharing) -> tuple[float, float]:
    """With small packs, long answers and a schema that is free, and with the opposite."""
    per_input, per_output = (work.model and work.model.rates()) or _WITHOUT_PRICES

    def saved(rows: int, received: float, sharing: Sharing) -> float:
        sent = sharing.size(1) / 4 if isnan(work.sent) else work.sent
        packed = sent * sharing.size(rows) / sharing.size(1) * per_input + (received + TOKENS_FOR_A_NAME) * per_output
        return max(1 - packed / ((sent * per_input + received * per_output) or 1), 0)

    answers = _WITHOUT_A_SAMPLE if isnan(work.received) else [work.received] * 2
    low, high = sorted(map(saved, _PACKS, answers, [Sharing(sharing.shared - sharing.schema, sharing.own), sharing]))
    return low, high
