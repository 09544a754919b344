"""Where something ran, and what came of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, StrEnum
from typing import Any, NamedTuple, Protocol

from agentnb.values.keys import RowId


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
TOLERATED = "it failed: "
"""Begins the reason of a node that is skipped because `on_error` let its failure pass."""
BY_A_PERSON = ("set", "pinned")
"""The origins of a value that the node did not compute, in this run or any."""
SHORTCUT = "shortcut"
"""The origin of a row that something cheaper answered in place of the node's model, and the purpose of its calls."""


class Address(NamedTuple):
    """One execution of a node, or of one of its rows."""

    node: str
    """Its path: `triage`, or `replies.draft` inside a subgraph."""
    rows: tuple[RowId, ...] = ()
    """The identity of its row in each map around it, outermost first. `Record.positions` says where those stand."""
    passes: tuple[int, ...] = ()
    """The pass, from 1, of each loop around it, outermost first."""

    def row(self, id: RowId) -> Address:
        return tuple.__new__(Address, (self.node, (*self.rows, id), self.passes))  # Twice as quick, for every row.

    @property
    def whole(self) -> Address:
        """For a row of a map, that map."""
        return Address(self.node, self.rows[:-1], self.passes)

    def inner(self, step: str) -> str:
        """The path of a step of the graph that runs here."""
        return f"{self.node}.{step}" if self.node else step

    def contains(self, other: Address) -> bool:
        """Whether `other` is this, one of its rows, or a node inside it."""
        return (
            is_within(other.node, self.node)
            and other.rows[: len(self.rows)] == self.rows
            and other.passes[: len(self.passes)] == self.passes
        )


TOP = Address("")
"""Where the outermost graph runs."""


def is_within(path: str, container: str) -> bool:
    return not container or path == container or path.startswith(f"{container}.")


class Result(NamedTuple):
    """The outcome at one address."""

    status: NodeStatus
    value: Any = None
    reason: str = ""
    """Why it failed, was skipped or waits, or a remark such as a retry under way."""
    started: float = 0.0
    seconds: float = 0.0
    origin: str = ""
    """Where the value came from if the node did not compute it: `cached`, `pinned`, `set`, `reused` or `shortcut`."""
    details: Mapping[str, Any] | None = None
    """JSON data for the inspector: `prints`, `traceback`, `question`, `files`, `stream`, and what kinds add."""
    basis: int = 0
    """For a row, a hash of the content that it was made from. It holds for as long as that is unchanged."""

    def detail(self, name: str, default: Any = None) -> Any:
        return self.details.get(name, default) if self.details else default


PENDING = Result(NodeStatus.PENDING)


class Activity(Protocol):
    """Something that is running. It joins the record only with its result."""

    def so_far(self) -> Result: ...


class Derived(Enum):
    FROM_ROWS = "rows"
    """The value of a map that completed. It is put together from the rows, so the two cannot disagree."""


@dataclass(frozen=True)
class Lost:
    """Stands for a value that the store could not keep."""

    kind: str
