"""What differs between the databases: connecting, describing a table, and loading rows in bulk."""

from __future__ import annotations

import io
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from agentnb.base.errors import FatalError, NodeError, brief
from agentnb.tables.sql.address import Database
from agentnb.tables.sql.request import Request
from agentnb.tables.sql.saving.columns import as_json_text, type_name
from agentnb.tables.sql.values import quoted

_ROWS_AT_ONCE = 50_000
_BUSY_SECONDS = 60
_DECIMALS = 9


def name(text: str) -> str:
    return quoted(text, '"')


class Column(NamedTuple):
    name: str
    type: str
    has_default: bool


class Driver:
    """One connection. `table` is quoted already, and `schema` and `own` are its parts as they are."""

    dialect: str
    errors: type[Exception]

    def __init__(self, connection: Any) -> None:
        self.connection = connection

    def execute(self, sql: str) -> int:
        """How many rows it changed."""
        return max(int(self.connection.execute(sql).rowcount), 0)

    def begin(self) -> None:
        self.execute("begin")

    def interrupt(self) -> None:
        self.connection.interrupt()

    def has_schema(self, schema: str) -> bool:
        return False

    def columns(self, schema: str | None, own: str) -> list[Column]:
        raise NotImplementedError

    def lock(self, schema: str | None, own: str) -> None:
        """Keep other writers of the table out, where beginning has not."""

    def types(self, rows: pa.Table) -> list[str]:
        return [type_name(kind, self.dialect) for kind in rows.schema.types]

    def load(self, staging: str, rows: pa.Table, like: Sequence[Column]) -> None:
        """Make the temporary table `staging` of `rows`, which are to go into the columns `like`."""
        raise NotImplementedError

    def to_update_from(self, staging: str, table: str, is_same: str) -> str:
        return staging


class DuckDB(Driver):
    dialect = "duckdb"

    def __init__(self, connection: Any) -> None:
        import duckdb

        self.connection, self.errors = connection, duckdb.Error

    def execute(self, sql: str) -> int:
        return next((row[0] for row in self.connection.execute(sql).fetchall()), 0)

    def has_schema(self, schema: str) -> bool:
        query = (
            "select 1 from duckdb_schemas() where database_name = current_database() and lower(schema_name) = lower(?)"
        )
        return bool(self.connection.execute(query, [schema]).fetchall())

    def columns(self, schema: str | None, own: str) -> list[Column]:
        query = (
            "select column_name, data_type, column_default is not null from duckdb_columns() where database_name = "
            "current_database() and lower(schema_name) = lower(?) and lower(table_name) = lower(?) "
            "order by column_index"
        )
        return list(map(Column._make, self.connection.execute(query, [schema or "main", own]).fetchall()))

    def types(self, rows: pa.Table) -> list[str]:
        # Arrow's decimals are just wide enough for today's values.
        return [
            f"DECIMAL(38,{max(kind.scale, min(_DECIMALS, 38 - kind.precision + kind.scale))})"
            if pa.types.is_decimal(kind)
            else str(own)
            for kind, own in zip(rows.schema.types, self.connection.from_arrow(rows).types, strict=True)
        ]

    def load(self, staging: str, rows: pa.Table, like: Sequence[Column]) -> None:
        given = self.connection.from_arrow(rows)
        for column, kind in zip(like, map(str, given.types), strict=True):
            if (is_changed := self._changed_by_cast(column, kind)) and (
                found := given.filter(is_changed).project(f"{name(column.name)}::varchar").limit(1).fetchall()
            ):
                raise NodeError(
                    f"The column {column.name!r} is {column.type}, which cannot hold {brief(found[0][0], 80)}. "
                    "Alter the table, or convert the rows."
                )
        casts = (f"{name(each.name)}::{each.type} as {name(each.name)}" for each in like)
        self.connection.register(staging, given.project(", ".join(casts)))

    def to_update_from(self, staging: str, table: str, is_same: str) -> str:
        # In any order but the table's own, an update takes some thirty times as long.
        return f"(select new.* from {staging} as new join {table} as old on {is_same} order by old.rowid)"

    @staticmethod
    def _changed_by_cast(column: Column, given: str) -> str:
        """A condition for the values of type `given` that DuckDB would round or cut without a word."""
        if given == "VARCHAR":  # Other texts are parsed, and may be spelt in many ways.
            given = "DOUBLE" if column.type.endswith(("INT", "INTEGER")) else column.type
        is_inexact = given.startswith("DOUBLE") and column.type.startswith(("FLOAT", "DECIMAL"))
        holds_all = column.type == "VARCHAR" or any(kind in column.type for kind in ("JSON", "MAP(", "UNION("))
        if given == column.type or holds_all or is_inexact:
            return ""
        own = f"{name(column.name)}::{given}"
        return f"{own}::{column.type}::{given} is distinct from {own}"


