"""From a rehearsal and earlier runs to the calls, tokens and dollars still to come. NaN stands for unknown."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from math import ceil, isnan, nan
from statistics import fmean
from typing import NamedTuple

from agentnb.base.errors import AgentnbError, brief
from agentnb.evaluation.packing import TOKENS_FOR_A_NAME, Sharing, rows_with
from agentnb.evaluation.rehearsal import Tally, size_of, straight_source
from agentnb.models.backend import Reply
from agentnb.models.model import Model
from agentnb.models.prices import BATCH_SHARE
from agentnb.record.events import Call
from agentnb.record.record import Record
from agentnb.record.results import SETTLED, Address, NodeStatus, Result
from agentnb.shortcuts.kept import UNDECIDED
from agentnb.shortcuts.sizes import first_rows, most_taken
from agentnb.spec.node import Node
from agentnb.spec.plan import Plan, reachable
from agentnb.templates.jinja import expression
from agentnb.views.run import RunView

_COLUMN = re.compile(r"(\w+)(?:\.\w+)?")


class Work(NamedTuple):
    """What lies behind a node's figures."""

    model: Model | None
    rows: float
    packed: int
    sharing: Sharing | None
    sent: float
    received: float
    """The tokens of one row."""
    undecided: float
    """The rows of which its shortcut may take some."""
    own_share: float
    """The part of the cost that is not for a shortcut's cheaper model."""


@dataclass
class Projected:
    node: str
    calls: float = 0
    cached: int = 0
    tokens: float = 0
    cost: float = 0
    basis: str = ""
    work: Work | None = None


class _Trace:
    """What one run shows of one node. A frame is one run of the graph that holds it."""

    def __init__(self, record: Record, path: str) -> None:
        self.record = record
        latest = record.latest(path)
        self.frames = list(latest.values())
        maps = [rows for address in latest if (rows := record.rows(address))]
        self.sizes = [len(rows) for rows in maps]
        self.rows = [result for rows in maps for _, result in record.each_row(rows)]
        listed = record.listed(Address(path))
        standing = record.read(call for call in listed if call.address.node == path and record.stands(call))
        self.calls: list[Call] = [call for call in standing if not call.purpose]

    def executions(self, node: Node) -> list[Result]:
        return self.rows if node.for_each else self.frames


def _outcomes(results: Iterable[Result]) -> Counter[str]:
    """How many were `begun`, `failed`, or `declined` by their own condition. Gaps passed down are none of these."""
    counts = Counter[str]()
    for result in results:
        if result.status is NodeStatus.SKIPPED:
            counts["declined"] += " is false: " in result.reason
        elif result.status is not NodeStatus.PENDING:
            counts["failed" if result.status is NodeStatus.FAILED else "begun"] += 1
    return counts


def _times(one: float, two: float) -> float:
    """Nothing of an unknown amount is still nothing."""
    return 0 if one == 0 or two == 0 else one * two


