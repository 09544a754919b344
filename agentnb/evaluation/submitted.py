"""The requests in open batches. They are bought already, so an estimate leaves them out."""

from __future__ import annotations

from collections import Counter, defaultdict

from agentnb.engine.llm.batches import tag_of
from agentnb.engine.llm.question import key_of
from agentnb.engine.state.execution import Execution
from agentnb.engine.state.options import Caller
from agentnb.models.backend import Request
from agentnb.models.model import Model
from agentnb.store.batches import StoredBatches
from agentnb.store.database import Store
from agentnb.store.exchanges import Slot


class Submitted:
    def __init__(self, store: Store) -> None:
        self._created: dict[str, list[float]] = defaultdict(list)
        self._turns = Counter[tuple[object, str]]()
        for each in StoredBatches(store).requests().values():
            if not each.recorded and not (each.ended and each.result is None):
                for name in each.rows or [each.key]:
                    self._created[name].append(each.created)

    def claim(self, caller: Caller, model: Model, request: Request) -> bool:
        """Whether a batch has this request. Each serves one row."""
        if not self._created or not isinstance(caller, Execution):
            return False
        key = key_of(caller, model, request)
        turn = self._turns[caller.address, key]
        self._turns[caller.address, key] += 1
        found = self._created.get(tag_of(Slot.of(key, caller.address, turn))) or self._created.get(f"{key}{turn}")
        return bool(found) and (found or []).pop() >= caller.fresh_since
