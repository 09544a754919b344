"""A query over tables, files or a database."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, PlainSerializer, PlainValidator, WithJsonSchema, model_validator

from agentnb.base import limits
from agentnb.base.errors import FatalError, GraphError, NodeError, a_kind, brief
from agentnb.base.files import file_stamp
from agentnb.pycode.fingerprints import Unreadable
from agentnb.spec.context import Context
from agentnb.spec.node import Node, Read
from agentnb.spec.workflow import Workflow
from agentnb.tables.decoding import plain_text, read_bytes, split_encoding
from agentnb.tables.reading import read_table, split_options
from agentnb.tables.sql import check_driver, execute, interruptible
from agentnb.tables.sql.address import Address, Database
from agentnb.tables.sql.names import Mention, computes_a_path, mentions
from agentnb.tables.sql.request import Request, table_advice
from agentnb.tables.sql.tokens import only_reads
from agentnb.tables.sql.values import NotAValue, Query
from agentnb.values.codec import digest_text
from agentnb.values.types import FOR_ITS_ROWS, SKIPPED, as_table, is_table, names_a_file, table_of, unpacked

if TYPE_CHECKING:
    import pandas as pd

DatabaseField = Annotated[str, PlainValidator(Address), PlainSerializer(str), WithJsonSchema({"type": "string"})]

_parsed = lru_cache(maxsize=1024)(Query)


class SQL(Node):
    """Gives a DataFrame. Without a `database`, the tables that it names are nodes, inputs or files."""

    kind = "sql"
    main = "query"
    restartable = False

    query: str | None = Field(default=None, description="SQL, in which `{{ x }}` is a value.")
    file: str | None = Field(default=None, description="A file that holds the query.")
    database: DatabaseField | None = Field(
        default=None, description="A URL, or `env:NAME` for a variable that holds one."
    )

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("file"):
            # A cell with `--file` has an empty body.
            fields = {key: value for key, value in fields.items() if key != "query" or str(value or "").strip()}
            return fields | {"file": str(fields["file"])}
        return fields

    @model_validator(mode="after")
    def _check_query(self) -> Self:
        if bool((self.query or "").strip()) == bool(self.file):
            raise ValueError("give either a query, or the file that holds one")
        _parsed(self.query or "")
        return self

    @property
    def _path(self) -> str:
        return split_encoding(self.file or "")[0]

    def _query(self, workflow: Workflow, tell: Callable[[str], None] = lambda doubt: None) -> Query:
        if not self.file:
            return _parsed(self.query or "")
        if not workflow.trusts(self) and not workflow.contains(self._path):
            raise GraphError("It is outside the folder of a file that is not trusted.")
        data = read_bytes(workflow.path(self._path), limits.DOCUMENT_BYTES)
        return _parsed(plain_text(data, self.file, nameable=True, tell=tell))

    def reads(self) -> Iterable[Read]:
        return self._reads(_parsed(self.query or ""))

    def reads_in(self, workflow: Workflow) -> Iterable[Read]:
        try:
            return self._reads(self._query(workflow))
        except GraphError:
            return ()

    def _reads(self, query: Query) -> Iterable[Read]:
        tables = () if self.database else (each.name for each in _mentions(query.outline) if each.kind == "table")
        return map(Read, [*query.names, *tables])

    def fields_read(self, name: str) -> tuple[str, ...] | None:
        return _parsed(self.query or "").fields(name)

    def files(self) -> Iterable[str]:
        return [
            *filter(None, [self._path, self.database and Address(self.database).file]),
            *_files(_parsed(self.query or "")),
        ]

    def problems(self, workflow: Workflow) -> Iterator[str]:
        try:
            query = self._query(workflow)
        except GraphError as error:
            yield f"cannot use the query in {self.file!r}. {error}"
        else:
            for name in query.selected_from:
                if (source := workflow.nodes.get(name)) and (source.for_each or isinstance(source, SQL)):
                    advice = table_advice(name, bool(self.database))
                    yield f"selects from {{{{ {name} }}}}, which is rows and not one value. {advice}"
        if workflow.trusts(self):
            yield from database_problems(self.database, workflow)

    def needs_trust(self, workflow: Workflow) -> Iterator[str]:
        yield from database_wishes(self.database, workflow)
        with suppress(GraphError):
            yield from query_wishes(self._query(workflow), workflow)

    def has_effects(self, workflow: Workflow) -> bool:
        try:
            return bool(self.database) and not only_reads(self._query(workflow).outline)
        except GraphError:
            return False

    def reads_unseen(self, workflow: Workflow) -> bool:
        return bool(self.database) and not self.has_effects(workflow)

    def signature(self, workflow: Workflow) -> str:
        try:
            return self._own_signature + (digest_text(self._query(workflow).source) if self.file else "")
        except GraphError:
            return self._own_signature

    def outside_values(self, workflow: Workflow) -> Any:
        try:
            return sources(self.database, [self._query(workflow)], workflow)
        except GraphError:
            return None

    def sketch(self, workflow: Workflow, values: dict[str, Any]) -> pd.DataFrame | None:
        if self.database or not workflow.trusts(self):
            return None
        query = self._query(workflow)
        sql = query.sql(dict.fromkeys(query.names) | values, "duckdb").strip().rstrip(";")
        if not only_reads(sql) or any("://" in name for name in _files(query)):
            return None
        tables = {name: as_table(value) for name, value in values.items() if name not in query.names}
        return execute(Request(f"select * from (\n{sql}\n) limit 0", folder=workflow.path(""), tables=tables))

    def checked(self, value: Any) -> Any:
        if not is_table(value) and not isinstance(value, list):
            raise ValueError(f"it gives a table, not {a_kind(value)}.")
        return as_table(value)

    async def run(self, context: Context) -> pd.DataFrame:
        request = await context.blocking(self._request, context)
        return await run_request(context, request)

    def _request(self, context: Context) -> Request:
        database = located(self.database, context.workflow)
        if self.file:
            context.depends_on(context.workflow.path(self._path))
        query = self._query(context.workflow, context.warn)
        try:
            sql = query.sql(context.values, database.dialect)
        except NotAValue as error:
            name = next(iter(query.selected_from), "rows")
            raise NodeError(f"{error} {table_advice(name, bool(self.database))}") from None
        tables = {}
        for kind, name, _, _ in () if self.database else mentions(sql):
            if kind == "table" and name in context.values:
                if context.values[name] is SKIPPED:
                    raise NodeError(f"The table {name!r} was skipped. Add join='all' to skip this node too.")
                if names_a_file(context.values[name]):
                    raise NodeError(f"{name!r} is the name of a file, not a table. {FOR_ITS_ROWS}")
                tables[name] = _table(context.values[name], context.outputs_of(name))
        return Request(sql, database, context.workflow.path(""), tables)


def _table(value: Any, outputs: Sequence[str]) -> pd.DataFrame:
    """A map over a list has its outputs as columns, also when no row gave any."""
    if outputs and isinstance(value, list) and all(row is None for row in value):
        return table_of([{} for _ in value], list(outputs))
    return as_table(unpacked(value))


def sources(database: str | None, queries: Iterable[Query], workflow: Workflow) -> list[str] | None:
    """What a query's value depends on that is known before it runs. Its files are noted as they are read."""
    if any(computes_a_path(query.outline) for query in queries):
        raise Unreadable("its query works out the name of a file, so a change there would go unseen")
    return Address(database).identity(workflow.path("")) if database else None


