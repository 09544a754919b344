"""Earlier runs, from the store."""

from __future__ import annotations

import datetime as dt
from typing import TYPE_CHECKING

from agentnb.base.errors import GraphError, StoreError, warn
from agentnb.engine.controller import Controller
from agentnb.engine.state.options import Options
from agentnb.formats.exporting import Load, from_definition
from agentnb.record.results import RunStatus
from agentnb.spec.plan import Plan
from agentnb.store import runs as stored
from agentnb.store.database import existing_store
from agentnb.upgrade import upgrade_runs
from agentnb.values.types import table_of

if TYPE_CHECKING:
    import pandas as pd


def runs(graph: str | None = None) -> pd.DataFrame:
    """A row for each stored run, newest first. `sample` is its number of rows, if it was one. `spent` is in dollars."""
    records = [
        each._asdict() | {"started": dt.datetime.fromtimestamp(int(each.created)), "status": each.status.value}
        for each in stored.entries(existing_store(), graph)
    ]
    figures = {"sample": "Int64", "rows_failed": "Int64", "spent": "float64", "seconds": "float64"}
    names = ["id", "graph", "started", "status", *figures]
    return table_of([{name: each[name] for name in names} for each in records], names).astype(figures)


def unfinished_full_run(graph: str) -> str | None:
    """The id of the newest run that is no sample, if it waits to be resumed."""
    full = next((each for each in stored.entries(existing_store(), graph) if each.sample is None), None)
    return full.id if full and full.status not in (RunStatus.COMPLETED, RunStatus.RUNNING) else None


def open_controller(id: str, graph: str | None, trust: bool, load: Load) -> Controller:
    """A stored run with the definition that it kept."""
    store = existing_store()
    entry = stored.find(store, id, graph)
    assert store is not None
    plan = Plan(from_definition(stored.definition_of(store, entry.id), trust, load))
    upgrade_runs(store, entry.graph, load, entry.id)
    journal = stored.open_journal(store, entry)
    return Controller(plan, journal.record, Options.load(dict(journal.record.options)), store, journal)


def latest(graph: str, load: Load) -> Controller | None:
    """The newest run. Drawing and declaring ask for it, so a fault of the store only warns here."""
    try:
        found = stored.entries(existing_store(), graph, most=1)
        return open_controller(found[0].id, graph, False, load) if found else None
    except (StoreError, GraphError) as error:
        warn(f"The last run of {graph!r} cannot be opened. {error}")
        return None


def store_size() -> dict[str, int]:
    """How many `runs`, `replies` and `tables` the store holds, and its size in `bytes`."""
    return stored.size(existing_store())


def prune(*, keep: int = 5, days: float = 0, replies: bool = False) -> int:
    """Delete runs older than `days`, except the `keep` newest of each graph. Returns how many went.

    Model replies and cached values stay unless `replies` is true. Approvals, side effects and pins always stay.
    """
    store = existing_store()
    return stored.prune(store, keep, days, replies) if store else 0
