"""The rows for which a map has nothing to pass on, and the failures that a run went on after."""

from __future__ import annotations

from collections.abc import Iterator

from agentnb.engine.state.execution import Execution
from agentnb.record.record import Record
from agentnb.record.results import TOLERATED, NodeStatus
from agentnb.record.rows import Rows
from agentnb.spec.context import Failure, Origin
from agentnb.spec.plan import reachable


def origin_of(execution: Execution, source: str) -> Origin:
    """Of the value that the expression `source` names."""
    failures = list(_failures_before(execution))
    if not (rows := _rows_behind(execution, source)):
        return Origin(None, (), failures)
    plan, record = execution.session.plan, execution.record
    node = plan.find(rows.mapped.address.node)[1]
    gaps = set(rows.having(NodeStatus.FAILED, NodeStatus.SKIPPED))
    if node.gate:
        gaps |= {at for at, value in enumerate(record.row_values(rows)) if value and not node.lets_through(value)}
    maps, above = [node], rows.above
    while above:
        maps.insert(0, plan.find(above.mapped.address.node)[1])
        above = above.above
    return Origin(gaps, maps, failures)


def _rows_behind(execution: Execution, source: str) -> Rows | None:
    """For a map's name, or its path through subgraphs."""
    name, dot, inner = source.partition(".")
    scope, record = execution.scope, execution.record
    read = scope.plan.reads[execution.node.name].get(name)
    found = scope.writer_of(read.name) if read else None
    if not read or not found or scope.plan.nodes[found[0]].writes[read.name]:
        return None
    address = found[1].address
    if dot and (record.rows(address) or not (made := record.made(f"{address.node}.{inner}", address))):
        return None
    return record.rows(made[-1] if dot else address)


def _failures_before(execution: Execution) -> Iterator[Failure]:
    """In all that leads up to the node, and to the subgraphs around it."""
    plan, prefix = execution.session.plan, ""
    for name in execution.address.node.split("."):
        before = reachable([name], plan.before) - {name}
        for path, _, node in plan.walk():
            if path.partition(".")[0] in before and (count := failed_in(execution.record, prefix + path)):
                yield Failure(prefix + path, count, node.max_failed is not None)
        plan, prefix = plan.inner.get(name, plan), f"{prefix}{name}."


def failed_in(record: Record, path: str) -> int:
    """How many of a node's rows or executions have failed."""
    count = 0
    for address, result in record.latest(path).items():
        if rows := record.rows(address):
            count += rows.counts()[NodeStatus.FAILED]
        else:
            count += result.status is NodeStatus.SKIPPED and result.reason.startswith(TOLERATED)
    return count
