"""Finding, opening, measuring and pruning stored runs."""

from __future__ import annotations

import contextlib
import json
import sqlite3
import time
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

from agentnb.base.errors import UnknownName, listing
from agentnb.record.results import RunStatus
from agentnb.store import exchanges
from agentnb.store.database import Store
from agentnb.store.files import FOLDER
from agentnb.store.journal import Journal, stored_events


class Entry(NamedTuple):
    id: str
    graph: str
    created: float
    status: RunStatus
    sample: int | None
    rows_failed: int | None
    spent: float | None
    seconds: float | None


def entries(store: Store | None, graph: str | None = None, most: int = -1) -> list[Entry]:
    """Stored runs, newest first. One whose process died shows as stopped."""
    if store is None:
        return []
    found = store.read(
        "select id, graph, created, status, sample, rows_failed, spent, seconds from runs "
        "where ? is null or graph = ? order by created desc limit ?",
        (graph, graph, most),
    )
    return [
        Entry(id, name, created, _status(store, id, status), sample or _sample_in_format_1(store, id), *figures)
        for id, name, created, status, sample, *figures in found
    ]


def _status(store: Store, id: str, status: str) -> RunStatus:
    return RunStatus("stopped" if status == "running" and not store.is_held(id) else status)


def _sample_in_format_1(store: Store, id: str) -> int | None:
    """A run that is not rewritten yet has its options only in its journal, near the start."""
    query = "select events from journal where run = ? order by sequence limit 3"
    with contextlib.suppress(zlib.error, ValueError, LookupError, TypeError):
        for (data,) in store.read(query, (id,)) if store.was_format_1 else ():
            for event in json.loads(zlib.decompress(data)):
                if event[0] == "change" and "options" in event[1]:
                    return cast(int | None, event[1]["options"]["sample"])
    return None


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


def open_journal(store: Store, entry: Entry) -> Journal:
    journal = Journal(store, entry.id, entry.graph, entry.created)
    journal.catch_up()
    return journal


def definition_of(store: Store, id: str) -> Any:
    found = store.read("select data from definitions join runs on digest = definition where id = ?", (id,))
    try:
        return json.loads(zlib.decompress(found[0][0]))
    except (IndexError, zlib.error, ValueError) as error:
        raise store.damaged(f"the definition of run {id}: {error}") from error


def size(store: Store | None) -> dict[str, int]:
    if store is None or store.home is None:
        return {"runs": 0, "replies": 0, "tables": 0, "bytes": 0}
    counts = {name: store.read(f"select count(*) from {name}")[0][0] for name in ("runs", "replies")}
    files = [path for path in store.home.rglob("*") if path.is_file()]
    tables = sum(path.suffix == ".parquet" for path in files)
    return counts | {"tables": tables, "bytes": sum(path.stat().st_size for path in files)}


def prune(store: Store, keep: int, days: float, replies: bool) -> int:
    """Delete runs older than `days`, beyond the `keep` newest of each graph. Returns how many."""
    assert store.home is not None
    before = time.time() - days * 86_400
    old = store.read(
        "select id from (select *, row_number() over (partition by graph order by created desc) as place from runs) "
        "where place > ? and created < ?",
        (keep, before),
    )
    doomed = [id for (id,) in old if not store.is_held(id)]
    home = store.home

    def delete(connection: sqlite3.Connection) -> None:
        for id in doomed:
            connection.execute("delete from runs where id = ?", (id,))
            for table in ("events", *["journal"] * store.was_format_1):
                connection.execute(f"delete from {table} where run = ?", (id,))
            for kind in ("tool", "effect", "precedent"):
                connection.execute("delete from memos where key glob ?", (f"{kind}:{id}:*",))
            (home / "locks" / f"{id}.lock").unlink(missing_ok=True)
        if replies:
            connection.execute("delete from replies where created < ?", (before,))
            connection.execute("delete from memos where kind = 'value' and created < ?", (before,))
        # Those that no run came back for. A provider keeps a batch's results for some weeks at most.
        connection.execute(
            "delete from memos where kind in ('batch', 'batched') and created < ?", (time.time() - 60 * 86_400,)
        )
        connection.execute("delete from definitions where digest not in (select definition from runs)")
        connection.execute(
            "delete from table_uses where owner not in (select id from runs union select key from memos)"
        )
        used = {digest for (digest,) in connection.execute("select digest from table_uses")}
        for path in (*(home / "tables").glob("*.parquet"), *(home / FOLDER).glob("*")):
            if path.stem not in used:
                path.unlink()
        left = [id for (id,) in connection.execute("select id from runs")]
        if not any(map(store.is_held, left)):  # A run under way uses exchanges before its events say so.
            with contextlib.suppress(zlib.error, ValueError):  # Nor can it be told what a damaged run uses.
                exchanges.drop_unused(connection, {each for id in left for each in _exchanges_of(store, id)})

    store.commit(delete)
    store.compact()
    return len(doomed)


def _exchanges_of(store: Store, run: str) -> Iterator[int]:
    return (event[-1] for _, events in stored_events(store, run) for event in events if event[0] == "call")
