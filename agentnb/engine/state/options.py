"""How one run goes, apart from its graph and its inputs."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn, Protocol

from agentnb.base.errors import FatalError
from agentnb.models.backend import Reply, Request
from agentnb.models.budget import Budget, Ledger
from agentnb.models.model import Model, as_model, default_model, named_model
from agentnb.models.providers import FORMER_DEFAULT
from agentnb.pycode.code import Code
from agentnb.record.record import Record
from agentnb.record.results import Address
from agentnb.spec.context import Context
from agentnb.spec.node import Node
from agentnb.spec.plan import Plan


class Caller(Protocol):
    """The node or row that makes a call."""

    node: Node
    address: Address
    started: float

    @property
    def record(self) -> Record: ...


class NotRecorded(FatalError):
    """A stand-in has no answer to a request."""


class StandIn(Protocol):
    """Answers in place of every model and tool, as a replay does. Its answers are never stored for reuse."""

    reuses: bool
    """Whether stored replies and results are looked up first."""

    def reply(self, caller: Caller, model: Model, request: Request, by_default: bool) -> Reply:
        """`by_default` says that nothing named the model, so that it follows the environment."""

    def tool_result(self, caller: Caller, tool: str, arguments: dict[str, Any]) -> tuple[Any, Any]:
        """The result, and the arguments that a person put in place of these, or `None`."""


class Executor(Protocol):
    """Runs users' functions in other processes."""

    async def threads(self) -> int: ...

    async def call(self, context: Context, code: Code, arguments: dict[str, Any]) -> Any: ...

    async def work_through(
        self, rows: Iterator[int], run_row: Callable[[int], Awaitable[bool]], batches: bool
    ) -> None: ...


class _EndedReplay:
    """Stands in when a stored replay is opened, so that resuming it does not turn to real models and tools."""

    reuses = False

    def reply(self, *_: Any, **__: Any) -> NoReturn:
        raise FatalError("This run was a replay, and its recording is no longer open. Run it again with replay=.")

    tool_result = reply


@dataclass
class Options:
    targets: list[str] | None = None
    sample: int | None = None
    seed: int | None = None
    """With it, a sample is drawn at random."""
    model: Model | None = None
    budget: Budget | None = None
    ledger: Ledger | None = None
    """Holds `budget` across several runs, such as those of a sweep."""
    batch: bool = False
    """Requests go through the provider's batch API."""
    trace: bool | str = False
    """Spans are sent, and with `content` the prompts and replies in them."""
    default: Model | None = field(default_factory=default_model)
    """What the environment gave, as the run began, to nodes that name no model."""
    preview: bool = False
    """Side effects are shown, not done."""
    pins: bool = True
    """Without them a run only measures its nodes, and so saves nothing."""
    stream: bool = False
    """Someone is watching, so a single call's reply is streamed."""
    draw: int = 0
    """Runs with different draws share no model reply."""
    breakpoints: set[str] = field(default_factory=set)
    cluster: Executor | None = None
    stand_in: StandIn | None = None
    remember: Callable[[Context, Any], Awaitable[None]] | None = None
    """What `save_to="memory"` does."""
    withheld: frozenset[str] = frozenset()
    """The paths of the nodes that an estimate leaves waiting instead of running them."""

    @property
    def is_rehearsal(self) -> bool:
        """Whether the run only finds out what is paid for already, and leaves no trace."""
        return self.stand_in is not None and self.stand_in.reuses

    def obeys_pins_of(self, node: Node) -> bool:
        """The answer at a gate is a person's in any case."""
        return self.pins or node.gate

    def model_for(self, plan: Plan, named: Model | str | None) -> Model:
        return self.chosen_model(plan, named) or named_model("local")

    def chosen_model(self, plan: Plan, named: Model | str | None) -> Model | None:
        return self.model or as_model(named) or plan.model or default_model(self.default)

    @property
    def unnamed_model(self) -> Model:
        return default_model(self.default) or named_model("local")

    def model_of(self, plan: Plan, node: Node) -> Model | None:
        """The model that `node` calls, if it is of a kind that calls one."""
        named = node.named_model(plan.workflow)
        return None if named is False else self.model_for(plan, named)

    def dump(self) -> dict[str, Any]:
        """What a later process needs to resume."""
        parts = {"model": self.model and self.model.dump(), "budget": self.budget and self.budget.dump()}
        parts |= {"default": self.default and self.default.dump()}
        plain = {
            name: getattr(self, name) for name in ("targets", "sample", "seed", "preview", "pins", "batch", "trace")
        }
        return plain | parts | {"stand_in": self.stand_in is not None}

    @classmethod
    def load(cls, data: dict[str, Any]) -> Options:
        model, budget = data.get("model"), data.get("budget")
        parts: dict[str, Any] = {"model": model and Model(**model), "budget": budget and Budget(**budget)}
        # A run from before this was noted began with the default of its day.
        default = data.get("default", {"name": FORMER_DEFAULT} if os.environ.get("OPENAI_API_KEY") else None)
        parts["default"] = default and Model(**default)
        parts["stand_in"] = _EndedReplay() if data.get("stand_in") else None
        return cls(**data | parts)
