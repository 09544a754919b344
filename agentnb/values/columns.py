"""How the values of a map's rows become columns beside its table."""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import TYPE_CHECKING, Any, NamedTuple

from agentnb.values.types import SCALARS, by_key, cells, column_of, is_series

if TYPE_CHECKING:
    import pandas as pd


class Columns(NamedTuple):
    """The columns that one node adds."""

    node: str
    declared: tuple[str, ...] = ()
    """The outputs that are known before the run."""
    own: str | None = None
    """The output that also stands in a column named after the node."""

    def of_row(self, value: Any) -> dict[Any, Any]:
        """One row's cells, by output."""
        if is_series(value):  # As `DataFrame.apply` has it.
            value = dict(zip(value.index, cells(value), strict=True))
        if not isinstance(value, dict):
            return {} if value is None else {self.node: value}
        return value | {self.node: value.get(self.own)} if self.own else value

    def of_rows(self, values: list[Any]) -> dict[Any, list[Any]]:
        if not self.declared and SCALARS.issuperset(map(type, values)):
            return {self.node: values}
        return by_key([self.of_row(value) for value in values], self.known) or {self.node: [None] * len(values)}

    @property
    def known(self) -> list[str]:
        return [*self.declared, self.node] if self.own else list(self.declared)

    def free_name(self, output: Any, taken: Container[Any]) -> Any:
        while output in taken:
            output = f"{self.node}_{output}"
        return output

    def beside(self, table: pd.DataFrame, values: list[Any], warn: Callable[[str], None] | None = None) -> pd.DataFrame:
        import pandas as pd

        table, below = table.copy(deep=False), [""] * (table.columns.nlevels - 1)
        for name, outputs in self.of_rows(values).items():
            if (column := self.free_name(name, table.columns)) != name and warn and name != self.own:
                warn(f"Node {self.node!r} gives {name!r}, which its table already has. The new column is {column!r}.")
            label = (
                (column, *below) if isinstance(table.columns, pd.MultiIndex) and type(column) is not tuple else column
            )
            table[label] = column_of(outputs).set_axis(table.index)
        return table
