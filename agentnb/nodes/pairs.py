"""The rows of two tables, or of one, that may be the same thing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from pydantic import Field, PositiveInt, field_validator

from agentnb.base.errors import NodeError, listing, suggest
from agentnb.models.model import named_model
from agentnb.spec.context import Context
from agentnb.spec.node import ColumnNames, ExpressionText, Node, Read
from agentnb.spec.workflow import Workflow
from agentnb.templates.jinja import expression
from agentnb.templates.prompts import steady
from agentnb.templates.wrappers import printed
from agentnb.values.sources import table_from
from agentnb.values.types import cells

if TYPE_CHECKING:
    import pandas as pd

    from agentnb.memory.likeness import Measure
    from agentnb.models.embedding import Vectors

_ROWS_AT_ONCE = 1000
"""A stop takes effect between two such parts."""

_Pair = tuple[int, int, float]


class _Side(NamedTuple):
    table: pd.DataFrame
    rows: list[int]
    """Those that have text, in the order of their first column, so that sorting the table decides no tie."""
    texts: list[str]


class Pairs(Node):
    """A table of candidates for a join: `left_<column>`, `right_<column>` and `similarity`.

    Within one table, no row is paired with itself, and two rows are paired once.
    """

    kind = "pairs"
    main = "on"

    left: ExpressionText = Field(description="A table, or a list of texts.")
    right: ExpressionText | None = Field(default=None, description="The table to search. By default, the left one.")
    on: ColumnNames = Field(description="The columns to compare. `name=title` where the right table's name differs.")
    k: PositiveInt = Field(default=5, description="How many candidates each left row gets.")
    by: Literal["letters", "meaning", "both"] = Field(
        default="letters", description="Compare character trigrams, local embeddings, or both."
    )

    @field_validator("on", mode="before")
    @classmethod
    def _check_on(cls, on: Any) -> Any:
        if isinstance(on, str | list | tuple | Mapping) and not on:
            raise ValueError("name at least one column")
        return [f"{left}={right}" for left, right in on.items()] if isinstance(on, Mapping) else on

    def reads(self) -> Iterable[Read]:
        return (Read(name) for side in (self.left, self.right) if side for name in expression(side).names)

    def needs_trust(self, workflow: Workflow) -> Iterable[str]:
        return ()

    def is_newer(self, fields: dict[str, Any]) -> bool:
        return True

    def sketch(self, workflow: Workflow, values: dict[str, Any]) -> pd.DataFrame:
        sides = ((self.left, self.on[0].split("=")[0]), (self.right or self.left, self.on[0].split("=")[-1]))
        left, right = (table_from(expression(side).evaluate(values), side, name.strip()) for side, name in sides)
        return _joined(_Side(left, [], []), _Side(right, [], []), [])

    async def run(self, context: Context) -> pd.DataFrame:
        from agentnb.memory.likeness import nearest

        left = right = await context.blocking(self._side, context, self.left, 0)
        if self.right:
            right = await context.blocking(self._side, context, self.right, -1)
        found: list[_Pair] = []
        if left.rows and right.rows:
            measures, rows = await self._measures(context, left, right), range(len(left.rows))
            for start in rows[::_ROWS_AT_ONCE]:
                part = rows[start : start + _ROWS_AT_ONCE]
                found += await context.blocking(nearest, measures, part, self.k, len(right.rows), left is right)
        return await context.blocking(_joined, left, right, found)

    def _side(self, context: Context, source: str, side: int) -> _Side:
        names = [name.split("=")[side].strip() for name in self.on]
        table = table_from(expression(source).evaluate(context.values), source, names[0])
        if table.empty and {*table} <= {names[0]}:  # A table made of no records has no columns either.
            table = table.reindex(columns=[*dict.fromkeys(names)])
        names = [whole if whole in table else name for whole, name in zip(self.on, names, strict=True)]
        for name in (name for name in names if name not in table):
            advice = f" If its name differs there, write on='{name}=other'." * bool(side)
            raise NodeError(f"{source!r} has no column {name!r} to compare.{suggest(name, table.columns)}{advice}")
        each_row = zip(*(cells(table[name]) for name in names), strict=True)
        texts = [" ".join(printed(steady(cell)) for cell in row).strip() for row in each_row]
        if blank := [row for row, text in enumerate(texts) if not text]:
            context.warn(
                f"Node {self.name!r} left out {len(blank):,} of {len(texts):,} rows of {source!r} "
                f"({listing(blank, 5)}), which have nothing in {listing(names)}."
            )
        firsts = [(0, cell) if type(cell) in (int, float) else (1, str(cell)) for cell in cells(table.iloc[:, 0])]
        rows = sorted((row for row, text in enumerate(texts) if text), key=lambda row: (firsts[row], texts[row]))
        return _Side(table, rows, [texts[row] for row in rows])

    async def _measures(self, context: Context, left: _Side, right: _Side) -> list[Measure]:
        from agentnb.memory.likeness import Letters, Meaning

        measures: list[Measure] = []
        if self.by != "meaning":
            measures.append(await context.blocking(Letters, left.texts, None if left is right else right.texts))
        if self.by != "letters":
            vectors = await _embedded(context, left.texts)
            measures.append(Meaning(vectors, vectors if left is right else await _embedded(context, right.texts)))
        return measures


async def _embedded(context: Context, texts: list[str]) -> Vectors:
    import numpy as np

    from agentnb.models.embedding import embed

    parts = (texts[start : start + _ROWS_AT_ONCE] for start in range(0, len(texts), _ROWS_AT_ONCE))
    return np.concatenate([await context.blocking(embed, named_model("local"), part) for part in parts])


def _joined(left: _Side, right: _Side, found: list[_Pair]) -> pd.DataFrame:
    import pandas as pd

    if left is right:
        found = [(*pair, score) for pair, score in {(min(a, b), max(a, b)): score for a, b, score in found}.items()]
    found.sort(key=lambda pair: (left.rows[pair[0]], -pair[2], pair[1]))
    ones = left.table.iloc[[left.rows[one] for one, _, _ in found]].add_prefix("left_")
    others = right.table.iloc[[right.rows[other] for _, other, _ in found]].add_prefix("right_")
    table = pd.concat([side.reset_index(drop=True) for side in (ones, others)], axis="columns")
    return table.assign(similarity=pd.Series([score for _, _, score in found], dtype=float))
