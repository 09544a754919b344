"""A run as DataFrames."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from agentnb.engine import locating
from agentnb.engine.items import assemble, beside
from agentnb.engine.locating import Position
from agentnb.spec.errors import GraphError, UnknownName, suggest
from agentnb.spec.node import ITEM, Node
from agentnb.spec.plan import Plan
from agentnb.spec.record import Address, Call, Lost, NodeStatus, Record, Result, Rows
from agentnb.spec.values import SKIPPED, as_table, column_of, is_table, isolate, table_of
from agentnb.views.totals import Totals

if TYPE_CHECKING:
    import pandas as pd


def position(numbers: tuple[int, ...]) -> Position:
    """Rows or passes as a user writes them."""
    return numbers[0] if len(numbers) == 1 else numbers or None


def value_at(node: Node, record: Record, address: Address) -> Any:
    """A node's value; for a map that has not completed, its rows so far."""
    result = record.results[address.node][address]
    if isinstance(result.value, Lost):
        raise GraphError(
            f"The value of {address.node!r} was a {result.value.kind}, which the store could not keep. "
            "Call resume() to make it again."
        )
    if result.status is not NodeStatus.COMPLETED and (rows := record.rows.get(address)):
        return assemble(node, rows)
    if result.status is NodeStatus.COMPLETED or result.status is NodeStatus.SKIPPED:
        return isolate(result.value)
    raise no_value(address.node, result)


def no_value(path: str, result: Result | None) -> UnknownName:
    if result and result.status is NodeStatus.FAILED:
        return UnknownName(f"Node {path!r} has no value: it failed. {result.reason}")
    return UnknownName(f"Node {path!r} has no value yet: it is {result.status if result else 'pending'}.")


def outputs(plan: Plan, record: Record, path: str, row: Position = None, iteration: Position = None) -> pd.DataFrame:
    node = plan.find(path)[1]
    found = locating.addresses(plan, record, path, row, iteration)
    if len(locating.as_tuple(row)) < locating.depth(plan, path)[0]:
        found = [address for address in found if record.results[path][address].status is NodeStatus.COMPLETED]
        return _stacked({address: as_table(value_at(node, record, address), node.name) for address in found})
    if not found:
        raise no_value(path, None)
    if record.results[path][found[0]].status is NodeStatus.SKIPPED:
        return table_of([], node.output_names or [node.name])
    table = as_table(value_at(node, record, found[0]), node.name)
    own = locating.own_row(record, found[0], row)
    return table if own is None else table.iloc[[own]]


def _stacked(tables: dict[Address, pd.DataFrame]) -> pd.DataFrame:
    """The tables of a node inside a mapped subgraph as one, with `_row` saying whose each is."""
    import pandas as pd

    if not tables:
        return table_of([], ["_row"])
    whole = pd.concat(tables.values(), ignore_index=True)
    owners = [position(address.rows) for address, table in tables.items() for _ in range(len(table))]
    whole.insert(0, "_row", column_of(owners), allow_duplicates=True)
    return whole


def rows(plan: Plan, record: Record, path: str, row: Position = None, iteration: Position = None) -> pd.DataFrame:
    node, maps = plan.find(path)[1], locating.depth(plan, path)[0]
    if not node.for_each and not maps:
        raise GraphError(f"Node {path!r} has no for_each, so it has no rows. Use outputs({path!r}).")
    found = locating.addresses(plan, record, path, row, iteration)
    if not node.for_each:
        results: list[Result | None] = [record.results[path][address] for address in found]
        return _rows(node, Rows(table_of([{"_row": position(each.rows)} for each in found], ["_row"]), results))
    tables = {address: _rows(node, record.rows[address]) for address in found if address in record.rows}
    if len(locating.as_tuple(row)) < maps:
        return _stacked(tables)
    if not tables:
        return _rows(node, Rows([], []))
    address, table = next(iter(tables.items()))
    own = locating.own_row(record, address, row)
    return table if own is None else table.iloc[[own]]


def _rows(node: Node, rows: Rows) -> pd.DataFrame:
    rows = Rows(rows.source, rows.results.copy())  # The run may be going on.
    pending = Result(NodeStatus.PENDING)
    results = [result or pending for result in rows.results]
    source = rows.source if is_table(rows.source) else as_table(rows.source, ITEM)
    table = beside(node, source, rows.values(), lambda message: None)
    errors: list[str | None] = [None] * len(results)
    reasons = errors.copy()
    for row, result in rows.remarked().items():
        (errors if result.status is NodeStatus.FAILED else reasons)[row] = result.reason
    columns: dict[str, list[Any]] = {
        "_status": [str(result.status) for result in results],
        "_error": errors,
        "_reason": reasons,
        "_origin": [result.origin if result.origin in ("pinned", "set") else None for result in results],
    }
    for name, cells in columns.items():
        if name in ("_status", "_error") or any(cells):
            table[name] = column_of(cells).set_axis(table.index)
    isolated: pd.DataFrame = isolate(table)
    return isolated


