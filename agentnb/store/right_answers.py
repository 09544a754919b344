"""What people said a node's answers should be, as pins and labels. It is their work, so nothing prunes it."""

from __future__ import annotations

import json
import sqlite3
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from agentnb.base import notebook
from agentnb.store.database import Store
from agentnb.values import codec


class Owner(NamedTuple):
    graph: str
    node: str


class RightAnswers:
    """Those of one kind. Each notebook writes its own, so that nothing done elsewhere changes them."""

    def __init__(self, store: Store, kind: str) -> None:
        self._store, self._kind, self._here = store, kind, this_notebook(store)

    def owners(self, *, anywhere: bool) -> set[Owner]:
        query = "select distinct graph, node from right_answers where kind = ? and (? or notebook = ?)"
        return {Owner(*each) for each in self._store.read(query, (self._kind, anywhere, self._here))}

    def of(self, owner: Owner, *, anywhere: bool) -> dict[str, Any]:
        """By key, the newest that was not taken back, in the order in which they were given."""
        found: dict[str, str | None] = {}
        for key, data in self._store.read(
            "select key, data from right_answers "
            "where kind = ? and graph = ? and node = ? and (? or notebook = ?) order by number",
            (self._kind, *owner, anywhere, self._here),
        ):
            found.pop(key, None)
            found[key] = data
        try:
            return {key: codec.decode(json.loads(data)) for key, data in found.items() if data}
        except (ValueError, codec.Unstorable) as error:
            raise self._store.damaged(f"a {self._kind} of {owner.node!r}: {error}") from error

    def write(self, owner: Owner, answers: Mapping[str, Any]) -> None:
        """By key. `None` takes one back."""
        rows = [
            (self._kind, *owner, key, self._here, time.time(), None if data is None else json.dumps(codec.encode(data)))
            for key, data in answers.items()
        ]
        statement = "insert or replace into right_answers values (null, ?, ?, ?, ?, ?, ?, ?)"
        self._store.commit(lambda connection: connection.executemany(statement, rows).rowcount)

    def move(self, moves: Mapping[Owner, Owner], *, anywhere: bool) -> None:
        def move(connection: sqlite3.Connection) -> None:
            connection.executemany(
                "update or replace right_answers set graph = ?, node = ? "
                "where kind = ? and graph = ? and node = ? and (? or notebook = ?)",
                [(*new, self._kind, *old, anywhere, self._here) for old, new in moves.items()],
            )

        if moves:
            self._store.commit(move)

    def copy(self, pairs: Mapping[Owner, Owner]) -> None:
        """Give each second owner the first one's, from every notebook, except where it has a newer word."""
        statement = (
            "insert or replace into right_answers select null, kind, ?1, ?2, key, notebook, created, data "
            "from right_answers as old where kind = ?3 and graph = ?4 and node = ?5 and not exists ("
            "select 1 from right_answers where kind = ?3 and graph = ?1 and node = ?2 and key = old.key "
            "and created >= old.created) order by number"
        )
        rows = [(*new, self._kind, *old) for old, new in pairs.items()]
        self._store.commit(lambda connection: connection.executemany(statement, rows).rowcount)


def this_notebook(store: Store) -> str:
    """Empty in a script. A kernel that was not told its notebook is known by its folder."""
    if notebook.shell() is None or store.home is None:
        return ""
    path, project = Path.cwd() / (notebook.file() or ""), store.home.parent
    # Relative, since a project is moved together with its store.
    return (path.relative_to(project) if path.is_relative_to(project) else path).as_posix()
