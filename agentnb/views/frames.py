"""A run as DataFrames."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from agentnb.base.errors import GraphError, UnknownName, suggest
from agentnb.engine.rows.addresses import Position, as_position, as_tuple
from agentnb.engine.rows.questions import Asked, answer_in, verdict_in
from agentnb.engine.state.approvals import QUESTION
from agentnb.record.calls import Listed
from agentnb.record.effects import OUTCOMES
from agentnb.record.events import Call
from agentnb.record.results import BY_A_PERSON, PENDING, SHORTCUT, Address, Lost, NodeStatus, Result
from agentnb.record.rows import Rows
from agentnb.spec.node import ITEM, Node
from agentnb.values.types import SKIPPED, as_table, column_of, is_table, isolate, table_of
from agentnb.views import effects
from agentnb.views.run import RunView

if TYPE_CHECKING:
    import pandas as pd


def value_at(view: RunView, address: Address) -> Any:
    """A node's value; for a map that has not completed, its rows so far."""
    result, value = view.record.get(address), view.record.value(address)
    if isinstance(value, Lost):
        raise GraphError(
            f"The value of {address.node!r} was a {value.kind}, which the store could not keep. "
            "Call resume() to make it again."
        )
    if view.record.rows(address) or (result and result.status in (NodeStatus.COMPLETED, NodeStatus.SKIPPED)):
        return isolate(value)
    raise no_value(address.node, result)


def no_value(path: str, result: Result | None) -> UnknownName:
    if result and result.status is NodeStatus.FAILED:
        return UnknownName(f"Node {path!r} has no value: it failed. {result.reason}")
    return UnknownName(f"Node {path!r} has no value yet: it is {result.status if result else 'pending'}.")


def outputs(view: RunView, path: str, row: Position = None, iteration: Position = None) -> pd.DataFrame:
    node, found = view.plan.find(path)[1], view.latest(path, row, iteration)
    if len(as_tuple(row)) < view.depth(path)[0]:
        done = (address for address, result in found.items() if result.status is NodeStatus.COMPLETED)
        return _stacked(view, {address: as_table(value_at(view, address), node.name) for address in done})
    if not found:
        raise no_value(path, None)
    ((address, result),) = found.items()
    if result.status is NodeStatus.SKIPPED:
        return table_of([], node.output_names or [node.name])
    table, own = as_table(value_at(view, address), node.name), view.own_row(address, row)
    return table if own is None else table.iloc[[own]]


def _stacked(view: RunView, tables: dict[Address, pd.DataFrame]) -> pd.DataFrame:
    """The tables of a node inside a mapped subgraph as one, with `_row` saying whose each is."""
    import pandas as pd

    if not tables:
        return table_of([], ["_row"])
    whole = pd.concat(tables.values(), ignore_index=True)
    owners = [owner for address, table in tables.items() for owner in [view.position(address)] * len(table)]
    whole.insert(0, "_row", column_of(owners), allow_duplicates=True)
    return whole


def rows(view: RunView, path: str, row: Position = None, iteration: Position = None) -> pd.DataFrame:
    record, node, maps = view.record, view.plan.find(path)[1], view.depth(path)[0]
    if not node.for_each and not maps:
        raise GraphError(f"Node {path!r} has no for_each, so it has no rows. Use outputs({path!r}).")
    found = view.latest(path, row, iteration)
    if not node.for_each:
        return _with_outcomes(
            node, table_of([{"_row": view.position(each)} for each in found], ["_row"]), [*found.values()]
        )
    mapped = {address: own for address in found if (own := record.rows(address))}
    if len(as_tuple(row)) < maps:
        return _stacked(view, {address: page_of_rows(view, own) for address, own in mapped.items()})
    if not mapped:
        return _with_outcomes(node, as_table([], ITEM), [])
    ((address, own),) = mapped.items()
    position = view.own_row(address, row)
    return page_of_rows(view, own) if position is None else page_of_rows(view, own, [position])


