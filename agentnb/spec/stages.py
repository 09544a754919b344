"""A map whose node decides which rows are run, and when. The engine implements it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from agentnb.models.model import Model
from agentnb.spec.context import Context

Work = Callable[[Context], Awaitable[Any]]


class Note(NamedTuple):
    value: Any
    created: float


class Stages(Protocol):
    """All the rows of one map, by position. Those that the node leaves open are then run as usual.

    Like any work, this begins again at each resume. Whatever runs rows raises if they wait or the run halts.
    """

    context: Context
    """Of the map."""

    @property
    def by_batch(self) -> bool:
        """Whether each stage may take a day."""

    def rows(self) -> Iterator[Context]:
        """Those that are the node's to answer: not pinned, set or skipped. Iterate in `blocking` work."""

    def row(self, position: int) -> Context:
        """What a row reads, without running it."""

    async def run(self, positions: Sequence[int]) -> list[Any]:
        """Run those that are open, and give each value: `None` unless the node's own model gave it."""

    async def give(self, values: Mapping[int, Any], origin: str) -> None:
        """Complete those that are open with these values, which did not come from running them."""

    async def aside(self, positions: Sequence[int], work: Work, model: Model, purpose: str) -> list[Any]:
        """What `work` gives for each row with another model, or `None` where it fails. The rows stay open."""

    async def paid_for(self, positions: Sequence[int]) -> list[bool]:
        """Whether stored replies of the node's own model would answer each row."""

    def check(self) -> None:
        """Raise if the rows that have failed so far fail the node."""

    def tell(self, doing: str) -> None:
        """Show what takes the time between two stages. Raises if the run is halting."""

    async def recall(self, keys: Sequence[str]) -> list[Note | None]:
        """What `keep` was given, in any run, for this node with this model and the same values beside its rows."""

    async def keep(self, notes: Mapping[str, Any]) -> None:
        """All of them, or none."""


Staging = Callable[[Stages], Awaitable[None]]