class SQLite(Driver):
    dialect, errors = "sqlite", sqlite3.Error

    def begin(self) -> None:
        self.execute("begin immediate")

    def columns(self, schema: str | None, own: str) -> list[Column]:
        query = "select name, type, dflt_value is not null or pk from pragma_table_info(?)"
        return list(map(Column._make, self.connection.execute(query, [own])))

    def load(self, staging: str, rows: pa.Table, like: Sequence[Column]) -> None:
        declared = ", ".join(f"{name(each.name)} {name(each.type) if each.type else ''}" for each in like)
        self.execute(f"create temp table {staging} ({declared})")
        insert = f"insert into {staging} values ({', '.join('?' * len(like))})"
        for batch in rows.to_batches(_ROWS_AT_ONCE):
            self.connection.executemany(insert, zip(*map(self._cells, batch.columns), strict=True))

    @staticmethod
    def _cells(cells: Any) -> list[Any]:
        kind = cells.type
        if pa.types.is_nested(kind):
            cells = as_json_text(cells)
        elif pa.types.is_decimal(kind) or pa.types.is_uint64(kind):
            cells = cells.cast(pa.string())
        elif pa.types.is_duration(kind):
            return [cell and cell.total_seconds() for cell in cells.to_pylist()]
        elif pa.types.is_temporal(kind):  # As SQLite's own functions read and write them.
            return [None if cell is None else str(cell) for cell in cells.to_pylist()]
        return list(cells.to_pylist())


class PostgreSQL(Driver):
    dialect = "postgresql"
    _LONGEST_NAME = 63

    def __init__(self, connection: Any) -> None:
        import psycopg

        self.connection, self.errors, connection.autocommit = connection, psycopg.Error, True

    def interrupt(self) -> None:
        self.connection.cancel()

    def has_schema(self, schema: str) -> bool:
        return bool(self.connection.execute("select 1 from pg_namespace where nspname = %s", [schema]).fetchall())

    def columns(self, schema: str | None, own: str) -> list[Column]:
        self._check_length(own)
        query = (
            "select attname, format_type(atttypid, atttypmod), atthasdef or attidentity <> '' from pg_attribute "
            "where attrelid = to_regclass(%s) and attnum > 0 and not attisdropped order by attnum"
        )
        table = ".".join(map(name, filter(None, [schema, own])))
        return list(map(Column._make, self.connection.execute(query, [table])))

    def lock(self, schema: str | None, own: str) -> None:
        # By name, since the table may not be there yet. Readers go on.
        self.connection.execute("select pg_advisory_xact_lock(hashtext(%s))", [f"agentnb {own}"])

    def types(self, rows: pa.Table) -> list[str]:
        for each in rows.column_names:
            self._check_length(each)
        return super().types(rows)

    def _check_length(self, text: str) -> None:
        if len(text.encode()) > self._LONGEST_NAME:
            raise NodeError(f"PostgreSQL would cut the name {text!r} to {self._LONGEST_NAME} bytes. Shorten it.")

    def load(self, staging: str, rows: pa.Table, like: Sequence[Column]) -> None:
        declared = ", ".join(f"{name(each.name)} {each.type}" for each in like)
        self.execute(f"create temp table {staging} ({declared}) on commit drop")
        unnamed = pyarrow.csv.WriteOptions(include_header=False)
        with self.connection.cursor().copy(f"copy {staging} from stdin (format csv, encoding 'utf8')") as copy:
            for batch in rows.to_batches(_ROWS_AT_ONCE):
                texts = pa.table(list(map(self._cells, batch.columns)), batch.schema.names)
                pyarrow.csv.write_csv(texts, written := io.BytesIO(), unnamed)
                copy.write(written.getbuffer())
        self.execute(f"analyze {staging}")

    @staticmethod
    def _cells(cells: Any) -> Any:
        match type_name(cells.type, "postgresql"):
            case "jsonb":
                return as_json_text(cells)
            case "bytea":
                return pa.array(
                    [None if each is None else f"\\x{each.hex()}" for each in cells.to_pylist()], pa.string()
                )
            case "interval":
                return pc.binary_join_element_wise(cells.cast(pa.int64()).cast(pa.string()), "microseconds", " ")
            case "timestamp with time zone":
                return cells.cast(pa.timestamp(cells.type.unit, "UTC"))
        return cells


def connected(database: Database) -> AbstractContextManager[Driver]:
    return {"duckdb": _to_duckdb, "sqlite": _to_sqlite, "postgresql": _to_postgresql}[database.dialect](database)


@contextmanager
def _to_duckdb(database: Database) -> Iterator[Driver]:
    from agentnb.tables.sql import embedded

    with embedded.connected(Request("begin", database)) as connection:
        yield DuckDB(connection)


@contextmanager
def _to_sqlite(database: Database) -> Iterator[Driver]:
    try:
        connection = sqlite3.connect(str(database.file), _BUSY_SECONDS, isolation_level=None)
    except sqlite3.Error as error:
        raise FatalError(f"Cannot open {database.shown}: {error}. Check that its folder exists.") from None
    with closing(connection):
        yield SQLite(connection)


@contextmanager
def _to_postgresql(database: Database) -> Iterator[Driver]:
    from agentnb.tables.sql import alchemy

    with alchemy.connect(database, read_only=False) as connection:
        yield PostgreSQL(connection.connection.driver_connection)
