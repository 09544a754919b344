"""One execution of a node or a row while it is under way. Only its result joins the record."""

from __future__ import annotations

import asyncio
import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from agentnb.base.files import file_stamp
from agentnb.base.signals import Halted
from agentnb.engine.state.scope import Scope
from agentnb.engine.state.session import Session
from agentnb.record.effects import Outcome
from agentnb.record.events import Acted, Call, ToolCall
from agentnb.record.record import Record
from agentnb.record.results import Address, NodeStatus, Result
from agentnb.spec.node import Node
from agentnb.spec.workflow import Workflow
from agentnb.store import originals
from agentnb.templates.prompts import steady
from agentnb.values.codec import digest


class Execution:
    # Defaults, since most rows never need their own.
    reason = origin = ""
    details: dict[str, Any] | None = None
    basis = 0
    """For a row, the hash of its content."""
    row: int | None = None
    calls: tuple[Call | ToolCall, ...] = ()
    prompts: tuple[str, ...] = ()
    """The templates that it has rendered for a model."""
    tool_errors: tuple[str, ...] = ()
    """The stored tool calls that ended in an error."""
    previous: Result | None = None
    """The result that an unfinished execution left here, if it has details."""
    on_worker = False
    may_ask = True
    """Otherwise it is skipped where no stored reply answers it."""
    ended = False
    """Nobody waits for it any more. A thread still at work on it may not spend."""

    def __init__(self, session: Session, scope: Scope, node: Node, address: Address, values: dict[str, Any]) -> None:
        self.session, self.scope, self.node, self.address, self.values = session, scope, node, address, values
        self.started = time.time()
        self.turns: dict[str, int] = {}
        """How often this try has made each request."""

    @property
    def workflow(self) -> Workflow:
        return self.scope.plan.workflow

    @property
    def record(self) -> Record:
        return self.session.record

    @property
    def prompt_values(self) -> dict[str, Any]:
        """In a row of a subgraph, a number of any name may be a cell that was handed down."""
        if not self.scope.within.rows:
            return self.values
        return {name: steady(value) if type(value) is float else value for name, value in self.values.items()}

    def so_far(self) -> Result:
        return Result(NodeStatus.RUNNING, None, self.reason, self.started, 0.0, self.origin, self.details, self.basis)

    def note(self, **details: Any) -> None:
        # A new dict each time, so that no result that holds the old one changes.
        merged = (self.details or {}) | details
        self.details = {name: part for name, part in merged.items() if part is not None} or None

    def detail(self, name: str, default: Any = None) -> Any:
        return self.details.get(name, default) if self.details else default

    def warn(self, message: str) -> None:
        self.session.record.warn(message)

    def depends_on(self, path: Path) -> None:
        self.note(files=self.detail("files", {}) | {str(path): file_stamp(path)})

    def replacing(self, file: Path) -> AbstractContextManager[None]:
        def tell(copy: Path) -> None:
            what = "files" if self.address.rows else file.name  # One warning serves all the rows.
            self.warn(
                f"Node {self.address.node!r} replaced {what}, which may have held somebody's work. "
                f"What was there is kept in {copy.parent if self.address.rows else copy}."
            )

        return originals.replacing(self.session.store, file, tell)

    def take_turn(self, request: str) -> int:
        """How often this try has made `request` before."""
        turn = self.turns[request] = self.turns.get(request, -1) + 1
        return turn

    def record_call(self, call: Call | ToolCall) -> None:
        self.calls += (call,)
        self.session.record.emit(call)

    def count_effect(self, what: str, outcome: Outcome, recalled: bool = False) -> None:
        id = digest([list(self.address), what])[:16]
        self.session.record.emit(Acted(self.address, self.started, id, outcome, recalled))

    def checkpoint(self) -> None:
        """Call before spending. Leaves the node pending if the run is stopping or pausing."""
        session = self.session
        if self.ended or session.stopped or self.scope.abandoned or (session.paused and self.node.restartable):
            raise Halted

    async def wait(self, seconds: float) -> None:
        """Wait before spending. A pause ends the wait, and the node with it."""
        await (self.session.sleep if self.node.restartable else asyncio.sleep)(seconds)
        self.checkpoint()

    async def wait_to_retry(self, seconds: float, cause: str) -> None:
        self.reason = f"retrying in {seconds:.1f} s: {cause}"
        self.session.record.stir()
        try:
            await self.wait(seconds)
        finally:
            self.reason = ""

    @property
    def since(self) -> float:
        """Stored replies and results from before this time do not count: the user asked afresh."""
        return max(self.rerun_at, self.session.record.afresh.get("", 0))

    @property
    def fresh_since(self) -> float:
        """`since`, and the node's own `cache`, for what is reused unless that says otherwise."""
        node, created = self.node, self.session.record.created
        if node.cache is False:
            return max(self.since, created)
        return max(self.since, min(created, self.session.began - node.cache_seconds))

    @property
    def rerun_at(self) -> float:
        """When the user last asked to rerun this, or something around it."""
        afresh = self.session.record.afresh
        if not afresh:
            return 0
        parts, rows = self.address.node.split("."), self.address.rows
        paths = [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
        return max(afresh.get(afresh_key(path, rows[:count]), 0) for path in paths for count in range(len(rows) + 1))


def afresh_key(node: str, rows: tuple[str, ...] = ()) -> str:
    return node + "".join(f"#{row}" for row in rows)
