"""Rows, written to a database's table."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from agentnb.base.errors import FatalError, NodeError, listing, suggest
from agentnb.nodes.sql import DatabaseField, database_problems, located
from agentnb.spec.context import Context, Origin
from agentnb.spec.node import ColumnNames, ExpressionText, Node, Read
from agentnb.spec.operations import Operation, ToolError
from agentnb.spec.workflow import Workflow
from agentnb.tables.sql import stoppable
from agentnb.tables.sql.address import Address
from agentnb.tables.sql.saving import DIALECTS, RolledBack, Saving, save
from agentnb.templates.jinja import expression
from agentnb.values.codec import digest
from agentnb.values.keys import ids_by_key
from agentnb.values.sources import table_from
from agentnb.values.types import SKIPPED, is_table, rows_of

if TYPE_CHECKING:
    import pandas as pd

_DAY = 86_400
_ONLY_OUTPUTS = " A map over a list gives only its outputs. Map over a table to keep the other columns."


class Write(Node):
    """Writes rows to a database's table in one transaction, and gives the counts."""

    kind = "write"
    main = "table"
    restartable = False

    rows: ExpressionText = Field(description="The node or input whose rows are written.")
    table: str = Field(min_length=1, description="The table's name, or schema.name. It is created if need be.")
    database: DatabaseField = Field(description="A URL, or `env:NAME` for a variable that holds one.")
    key: ColumnNames = Field(default=(), description="The table's columns that identify a row.")
    mode: Literal["upsert", "append", "replace"] | None = Field(default=None, description="With a key, upsert.")
    only: ColumnNames = Field(default=(), description="The columns to write, besides the key. By default, all.")

    @field_validator("key", mode="before")
    @classmethod
    def _no_key(cls, key: Any) -> Any:
        return () if key is None else key

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        for name in ("for_each", "group_by", "flow", "max_failed", "cache", "save_to"):
            if getattr(self, name):
                raise ValueError(f"it writes all of its rows at once, in every run, and so takes no {name}")
        if not self.key and self.mode in (None, "upsert"):
            raise ValueError("give key, the columns that identify a row, or else mode='append' or mode='replace'")
        return self

    def reads(self) -> Iterable[Read]:
        return map(Read, expression(self.rows).names)

    @property
    def output_names(self) -> list[str]:
        return ["written", "inserted", "updated", "deleted", "left_out"]

    def problems(self, workflow: Workflow) -> Iterator[str]:
        if not workflow.trusts(self):
            return
        with suppress(FatalError):  # It is told below.
            database = located(self.database, workflow)
            if database.dialect not in DIALECTS:  # Its driver would be no help.
                yield f"can write to DuckDB, SQLite and PostgreSQL, and not to {database.dialect}. Use an sql node."
                return
            if database.dialect != "postgresql" and (not database.file or database.file.is_dir()):
                yield f"would write to {database.shown}, which is no file. Name one: duckdb:///shop.duckdb"
        yield from database_problems(self.database, workflow)

    def needs_trust(self, workflow: Workflow) -> Iterator[str]:
        yield f"writes to the database {self.database}"

    def has_effects(self, workflow: Workflow) -> bool:
        return True

    def is_newer(self, fields: dict[str, Any]) -> bool:
        return True

    def outside_values(self, workflow: Workflow) -> Any:
        return Address(self.database).identity(workflow.path(""))

    async def run(self, context: Context) -> dict[str, Any]:
        saving, left_out = await context.blocking(self._saving, context)
        counts = {"written": 0, "inserted": 0, "updated": 0, "deleted": 0, "left_out": left_out}
        if context.run.is_trial:
            if saving.key and len(saving.rows):  # So that a sample shows what would fail the full run at its end.
                await context.blocking(ids_by_key, saving.rows, saving.key)
            context.count_effect("write", "previewed")
            return counts | {"preview": f"{saving.mode} of {len(saving.rows):,} rows to {self.table!r}"}
        if saving.mode == "append":
            return counts | await self._append_once(context, saving)
        counts |= await stoppable(save, saving, context.blocking)
        context.count_effect("write", "made")
        return counts

    def _saving(self, context: Context) -> tuple[Saving, int]:
        """What is to be written, and how many rows are left out."""
        if (given := expression(self.rows).evaluate(context.values)) is SKIPPED or given is None:
            raise NodeError(f"{self.rows!r} was skipped, so there are no rows. Add join='all' to skip this node too.")
        origin, mode = context.origin_of(self.rows), self.mode or "upsert"
        if mode == "replace" and context.address.rows:
            raise NodeError("Each row of its subgraph would replace what the others wrote. Write after the subgraph.")
        rows = self._without_gaps(given, origin)
        failed = "; ".join(f"{each.rows:,} failed in {each.node!r}" for each in origin.failures)
        if mode == "replace" and failed and (not len(rows) or not all(each.is_allowed for each in origin.failures)):
            advice = "Retry the failed rows" + ", or allow a share with max_failed" * bool(len(rows))
            raise NodeError(f"{self.table!r} is left as it is, since replacing it would lose rows: {failed}. {advice}.")
        for name in (*self.key, *self.only) if len(rows.columns) else ():
            if name not in rows:
                advice = _ONLY_OUTPUTS * (bool(origin.maps) and not is_table(given))
                raise NodeError(f"{self.rows!r} has no column {name!r}.{suggest(name, rows.columns)}{advice}")
        rows = rows[[name for name in rows if name in (*self.key, *self.only)]] if self.only else rows
        told = {node.name for node in origin.maps}
        has_others = any(each.node.rpartition(".")[2] not in told for each in origin.failures)
        if has_others and (origin.gaps is None or rows.isna().any(axis=None)):
            context.warn(
                f"Node {self.name!r} cannot tell which of its rows are gaps ({failed}), since that was not in "
                f"{self.rows!r} or a map straight above it. Leave them out on the way, or write the map that failed."
            )
        declared = {
            name if (own := f"{node.name}_{name}") not in rows else own: schema
            for node in origin.maps
            for name, schema in node.output_schemas.items()
        }
        database = located(self.database, context.workflow)
        saving = Saving(database, self.table, rows, self.key, mode, declared, bool(self.only))
        saving.warn = lambda doubt: context.warn(f"Node {self.name!r}: {doubt}")
        return saving, len(given) - len(rows)

    def _without_gaps(self, given: Any, origin: Origin) -> pd.DataFrame:
        if origin.gaps:
            kept = [at for at in range(len(given)) if at not in origin.gaps]
            given = given.iloc[kept] if is_table(given) else [given[at] for at in kept]
        if not is_table(given) and isinstance(given, dict):
            raise NodeError(f"It needs rows, and {self.rows!r} is one dict, of {listing(given)}. Write [{self.rows}].")
        rows = table_from(given, self.rows, origin.maps[-1].name if origin.maps else "value")
        return rows if is_table(given) or len(rows) else rows.iloc[:, :0]  # An empty list tells no columns.

    async def _append_once(self, context: Context, saving: Saving) -> dict[str, int]:
        """As a tool call, so that a crash cannot lead to a second time."""
        content = await context.blocking(lambda: digest(rows_of(saving.rows)))

        async def append(_: object) -> dict[str, Any]:
            try:
                return {"counts": await stoppable(save, saving, context.blocking), "content": content}
            except RolledBack as error:
                raise ToolError(str(error), untouched=True) from None

        operation = Operation(
            "table.append", "", {}, append, True, timeout=_DAY, target=saving.database.shown, parse=dict
        )
        done = (await context.call_tool(operation, {"table": self.table}, repeat=True)).result
        if not isinstance(done, dict) or "counts" not in done:  # A person has said what came of it.
            return {}
        if done["content"] != content:
            context.warn(
                f"Node {self.name!r} has appended once in this run, and its rows have changed since. The table has the "
                f"earlier ones. To append all of them again, use run.rerun({self.name!r}); to update rows, give a key."
            )
        counts: dict[str, int] = done["counts"]
        return counts
