"""The transaction: load the rows beside the table, then move them in."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

from agentnb.base.errors import NodeError, brief, listing, suggest
from agentnb.tables.sql.saving.columns import guessed, typed
from agentnb.tables.sql.saving.drivers import Column, Driver, connected, name
from agentnb.tables.sql.saving.job import RolledBack, Saving


def merge(saving: Saving) -> dict[str, int]:
    try:
        rows = typed(saving) if len(saving.rows.columns) else None
    except NodeError as error:
        raise RolledBack(str(error)) from None
    with connected(saving.database) as driver, saving.stopper.by(driver.interrupt):
        try:
            driver.begin()
            counts = _Merge(saving, driver).run(rows)
            saving.stopper.check()
        except (driver.errors, NodeError, pa.ArrowException, OverflowError) as error:
            with suppress(driver.errors):  # Closing does it otherwise.
                driver.execute("rollback")
            said = str(error) if isinstance(error, NodeError) else _summary(error)
            raise RolledBack(f"Nothing was written to {saving.table!r}. {said}") from None
        try:
            driver.execute("commit")
        except driver.errors as error:
            raise NodeError(f"The write to {saving.table!r} was not confirmed. {_summary(error)}") from None
    return counts


def _summary(error: Exception) -> str:
    return brief(" ".join(str(error).splitlines()[:3]), 400).rstrip(".") + "."


class _Merge:
    def __init__(self, saving: Saving, driver: Driver) -> None:
        self._saving, self._driver = saving, driver
        schema, dot, own = saving.table.partition(".")
        self._place = (schema, own) if dot and driver.has_schema(schema) else (None, saving.table)
        self._table = ".".join(map(name, filter(None, self._place)))

    def run(self, rows: pa.Table | None) -> dict[str, int]:
        """`None` stands for no rows, whose columns are unknown."""
        saving, driver, table = self._saving, self._driver, self._table
        driver.lock(*self._place)
        existing, counts = driver.columns(*self._place), {"updated": 0, "deleted": 0, "inserted": 0}
        if existing and saving.mode == "replace":
            counts["deleted"] = driver.execute(f"delete from {table}")
        if rows is None:
            return counts
        if not existing and (untold := listing(guessed(saving, rows))):
            if not rows.num_rows:
                saving.warn(f"There are no rows to tell the type of {untold}, so {saving.table!r} is not created yet.")
                return counts
            saving.warn(f"No row has a value for {untold}, so the new table may have the wrong type there.")
        columns = self._matched(rows.column_names, existing) if existing else self._created(rows)
        staging = f"agentnb_{secrets.token_hex(6)}"
        driver.load(staging, rows.rename_columns([each.name for each in columns]), columns)
        names = [name(each.name) for each in columns]
        new = f"select {', '.join(f'new.{each}' for each in names)} from {staging} as new"
        if existing and saving.mode == "upsert":
            keys = [names[rows.column_names.index(each)] for each in saving.key]
            is_same = " and ".join(f"old.{each} = new.{each}" for each in keys)
            if changes := ", ".join(f"{each} = new.{each}" for each in names if each not in keys):
                source = driver.to_update_from(staging, table, is_same)
                driver.execute(f"update {table} as old set {changes} from {source} as new where {is_same}")
            new += f" left join {table} as old on {is_same} where old.{keys[0]} is null"
        counts["inserted"] = driver.execute(f"insert into {table} ({', '.join(names)}) {new}")
        return counts | {"written": rows.num_rows, "updated": rows.num_rows - counts["inserted"]}

    def _created(self, rows: pa.Table) -> list[Column]:
        saving = self._saving
        schema, dot, _ = saving.table.partition(".")
        if dot and not self._place[0]:
            saving.warn(f"There is no schema {schema!r}, so the new table is called {saving.table!r}, dot and all.")
        columns = [Column(*each, False) for each in zip(rows.column_names, self._driver.types(rows), strict=True)]
        parts = [f"{name(each.name)} {each.type}" for each in columns]
        if saving.key and saving.mode != "append":
            parts.append(f"primary key ({', '.join(map(name, saving.key))})")
        self._driver.execute(f"create table {self._table} ({', '.join(parts)})")
        return columns

    def _matched(self, given: Sequence[str], existing: list[Column]) -> list[Column]:
        """The table's column for each of the rows', whatever the case of its name."""
        by_name = {each.name.casefold(): each for each in existing} | {each.name: each for each in existing}
        found = {each: by_name.get(each) or by_name.get(each.casefold()) for each in given}
        unused = [each for each in existing if each not in found.values()]
        if lacking := [each for each, column in found.items() if not column]:
            near = suggest(lacking[0], (each.name for each in unused))
            raise NodeError(
                f"Its columns differ: it lacks {listing(lacking)}, and has {listing(each.name for each in existing)}."
                f"{near if 'Did you' in near else ''} Alter the table, or choose the columns to write with only=."
            )
        if unfilled := listing(each.name for each in unused if not each.has_default):
            if self._saving.mode == "replace":
                raise NodeError(f"Its columns differ: the rows lack {unfilled}, which would be emptied. Use an upsert.")
            if not self._saving.is_partial:
                self._saving.warn(f"The rows lack the table's {unfilled}, so those are not written. Say so with only=.")
        return [column for column in found.values() if column]
