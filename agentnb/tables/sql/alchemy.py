"""Queries on SQLite, PostgreSQL and every other database that SQLAlchemy reaches."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache
from itertools import pairwise
from typing import Any
from urllib.parse import quote, unquote

import pandas as pd
import sqlalchemy as sa

from agentnb.base.errors import FatalError, NodeError, brief, suggest
from agentnb.tables.sql import results
from agentnb.tables.sql.address import MASK, Database
from agentnb.tables.sql.request import ONLY_SELECT, Request
from agentnb.tables.sql.scripts import split
from agentnb.tables.sql.tokens import code_of, only_reads, statements

_CONNECT_SECONDS = 15
# A read-only transaction does not keep a powerful account from these. Only a limited account is a real guard.
_REACHES_OUT = re.compile(
    r"pg_(read|ls|stat_file|file|terminate|cancel|reload|logical|create|drop|switch|promote|rotate)\w*|dblink\w*"
    r"|lo_(import|export)|(query|cursor)_to_xml\w*|ts_(stat|rewrite)|set_config|load_file|load_extension|openrowset"
)


def run(request: Request) -> pd.DataFrame:
    database = request.database
    if request.confined:
        _check_confined(request.sql, database.dialect)
    with connect(database, request.confined) as connection:
        driver: Any = connection.connection.driver_connection
        interrupt = next(filter(None, (getattr(driver, name, None) for name in ("interrupt", "cancel"))), driver.close)
        try:
            with request.stopper.by(interrupt), connection.begin():
                return _execute(connection, request)
        except (sa.exc.SQLAlchemyError, connection.dialect.loaded_dbapi.Error) as error:
            raise _explain(error, request, connection) from None


def _check_confined(sql: str, dialect: str) -> None:
    if len(statements(sql, dialect)) > 1 or not only_reads(sql, dialect):
        raise NodeError(ONLY_SELECT)
    code = code_of(sql, dialect)
    for token, after in pairwise(code):
        if (after.key == "(" and _REACHES_OUT.fullmatch(token.content.lower())) or token.key + after.key == "u&":
            raise NodeError(f"{token.content}{after.key}...) is not allowed in a query that may only read.")


@lru_cache(maxsize=32)
def engine_for(database: Database, read_only: bool) -> sa.Engine:
    try:
        url, arguments = sa.make_url(database.url), {}
        if database.file:
            options = {"uri": "true", "mode": "ro" if read_only else "rwc"}
            url = url.set(database=f"file:{quote(str(database.file))}").update_query_dict(options)
        if url.drivername == "postgresql":
            url = url.set(drivername="postgresql+psycopg")
        if "psycopg" in url.drivername and "connect_timeout" not in url.query:
            arguments["connect_timeout"] = _CONNECT_SECONDS
        # No pool: a notebook idles for hours, and must hold no lock or stale connection meanwhile.
        return sa.create_engine(url, poolclass=sa.NullPool, connect_args=arguments)
    except ImportError as error:
        raise FatalError(f"{database.shown} needs the driver {error.name!r}. Install it with pip.") from None
    except sa.exc.NoSuchModuleError:
        raise FatalError(f"No driver for {database.dialect!r} is installed. Install its SQLAlchemy dialect.") from None
    except (sa.exc.SQLAlchemyError, ValueError):
        raise FatalError(f"{database.shown} is not a URL like postgresql://user@host:5432/database.") from None


def connect(database: Database, read_only: bool) -> sa.Connection:
    try:
        return engine_for(database, read_only).connect().execution_options(no_parameters=True)
    except sa.exc.SQLAlchemyError as error:
        raise FatalError(f"Cannot connect to {database.shown}: {_summary(error, database)}") from None


def _preamble(dialect: str, confined: bool) -> Iterator[str]:
    if dialect == "sqlite":
        yield "begin"  # The driver would leave DDL outside the transaction.
    if confined and dialect in ("postgresql", "redshift", "cockroachdb", "mysql", "mariadb", "oracle"):
        yield "set transaction read only"
    if dialect == "postgresql":
        yield "set local standard_conforming_strings = on"  # What our quoting counts on.


def _execute(connection: sa.Connection, request: Request) -> pd.DataFrame:
    dialect = request.database.dialect
    for statement in _preamble(dialect, request.confined):
        connection.exec_driver_sql(statement)
    table, changed = None, 0
    for statement in split(request.sql, dialect):
        request.stopper.check()
        for names, rows, count in _results(connection, statement, request.max_rows):
            if names:
                table = results.from_rows(names, rows)
            else:
                changed += max(count, 0)
    request.stopper.check()
    return pd.DataFrame({"rows_changed": [changed]}) if table is None else table


def _results(connection: sa.Connection, statement: str, most: int | None) -> Iterator[tuple[list[str], Any, int]]:
    """The column names, the rows and the count of changes, of each result that `statement` gives."""

    def rows(result: Any) -> Any:
        return result.fetchall() if most is None else result.fetchmany(most)

    if connection.dialect.name != "mssql":
        with connection.exec_driver_sql(statement) as result:
            yield (list(result.keys()), rows(result), 0) if result.returns_rows else ([], [], result.rowcount)
        return
    # A batch gives several, and SQLAlchemy shows only the first. A later one may be an error.
    with closing(connection.connection.cursor()) as cursor:
        cursor.execute(statement)
        while True:
            names = [column[0] for column in cursor.description or ()]
            yield names, rows(cursor) if names else [], cursor.rowcount
            if not cursor.nextset():
                return


def _summary(error: Exception, database: Database) -> str:
    text = str(getattr(error, "orig", None) or error)
    for password in database.passwords:
        for form in {password, unquote(password)}:
            text = re.sub(rf"(?<=[:=]){re.escape(form)}", MASK, text)
    lines = [line for line in text.splitlines()[:4] if line.strip(" ^")]
    return re.sub(r"(?<![.?])$", ".", brief(" ".join(lines), 300))


def _explain(error: Exception, request: Request, connection: sa.Connection) -> NodeError:
    message = _summary(error, request.database)
    table = re.match(r'no such table: (\S+)\.|relation "(.+?)" does not exist', message)
    column = re.match(r'no such column: "?(?:\w+\.)?(\w+)|column "?(?:\w+\.)?(.+?)"? does not exist', message)
    if not (found := table or column):
        return NodeError(f"The query failed: {message}")
    name = found[1] or found[2]
    inspector = sa.inspect(connection)
    known = [*inspector.get_table_names(), *inspector.get_view_names()]
    if table:
        return request.no_table(name, known)
    named = {token.content.lower() for token in code_of(request.sql, request.database.dialect)}
    known = [each["name"] for one in known if one.lower() in named for each in inspector.get_columns(one)]
    return NodeError(f"There is no column {name!r}.{suggest(name, known)}")