def page_of_rows(view: RunView, rows: Rows, positions: Sequence[int] | None = None) -> pd.DataFrame:
    """These rows of one map, or all, with their outcomes. Only they are read."""
    source = view.record.source(rows, positions)
    if not is_table(source):
        source = as_table(source, ITEM) if positions is None else as_table(source, ITEM).set_axis(list(positions))
    node = view.plan.find(rows.mapped.address.node)[1]
    return _with_outcomes(node, source, view.record.row_results(rows, positions))


def _with_outcomes(node: Node, source: pd.DataFrame, found: Sequence[Result | None]) -> pd.DataFrame:
    results = [result or PENDING for result in found]
    table = node.columns.beside(source, [result.value for result in results])
    failed = NodeStatus.FAILED
    columns: dict[str, list[Any]] = {
        "_status": [result.status.value for result in results],
        "_error": [result.reason if result.status is failed else None for result in results],
        "_reason": [result.reason or None if result.status is not failed else None for result in results],
        "_origin": [result.origin if result.origin in (*BY_A_PERSON, SHORTCUT) else None for result in results],
    }
    for name, cells in columns.items():
        if name in ("_status", "_error") or any(cells):
            table[name] = column_of(cells).set_axis(table.index)
    isolated: pd.DataFrame = isolate(table)
    return isolated


def inputs(
    view: RunView, path: str, name: str | None = None, row: Position = None, iteration: Position = None
) -> pd.DataFrame:
    holder, node = view.plan.find(path)
    scope, _ = view.scope_for(path, row, iteration)
    values = scope.values_for(node.name)
    sources = {}
    for local, read in holder.reads[node.name].items():
        writer = scope.writer_of(read.name)
        given = read.name in scope.inputs
        sources[local] = writer[0] if writer else "input" if given else ", ".join(holder.writers.get(read.name, ()))
    if node.for_each and len(as_tuple(row)) > len(scope.within.rows):
        values[ITEM], sources[ITEM] = view.values_at(path, row, iteration)[ITEM], node.for_each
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


def passes(view: RunView, path: str) -> pd.DataFrame:
    maps = view.depth(path)[0]
    records = [
        ({"row": view.position(address)} if maps else {})
        | {"iteration": as_position(address.passes) or 1, "status": result.status.value}
        | {"value": isolate(result.value), "reason": result.reason or None}
        for address in view.record.addresses(path)
        if (result := view.record.at(address))
    ]
    return table_of(records, [*["row"] * bool(maps), "iteration", "status", "value", "reason"])


def _place(view: RunView, address: Address) -> dict[str, Any]:
    return {"node": address.node, "row": view.position(address), "iteration": as_position(address.passes)}


def _with_index(view: RunView, table: pd.DataFrame, addresses: list[Address]) -> pd.DataFrame:
    """`row` is a position. Where a table's index says something else, `index` is added to tell that too."""
    labels = [view.index(address) for address in addresses]
    if any(repr(label) != repr(view.position(address)) for label, address in zip(labels, addresses, strict=True)):
        table["index"] = column_of(labels)
    return table


def calls(view: RunView, listed: list[Listed]) -> pd.DataFrame:
    def describe(call: Call) -> dict[str, Any]:
        return _place(view, call.address) | {
            "model": call.model,
            "messages": isolate(list(call.messages)),
            "reply": call.reply,
            "input_tokens": call.input_tokens,
            "output_tokens": call.output_tokens,
            "cost": 0.0 if call.cached else call.price,
            "seconds": call.seconds,
            "cached": call.cached,
            "saved": call.price if call.cached else 0.0,
            "retries": len(call.retries),
            "error": call.error or None,
            "tool_calls": isolate(call.tool_calls),
            "cached_tokens": call.cached_tokens,
            "reasoning_tokens": call.reasoning_tokens,
            "packed": call.packed or 1,
        }

    table = table_of([describe(call) for call in view.record.read(listed)], list(describe(Call(Address(""), ""))))
    table = table.astype({"cost": float, "saved": float, "cached": bool, "seconds": float})
    return _with_index(view, table, [call.address for call in listed])