def inputs(
    plan: Plan, record: Record, path: str, name: str | None = None, row: Position = None, iteration: Position = None
) -> pd.DataFrame:
    holder, node = plan.find(path)
    with record.lock:
        found = locating.addresses(plan, record, path, row, iteration)
        frame, _ = locating.frame_at(plan, record, path, found[0] if found else None)
    values = frame.values_for(node.name)
    sources = {}
    for local, read in holder.reads[node.name].items():
        writer = frame.writer_of(read.name)
        given = read.name in frame.inputs
        sources[local] = writer[0] if writer else "input" if given else ", ".join(holder.writers.get(read.name, ()))
    if node.for_each and len(locating.as_tuple(row)) > len(frame.within.rows):
        values[ITEM], sources[ITEM] = locating.values_at(plan, record, path, row, iteration)[ITEM], node.for_each
    plain = {local: None if value is SKIPPED else isolate(value) for local, value in values.items()}
    if name is not None:
        if name not in plain:
            raise UnknownName(f"Node {path!r} does not read {name!r}.{suggest(name, plain)}")
        return as_table(plain[name], name)
    table = table_of(
        [{"name": local, "source": sources.get(local, "input") or "default"} for local in plain], ["name", "source"]
    )
    table["type"] = ["absent" if values[local] is SKIPPED else type(plain[local]).__name__ for local in plain]
    table["value"] = column_of([None] * len(plain))
    for index, value in enumerate(plain.values()):
        table["value"].array[index] = value
    return table


def passes(plan: Plan, record: Record, path: str) -> pd.DataFrame:
    maps = locating.depth(plan, path)[0]
    records = [
        ({"row": position(address.rows)} if maps else {})
        | {"iteration": position(address.passes) or 1, "status": result.status.value}
        | {"value": isolate(result.value), "reason": result.reason or None}
        for address, result in sorted(record.results.get(path, {}).copy().items())
    ]
    return table_of(records, [*["row"] * bool(maps), "iteration", "status", "value", "reason"])


def _place(address: Address) -> dict[str, Any]:
    return {"node": address.node, "row": position(address.rows), "iteration": position(address.passes)}


def within(plan: Plan, path: str | None, events: Iterable[Any]) -> list[Any]:
    if path is not None:
        plan.find(path)
    found = [event for event in list(events) if path is None or Address(path).contains(event.address)]
    order = {each: index for index, (each, _, _) in enumerate(plan.walk())}
    return sorted(found, key=lambda event: (order.get(event.address.node, -1), event.address))


def calls(plan: Plan, record: Record, path: str | None = None) -> pd.DataFrame:
    def describe(call: Call) -> dict[str, Any]:
        return _place(call.address) | {
            "model": call.model,
            "messages": isolate(call.messages),
            "reply": call.reply,
            "input_tokens": call.input_tokens,
            "output_tokens": call.output_tokens,
            "cost": 0.0 if call.cached else call.price,
            "seconds": call.seconds,
            "cached": call.cached,
            "saved": call.price if call.cached else 0.0,
            "retries": len(call.retries or ()),
            "error": call.error or None,
            "tool_calls": isolate(call.tool_calls),
        }

    columns = list(describe(Call(Address(""), "", [])))
    table = table_of([describe(call) for call in within(plan, path, record.calls)], columns)
    return table.astype({"cost": float, "saved": float, "cached": bool, "seconds": float})


def tool_calls(plan: Plan, record: Record, path: str | None = None) -> pd.DataFrame:
    names = ["tool", "arguments", "result", "error", "seconds", "origin"]
    records = [
        _place(call.address) | {name: isolate(getattr(call, name)) for name in names} | {"error": call.error or None}
        for call in within(plan, path, record.tool_calls)
    ]
    return table_of(records, ["node", "row", "iteration", *names])


def questions(waiting: dict[Address, Result]) -> pd.DataFrame:
    records = [_place(address) | {"question": result.detail("question")} for address, result in waiting.items()]
    return table_of(records, ["node", "row", "iteration", "question"])


def summary(plan: Plan, record: Record) -> pd.DataFrame:
    totals: dict[str, Totals] = defaultdict(Totals)
    for call in list(record.calls):
        totals[call.address.node].add(call)
    records = []
    for path, holder, node in plan.walk():
        every = list(record.results.get(path, {}).values())
        latest = locating.addresses(plan, record, path)
        status, results = record.status_of(path), [record.results[path][address] for address in latest]
        reasons = [each.reason or each.origin or each.detail("remark") for each in results if each.status is status]
        for loop in holder.loops:
            if loop.edge.source == node.name:
                decisions = record.results.get(path.removesuffix(node.name) + loop.name, {})
                reasons += (each.reason for each in decisions.values())
        counts, spent = _row_counts(record, latest), totals[path]
        records.append(
            {"node": path, "kind": node.kind, "status": status.value}
            | {"reason": "; ".join(dict.fromkeys(filter(None, reasons))) or None}
            | {"rows": counts.total() if counts is not None else None}
            | {"rows_done": counts[NodeStatus.COMPLETED] if counts is not None else None}
            | {"rows_failed": counts[NodeStatus.FAILED] if counts is not None else None}
            | {"passes": len({address.passes for address in record.results.get(path, {}).copy()})}
            | {"seconds": round(sum(result.seconds for result in every), 3)}
            | {"calls": spent.calls, "cached": spent.cached, "tokens": spent.tokens}
            | {"spent": spent.spent, "saved": spent.saved}
        )
    return table_of(records, None if records else ["node", "kind", "status", "spent", "saved"]).astype(
        {"spent": float, "saved": float}
    )


def _row_counts(record: Record, latest: list[Address]) -> Counter[NodeStatus] | None:
    """Of a node's own rows, or else of its runs inside a mapped subgraph."""
    if mapped := [record.rows[address] for address in latest if address in record.rows]:
        return sum((rows.counts() for rows in mapped), Counter[NodeStatus]())
    inner = [record.results[address.node][address].status for address in latest if address.rows]
    return Counter(inner) if inner else None
