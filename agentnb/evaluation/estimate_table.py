"""The table that `graph.estimate` gives."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from agentnb.base.markup import NO_MATHS, joined, tag
from agentnb.evaluation.advice import Advice
from agentnb.values.types import table_of

_TITLE = "Ways to pay less, each by itself:"


class Estimate(pd.DataFrame):
    """A DataFrame that shows advice under its rows. What is made from it is a plain one."""

    _metadata = ["_advice"]
    _advice: Sequence[Advice] = ()

    @classmethod
    def of(cls, table: pd.DataFrame, advice: Sequence[Advice]) -> Estimate:
        estimate = cls(table)
        estimate._advice = advice
        return estimate

    @property
    def advice(self) -> pd.DataFrame:
        """For each `node` and `lever`, the `low` and `high` share of that node's cost that it might save."""
        columns = ["node", "lever", "low", "high"]
        return table_of([dict(zip(columns, each, strict=False)) for each in self._advice], columns)

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *["", _TITLE] * bool(self._advice), *map(str, self._advice)])

    def _repr_html_(self) -> str | None:
        table: str | None = super()._repr_html_()  # type: ignore[misc]
        if table is None or not self._advice:
            return table
        return table + str(
            tag(
                "div", tag("p", _TITLE), tag("ul", joined(tag("li", str(each)) for each in self._advice)), kind=NO_MATHS
            )
        )
