"""Columns of text to typed ones. A column changes its type only if every cell agrees."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from agentnb.base.errors import GraphError, suggest
from agentnb.tables.parsing.dates import DATE, as_dates
from agentnb.tables.parsing.grid import GAPS, Column, at_once, blank, every, highest_byte, matches, some, trimmed
from agentnb.tables.parsing.numbers import NUMBER, SPELLINGS, choose_mark, decimal_marks, read_numbers
from agentnb.tables.parsing.source import Source
from agentnb.tables.writing import FORMULA
from agentnb.values.types import from_arrow_column

SHEET = "sheet"
"""Stands for the delimiter of a workbook."""

_DATE_NAME = re.compile(r"(?<![a-z])(date|day|datum|at)$|^date", re.IGNORECASE)
_DAY_COUNT = r"[34]\d{4}(?:[.,]\d+)?"  # From 1982 to 2036.
_LONGEST_GAP = max(len(gap.encode()) for gap in GAPS)
_BOOLEAN = "(?i)true|false"
_CURRENCY = r"\p{Sc}|[A-Z]{3} "
_WITH_UNIT = rf"-?(?:{_CURRENCY}) ?(?:{NUMBER})|(?:{NUMBER})(?:[ \x{{a0}}]?[\p{{Sc}}%]|[ \x{{a0}}]\pL{{1,3}})"


def typed_table(columns: list[Column], source: Source, delimiter: str | None) -> pd.DataFrame:
    """`delimiter` is a hint of the country that a file comes from."""
    as_text = kept_as_text([column.name for column in columns], source)
    texts = {column.name: _text(column, trim=column.name not in as_text) for column in columns}
    candidates = at_once(_without_gaps, [column for name, column in texts.items() if name not in as_text])
    candidates = [column for column in candidates if column.cells.null_count < len(column.cells)]
    typed = _numbers(candidates, source, delimiter)
    typed |= dates_in([column for column in candidates if column.name not in typed], source)
    for column in candidates:
        if every(column.cells, _BOOLEAN):
            typed[column.name] = from_arrow_column(pc.equal(pc.utf8_lower(column.cells), "true"))
        elif column.name not in typed:
            _note_near_miss(column, source)
        elif _DATE_NAME.search(column.name) and every(column.cells, _DAY_COUNT):
            source.notes.append(
                f"Column {column.name!r} was read as numbers, but {column.first(column.cells.is_valid())} may be a "
                "spreadsheet's count of days. If so, format the column as dates there and save it again."
            )
    series = {name: typed[name] if name in typed else from_arrow_column(each.cells) for name, each in texts.items()}
    return pd.DataFrame(series, copy=False)


def kept_as_text(names: list[str], source: Source) -> set[str]:
    if "*" in source.options.text:
        return set(names)
    for name in source.options.text:
        if name not in names:
            raise GraphError(f"text= names {name!r}, which is no column.{suggest(name, names)}")
    return set(source.options.text)


def dates_in(columns: Iterable[Column], source: Source) -> dict[str, pd.Series[Any]]:
    found = [dates for column in columns if (dates := as_dates(column))]
    shown = {dates.orders[0] for dates in found if len(dates.orders) == 1}
    return {dates.column.name: read for dates in found if (read := dates.read(shown, source)) is not None}


def _numbers(columns: list[Column], source: Source, delimiter: str | None) -> dict[str, pd.Series[Any]]:
    allowed = [(column, marks) for column in columns if (marks := decimal_marks(column))]
    # A sheet's own numbers have a point and no comma, and say nothing of the marks in those that were typed as text.
    shown = {marks for each, marks in allowed if len(marks) == 1 and (delimiter != SHEET or some(each.shapes, ","))}
    typed = {}
    for column, marks in allowed:
        mark = choose_mark(column, marks, shown, delimiter, source)
        if mark and (numbers := read_numbers(column, mark)) is not None:
            typed[column.name] = from_arrow_column(numbers)
        elif wanted := source.options.decimal:
            source.notes.append(f"Column {column.name!r} was left as text: it does not fit decimal={wanted!r}.")
    return typed


def _text(column: Column, trim: bool) -> Column:
    cells = column.cells
    if trim:
        cells = cells if column.is_tidy else trimmed(cells)
        if highest_byte(cells) >= "\u0300".encode()[0] and some(cells, r"[\x{300}-\x{36f}\x{3099}\x{309a}]"):
            cells = pa.array(cells.to_pandas().str.normalize("NFC"), cells.type)
    return replace(column, cells=blank(cells, pc.equal(pc.binary_length(cells), 0)))


def unguarded(column: Column) -> Column:
    """Without the apostrophes that keep text in a CSV file from being a formula, if the column has them throughout."""
    column, cells = replace(column, name=re.sub(f"^'({FORMULA})", r"\1", column.name)), column.cells
    if column.is_tidy or not pc.any(pc.starts_with(cells, "'")).as_py() or some(cells, r"^(?:[=+@]|-\D)"):
        return column
    return replace(column, cells=pc.replace_substring_regex(cells, f"^'({FORMULA})", r"\1"))


def _without_gaps(column: Column) -> Column:
    if column.is_shaped(NUMBER) or (pc.min(pc.binary_length(column.cells)).as_py() or 0) > _LONGEST_GAP:
        return column
    return replace(column, cells=blank(column.cells, pc.is_in(column.cells, pa.array(GAPS))))


def _note_near_miss(column: Column, source: Source) -> None:
    """Say why a column that looks like numbers or dates is text."""
    sample, advice = column.cells.drop_null()[:200], f"If that is right, {source.advice('text', column.name)}."
    for kind, pattern in (("number", NUMBER), ("date", DATE)):
        if 2 * pc.sum(matches(sample, pattern)).as_py() > len(sample):
            if not every(column.cells, pattern):
                odd = column.first(pc.invert(matches(column.cells, pattern)))
                if every(column.cells[1:], pattern):
                    advice = (
                        f"If that row is a second header, or units, {source.advice('header', column.longer_header)}. "
                        f"If it is data, pass text={column.name!r}."
                    )
                source.notes.append(f"Column {column.name!r} was left as text: {odd} is no {kind}. {advice}")
            elif kind == "number" and not any(every(column.cells, each) for each in SPELLINGS.values()):
                source.notes.append(f"Column {column.name!r} was left as text: it mixes decimal marks. {advice}")
            return
    if every(sample, f"{_WITH_UNIT}|{NUMBER}"):
        example = column.first(matches(column.cells, _WITH_UNIT))
        source.notes.append(f"Column {column.name!r} was left as text: {example} has a unit. {advice}")
