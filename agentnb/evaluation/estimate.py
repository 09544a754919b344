"""`graph.estimate`, and the line under the picture: what a run would cost, without calling a model."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from math import isnan
from typing import TYPE_CHECKING, Any

from agentnb import launch
from agentnb.base.errors import AgentnbError
from agentnb.engine.controller import Controller
from agentnb.engine.editing import invalidation
from agentnb.engine.editing.takeover import copy_results
from agentnb.engine.scheduler import NOT_NEEDED
from agentnb.engine.state.options import Options
from agentnb.evaluation.advice import advice
from agentnb.evaluation.projection import Projected, Projection
from agentnb.evaluation.rehearsal import Tally, needed_by, rehearse, wait_counting
from agentnb.evaluation.submitted import Submitted
from agentnb.models.model import Model, checked_model
from agentnb.record.events import MemoryLog
from agentnb.record.record import Record
from agentnb.record.recorder import Recorder
from agentnb.spec import tags
from agentnb.spec.node import Node
from agentnb.spec.plan import Plan
from agentnb.store.database import Store, existing_store
from agentnb.values.types import table_of
from agentnb.views.run import HasRuns, RunView
from agentnb.views.wording import dollars

if TYPE_CHECKING:
    import pandas as pd


_COLUMNS = "node", "calls", "cached", "tokens", "cost", "basis"
_RUNS_SEARCHED = 5
_REQUESTS_FOR_A_CAPTION = 50


def estimate(
    graph: HasRuns,
    inputs: Mapping[str, Any] | None = None,
    *,
    targets: Iterable[str] | None = None,
    sample: int | None = None,
    seed: int | None = None,
    model: Model | str | None = None,
    cache: bool = True,
    batch: bool = False,
) -> pd.DataFrame:
    """The Python and SQL nodes that a model call needs do run. Nothing else does, and no run is recorded."""
    from agentnb.evaluation.estimate_table import Estimate

    plan, store, earlier = graph.plan, existing_store() or Store(None), _earlier_runs(graph)
    tally = Tally(submitted=Submitted(store))
    names = [targets] if isinstance(targets, str) else [getattr(each, "name", each) for each in targets or ()]
    options = Options(
        targets=names or None, sample=sample, seed=seed, model=checked_model(model), preview=True, stand_in=tally
    )
    options.batch = bool(batch)
    rehearsal = launch.launch(plan, inputs, options, cache=cache, store=store, paused=True)
    wanted = plan.needed_for(names) if names else plan.nodes.keys()
    rows = _project(rehearsal, tally, earlier, wanted, lambda holder, node: True, wait_counting)
    for row in rows:
        row.calls, row.tokens = (count if isnan(count) else round(count) for count in (row.calls, row.tokens))
    table = table_of([{name: getattr(row, name) for name in _COLUMNS} for row in rows], list(_COLUMNS))
    ways = [
        way
        for row, (path, holder, node) in zip(rows, plan.walk(), strict=True)
        for way in (advice(path, node, holder.workflow, row.work, row.cost, options.batch) if row.work else ())
    ]
    return Estimate.of(table.astype({"calls": "Int64", "tokens": "Int64", "cost": float}), ways)


def caption(graph: HasRuns) -> str:
    """What the edits since the last run mean, as in "2 nodes stale, 5,000 calls, about $3"; empty if there are none.

    It runs only templates and look-ups in the store, and takes the last run's values for the rest.
    """
    if not (stale := graph.stale) or not (last := graph.last_run):
        return ""
    tops = {path.partition(".")[0] for path in stale}
    text = f"{len(tops):,} node{'s' * (len(tops) > 1)} stale"
    tally = Tally(_REQUESTS_FOR_A_CAPTION, Submitted(last.view.store))
    try:
        rehearsal = _as_if_resumed(last.view, graph.plan, tally)
        rows = _project(rehearsal, tally, lambda: [last.view.record], graph.plan.needed_for(tops), _is_harmless)
    except AgentnbError:  # A half-written graph has no price yet.
        return text
    calls, cost = sum(row.calls for row in rows), sum(row.cost for row in rows)
    if isnan(calls):
        return f"{text}, calls unknown"
    if not (calls := round(calls)):
        return f"{text}, no model calls"
    price = "free" if cost == 0 else "cost unknown" if isnan(cost) else _about(cost)
    scope = f" for the sample of {sample:,}" if (sample := rehearsal.options.sample) else ""
    bound = "at most " * any(row.work.undecided > 0 for row in rows if row.work)
    return f"{text}, {bound}{calls:,} call{'s' * (calls > 1)}{scope}, {price}"


def _about(cost: float) -> str:
    rounded = float(f"{cost:.2g}")
    return "under $0.01" if rounded < 0.01 else f"about {dollars(rounded).removesuffix('.00')}"


def _project(
    rehearsal: Controller,
    tally: Tally,
    earlier: Callable[[], Iterable[Record]],
    wanted: Iterable[str],
    may_run: Callable[[Plan, Node], bool],
    wait: Callable[[Controller], object] = Controller.wait,
) -> list[Projected]:
    plan, tops = rehearsal.plan, set(wanted)
    asked = next((record.callers() for record in earlier()), [])
    nodes = [(path, holder, node) for path, holder, node in plan.walk() if path.partition(".")[0] in tops]
    paying = {path for path, holder, node in nodes if path in asked or node.may_call_a_model(holder.workflow)}
    needed = needed_by(plan, paying)
    withheld = (path for path, holder, node in plan.walk() if path not in needed or not may_run(holder, node))
    rehearsal.options.withheld = frozenset(withheld)
    rehearse(rehearsal, wait)
    return Projection(RunView(rehearsal), tally, earlier, paying).nodes()


def _is_harmless(holder: Plan, node: Node) -> bool:
    """Whether rehearsing the node runs no code of the user's and reaches nothing outside."""
    fetches = node.recalls_from or any(tag.is_remote for tag in tags.used_by(node, holder.workflow))
    return node.can_be_rehearsed(holder.workflow) and not fetches


def _as_if_resumed(last: RunView, plan: Plan, tally: Tally) -> Controller:
    """A copy of a run that has taken in the graph's edits."""
    old, record = last.record, Recorder("", last.record.graph, time.time(), MemoryLog())
    with old.lock:
        record.change(inputs=old.inputs, signatures=old.signatures, answers=old.answers)
        copy_results(last.plan, old, record)
    passed_over = {
        name for name in last.plan.nodes for each in record.latest(name).values() if each.reason == NOT_NEEDED
    }
    options = Options(
        sample=last.options.sample, seed=last.options.seed, model=last.options.model, preview=True, stand_in=tally
    )
    options.default, options.batch = last.options.default, last.options.batch
    rehearsal = Controller(last.plan, record, options, last.store, None)
    with rehearsal.holding():
        launch.adopt(rehearsal, plan)
        invalidation.forget_steps(plan, record, passed_over)
    return rehearsal


def _earlier_runs(graph: HasRuns) -> Callable[[], Iterator[Record]]:
    """The graph's latest runs, newest first, each opened only if those before it did not tell enough."""
    last, opened = graph.last_run, lru_cache(lambda id: graph.open_run(id).view.record)
    ids = [id for id in graph.runs()["id"][:_RUNS_SEARCHED] if not last or id != last.id]

    def records() -> Iterator[Record]:
        yield from [last.view.record] if last else ()
        yield from map(opened, ids)

    return records
