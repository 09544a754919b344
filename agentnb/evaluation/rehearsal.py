"""A run on the engine that uses stored replies, and stops wherever it would have to pay or to act."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from agentnb.engine.context import Context
from agentnb.engine.items import assemble
from agentnb.engine.runner import Runner
from agentnb.engine.signals import Halted, Waiting
from agentnb.evaluation.trials import finish
from agentnb.models.backend import Message, Reply, Request
from agentnb.models.model import Model
from agentnb.spec.node import Node
from agentnb.spec.plan import Plan, reachable
from agentnb.spec.record import SETTLED, Address, NodeStatus, Put, Result


class Unpaid(NamedTuple):
    model: Model
    size: int


def size_of(messages: list[Message]) -> int:
    """A measure of a request's length, to which its input tokens are taken to be proportional."""
    return sum(len(json.dumps(message, ensure_ascii=False)) for message in messages)


class Tally:
    """Stands in for models and tools, and notes each request that no stored reply answers."""

    reuses = True

    def __init__(self, enough: int | None = None) -> None:
        """A node that has made `enough` requests and reused none is taken to go on so, and is not asked further."""
        self._enough = enough
        self.unpaid: dict[str, list[Unpaid]] = defaultdict(list)
        self.at_tools: Counter[str] = Counter()

    def reply(self, context: Context, model: Model, request: Request, rank: int) -> Reply:
        path = context.address.node
        if len(self.unpaid[path]) == self._enough and all(c.address.node != path for c in context.drive.record.calls):
            raise Halted
        self.unpaid[path].append(Unpaid(model, size_of(request["messages"])))
        raise Waiting

    def tool_result(self, context: Context, tool: str, arguments: dict[str, Any]) -> Any:
        self.at_tools[context.address.node] += 1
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


def rehearse(runner: Runner) -> None:
    """Take a paused run as far as it goes for free. Afterwards, what has not begun has no result."""
    plan, record, withheld = runner.plan, runner.record, runner.options.withheld
    _drive(runner, withheld)
    for name in plan.order:
        if name not in withheld and not record.get(Address(name)) and (source := _partly_done_source(runner, name)):
            _rehearse_over_finished_rows(runner, name, source)


def straight_source(plan: Plan, node: Node) -> Node | None:
    """The mapped node whose rows `node` runs over one for one, keeping its gaps."""
    read = plan.reads[node.name].get(node.for_each or "")
    writers = plan.writers.get(read.name, []) if read and node.join != "any" and not node.group_by else []
    return plan.nodes[writers[0]] if len(writers) == 1 and plan.nodes[writers[0]].for_each else None


def _drive(runner: Runner, withheld: frozenset[str]) -> None:
    record = runner.record
    with runner.holding():
        runner.options.withheld = withheld
        runner.start()
    finish(runner, quietly=True)
    for path in withheld:
        for address, result in list(record.results.get(path, {}).items()):
            if result.status is NodeStatus.WAITING and address not in record.rows:
                record.emit(Put(address, None, None))


def _partly_done_source(runner: Runner, name: str) -> str | None:
    """The map that `name` waits for, if that is all it waits for and each of its rows needs only one of that's."""
    plan, record = runner.plan, runner.record
    node, source = plan.nodes[name], straight_source(plan, plan.nodes[name])
    if not source or plan.loops_around[name] or not (rows := record.rows.get(Address(source.name))):
        return None
    inner_inputs = plan.inner[name].inputs if name in plan.inner else ()
    edge = plan.incoming[name].get(source.name)
    conditional = (edge and edge.when) or (node.when and not node.when_is_for_rows)
    if conditional or node.for_each in {*(read.name for read in node.reads_in(plan.workflow)), *inner_inputs}:
        return None
    others = all(record.status_of(other) in SETTLED for other in plan.before[name] - {source.name})
    return source.name if others and rows.counts().keys() - {NodeStatus.WAITING, NodeStatus.PENDING} else None


def _rehearse_over_finished_rows(runner: Runner, name: str, source: str) -> None:
    """With ten rows added to a table, the old rows of each later map are still found to be paid for."""
    plan, record = runner.plan, runner.record
    others = [step for step in plan.waits if step != name]
    kept = {step: dict(record.results.get(step, {})) for step in others}
    for above in reachable([source], plan.before):
        if record.status_of(above) not in SETTLED and (rows := record.rows.get(Address(above))):
            record.emit(Put(Address(above), None, Result(NodeStatus.COMPLETED, assemble(plan.nodes[above], rows))))
    withheld = runner.options.withheld
    _drive(runner, withheld | {*others})
    runner.options.withheld = withheld
    record.results.update(kept)
    if own := record.rows.get(Address(name)):
        record.emit(Put(Address(name), None, Result(NodeStatus.WAITING)))
        for row, result in enumerate(record.rows[Address(source)].results):
            if not result or result.status in (NodeStatus.WAITING, NodeStatus.PENDING):
                own.results[row] = None
