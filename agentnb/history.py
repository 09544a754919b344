"""Earlier runs, from the store."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from agentnb.engine.options import Options
from agentnb.engine.runner import Runner
from agentnb.formats.exporting import from_definition
from agentnb.spec.errors import GraphError, StoreError, warn
from agentnb.spec.plan import Plan
from agentnb.spec.values import table_of
from agentnb.spec.workflow import Workflow
from agentnb.store import runs as stored
from agentnb.store.database import existing_store

if TYPE_CHECKING:
    import pandas as pd

Load = Callable[[Path, bool], Workflow]


def runs(graph: str | None = None) -> pd.DataFrame:
    """A row for each stored run, newest first."""
    records = [
        {"id": id, "graph": name, "started": dt.datetime.fromtimestamp(int(created)), "status": status.value}
        for id, name, created, status in stored.entries(existing_store(), graph)
    ]
    return table_of(records, ["id", "graph", "started", "status"])


def open_runner(id: str, graph: str | None, trust: bool, load: Load) -> Runner:
    """A stored run with the definition that it kept."""
    store = existing_store()
    entry = stored.find(store, id, graph)
    assert store is not None
    record, journal, definition = stored.open_entry(store, entry)
    plan = Plan(from_definition(definition, trust, load))
    return Runner(plan, record, Options.load(record.options), store, journal)


def latest(graph: str, load: Load) -> Runner | None:
    """The newest run. Drawing and declaring ask for it, so a fault of the store only warns here."""
    try:
        found = stored.entries(existing_store(), graph, most=1)
        return open_runner(found[0].id, graph, False, load) if found else None
    except (StoreError, GraphError) as error:
        warn(f"The last run of {graph!r} cannot be opened. {error}")
        return None


def store_size() -> dict[str, int]:
    """How many `runs`, `replies` and `tables` the store holds, and its size in `bytes`."""
    return stored.size(existing_store())


def prune(*, keep: int = 5, days: float = 0, replies: bool = False) -> int:
    """Delete runs older than `days`, except the `keep` newest of each graph. Returns how many went.

    Model replies and cached values stay unless `replies` is true. Approvals and side effects always stay.
    """
    store = existing_store()
    return stored.prune(store, keep, days, replies) if store else 0
