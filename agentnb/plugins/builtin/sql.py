"""Queries that can only read, on one database or one folder of tables."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, PlainSerializer, PlainValidator, PositiveInt, model_validator

from agentnb.base.errors import FatalError, GraphError, NodeError
from agentnb.plugins.plugin import PathText, Plugin
from agentnb.spec.operations import ToolError
from agentnb.spec.workflow import Workflow
from agentnb.tables.sql import select
from agentnb.tables.sql.address import Address

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = (
    "select table_name, column_name, data_type from information_schema.columns "
    "where table_schema not in ('information_schema', 'pg_catalog', 'mysql', 'sys', 'performance_schema') "
    "order by table_name, ordinal_position"
)
_SQLITE_COLUMNS = (
    "select t.name, c.name, c.type from sqlite_master t, pragma_table_info(t.name) c where t.type in ('table', 'view')"
)
_SUFFIXES = {".duckdb": "duckdb", ".ddb": "duckdb", ".sqlite": "sqlite", ".sqlite3": "sqlite"}


def _address(given: Any) -> Address:
    is_path = isinstance(given, Path) or (isinstance(given, str) and "://" not in given)
    dialect = _SUFFIXES.get(Path(given).suffix) if is_path else None
    return Address(f"{dialect}:///{Path(given).as_posix()}" if dialect else given)


class Sql(Plugin):
    """Reads one database, or one folder of CSV, Excel and Parquet files, with SQL."""

    kind = "sql"

    database: Annotated[str, PlainValidator(_address, json_schema_input_type=str), PlainSerializer(str)] | None = Field(
        default=None, description="A URL, or `env:NAME` for a variable that holds one."
    )
    folder: PathText | None = Field(default=None, description="A folder in which each file is a table.")
    max_rows: PositiveInt = Field(default=1000, description="A query that gives more is refused.")

    @model_validator(mode="after")
    def _check_one_source(self) -> Self:
        if (self.database is None) == (self.folder is None):
            raise ValueError("give either database=, a URL, or folder=, a folder of tables")
        return self

    @property
    def _source(self) -> Address:
        return Address(self.database or f"duckdb:///{self.folder}")

    def reach(self) -> str:
        return f"reads {self.database or self.folder}"

    def files(self) -> list[str]:
        return [self._source.file] if self._source.file else []

    def outside_values(self, workflow: Workflow) -> Any:
        return self._source.identity(workflow.path(""))

    def problems(self, workflow: Workflow) -> list[str]:
        absent = self.folder and not workflow.path(self.folder).is_dir()
        return [*super().problems(workflow), *([f"there is no folder {self.folder!r}."] if absent else [])]

    def check_connection(self, workflow: Workflow) -> bool:
        database = self._source.locate(workflow.path(""))
        if database.file and not database.file.exists():
            raise GraphError(f"There is no file {database.file}.")
        return False

    @Plugin.operation()
    async def tables(self) -> dict[str, str]:
        """List the tables, each with its columns."""
        database = self._source.locate(self.context.workflow.path(""))
        if database.file and database.file.is_dir():
            from agentnb.tables.sql.files import tables_in

            columns = []
            for name in tables_in(database.file):
                with contextlib.suppress(ToolError):  # One file that is no table must not hide the others.
                    described = await self._select(f'describe select * from "{name}"')
                    columns += [(name, *row[:2]) for row in described.to_numpy()]
        else:
            listed = await self._select(_SQLITE_COLUMNS if database.dialect == "sqlite" else _COLUMNS)
            columns = [tuple(row) for row in listed.to_numpy()]
        found: dict[str, list[str]] = {}
        for table, column, kind in columns:
            found.setdefault(table, []).append(f"{column} {kind}".strip())
        return {table: ", ".join(each) for table, each in found.items()}

    @Plugin.operation()
    async def query(self, sql: str) -> pd.DataFrame:
        """Run one SELECT and return its rows."""
        table = await self._select(sql, self.max_rows + 1)
        if len(table) > self.max_rows:
            raise ToolError(f"The query gives more than max_rows, {self.max_rows:,}. Aggregate, or add a LIMIT.")
        return table

    async def _select(self, sql: str, rows: int | None = None) -> pd.DataFrame:
        context = self.context
        try:
            base, opens = context.workflow.path(""), context.depends_on
            return await select(sql, self._source, base=base, max_rows=rows, blocking=context.blocking, opens=opens)
        except FatalError:
            raise
        except NodeError as error:
            raise ToolError(str(error)) from None
