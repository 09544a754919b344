"""All that a running node can see and do. The engine implements it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from agentnb.models.backend import Message, Reply
from agentnb.models.model import Model
from agentnb.record.effects import Outcome
from agentnb.record.events import Call, ToolCall
from agentnb.record.results import Address
from agentnb.spec.operations import Operation, Repeat
from agentnb.values.outputs import Outputs

if TYPE_CHECKING:
    from agentnb.models.embedding import Vectors
    from agentnb.pycode.code import Code
    from agentnb.spec.node import Node
    from agentnb.spec.plan import Plan
    from agentnb.spec.workflow import Workflow

T = TypeVar("T")


class Answer(NamedTuple):
    value: Any
    """The outputs, what `parse` gave, or else the text. `None` if the reply calls tools."""
    reply: Reply


class Unproven(ValueError):
    """From `parse`: the reply is asked for again like an invalid one, but after the last try `value` stands."""

    def __init__(self, reason: str, value: Any) -> None:
        super().__init__(reason)
        self.value = value


class Packing(NamedTuple):
    """Lets a row share its request with other rows of its map."""

    rows: int
    before: str = ""
    after: str = ""
    """Words that the prompts of all rows may begin and end with."""


class RunFacts(NamedTuple):
    """The run that a node is part of."""

    id: str
    graph: str
    home: Path | None
    """The folder of its store."""
    sample: int | None
    preview: bool
    """Side effects are shown, not made."""
    offline: bool
    """Something stands in for every model and tool, as in a replay or an estimate."""
    draw: int
    """Above 0, it is one of several that are made to be compared."""
    seed: int | None = None
    """With it, the sample is drawn at random."""

    @property
    def is_trial(self) -> bool:
        return bool(self.preview or self.offline or self.draw)


class Failure(NamedTuple):
    """One that the run went on after."""

    node: str
    rows: int
    is_allowed: bool
    """By `max_failed`."""


class Origin(NamedTuple):
    """How some rows came about."""

    gaps: Collection[int] | None
    """The positions of those that failed, were skipped or were rejected. `None` if they are not a map's."""
    maps: Sequence[Node]
    """The maps whose outputs are among their columns, in order."""
    failures: Sequence[Failure]
    """Anywhere before the node."""


class Cached(NamedTuple):
    value: Any
    files: Sequence[Path]
    """Those that it depends on."""


class Cache(Protocol):
    """Where one value is kept between runs. Both methods may block."""

    def find(self, since: float) -> Cached | None:
        """The value, unless it was kept before `since`."""

    def keep(self, value: Any) -> None: ...


class Blackboard(Protocol):
    """The values of a subgraph that has run to its end."""

    @property
    def plan(self) -> Plan: ...

    @property
    def inputs(self) -> Mapping[str, Any]: ...

    def read_all(self, names: Iterable[str]) -> dict[str, Any]: ...


class Context(Protocol):
    """One execution of a node, or of one of its rows."""

    node: Node
    address: Address
    values: dict[str, Any]
    """What the node reads, and `item`."""
    row: int | None
    """The position of its own row."""
    origin: str
    """Set it to say where the value came from, if the node did not compute it."""

    @property
    def workflow(self) -> Workflow: ...

    @property
    def trusted(self) -> bool: ...

    @property
    def run(self) -> RunFacts: ...

    @property
    def since(self) -> float:
        """What was stored before this time does not count: the user asked afresh."""

    def outputs_of(self, name: str) -> Sequence[str]:
        """The outputs that the writer of `values[name]` declares, if any."""

    def origin_of(self, source: str) -> Origin:
        """Of the rows that the expression `source` gives."""

    def render(self, source: str) -> str: ...

    def prompt(self, source: str) -> str:
        """`render`, for text that goes to a model."""

    async def blocking(self, function: Callable[..., T], /, *args: Any) -> T: ...

    async def call(self, code: Code, arguments: dict[str, Any]) -> Any:
        """Call a function of the user's: on a thread, on the loop for users' coroutines, or on the cluster."""

    def shared(self, key: Hashable, make: Callable[[], T], *, past_pauses: bool = False) -> T:
        """What `make` gave the first node or row that asked for `key`, until the run next rests."""

    # Telling.

    def note(self, **details: Any) -> None:
        """Keep JSON data with the result, for the inspector."""

    def detail(self, name: str, default: Any = None) -> Any: ...

    @property
    def whole(self) -> Context:
        """For a row, the execution of its map. Otherwise this one."""

    def warn(self, message: str) -> None: ...

    def count_effect(self, what: str, outcome: Outcome) -> None:
        """Tell of a side effect that is no tool call. `what` tells it from the others of this execution."""

    def depends_on(self, path: Path) -> None:
        """Note a file that is about to be read, so that the value is not reused once the file changes."""

    def replacing(self, file: Path) -> AbstractContextManager[None]:
        """Write a file within this, in `blocking` work. A person's version of it is then kept, with a warning."""

    # Models, tools, people and other graphs.

    @property
    def graph_model(self) -> Model | None:
        """The model of this graph, or of one around it."""

    def model_for(self, named: Model | str | None) -> Model: ...

    async def chat(
        self,
        messages: list[Message],
        *,
        model: Model | str | None = None,
        outputs: Outputs | None = None,
        tools: list[dict[str, Any]] | None = None,
        parse: Callable[[str], Any] | None = None,
        settings: Mapping[str, Any] | None = None,
        packing: Packing | None = None,
    ) -> Answer:
        """One model call: reused if stored, retried, recorded, and asked again while it is invalid.

        A reply is invalid if it does not fit `outputs`, or if `parse` raises `ValueError`. One that calls
        `tools` is returned unread. `settings` are further fields of the request.
        """

    async def embed(self, model: Model, texts: list[str], *, keep: bool = False) -> Vectors:
        """Unit vectors from a server, on the run's bill. With `keep`, later runs reuse them."""

    async def call_tools(self, wanted: Sequence[tuple[Operation, Any]], *, repeat: Repeat = False) -> list[ToolCall]:
        """Make these calls, all at once. Each is committed to the store before this returns.

        A tool's own error, wrong arguments and a rejection come back as `ToolCall.error`. A tool that hangs, breaks
        down or gives too much raises `NodeError`, once the others have ended.
        """

    async def call_tool(self, operation: Operation, arguments: Any, *, repeat: Repeat = False) -> ToolCall:
        """One call, whose error is raised. A rejection skips the node."""

    async def forget_tool_errors(self) -> None:
        """The node is failing, so its next try calls the tools that gave errors again."""

    @property
    def calls(self) -> Sequence[Call | ToolCall]:
        """Those that this execution has made."""

    def approval(self, question: str, text: str | None = None) -> dict[str, Any]:
        """The person's answer, who may edit `text`. Until there is one, this leaves the node waiting."""

    async def subgraph(self) -> Blackboard:
        """Run the node's child graph to its end."""

    async def run_plan(self, plan: Plan, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The values of a workflow that was not known before the run. Its calls count as this node's."""


current: ContextVar[Context | None] = ContextVar("context", default=None)
