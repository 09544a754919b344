"""The engine's side of `agentnb.spec.context`."""

from __future__ import annotations

import inspect
import time
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from agentnb.base import threads
from agentnb.engine.attaching import with_files
from agentnb.engine.llm.calls import Calls
from agentnb.engine.llm.embeddings import embed
from agentnb.engine.llm.packs import Room, Seat
from agentnb.engine.rows.gaps import origin_of
from agentnb.engine.state import approvals
from agentnb.engine.state.execution import Execution
from agentnb.engine.state.scope import Scope, with_defaults
from agentnb.engine.state.session import RunState, Session
from agentnb.engine.tools import calls as tool_calls
from agentnb.models.backend import Message
from agentnb.models.model import Model
from agentnb.pycode.code import Code
from agentnb.record.events import MemoryLog, ToolCall
from agentnb.record.recorder import Recorder
from agentnb.record.results import Address
from agentnb.spec import tags
from agentnb.spec.context import Answer, Origin, Packing, RunFacts
from agentnb.spec.node import Container, Node
from agentnb.spec.operations import Operation, Repeat
from agentnb.spec.plan import Plan
from agentnb.values.outputs import Outputs
from agentnb.values.types import SCALARS, SKIPPED, isolate

if TYPE_CHECKING:
    from agentnb.models.embedding import Vectors

T = TypeVar("T")
RunGraph = Callable[[Session, Scope, "NodeContext | None"], Awaitable[None]]
"""Runs a graph to its end, or raises what kept it from there. Its calls count as those of the third argument."""


class NodeContext(Execution):
    _map: NodeContext | None = None
    lanes: Room | None = None
    """For a map, where its rows are running."""

    def __init__(
        self,
        session: Session,
        scope: Scope,
        node: Node,
        address: Address,
        values: dict[str, Any],
        run_graph: RunGraph,
        host: NodeContext | None,
    ) -> None:
        super().__init__(session, scope, node, address, values)
        self._run_graph, self._host = run_graph, host

    def for_row(self, position: int, id: str, values: dict[str, Any], basis: int) -> NodeContext:
        row = NodeContext(
            self.session, self.scope, self.node, self.address.row(id), values, self._run_graph, self._host
        )
        row.row, row.basis, row._map = position, basis, self
        return row

    @property
    def whole(self) -> NodeContext:
        return self._map or self

    @property
    def trusted(self) -> bool:
        return self.workflow.trusts(self.node)

    @property
    def run(self) -> RunFacts:
        return self.session.facts

    def outputs_of(self, name: str) -> Sequence[str]:
        read = self.scope.plan.reads[self.node.name].get(name)
        found = read and self.scope.writer_of(read.name)
        writer = self.scope.plan.nodes[found[0]] if found else None
        return writer.output_names or () if read and writer and not writer.writes[read.name] else ()

    def origin_of(self, source: str) -> Origin:
        return origin_of(self, source)

    def render(self, source: str) -> str:
        return tags.render(source, self.values)

    def prompt(self, source: str) -> str:
        if source not in self.prompts:
            self.prompts += (source,)
        return tags.prompt(source, self.prompt_values, lambda phrase: self.warn(f"Node {self.address.node!r} {phrase}"))

    def shared(self, key: Hashable, make: Callable[[], T], *, past_pauses: bool = False) -> T:
        return self.session.shared(key, make, past_pauses=past_pauses)

    async def blocking(self, function: Callable[..., T], /, *args: Any) -> T:
        return await threads.in_thread(function, *args)

    async def call(self, code: Code, arguments: dict[str, Any]) -> Any:
        if self.on_worker:
            return self._call(code, arguments)
        if self.node.portable and (cluster := self.session.options.cluster):
            return await cluster.call(self, code, arguments)
        if code.parameters.is_async:
            return isolate(await threads.as_guest(self.session.record.id, lambda: code.function(**arguments)))
        return await threads.in_thread(self._call, code, arguments)

    def _call(self, code: Code, arguments: dict[str, Any]) -> Any:
        value = code.function(**arguments)
        if type(value) in SCALARS:
            return value
        if inspect.iscoroutine(value):  # A plain wrapper around an async function.
            value = threads.submit(threads.as_guest(self.session.record.id, partial(_awaited, value))).result()
        return list(value) if inspect.isgenerator(value) else isolate(value)

    @property
    def graph_model(self) -> Model | None:
        return self.scope.plan.model

    def model_for(self, named: Model | str | None) -> Model:
        return self.session.options.model_for(self.scope.plan, named)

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
        payer = self._host or self
        calls = payer.session.shared(Calls, partial(Calls, payer.session))
        messages = await with_files(self, self.model_for(model), messages)
        parts = {"messages": messages} | ({"tools": tools} if tools else {}) | dict(settings or {})
        seat = Seat(packing, self.whole, self.whole.lanes if payer is self else None) if packing else None
        return await calls.chat(payer, self.model_for(model), parts, outputs, parse, seat)

    async def embed(self, model: Model, texts: list[str], *, keep: bool = False) -> Vectors:
        payer = self._host or self
        return await embed(payer, payer.session.shared(Calls, partial(Calls, payer.session)).sender, model, texts, keep)

    async def call_tools(self, wanted: Sequence[tuple[Operation, Any]], *, repeat: Repeat = False) -> list[ToolCall]:
        return await tool_calls.call_tools(self._host or self, wanted, repeat)

    async def call_tool(self, operation: Operation, arguments: Any, *, repeat: Repeat = False) -> ToolCall:
        return await tool_calls.call_tool(self._host or self, operation, arguments, repeat)

    async def forget_tool_errors(self) -> None:
        await tool_calls.forget_errors(self._host or self)

    def approval(self, question: str, text: str | None = None) -> dict[str, Any]:
        since = None if self.node.cache is False else self.fresh_since
        answer, remembered = approvals.answer_to(self, since, question=question, text=text)
        self.origin = "cached" if remembered else ""
        return answer

    async def subgraph(self) -> Scope:
        assert isinstance(self.node, Container)
        await self._run_graph(self.session, scope := self.scope.child(self.node, self.values, self.address), self._host)
        return scope

    async def run_plan(self, plan: Plan, inputs: Mapping[str, Any]) -> dict[str, Any]:
        outer = self.session
        record = Recorder(outer.record.id, outer.record.graph, time.time(), MemoryLog())
        record.change(inputs=with_defaults(plan, inputs))
        options = replace(outer.options, targets=None, breakpoints=set(), cluster=None)
        scope = Scope(plan, record, record.inputs)
        await self._run_graph(Session(RunState(plan, record, options, outer.store)), scope, self._host or self)
        return {name: None if value is SKIPPED else value for name, value in scope.read_all(plan.nodes).items()}


async def _awaited(work: Awaitable[T]) -> T:
    return await work
