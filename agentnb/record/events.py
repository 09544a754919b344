"""The events by which a record changes. Nothing else changes it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from agentnb.record.effects import Outcome
from agentnb.record.results import Address, Result
from agentnb.values.columns import Columns
from agentnb.values.keys import RowId


class Put(NamedTuple):
    """A node's result. `None` forgets it, and sets the node's rows aside until it is `Mapped` again."""

    address: Address
    result: Result | None


class Mapped(NamedTuple):
    """A map has its rows, all pending. Results that it had before can be `Kept`, if `shared` is as it was."""

    address: Address
    columns: Columns
    tabular: bool
    shared: str
    """A digest of what all of the rows read."""
    source: Any = None
    """The list or table."""
    ids: Sequence[RowId] = ()
    above: Address | None = None
    """In place of those two: the map whose result this one runs straight over, row for row."""
    key: tuple[str, ...] = ()
    """The columns that the identities come from."""
    numbered: bool = False
    """Whether it was recorded in store format 1, which knew these rows by their positions."""


class PutRow(NamedTuple):
    address: Address
    row: RowId
    result: Result


class Kept(NamedTuple):
    """A row's content is unchanged, so its earlier result stands."""

    address: Address
    row: RowId


class Reopened(NamedTuple):
    """A row is pending again, in this map and in those straight after it."""

    address: Address
    row: RowId
    keep: bool = True
    """Whether its results there can be `Kept`."""


class Cleared(NamedTuple):
    """No result of a map's rows can be kept."""

    address: Address


class Changed(NamedTuple):
    """New values of a record's fields. `answers` and `afresh` are merged with those there."""

    fields: Mapping[str, Any]


class Warned(NamedTuple):
    message: str


EMBEDDING, JUDGE = "embedding", "judge"


class Call(NamedTuple):
    """One request to a model, paid for or reused."""

    address: Address
    model: str
    started: float = 0.0
    seconds: float = 0.0
    input_tokens: int | None = None
    output_tokens: int | None = None
    price: float | None = None
    """Dollars: spent, or saved if `cached`. `None` is unknown."""
    cached: bool = False
    retries: Sequence[str] = ()
    """Why each earlier attempt at this request failed."""
    error: str = ""
    """Why there is no reply, or why it was not accepted."""
    assumed: tuple[float, int] | None = None
    """The dollars and tokens that a budget counted for attempts whose usage the server never told."""
    exchange: int = 0
    """Where the store keeps the fields from `messages` on, once for all the calls that use them. 0 if it does not."""
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    is_own: bool = True
    """False if another model than the node's answered: a fallback, or the default of an earlier release."""
    purpose: str = ""
    """`EMBEDDING` or `JUDGE`, for a call that is not the node's own chat."""
    packed: int = 0
    """How many rows shared the request. Its tokens, price and reply are then this row's share."""
    rides: bool = False
    """Whether the call of another of those rows counts the request."""
    messages: Sequence[dict[str, Any]] = ()
    settings: Mapping[str, Any] | None = None
    """The rest of the request, such as `temperature`, `response_format` and `tools`."""
    reply: str = ""
    tool_calls: Sequence[dict[str, Any]] | None = None
    logprobs: Sequence[Any] | None = None


class ToolCall(NamedTuple):
    address: Address
    tool: str
    arguments: dict[str, Any]
    result: Any = None
    error: str = ""
    started: float = 0.0
    seconds: float = 0.0
    origin: str = ""
    """Why the tool was not called: `reused`, `already done`, `rejected` or `preview`."""
    asked: dict[str, Any] | None = None
    """The arguments as they first were, if a person changed them."""


class Acted(NamedTuple):
    """What came of a side effect."""

    address: Address
    started: float
    """When the execution that asked for it did."""
    id: str
    """The same whenever this node or row asks for it again in the run."""
    outcome: Outcome
    recalled: bool = False
    """It was made earlier in the run, which a stop or a crash may have kept from being told."""


Event = Put | Mapped | PutRow | Kept | Reopened | Cleared | Changed | Warned | Call | ToolCall | Acted


class Log(Protocol):
    """A run's events, numbered from 1. The record keeps the numbers of rows and calls, and reads them when asked."""

    def append(self, event: Event) -> int: ...

    def read(self, numbers: Sequence[int]) -> list[Any]:
        """These events, which is quickest when the numbers rise."""

    def values(self, numbers: Sequence[int]) -> list[Any]:
        """Of the rows that these events put."""


class MemoryLog:
    """For a run that is not stored."""

    def __init__(self) -> None:
        self._events: list[Event] = []

    def append(self, event: Event) -> int:
        self._events.append(event)
        return len(self._events)

    def read(self, numbers: Sequence[int]) -> list[Any]:
        return [self._events[number - 1] for number in numbers]

    def values(self, numbers: Sequence[int]) -> list[Any]:
        return [event.result.value for event in self.read(numbers)]
