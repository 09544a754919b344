"""Finding, opening, measuring and pruning stored runs."""

from __future__ import annotations

import json
import time
import zlib
from typing import Any, NamedTuple

from agentnb.spec.errors import UnknownName, listing
from agentnb.spec.record import Record, RunStatus
from agentnb.store.database import Store
from agentnb.store.journal import Journal, is_held


class Entry(NamedTuple):
    id: str
    graph: str
    created: float
    status: RunStatus


class Opened(NamedTuple):
    record: Record
    journal: Journal
    definition: dict[str, Any]


def entries(store: Store | None, graph: str | None = None, most: int = -1) -> list[Entry]:
    """Stored runs, newest first. One whose process died shows as stopped."""
    if store is None:
        return []
    found = store.execute(
        "select id, graph, created, status from runs where ? is null or graph = ? order by created desc limit ?",
        (graph, graph, most),
    )
    return [
        Entry(id, name, created, RunStatus("stopped" if status == "running" and not is_held(store, id) else status))
        for id, name, created, status in found
    ]


def find(store: Store | None, id: str, graph: str | None = None) -> Entry:
    """The run with this id, or the only one whose id starts so."""
    known = entries(store, graph)
    matches = [entry for entry in known if entry.id.startswith(id)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise UnknownName(f"Several runs start with {id!r}: {listing(entry.id for entry in matches)}.")
    latest = f" The latest: {listing((entry.id for entry in known), 3)}." if known else ""
    raise UnknownName(f"There is no stored run {id!r}{f' of the graph {graph!r}' if graph else ''}.{latest}")


def open_entry(store: Store, entry: Entry) -> Opened:
    record = Record(entry.id, entry.graph, entry.created)
    journal = Journal(store, record)
    journal.catch_up()
    found = store.execute("select data from definitions join runs on digest = definition where id = ?", (entry.id,))
    try:
        return Opened(record, journal, json.loads(zlib.decompress(found[0][0])))
    except (IndexError, zlib.error, ValueError) as error:
        raise store.damaged(f"the definition of run {entry.id}: {error}") from error


def size(store: Store | None) -> dict[str, int]:
    if store is None or store.home is None:
        return {"runs": 0, "replies": 0, "tables": 0, "bytes": 0}
    counts = {name: store.execute(f"select count(*) from {name}")[0][0] for name in ("runs", "replies")}
    files = [path for path in store.home.rglob("*") if path.is_file()]
    tables = sum(path.suffix == ".parquet" for path in files)
    return counts | {"tables": tables, "bytes": sum(path.stat().st_size for path in files)}


def prune(store: Store, keep: int, days: float, replies: bool) -> int:
    """Delete runs older than `days`, beyond the `keep` newest of each graph. Returns how many."""
    assert store.home is not None
    before = time.time() - days * 86_400
    old = store.execute(
        "select id from (select *, row_number() over (partition by graph order by created desc) as place from runs) "
        "where place > ? and created < ?",
        (keep, before),
    )
    doomed = [id for (id,) in old if not is_held(store, id)]
    with store.transaction():
        for id in doomed:
            store.execute("delete from runs where id = ?", (id,))
            store.execute("delete from journal where run = ?", (id,))
            store.execute("delete from memos where key glob ? or key glob ?", (f"tool:{id}:*", f"effect:{id}:*"))
            (store.home / "locks" / f"{id}.lock").unlink(missing_ok=True)
        if replies:
            store.execute("delete from replies where created < ?", (before,))
            store.execute("delete from memos where kind = 'value' and created < ?", (before,))
        store.execute("delete from definitions where digest not in (select definition from runs)")
        store.execute("delete from table_uses where owner not in (select id from runs union select key from memos)")
        used = {digest for (digest,) in store.execute("select digest from table_uses")}
        for path in (store.home / "tables").glob("*.parquet"):
            if path.stem not in used:
                path.unlink()
    store.execute("vacuum")
    store.execute("pragma wal_checkpoint(truncate)")
    return len(doomed)
