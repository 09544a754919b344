"""What happened in a run, as plain data, and the events by which it changes."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple


class RunStatus(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    COMPLETED = "completed"
    FAILED = "failed"
    STOPPED = "stopped"

    def __repr__(self) -> str:
        return repr(self.value)


class NodeStatus(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    SKIPPED = "skipped"
    WAITING = "waiting"

    def __repr__(self) -> str:
        return repr(self.value)


SETTLED = frozenset({NodeStatus.COMPLETED, NodeStatus.SKIPPED})
"""The statuses after which a run goes on."""


class Address(NamedTuple):
    """One execution of a node, or of one of its rows."""

    node: str
    """Its path: `triage`, or `replies.draft` inside a subgraph."""
    rows: tuple[int, ...] = ()
    """Its position in each map around it, outermost first."""
    passes: tuple[int, ...] = ()
    """The pass, from 1, of each loop around it, outermost first."""

    def row(self, position: int) -> Address:
        return Address(self.node, (*self.rows, position), self.passes)

    def contains(self, other: Address) -> bool:
        """Whether `other` is this, one of its rows, or a node inside it."""
        return (
            (other.node == self.node or other.node.startswith(f"{self.node}."))
            and other.rows[: len(self.rows)] == self.rows
            and other.passes[: len(self.passes)] == self.passes
        )


@dataclass(slots=True)
class Result:
    """The outcome at one address. It changes only while its status is running."""

    status: NodeStatus
    value: Any = None
    reason: str = ""
    """Why it failed, was skipped or waits, or a remark such as a retry under way."""
    started: float = 0.0
    seconds: float = 0.0
    origin: str = ""
    """Where the value came from if the node did not compute it: `cached`, `pinned`, `set` or `reused`."""
    details: dict[str, Any] | None = None
    """JSON data for the inspector: `prints`, `traceback`, `question`, `files`, `stream`, and what kinds add."""

    def detail(self, name: str, default: Any = None) -> Any:
        return self.details.get(name, default) if self.details else default

    def note(self, **details: Any) -> None:
        self.details = (self.details or {}) | details


@dataclass(frozen=True)
class Lost:
    """Stands for a value that the store could not keep."""

    kind: str


@dataclass(slots=True)
class Rows:
    """The rows of a mapped node: the list or table that they come from, and the result of each."""

    source: Any
    results: list[Result | None]

    def counts(self) -> Counter[NodeStatus]:
        counts = Counter([result.status for result in self.results if result])
        return counts + Counter({NodeStatus.PENDING: len(self.results) - counts.total()})

    def values(self) -> list[Any]:
        """`None` for a row that has not completed."""
        completed = NodeStatus.COMPLETED
        return [result.value if result and result.status is completed else None for result in self.results]

    def remarked(self) -> dict[int, Result]:
        """The rows that have a reason, which as a rule are few."""
        return {row: result for row, result in enumerate(self.results) if result and result.reason}

    def first(self, status: NodeStatus) -> tuple[int, Result]:
        return next((row, result) for row, result in enumerate(self.results) if result and result.status is status)


@dataclass(slots=True)
class Call:
    """One request to a model, paid for or reused."""

    address: Address
    model: str
    messages: list[dict[str, Any]]
    reply: str = ""
    tool_calls: list[dict[str, Any]] | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    price: float | None = None
    """Dollars: spent, or saved if `cached`. `None` is unknown."""
    started: float = 0.0
    seconds: float = 0.0
    cached: bool = False
    retries: list[str] | None = None
    """Why each earlier attempt at this request failed."""
    error: str = ""
    """Why there is no reply, or why it was not accepted."""
    key: str = ""
    rank: int = 0
    """With `key`, its place among the node's identical requests."""
    turn: int = 0
    """How many identical requests this same row made before."""
    settings: dict[str, Any] | None = None
    """The rest of the request, such as `temperature`, `response_format` and `tools`."""
    assumed: tuple[float, int] | None = None
    """The dollars and tokens that a budget counted for attempts whose usage the server never told."""