class Projection:
    """Walks the plan with counts in place of values: what the rehearsal saw is exact, and the rest follows rates."""

    def __init__(self, view: RunView, tally: Tally, earlier: Callable[[], Iterable[Record]], paying: set[str]) -> None:
        self._view, self._tally, self._earlier, self._paying = view, tally, earlier, paying
        self._trace = cache(_Trace)
        self._runs: dict[str, float] = {}
        """By path, in how many frames the node runs."""
        self._sizes: dict[str, float] = {}
        """By path, how many items it has in a frame."""
        self._values: dict[str, float] = {}
        """By path, how many of its executions give a value."""

    def nodes(self) -> list[Projected]:
        found = {each.node: each for each in self._walk(self._view.plan, "", 1, None)}
        return [found[path] for path, _, _ in self._view.plan.walk()]

    def _walk(self, plan: Plan, prefix: str, frames: float, looping: float | None) -> Iterator[Projected]:
        """Inside a loop, `looping` is the share of frames that have not left it."""
        for name in plan.order:
            node, path = plan.nodes[name], prefix + name
            now = self._trace(self._view.record, path)
            self._count(plan, prefix, node, now, frames)
            results, values = now.executions(node), self._values[path]
            share = self._still_looping(plan, prefix, name, frames) if looping is None else looping
            finished = sum(result.status is NodeStatus.COMPLETED for result in results)
            unfinished = max(values - finished, 0) if share is None else _times(values, share)
            projected = self._spending(plan, node, path, now, unfinished, looped=share is not None)
            if failure := next((each for each in (*now.rows, *now.frames) if each.status is NodeStatus.FAILED), None):
                failed = sum(each.status is NodeStatus.FAILED for each in now.rows)
                what = "it leaves gaps" if failed and node.goes_on_after(failed, sum(now.sizes)) else "it fails"
                projected.basis = "; ".join(filter(None, [projected.basis, f"{what}: {brief(failure.reason)}"]))
            yield projected
            if inner := plan.inner.get(name):
                given = sum(result.origin in ("pinned", "set", "cached") for result in results)
                yield from self._walk(inner, f"{path}.", max(values - given, 0), share)

    def _count(self, plan: Plan, prefix: str, node: Node, now: _Trace, frames: float) -> None:
        path, offered = prefix + node.name, frames
        if sources := plan.deciding.get(node.name):
            offered = min(sum(self._runs[prefix + source] for source in sources), frames)
        edges = plan.incoming[node.name].values()
        guarded = bool(node.when and not node.when_is_for_rows) or any(edge and edge.when for edge in edges)
        # A map that was cut short has begun, whatever its status.
        seen = _outcomes(now.frames)
        seen["begun"] = max(seen["begun"], len(now.sizes) - seen["failed"])
        ahead = self._ahead(offered, seen, path if guarded else None, lambda trace: trace.frames)
        self._runs[path] = runs = seen["begun"] + seen["failed"] + ahead
        if not node.for_each:
            self._values[path] = runs
            return
        self._sizes[path] = size = fmean(now.sizes) if now.sizes else self._size(plan, prefix, node)
        offered = sum(now.sizes) + _times(max(runs - len(now.sizes), 0), size)
        if (source := straight_source(plan, node)) and (source_runs := self._runs.get(prefix + source.name)):
            offered = _times(self._values[prefix + source.name], min(runs / source_runs, 1))
        seen = _outcomes(now.rows)
        seen["declined"] += sum("was rejected" in result.reason for result in now.rows)
        if not source:  # No count above has left these gaps out.
            seen["declined"] = sum(result.status is NodeStatus.SKIPPED for result in now.rows)
        ahead = self._ahead(offered, seen, path if node.when_is_for_rows else None, lambda trace: trace.rows)
        self._values[path] = seen["begun"] + ahead

    def _ahead(
        self, offered: float, seen: Counter[str], guarded: str | None, part: Callable[[_Trace], list[Result]]
    ) -> float:
        """How many of the executions that the rehearsal did not decide on will take place."""
        undecided = max(offered - seen.total(), 0)
        if not guarded or not undecided:
            return undecided
        rates = (_outcomes(part(trace)) for trace in self._history(guarded))
        return _times(undecided, next((1 - each["declined"] / each.total() for each in rates if each.total()), nan))

    def _size(self, plan: Plan, prefix: str, node: Node) -> float:
        """How many items a map that was not reached will have."""
        assert node.for_each is not None
        record, path, sample = self._view.record, prefix + node.name, self._view.options.sample
        reads = [plan.reads[node.name][name].name for name in expression(node.for_each).names]
        writers = [writer for name in reads for writer in plan.writers.get(name, ())]
        plain = _COLUMN.fullmatch(node.for_each) and not node.group_by and len(writers) == 1
        if plain and prefix + writers[0] in self._sizes:
            return self._sizes[prefix + writers[0]]
        if not prefix and all(record.status_of(writer) in SETTLED for writer in writers):
            try:
                return len(self._view.items(self._view.scope_at(path, None)[0], node).each)
            except AgentnbError:
                return nan
        # An earlier count holds only if as many rows led up to it: a filter grows with them, and a summary does not.
        above = [prefix + name for name in reachable([node.name], plan.before) if prefix + name in self._sizes]
        for trace in self._history(path):
            theirs = {each: self._trace(trace.record, each).sizes for each in above}
            cut = not prefix and (cap := trace.record.options.get("sample")) != sample and cap in trace.sizes
            if trace.sizes and not cut and all(n and fmean(n) == self._sizes[each] for each, n in theirs.items()):
                return min(fmean(trace.sizes), sample) if sample and not prefix else fmean(trace.sizes)
        return nan

    def _still_looping(self, plan: Plan, prefix: str, name: str, frames: float) -> float | None:
        if not (loops := plan.loops_around[name]):
            return None
        decisions = self._trace(self._view.record, prefix + loops[0].name).frames
        left = sum(result.status is NodeStatus.COMPLETED and not result.value for result in decisions)
        return max(1 - left / frames, 0) if frames else 0

    def _spending(self, plan: Plan, node: Node, path: str, now: _Trace, unfinished: float, looped: bool) -> Projected:
        if path not in self._paying:
            return Projected(path)
        # What a shortcut asks of a cheaper model is counted apart.
        cheaper = shortcut if isinstance(shortcut := getattr(node, "shortcut", None), Model) else None
        unpaid = [each for each in self._tally.unpaid[path] if each.model is not cheaper]
        submitted = sum(model is not cheaper for model in self._tally.submitted[path])
        asks_once = node.asks_once(plan.workflow) and not looped
        packed: int = getattr(node, "rows_per_call", 1)
        samples = round(node.requests_per_row * packed)
        past = next((trace.calls for trace in self._history(path) if trace.calls), []) if unfinished else []
        asks = self._asks(node, path, now, past, unfinished, looped, samples if asks_once else None)
        asks = max(asks - submitted, len(unpaid))
        in_batch = f"; {submitted:,} more are in an open batch" if submitted else ""
        if asks == 0:
            return Projected(path, cached=len(now.calls), basis="counted" + in_batch.replace(" more", ""))

        known = [*now.calls, *past]
        requests = self._tally.first[path] or [
            {"messages": each.messages, **(each.settings or {})} for each in known[:50]
        ]
        sharing = Sharing.of(requests) if requests and node.has_prompt and node.for_each else None
        calls = asks if packed == 1 or isnan(asks) else samples * ceil(asks / samples / packed)
        sent, received = _tokens(known, [each.size for each in unpaid], sharing, asks / calls)
        model = unpaid[0].model if unpaid else self._view.options.model_of(plan, node)
        price = self._price(model, sent, received)
        if not model and past and all(call.price is not None for call in past):
            price = fmean(call.price or 0 for call in past)
        unreached = (asks - len(unpaid)) / samples
        undecided = _undecided(node, now, unreached)
        cheap = len(self._tally.unpaid[path]) - len(unpaid) + unreached * samples if cheaper and undecided else 0
        cost = _times(asks, price) + _times(cheap, self._price(cheaper, sent, received))
        if isnan(calls):
            least = f"at least {len(unpaid):,} calls, and " if unpaid else ""
            basis = f"unknown: {least}the number depends on values to come"
        elif isnan(sent):
            basis = "tokens unknown: run a sample first"
        elif isnan(cost):
            unpriced = model if isnan(price) else cheaper
            basis = f"cost unknown: {f'{unpriced.name!r}' if unpriced else 'its model'} has no price"
        else:
            basis = "counted" if asks_once and asks == len(unpaid) and packed == 1 else "projected"
        basis += in_batch + "; at most, before its shortcut" * bool(undecided)
        own_share = _times(asks, price) / cost if cost > 0 else 1
        work = Work(model, asks / samples, packed, sharing, sent, received, undecided, own_share)
        calls += ceil(cheap / packed) if cheap > 0 else 0
        return Projected(path, calls, len(now.calls), _times(asks + cheap, sent + received), cost, basis, work)

    def _asks(
        self, node: Node, path: str, now: _Trace, past: list[Call], unfinished: float, looped: bool, for_one: int | None
    ) -> float:
        """How many requests the unfinished executions would make without packing. `for_one` may be known."""
        if node.calls_one_tool:  # It has asked its model by then.
            unfinished = max(unfinished - self._tally.at_tools[path], 0)
        told = [left for each in now.executions(node) if (left := each.detail("calls_left"))]
        if told and not looped:  # The node has counted its own.
            return _times(unfinished, fmean(told))
        if for_one:
            return unfinished * for_one
        if node.takes_a_sample and not node.for_each:  # They grow with what it is given.
            sample = self._view.options.sample
            alike = (each.calls for each in self._history(path) if each.record.options.get("sample") == sample)
            return _times(unfinished, next(map(len, filter(None, alike)), nan))
        return _times(unfinished, len(past) / len({call.address.rows for call in past}) if past else nan)

    def _price(self, model: Model | None, sent: float, received: float) -> float:
        if not model or not (listed := model.prices()):
            return nan
        if listed.is_free:
            return 0
        listed = listed.scaled(BATCH_SHARE) if self._view.options.batch and model.has_batches else listed
        return nan if (cost := listed.of(Reply("", sent, received))) is None else cost  # type: ignore[arg-type]

    def _history(self, path: str) -> Iterator[_Trace]:
        return (self._trace(record, path) for record in self._earlier())


