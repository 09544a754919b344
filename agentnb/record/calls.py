"""The index of one node's calls, and sums over them in which an unknown price stays unknown."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from agentnb.record.events import EMBEDDING, Call, ToolCall
from agentnb.record.results import Address
from agentnb.values.keys import RowId


class Totals(NamedTuple):
    calls: int = 0
    """Requests that were paid for, those with invalid replies included. A pack is one."""
    cached: int = 0
    tokens: int = 0
    spent: float | None = 0.0
    saved: float | None = 0.0
    charged: tuple[float, int, int] = (0.0, 0, 0)
    """The dollars, tokens and requests that count against a budget: retries too, and usage that was never told."""

    @classmethod
    def of(cls, call: Call) -> Totals:
        if call.cached:
            return cls(cached=1, saved=call.price)
        tokens, (dollars, more) = (call.input_tokens or 0) + (call.output_tokens or 0), call.assumed or (0, 0)
        requests = 0 if call.purpose == EMBEDDING or call.rides else 1 + len(call.retries)
        return cls(
            int(not call.rides), 0, tokens, call.price, 0.0, ((call.price or 0) + dollars, tokens + more, requests)
        )

    @classmethod
    def sum(cls, parts: Iterable[Totals]) -> Totals:
        total = cls()
        for part in parts:
            total = total.plus(part)
        return total

    def plus(self, other: Totals) -> Totals:
        one, two = self.charged, other.charged
        return Totals(
            self.calls + other.calls,
            self.cached + other.cached,
            self.tokens + other.tokens,
            _plus(self.spent, other.spent),
            _plus(self.saved, other.saved),
            (one[0] + two[0], one[1] + two[1], one[2] + two[2]),
        )


def _plus(one: float | None, two: float | None) -> float | None:
    return None if one is None or two is None else one + two


class Listed(NamedTuple):
    """A call, without its texts."""

    number: int
    address: Address
    started: float
    exchange: int


class CallIndex:
    """In columns, since a map can make millions. Changed only by the recorder."""

    def __init__(self) -> None:
        self.totals = Totals()
        self.stood_in: Counter[str] = Counter()
        """By model, the replies that it gave in place of the node's own."""
        self._numbers, self._started, self._exchanges = array("I"), array("d"), array("q")
        self._maps: list[Address] = []
        self._rows: list[RowId | None] = []

    def add(self, number: int, call: Call | ToolCall) -> None:
        whole = call.address.whole
        self._maps.append(self._maps[-1] if self._maps and self._maps[-1] == whole else whole)
        self._rows.append(call.address.rows[-1] if call.address.rows else None)
        self._started.append(call.started)
        self._exchanges.append(call.exchange if type(call) is Call else 0)
        self._numbers.append(number)
        if type(call) is Call:
            self.totals = self.totals.plus(Totals.of(call))
            if not call.is_own and not call.error:
                self.stood_in[call.model] += 1

    def __len__(self) -> int:
        return len(self._numbers)

    def within(self, address: Address) -> Iterator[Listed]:
        """The calls at or inside `address`, in the order in which they ended."""
        depth = len(address.rows)
        for at in range(len(self)):
            whole, row = self._maps[at], self._rows[at]
            if depth > len(whole.rows) and row != address.rows[-1]:
                continue
            if address.contains(own := whole if row is None else whole.row(row)):
                yield Listed(self._numbers[at], own, self._started[at], self._exchanges[at])
