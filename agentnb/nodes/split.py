"""Long texts as passages."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from agentnb.base.errors import NodeError, a_kind, listing, suggest
from agentnb.spec.context import Context
from agentnb.spec.node import ExpressionText, Node, Read
from agentnb.spec.workflow import Workflow
from agentnb.templates.jinja import expression
from agentnb.values.files import File
from agentnb.values.passages import spans
from agentnb.values.sources import table_from
from agentnb.values.types import Row, cells, column_of

if TYPE_CHECKING:
    import pandas as pd


class Split(Node):
    """A table with a row for each passage: the other columns of its source, then `text`, `start` and `part`."""

    kind = "split"
    main = "over"

    over: ExpressionText = Field(description="A text, a list of texts, or a table.")
    column: str | None = Field(
        default=None,
        coerce_numbers_to_str=True,
        description="The column to split. By default `text`, or the only one that holds text.",
    )
    size: PositiveInt = Field(description="The most characters in a passage.")
    overlap: NonNegativeInt = Field(default=0, description="The most characters that a passage repeats of the last.")

    @model_validator(mode="after")
    def _check_overlap(self) -> Self:
        if self.overlap >= self.size:
            raise ValueError(f"overlap must be less than size, which is {self.size:,}. Both count characters")
        return self

    def reads(self) -> Iterable[Read]:
        return map(Read, expression(self.over).names)

    def needs_trust(self, workflow: Workflow) -> Iterable[str]:
        return ()

    def can_be_rehearsed(self, workflow: Workflow) -> bool:
        return True

    def is_newer(self, fields: dict[str, Any]) -> bool:
        return True

    def sketch(self, workflow: Workflow, values: dict[str, Any]) -> pd.DataFrame:
        table = table_from(expression(self.over).evaluate(values), self.over, self.column or "text").iloc[:1]
        others = table.drop(columns=self._column_to_split(table))
        return others.assign(**{self.columns.free_name(name, others): None for name in ("text", "start", "part")})

    def gap_in(self, row: Any) -> str | None:
        # Its own three columns come last, whatever they had to be called.
        is_gap = isinstance(row, Row) and all(cell is None for cell in [*row.values()][-3:])
        return f"its row had no text in {self.name!r}" if is_gap else None

    @property
    def blocking(self) -> bool:
        return True

    async def run(self, context: Context) -> pd.DataFrame:
        return await context.blocking(self._passages, context)

    def _passages(self, context: Context) -> pd.DataFrame:
        given = expression(self.over).evaluate(context.values)
        if isinstance(given, str | File | None):
            given = [given] if given else []
        table = table_from(given, self.over, self.column or "text")
        if table.shape == (0, 0):  # A table made of no records has no columns either.
            table = table.reindex(columns=[self.column or "text"])
        column = self._column_to_split(table)
        texts = [_text(cell, column, row) for row, cell in enumerate(cells(table[column]))]
        sources: list[int] = []
        added: dict[str, list[Any]] = {"text": [], "start": [], "part": []}
        breaks: list[int | None] = []
        files = cells(table["file"]) if "file" in table else [None] * len(texts)
        for row, text in enumerate(texts):
            # A file of one page has no form feed.
            passed, last, has_pages = 0, 0, "\f" in text or (bool(text) and isinstance(files[row], File))
            for part, (start, end) in enumerate(spans(text, self.size, self.overlap) if text else [(0, 0)]):
                passed, last = passed + text.count("\f", last, start), start
                sources.append(row)
                breaks.append(passed if has_pages else None)
                for values, value in zip(added.values(), (text[start:end], start, part), strict=True):
                    values.append(value if text else None)
        if gaps := [row for row, text in enumerate(texts) if not text]:
            context.warn(
                f"Node {self.name!r} found no text in {len(gaps):,} of {len(texts):,} rows ({listing(gaps, 5)}). "
                "Each stays as a gap, which the maps over it skip."
            )
        passages = table.drop(columns=column).iloc[sources].reset_index(drop=True)
        if "page" in passages and any(each is not None for each in breaks):
            passages["page"] = column_of(list(map(_turned, cells(passages["page"]), breaks)))
        for name, values in added.items():
            if (free := self.columns.free_name(name, passages.columns)) != name:
                context.warn(
                    f"Node {self.name!r} gives {name!r}, which its table already has. The new column is {free!r}."
                )
            passages[free] = column_of(values)
        return passages

    def _column_to_split(self, table: pd.DataFrame) -> str:
        if (named := self.column or "text") in table:
            return named
        if self.column:
            raise NodeError(f"{self.over!r} has no column {named!r} to split.{suggest(named, table.columns)}")
        of_text = [name for name in table.columns if _holds_text(table[name])]
        if len(of_text) != 1:
            raise NodeError(
                f"Say which column of {self.over!r} to split, with column=. It has {listing(of_text or table.columns)}."
            )
        return of_text[0]


def _holds_text(column: pd.Series[Any]) -> bool:
    filled = column.dropna()
    return any(isinstance(cell, str) for cell in filled) if len(filled) else column.dtype.kind in "OU"


def _text(cell: Any, column: str, row: int) -> str:
    """A spreadsheet gives the answer "42" as a number."""
    if not isinstance(cell, str | int | float | None):
        advice = " Split the `text` that a Files node gives." * isinstance(cell, File)
        raise NodeError(f"Only text can be split, and {column!r} holds {a_kind(cell)} in row {row}.{advice}")
    return "" if cell is None else str(cell)


def _turned(page: Any, breaks: int | None) -> Any:
    """A form feed begins a new page. A whole file begins on its first."""
    if breaks is None or not isinstance(page, int | None):
        return page
    return breaks + (1 if page is None else page)