def _undecided(node: Node, now: _Trace, unreached: float) -> float:
    """The rows of which a shortcut may yet take some."""
    if not node.staging or isnan(unreached):
        return 0
    rows = round(unreached) + sum(each.detail(UNDECIDED, 0) for each in now.frames)
    return rows if most_taken(rows, getattr(node, "agreement", 1), first_rows(rows, examples=rows)) else 0


def _tokens(calls: list[Call], sizes: list[int], sharing: Sharing | None, packed: float) -> tuple[float, float]:
    """The input and output tokens of a row's call to come, going by `calls` and by the length of the new requests."""
    if not (counted := [call for call in calls if call.input_tokens and call.output_tokens is not None]):
        return nan, nan
    counted = [call for call in counted if not call.cached or rows_with(call) == 1] or counted  # Not guessed at.
    packed = 1 if isnan(packed) else packed
    size = sharing.size if sharing else lambda rows: 1
    sent = fmean((call.input_tokens or 0) * size(packed) / size(rows_with(call)) for call in counted)
    received = fmean((call.output_tokens or 0) - TOKENS_FOR_A_NAME * (rows_with(call) > 1) for call in counted)
    # Later turns are longer than the first, which is all that a rehearsal sees.
    first = {call.address.rows: call for call in reversed(counted)}.values()
    growth = fmean(sizes) / fmean(size_of(call.messages) for call in first) if sizes else 1
    return sent * growth, received + TOKENS_FOR_A_NAME * (packed > 1)