def tool_calls(view: RunView, listed: list[Listed]) -> pd.DataFrame:
    names = ["tool", "arguments", "result", "error", "seconds", "origin"]
    records = [
        _place(view, call.address)
        | {name: isolate(getattr(call, name)) for name in names}
        | {"error": call.error or None}
        for call in view.record.read(listed)
    ]
    table = table_of(records, ["node", "row", "iteration", *names])
    return _with_index(view, table, [call.address for call in listed])


def questions(view: RunView, asked: Asked, *, verdicts: bool = False) -> pd.DataFrame:
    """With what may be edited, a tool call's arguments, and the row's own columns."""
    records = [
        _place(view, address) | {name: isolate(part) for name in QUESTION if (part := result.detail(name)) is not None}
        for address, result in asked.items()
    ]
    for record, result in zip(records, asked.values(), strict=True) if verdicts else ():
        answer = answer_in(result) or {}
        record |= {"verdict": verdict_in(result)} | {
            name: answer[name] for name in ("text", "reason") if answer.get(name) is not None
        }
    columns = ["node", "row", "iteration", *(["verdict", "question", "text", "reason"] if verdicts else ["question"])]
    table = _with_index(view, table_of(records, columns), list(asked))
    if verdicts and "index" in table:
        table.insert(2, "index", table.pop("index"))
    items = zip(asked, view.items_at(list(asked)), strict=True)
    own = table_of([_own_columns(item) if address.rows else {} for address, item in items])
    taken = {*table.columns, "index"}
    for name, column in own.items():
        while name in taken:
            name = f"{ITEM}_{name}"
        taken.add(name)
        table[name] = column
    return table


def _own_columns(item: Any) -> dict[Any, Any]:
    own: dict[Any, Any] = dict(isolate(item)) if isinstance(item, dict) else {ITEM: isolate(item)}
    return own


def summary(view: RunView) -> pd.DataFrame:
    record, records = view.record, []
    for path, holder, node in view.plan.walk():
        every = {address: result for address in record.addresses(path) if (result := record.get(address))}
        status, counts, spent = record.status_of(path), view.counts(path), record.totals(path)
        latest = (each for each in record.latest(path).values() if each.status is status)
        reasons = [each.reason or each.origin or each.detail("remark") for each in latest]
        for loop in holder.loops:
            if loop.edge.source == node.name:
                reasons += (each.reason for _, each in record.results(path.removesuffix(node.name) + loop.name))
        why = record.not_reused.get(path) if "cached" not in reasons else None
        whys = [why, *(each.detail("not_reused") for each in every.values())]
        reasons += [f"not reused: {why}" for why in whys if why][-1:]
        reasons += (f"{number:,} answered by {model}" for model, number in record.stood_in(path).items())
        reasons += [view.sample] * (counts is not None)
        tally = record.effects.get(path)
        reasons += [each[0].lower() + each[1:] for each in effects.advice(view, path)] if tally else ()
        records.append(
            {"node": path, "kind": node.kind, "status": status.value}
            | {"reason": "; ".join(dict.fromkeys(filter(None, reasons))) or None}
            | {"rows": counts.total() if counts is not None else None}
            | {"rows_done": counts[NodeStatus.COMPLETED] if counts is not None else None}
            | {"rows_failed": counts[NodeStatus.FAILED] if counts is not None else None}
            | {"passes": len({address.passes for address in every})}
            | {"seconds": round(sum(result.seconds for result in every.values()), 3)}
            | {"calls": spent.calls, "cached": spent.cached, "tokens": spent.tokens}
            | {"spent": spent.spent, "saved": spent.saved}
            | {f"effects_{outcome}": tally.counts[outcome] if tally else None for outcome in OUTCOMES}
        )
    return table_of(records, None if records else ["node", "kind", "status", "spent", "saved"]).astype(
        {"spent": float, "saved": float}
    )
