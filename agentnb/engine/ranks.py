"""Numbers a node's identical requests, so that each stays a sample of its own and is found again."""

from __future__ import annotations

from agentnb.spec.record import SETTLED, Address, Record


class Ranks:
    def __init__(self, record: Record) -> None:
        self._given: dict[tuple[Address, str, int], int] = {}
        self._taken: set[tuple[str, str, int]] = set()
        self._lowest: dict[tuple[str, str], int] = {}
        for call in record.calls:
            result = record.at(call.address)
            if call.key and result and result.status in SETTLED and call.started >= result.started - 0.001:
                self._give(call.address, call.key, call.turn, call.rank)

    def of(self, address: Address, key: str, turn: int, preferred: int | None) -> int:
        """The rank of the `turn`th such request at `address`: `preferred` if free, else the lowest free."""
        if (rank := self._given.get((address, key, turn))) is not None:
            return rank
        if preferred is None or (address.node, key, preferred) in self._taken:
            preferred = self._lowest.get((address.node, key), 0)
            while (address.node, key, preferred) in self._taken:
                preferred += 1
            if preferred:
                self._lowest[address.node, key] = preferred
        return self._give(address, key, turn, preferred)

    def _give(self, address: Address, key: str, turn: int, rank: int) -> int:
        self._given[address, key, turn] = rank
        self._taken.add((address.node, key, rank))
        return rank