@dataclass(slots=True)
class ToolCall:
    address: Address
    tool: str
    arguments: dict[str, Any]
    result: Any = None
    error: str = ""
    started: float = 0.0
    seconds: float = 0.0
    origin: str = ""
    """Why the tool was not called: `reused`, `already done` or `preview`."""
    asked: dict[str, Any] | None = None
    """The arguments as they first were, if a person changed them."""


class Put(NamedTuple):
    address: Address
    row: int | None
    result: Result | None
    """`None` forgets the result: for a node, with its rows."""


class Mapped(NamedTuple):
    address: Address
    source: Any


class Changed(NamedTuple):
    fields: dict[str, Any]


Event = Put | Mapped | Changed | Call | ToolCall


@dataclass(eq=False)
class Record:
    """Changed only through `emit`. Hold `lock` to read a running one consistently."""

    id: str
    graph: str
    created: float
    status: RunStatus = RunStatus.PAUSED
    reason: str = ""
    seconds: float = 0.0
    """Time spent running, without the stretch that began at `since`."""
    since: float | None = None
    inputs: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    signatures: dict[str, str] = field(default_factory=dict)
    """By step, the definition that its results belong to."""
    outside: dict[str, str] = field(default_factory=dict)
    """By node, a digest of the notebook values that its code used."""
    afresh: dict[str, float] = field(default_factory=dict)
    """By node, or `""` for all: the time before which stored replies and values do not count."""
    answers: dict[str, Any] = field(default_factory=dict)
    results: dict[str, dict[Address, Result]] = field(default_factory=dict)
    rows: dict[Address, Rows] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    tool_calls: list[ToolCall] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    listeners: tuple[Callable[[Event], None], ...] = ()
    """Called on engine threads for every event, so each must return at once."""
    lock: threading.RLock = field(default_factory=threading.RLock)

    def emit(self, event: Event) -> None:
        if type(event) is Put:
            address, row, result = event
            if row is not None:
                self.rows[address].results[row] = result
            elif result:
                self.results.setdefault(address.node, {})[address] = result
            else:
                self.results.get(address.node, {}).pop(address, None)
                self.rows.pop(address, None)
        elif isinstance(event, Call):
            self.calls.append(event)
        elif isinstance(event, ToolCall):
            self.tool_calls.append(event)
        elif isinstance(event, Mapped):
            self.rows[event.address] = Rows(event.source, [None] * len(event.source))
        elif isinstance(event, Changed):
            for name, value in event.fields.items():
                setattr(self, name, self.answers | value if name == "answers" else value)
        for listener in self.listeners:
            listener(event)

    def change(self, **fields: Any) -> None:
        """Replace fields. `answers` are added to those already there."""
        self.emit(Changed(fields))

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.change(warnings=[*self.warnings, message])

    def get(self, address: Address) -> Result | None:
        results = self.results.get(address.node)
        return results.get(address) if results else None

    def at(self, address: Address) -> Result | None:
        """The result of a node, or of one row."""
        if address.rows and (rows := self.rows.get(address._replace(rows=address.rows[:-1]))):
            return rows.results[address.rows[-1]] if address.rows[-1] < len(rows.results) else None
        return self.get(address)

    def everything(self) -> Iterator[tuple[Address, int | None, Result]]:
        """Every result, of nodes and of their rows."""
        for results in list(self.results.values()):
            for address, result in list(results.items()):
                yield address, None, result
        for address, rows in list(self.rows.items()):
            yield from ((address, row, found) for row, found in enumerate(rows.results) if found)

    def status_of(self, node: str) -> NodeStatus:
        """A node's status in its latest pass. Inside a mapped subgraph, the one that most needs attention."""
        latest = {address.rows: result.status for address, result in sorted(self.results.get(node, {}).copy().items())}
        return min(latest.values(), key=_ATTENTION.index, default=NodeStatus.PENDING)

    def listen(self, listener: Callable[[Event], None]) -> Callable[[], None]:
        """Call `listener` for every event from now on. Returns the function that ends this."""

        def stop() -> None:
            with self.lock:
                self.listeners = tuple(each for each in self.listeners if each is not listener)

        with self.lock:
            self.listeners += (listener,)
        return stop


_ATTENTION = [NodeStatus(name) for name in ("running", "failed", "waiting", "pending", "completed", "skipped")]
