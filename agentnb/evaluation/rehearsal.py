"""A run on the engine that uses stored replies, and stops wherever it would have to pay or to act."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from agentnb.base.progress_line import chore
from agentnb.base.signals import Halted, Waiting
from agentnb.engine.controller import Controller
from agentnb.engine.state.options import Caller
from agentnb.evaluation.submitted import Submitted
from agentnb.evaluation.trials import finish
from agentnb.models.attachments import usual_tokens
from agentnb.models.backend import Message, Reply, Request
from agentnb.models.model import Model
from agentnb.record.events import Put
from agentnb.record.results import PENDING, Address, NodeStatus
from agentnb.spec.node import Node
from agentnb.spec.plan import Plan

_CHARACTERS_A_TOKEN = 4
_REQUESTS_KEPT = 50


class Unpaid(NamedTuple):
    model: Model
    size: int


def size_of(messages: Sequence[Message]) -> int:
    """A measure of a request's length, to which its input tokens are taken to be proportional."""
    written = sum(len(json.dumps(message, ensure_ascii=False)) for message in messages)
    return written + _CHARACTERS_A_TOKEN * usual_tokens(messages)


class Tally:
    """Stands in for models and tools, and notes each request that no stored reply answers."""

    reuses = True

    def __init__(self, enough: int | None = None, submitted: Submitted | None = None) -> None:
        """A node that has made `enough` requests and reused none is taken to go on so, and is not asked further."""
        self._enough, self._batches = enough, submitted
        self.submitted: dict[str, list[Model]] = defaultdict(list)
        """The models of the requests that an open batch holds."""
        self.first: dict[str, list[Request]] = defaultdict(list)
        """A few of the unpaid requests, whole."""
        self.unpaid: dict[str, list[Unpaid]] = defaultdict(list)
        self.at_tools: Counter[str] = Counter()

    def reply(self, caller: Caller, model: Model, request: Request, by_default: bool) -> Reply:
        path = caller.address.node
        if self._batches and self._batches.claim(caller, model, request):
            self.submitted[path].append(model)
            raise Waiting
        if len(self.first[path]) < _REQUESTS_KEPT:
            self.first[path].append(request)
        if len(self.unpaid[path]) == self._enough and not caller.record.totals(path).cached:
            raise Halted
        self.unpaid[path].append(Unpaid(model, size_of(request["messages"])))
        raise Waiting

    def tool_result(self, caller: Caller, tool: str, arguments: dict[str, Any]) -> Any:
        self.at_tools[caller.address.node] += 1
        raise Waiting


def needed_by(plan: Plan, wanted: set[str], prefix: str = "") -> set[str]:
    """The paths of the nodes that must run before those in `wanted` have, themselves included."""
    own = {path.removeprefix(prefix).partition(".")[0] for path in wanted if path.startswith(prefix)}
    names = plan.needed_for(own) & plan.nodes.keys()
    found = {prefix + name for name in names}
    for name in names & plan.inner.keys():
        inner, inside = plan.inner[name], f"{prefix}{name}."
        whole = plan.loops_around[name] or not names.isdisjoint(plan.after[name])
        found |= {path for path, _, _ in inner.walk(inside)} if whole else needed_by(inner, wanted, inside)
    return found


def wait_counting(controller: Controller) -> None:
    """Reading files and choosing examples can take minutes."""
    with chore("estimating") as tell:
        while not controller.wait(0.25):
            rows = (controller.record.rows(Address(name)) for name in controller.plan.nodes)
            tell(f"{sum(len(each) - each.counts()[NodeStatus.PENDING] for each in rows if each):,} rows looked at")


def rehearse(controller: Controller, wait: Callable[[Controller], object]) -> None:
    """Take a paused run as far as it goes for free. Afterwards, what has not begun has no result."""
    with controller.holding():
        controller.start()
    finish(controller, wait=wait)
    record = controller.record
    for path in controller.options.withheld:
        for address, result in record.latest(path).items():
            if result.status is NodeStatus.WAITING:
                record.emit(Put(address, PENDING if record.rows(address) else None))


def straight_source(plan: Plan, node: Node) -> Node | None:
    """The mapped node whose rows `node` runs over one for one, keeping its gaps."""
    read = plan.reads[node.name].get(node.for_each or "")
    writers = plan.writers.get(read.name, []) if read and node.join != "any" and not node.group_by else []
    return plan.nodes[writers[0]] if len(writers) == 1 and plan.nodes[writers[0]].for_each else None