def database_problems(database: str | None, workflow: Workflow) -> Iterator[str]:
    try:
        check_driver(located(database, workflow))
    except FatalError as error:
        yield f"cannot reach its database. {error}"


def database_wishes(database: str | None, workflow: Workflow) -> Iterator[str]:
    """What using a database takes trust for: anything but a file in the workflow's own folder."""
    if database and not ((file := Address(database).file) and workflow.contains(file)):
        yield f"connects to the database {database}"


def query_wishes(query: Query, workflow: Workflow) -> Iterator[str]:
    outline = query.outline.strip()
    # A statement that comes from a value is judged when it is known.
    if not only_reads(f"select {outline}" if outline.startswith("?") else outline):
        yield f"runs SQL other than SELECT: {brief(query.source, 60)}"
    for name in _files(query):
        if "://" in name or not workflow.contains(name):
            yield f"reads {name!r}, outside the file's own folder"


def located(database: str | None, workflow: Workflow) -> Database:
    return Address(database).locate(workflow.path("")) if database else Database()


async def run_request(context: Context, request: Request) -> pd.DataFrame:
    """Run a node's query: confined unless it is trusted, previewed in a sample, and interrupted by a stop."""
    context.note(query=request.sql if len(request.sql) <= 10_000 else request.sql[:10_000] + "…")
    writes = request.database.shown and not only_reads(request.sql, request.database.dialect)
    if writes and context.run.preview:
        context.count_effect("query", "previewed")
        context.warn(f"Node {context.node.name!r} changes a database, so a sample only previews its query.")
        return as_table({"preview": request.sql})
    # The rows of a map read a file once between them.
    reader = context.shared(read_table, lambda: lru_cache(maxsize=8)(lambda path, stamp: read_table(path)))
    request.read = request.read and partial(_read, reader)
    request.opens = context.depends_on
    request.warn = lambda doubt: context.warn(f"Node {context.node.name!r}: {doubt}")
    request.nodes = context.workflow.nodes
    request.confined = not context.trusted
    table = await interruptible(request, context.blocking)
    if writes:
        context.count_effect("query", "made")
    return table


def _read(reader: Callable[[Path, str], pd.DataFrame], path: Path) -> pd.DataFrame:
    return reader(path, str(file_stamp(split_options(path)[0])))


@lru_cache(maxsize=1024)
def _mentions(outline: str) -> tuple[Mention, ...]:
    return tuple(mentions(outline))


def _files(query: Query) -> list[str]:
    named = (each.name for each in _mentions(query.outline) if each.kind != "table")
    return [name if "://" in name else str(split_options(name)[0]) for name in named]
