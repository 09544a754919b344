"""What a reader must know before taking a score for the node's own, on all of its rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from agentnb.base.errors import NodeError, listing
from agentnb.engine.rows.items import items_of
from agentnb.evaluation.cases import Case, Cases
from agentnb.values.types import as_table, is_series, is_table

if TYPE_CHECKING:
    import pandas as pd

_ADVICE = "To score the node itself, use graph.run(pins=False)."


def by_hand(cases: Cases, scored: list[Case]) -> Iterator[str]:
    """What people did that counts as the node's work."""
    if given := sum(bool(case.given_by_hand) for case in scored):
        yield f"Pinned or set by hand, so not the node's own work: {given:,} of {len(scored):,} rows. {_ADVICE}"
    if cases.pins_behind and cases.view.options.pins:
        yield f"Pins of {listing(cases.pins_behind)} went into the answers of {cases.path!r}. {_ADVICE}"
    elif unmatched := [path for path, ids in cases.pins_behind.items() if ids - {case.id for case in cases.each}]:
        yield f"Pins of {listing(unmatched)} went into the answers, since the recording has no others. Record again."


def unrecorded(pinned: int, rows: int) -> str:
    return (
        f"Left out, because they are pinned and the recording has no answer of the model's: {pinned:,} of {rows:,} "
        "rows. Pinned rows tend to be the hard ones. To score them, record again with agentnb eval --record."
    )


def sorted_sample(cases: Cases, expected: Iterable[Any] = ()) -> str:
    """Why the first rows do not stand for their table, if its order shows that. `expected` may hold its labels."""
    size, seed = cases.view.options.sample, cases.view.options.seed
    if size is None or seed is not None:
        return ""
    for table in (table for table in _sampled_tables(cases) if len(table) > size):
        labels = [each for each in expected if is_series(each) and len(each) == len(table)]
        named = [*(("the expected values", each) for each in labels), *((repr(n), each) for n, each in table.items())]
        if name := next((name for name, column in named if _is_in_order(column)), None):
            return (
                f"The sample is the first {size:,} of {len(table):,} rows, which are in order of {name}, so neither "
                f"the score nor its interval holds for the others. Draw the rows at random: sample={size}, seed=1."
            )
    return ""


def population(cases: Cases) -> int:
    """How many rows the cases stand for: more than their number if they are a sample."""
    sizes = map(len, _sampled_tables(cases)) if cases.view.sample else ()
    return max([len(cases.each), *sizes])


def _sampled_tables(cases: Cases) -> Iterator[pd.DataFrame]:
    """All the rows of the maps that took the sample."""
    view = cases.view
    for path in cases.lineage:
        node, found = view.plan.find(path)[1], view.record.latest(path)
        address = next(iter(found), None)
        if address and not address.rows and (rows := view.record.rows(address)) and not rows.above:
            with view.record.lock:
                scope = view.scope_at(path, address)[0]
            try:
                source = items_of(node, scope.values_for(node.name)).source
            except NodeError:  # The store could not keep it.
                continue
            yield source if is_table(source) else as_table(source)


def _is_in_order(column: pd.Series[Any]) -> bool:
    """Whether it was sorted, or equal values stand together at least twice as much as chance would have them."""
    try:
        codes, size = column.factorize(use_na_sentinel=False)[0], len(column)
        counts = column.value_counts(dropna=False).to_numpy(dtype=float)
    except (TypeError, NotImplementedError):  # Lists and the like.
        return False
    if (changes := int((codes[1:] != codes[:-1]).sum())) == 0:
        return False
    by_chance = (size - 1) - (counts * (counts - 1)).sum() / size
    if changes <= by_chance / 2:
        return True
    # Ids and names often rise with the row and say nothing about it, unless the table was sorted to make them so.
    is_measure, was_moved = column.dtype.kind in "fmM", not _is_monotonic(column.index)
    return size > 4 and (is_measure or was_moved) and _is_monotonic(column)


def _is_monotonic(values: pd.Series[Any] | pd.Index[Any]) -> bool:
    return bool(values.is_monotonic_increasing or values.is_monotonic_decreasing)
