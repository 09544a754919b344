"""The store's folder and its SQLite file, shared safely between threads and processes."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from agentnb.spec.errors import StoreError

VERSION = 1
_SCHEMA = f"""
begin;
create table runs (
    id text primary key, graph text not null, created real not null, status text not null, definition text not null
);
create index runs_by_graph on runs (graph, created);
create table definitions (digest text primary key, data blob not null);
create table journal (sequence integer primary key autoincrement, run text not null, events blob not null);
create index journal_by_run on journal (run);
create table table_uses (digest text, owner text, primary key (digest, owner)) without rowid;
create table replies (
    key blob, rank integer, node text, place text not null, created real not null, reply text not null,
    primary key (key, rank, node)
) without rowid;
create table memos (key text primary key, kind text not null, created real not null, value text not null);
pragma user_version = {VERSION};
commit;
"""


def default_home() -> Path:
    return Path(os.environ.get("AGENTNB_HOME") or ".agentnb").expanduser().absolute()


class Store:
    """One store. With no `home` it lives in memory and lasts as long as its run."""

    def __init__(self, home: Path | None) -> None:
        self.home = home
        self._lock = threading.RLock()
        with self.explaining():
            if home is None:
                self._connection = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
                self._connection.executescript(_SCHEMA)
            else:
                self._open(home)

    def _open(self, home: Path) -> None:
        for folder in ("tables", "locks"):
            (home / folder).mkdir(parents=True, exist_ok=True)
        # SQLite does not wait for a rival while it switches to WAL mode.
        with FileLock(home / "locks" / "setup.lock"):
            self._connection = sqlite3.connect(
                home / "store.sqlite", timeout=60, check_same_thread=False, isolation_level=None
            )
            (version,) = self._connection.execute("pragma user_version").fetchone()
            if version > VERSION:
                raise StoreError(
                    f"The store in {home} has format version {version}, and this agentnb reads up to {VERSION}. "
                    "Upgrade agentnb, or set AGENTNB_HOME to another folder."
                )
            self._connection.executescript("pragma synchronous = normal; pragma journal_mode = wal")
            if version == 0:
                self._connection.executescript(_SCHEMA)
                if not (ignore := home / ".gitignore").exists():
                    ignore.write_text("*\n", encoding="utf-8")

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn a fault of the disk or of SQLite into advice."""
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from error

    def _explain(self, error: Exception) -> StoreError:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            return self.damaged(error)
        return StoreError(
            f"The store in {self.home} cannot be written ({error}). Earlier runs are untouched. Free some disk "
            "space or allow writing there, set AGENTNB_HOME to another folder, or run with store=False."
        )

    def damaged(self, cause: object) -> StoreError:
        return StoreError(
            f"The store in {self.home} is damaged ({cause}). It was left as it is: "
            "move the folder aside, or set AGENTNB_HOME to another one."
        )

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """Run one statement. Outside `transaction`, it is committed when this returns."""
        with self._lock:
            try:
                return self._connection.execute(statement, parameters).fetchall()
            except sqlite3.Error as error:
                raise self._explain(error) from error

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock, self.explaining(), self._connection:
            self._connection.execute("begin immediate")
            yield


_open: dict[Path, Store] = {}
_opening = threading.Lock()


def open_store(home: Path | None = None) -> Store:
    """The store in `home`, by default `AGENTNB_HOME` or `.agentnb`. It is created if absent."""
    home = home or default_home()
    with _opening:
        store = _open.pop(home, None)
        if store is None or not (home / "store.sqlite").exists():
            store = Store(home)
        _open[home] = store
        if len(_open) > 8:
            del _open[next(iter(_open))]
        return store


def existing_store() -> Store | None:
    """The default store if there is one, for look-ups that should leave no folder behind."""
    return open_store() if (default_home() / "store.sqlite").exists() else None
