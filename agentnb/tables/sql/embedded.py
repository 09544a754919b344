"""Queries on DuckDB: over tables in memory, files, or a database file."""

from __future__ import annotations

import contextlib
import re
import threading
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path

import duckdb
import pandas as pd

from agentnb.base.errors import FatalError, NodeError, brief, listing, suggest
from agentnb.tables.sql import results
from agentnb.tables.sql.cases import told_apart
from agentnb.tables.sql.differences import differences
from agentnb.tables.sql.files import with_files
from agentnb.tables.sql.frames import Frame, restored, set_zone, zone_of
from agentnb.tables.sql.request import ONLY_SELECT, Request
from agentnb.tables.sql.tokens import code_of, only_reads, tokenize
from agentnb.tables.sql.values import quoted
from agentnb.values.types import distinct

Connection = duckdb.DuckDBPyConnection

_SETTINGS = """
    set autoinstall_known_extensions = false;
    set python_enable_replacements = false;
"""
_CHANGES = {"INSERT", "UPDATE", "DELETE", "MERGE_INTO", "COPY"}
_SILENT = {"CREATE", "DROP", "ALTER", "SET", "TRANSACTION", "ATTACH", "DETACH", "LOAD"}
_HARMLESS = re.compile(
    r"read_(csv|json|ndjson|parquet|text|blob)\w*|parquet_\w+|sniff_csv|glob|range|generate_series|unnest|repeat"
    r"|summary|json_each|json_tree|duckdb_(tables|views|columns|schemas|constraints)|pragma_table_info"
)
# Writers to one file would conflict, and one process cannot open it both to read and to write.
_turns: defaultdict[Path, threading.Lock] = defaultdict(threading.Lock)


def run(request: Request) -> pd.DataFrame:
    if request.confined:
        _check_confined(request.sql)
    sql, tables = with_files(request)
    frames = {name: Frame(name, table) for name, table in tables.items()}
    for doubt in dict.fromkeys(differences(sql, frames.values())):
        request.warn(doubt)
    named = {token.content.lower() for token in code_of(sql)}
    zone = zone_of(frames.values(), named, request.warn)
    sql, renamed = told_apart(sql, [frames, *(frame.columns for frame in frames.values())])
    if not sql.isascii():  # After a quote in a comment, DuckDB would turn no-break spaces in strings into plain ones.
        sql = "".join(
            re.sub("['\"]", " ", each.text) if each.kind == "comment" else each.text for each in tokenize(sql)
        )
    with connected(request) as connection, request.stopper.by(connection.interrupt):
        try:
            for name, frame in frames.items():
                connection.register(renamed.get(name, name), frame.relation(connection, renamed))
            if zone:
                set_zone(connection, zone)
            if request.confined:
                _confine(connection, request.folder)
            result = _execute(connection, sql, request)
        except duckdb.Error as error:
            raise _explain(error, request, frames, connection) from None
    if renamed:
        own = {other: name for name, other in renamed.items()}
        result.columns = distinct([own.get(name, name) for name in result.columns])
    return restored(result, frames.values(), zones=bool(zone) and not {"set", "timezone"} <= named)


def _execute(connection: Connection, sql: str, request: Request) -> pd.DataFrame:
    table, changed = None, 0
    for statement in connection.extract_statements(sql):
        request.stopper.check()
        returning = any(token.key == "returning" for token in code_of(statement.query))
        if statement.type.name in _CHANGES and not returning:
            changed += sum(row[0] for row in connection.execute(statement).fetchall())
        elif (relation := connection.sql(statement.query)) is not None and statement.type.name not in _SILENT:
            limited = relation if request.max_rows is None else relation.limit(request.max_rows)
            table = results.from_arrow(limited.to_arrow_table())
    return pd.DataFrame({"rows_changed": [changed]}) if table is None else table


def _in_memory() -> Connection:
    # Several threads give groups in another order each time, and a prompt that shows them would be paid for again.
    return duckdb.connect(config={"threads": 1})


@cache
def _shared() -> Connection:
    return _in_memory().execute(_SETTINGS)


@contextlib.contextmanager
def connected(request: Request) -> Iterator[Connection]:
    file, reads = request.database.file, only_reads(request.sql)
    if file is None or file.is_dir():
        # A cursor has its own temporary tables, and costs a hundredth of a new database.
        with _shared().cursor() if reads and not request.confined else _in_memory() as connection:
            yield connection.execute(_SETTINGS)
        return
    with _turns[file.resolve()]:
        try:
            connection = _open(file, reads, request.confined)
        except duckdb.Error as error:
            is_sqlite = "sqlite_scanner" in str(error)
            why = "it is a SQLite file. Begin its URL with sqlite: instead." if is_sqlite else _summary(error)
            raise FatalError(f"Cannot open {request.database.shown}: {why}") from None
        with connection:
            yield connection.execute(_SETTINGS)


