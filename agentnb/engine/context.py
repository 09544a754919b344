"""What a node can see and do while it runs."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from agentnb.engine import approvals
from agentnb.engine.calls import Answer
from agentnb.engine.frame import Frame, with_defaults
from agentnb.engine.signals import Halted
from agentnb.engine.threads import in_thread
from agentnb.models.backend import Message
from agentnb.models.model import Model
from agentnb.spec import tags
from agentnb.spec.errors import NodeError
from agentnb.spec.node import Container, Node
from agentnb.spec.outputs import Outputs
from agentnb.spec.record import Address, NodeStatus, Result
from agentnb.spec.workflow import Workflow

if TYPE_CHECKING:
    from agentnb.engine.drive import Drive

T = TypeVar("T")
current: ContextVar[Context | None] = ContextVar("context", default=None)


class Context:
    """One execution of `node`, or of one of its rows. `values` holds what it reads, and `item`."""

    __slots__ = ("address", "drive", "frame", "node", "result", "row", "tool_errors", "turns", "values")

    def __init__(
        self,
        drive: Drive,
        frame: Frame,
        node: Node,
        address: Address,
        values: dict[str, Any],
        result: Result,
        row: int | None = None,
    ) -> None:
        self.drive, self.frame, self.node, self.address = drive, frame, node, address
        self.values, self.result, self.row = values, result, row
        self.turns: dict[str, int] = {}
        """How often this try has made each request."""
        self.tool_errors: tuple[str, ...] = ()
        """The stored tool calls that ended in an error."""

    @property
    def workflow(self) -> Workflow:
        return self.frame.plan.workflow

    @property
    def trusted(self) -> bool:
        return self.workflow.trusts(self.node)

    def render(self, source: str) -> str:
        return tags.render(source, self.values)

    def note(self, **details: Any) -> None:
        """Keep JSON data with the result, for the inspector."""
        self.result.note(**details)

    def warn(self, message: str) -> None:
        self.drive.record.warn(message)

    def depends_on(self, path: Path) -> None:
        """Note a file that is about to be read, so that the value is not reused once the file changes."""
        self.note(files=self.result.detail("files", {}) | {str(path): file_stamp(path)})

    def checkpoint(self) -> None:
        """Call before spending. Leaves the node pending if the run is stopping or pausing."""
        abandoned = self.drive.stopped or self.frame.abandoned or self.result.status is not NodeStatus.RUNNING
        if abandoned or (self.drive.paused and self.node.restartable):
            raise Halted

    @property
    def since(self) -> float:
        """Stored replies and results from before this time do not count: the user asked afresh."""
        return max(self.rerun_at, self.drive.record.afresh.get("", 0))

    @property
    def rerun_at(self) -> float:
        """When the user last asked to rerun this, or something around it."""
        afresh = self.drive.record.afresh
        if not afresh:
            return 0
        parts, rows = self.address.node.split("."), self.address.rows
        paths = [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
        places = [afresh_key(path, rows[:count]) for path in paths for count in range(len(rows) + 1)]
        return max(afresh.get(place, 0) for place in places)

    async def blocking(self, function: Callable[..., T], /, *args: Any) -> T:
        return await in_thread(function, *args)

    async def chat(
        self,
        messages: list[Message],
        *,
        model: Model | str | None = None,
        outputs: Outputs | None = None,
        tools: list[dict[str, Any]] | None = None,
        parse: Callable[[str], Any] | None = None,
    ) -> Answer:
        """One model call: reused if stored, retried, recorded, and asked again while it is invalid.

        A reply is invalid if it does not fit `outputs`, or if `parse` raises `ValueError`. One that calls
        `tools` is returned unread.
        """
        chosen = self.drive.options.model_for(self.frame.plan, model)
        payer = self.drive.host or self
        return await payer.drive.calls.chat(payer, chosen, messages, outputs, tools, parse)

    def approval(self, question: str) -> dict[str, Any]:
        """The person's answer. Until there is one, this leaves the node waiting."""
        return approvals.answer_to(self, question)

    async def subgraph(self) -> Frame:
        """Run the node's child graph to its end, and return its blackboard."""
        assert isinstance(self.node, Container)
        frame = child_frame(self.frame, self.node, self.values, self.address)
        await self.drive.run_inner(frame)
        return frame


def child_frame(parent: Frame, node: Container, values: dict[str, Any], within: Address) -> Frame:
    plan = parent.plan.inner[node.name]
    given = node.child_inputs(values)
    variables = plan.workflow.variables
    wanted = {read.name for read in plan.open_inputs()} | {*node.supplies(), *node.input_mapping.values()}
    inputs = with_defaults(plan, {name: value for name, value in given.items() if name in wanted or plan.open_readers})
    for name in inputs.keys() & variables.keys():
        if reason := variables[name].mismatch(inputs[name]):
            raise NodeError(f"The variable {name!r} does not fit its schema: {reason}.")
    return Frame(plan, inputs, within)


def afresh_key(node: str, rows: tuple[int, ...] = ()) -> str:
    return node + "".join(f"#{row}" for row in rows)


def file_stamp(path: Path | str) -> list[int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_mtime_ns, status.st_size]


def files_unchanged(stamps: dict[str, list[int] | None]) -> bool:
    return all(file_stamp(path) == stamp for path, stamp in stamps.items())
