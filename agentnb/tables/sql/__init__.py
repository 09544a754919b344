"""SQL over tables, files and databases. Nothing heavy is imported until a query runs."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from agentnb.base.errors import FatalError, NodeError, require, suggest
from agentnb.tables.sql.address import Address, Database
from agentnb.tables.sql.request import Request, Stopper
from agentnb.tables.sql.tokens import only_reads, statements

if TYPE_CHECKING:
    import pandas as pd

Blocking = Callable[..., Awaitable[Any]]


def execute(request: Request) -> pd.DataFrame:
    """The last result of the request's statements or, if there is none, the count of `rows_changed`."""
    database, file = request.database, request.database.file
    if not statements(request.sql, database.dialect):
        raise NodeError("The query is empty.")
    creates = not (request.confined or only_reads(request.sql, database.dialect) or database.shown.endswith("/"))
    if file and not file.exists() and not creates:
        nearby = (each.name for each in file.parent.glob(f"*{file.suffix}"))
        raise FatalError(f"There is no database at {file}.{suggest(file.name, nearby)}")
    if file and not file.is_dir():
        request.opens(file)
        # While a writer has the database open, its changes are only in the log.
        request.opens(Path(f"{file}.wal" if database.dialect == "duckdb" else f"{file}-wal"))
    if database.dialect == "duckdb":
        from agentnb.tables.sql import embedded

        return embedded.run(request)
    check_driver(database)
    from agentnb.tables.sql import alchemy

    return alchemy.run(request)


def check_driver(database: Database) -> None:
    """Raise `FatalError` if what would reach `database` is not installed. Nothing is connected to."""
    if database.dialect != "duckdb":
        require("sqlalchemy", "sql")
        from agentnb.tables.sql import alchemy

        alchemy.engine_for(database, read_only=False)


class _Stoppable(Protocol):
    stopper: Stopper


_Job = TypeVar("_Job", bound=_Stoppable)
_T = TypeVar("_T")


async def stoppable(work: Callable[[_Job], _T], job: _Job, blocking: Blocking) -> _T:
    """`work` on the thread that `blocking` provides. Cancelling this interrupts the database."""
    try:
        result: _T = await blocking(work, job)
    except asyncio.CancelledError:
        job.stopper.stop()
        raise
    return result


async def interruptible(request: Request, blocking: Blocking = asyncio.to_thread) -> pd.DataFrame:
    return await stoppable(execute, request, blocking)


async def select(
    sql: str,
    database: str | None = None,
    *,
    base: Path,
    folder: Path | None = None,
    max_rows: int | None = None,
    blocking: Blocking = asyncio.to_thread,
    opens: Callable[[Path], object] = lambda path: None,
) -> pd.DataFrame:
    """Run a query that someone else wrote, such as a model: it can only read, and no file outside `folder`.

    A relative path in `database` starts at `base`. A database that is a folder of files is its own `folder`.
    """
    try:
        located = Address(database).locate(base) if database else Database()
    except ValueError as error:
        raise FatalError(f"The database: {error}.") from None
    if folder is None and located.file and located.file.is_dir():
        folder = located.file
    return await interruptible(Request(sql, located, folder, confined=True, max_rows=max_rows, opens=opens), blocking)