def _open(file: Path, reads: bool, confined: bool) -> Connection:
    if confined:  # Locking the settings must not touch a connection of the user's to the same file.
        attach = f"attach {quoted(str(file))} as db (read_only, type duckdb); use db"
        return duckdb.connect().execute(_SETTINGS + attach)
    if file.exists():
        _try_without_downloads(file.resolve())
    if reads:  # Leaves the file open to other processes, unless this one already has it open to write.
        with contextlib.suppress(duckdb.ConnectionException):
            return duckdb.connect(file, read_only=True)
    return duckdb.connect(file)


@cache
def _try_without_downloads(file: Path) -> None:
    """Another engine's file makes DuckDB fetch an extension. Held open so, a user's own connection would be refused."""
    with contextlib.suppress(duckdb.ConnectionException):  # This process has it open already.
        duckdb.connect(file, read_only=True, config={"autoinstall_known_extensions": False}).close()


def _confine(connection: Connection, folder: Path | None) -> None:
    connection.execute(
        f"set allowed_directories = [{quoted(str(folder.resolve())) if folder else ''}]; set temp_directory = '';"
        "set autoload_known_extensions = false; set enable_external_access = false; set lock_configuration = true"
    )


@cache
def _table_functions() -> frozenset[str]:
    with _shared().cursor() as connection:
        listed = connection.sql("select function_name from duckdb_functions() where function_type = 'table'")
        return frozenset(name for (name,) in listed.fetchall())


def _check_confined(sql: str) -> None:
    """DuckDB counts `with a as (copy ... to 'file') ...` as a SELECT, and `query('...')` runs any such text."""
    if not only_reads(sql):
        raise NodeError(ONLY_SELECT)
    # Judged again on DuckDB's own tokens, in case it reads the quotes otherwise than we do.
    data = sql.encode()
    code = " ".join(
        data[start:end].decode(errors="replace")
        for (start, kind), (end, _) in pairwise([*duckdb.tokenize(sql), (len(data), duckdb.token_type.comment)])
        if kind.name != "comment" and (kind.name != "string_const" or data[end : end + 1] == b"(")
    ).lower()
    if re.search(r"(^|[;()])\W*(copy|export|attach)\b(?!\s*[),.])", code, re.ASCII):
        raise NodeError(ONLY_SELECT)
    for name in re.findall(r"(\w+)[^\w(),]*\(", code, re.ASCII):
        if not _HARMLESS.fullmatch(name) and name in _table_functions():
            raise NodeError(f"The function {name}() is not allowed in a query that may only read.")


def _summary(error: duckdb.Error) -> str:
    return brief(re.sub(r"^[\w ]+ Error: ", "", str(error).partition("\n")[0]), 300).rstrip("!.") + "."


def _explain(error: duckdb.Error, request: Request, tables: dict[str, Frame], on: Connection) -> NodeError:
    message = str(error)
    if found := re.search(r'Referenced column "(.+?)" (was )?not found|have a column named "(.+?)"', message):
        name = found[1] or found[3]
        candidates = re.findall(r'"(?:[^".]+\.)?([^"]+)"', message.partition("Candidate")[2].partition("LINE")[0])
        known = dict.fromkeys([*candidates, *(column for table in tables.values() for column in table.columns)])
        quotes = f" For text, use single quotes: {quoted(name)}." if quoted(name, '"') in request.sql else ""
        return NodeError(f"There is no column {name!r}.{suggest(name, known)}{quotes}")
    if found := re.search(r'Table with name "?(.+?)"? does not exist', message):
        names = [name for (name,) in on.sql("show tables").fetchall()]
        return request.no_table(found[1], names)
    if isinstance(error, duckdb.PermissionException) and request.confined:
        files = listing(re.findall(r'"(.+?)"', message)[:1]) or "that"
        return NodeError(f"This query may not read {files}: it is outside the folder that it is confined to.")
    if found := re.search(r"INSTALL '?(\w+)|requires the extension (\w+)|install the (\w+) extension", message):
        name = next(filter(None, found.groups()))
        return NodeError(f"This needs DuckDB's extension {name!r}. To download it: duckdb.install_extension({name!r})")
    hint = re.search(r"Did you mean .*", message)
    line = re.search(r"LINE (\d+): (.*)", message)
    where = f" In line {line[1]}: {brief(line[2], 100)}" if line else ""
    return NodeError(f"The query failed: {_summary(error)}{f' {hint[0]}' if hint else ''}{where}")
