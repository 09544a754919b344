"""The quotations of a node with `cite`, as a table that shows each in its source."""

from __future__ import annotations

from typing import Any

import pandas as pd

from agentnb.base.errors import GraphError
from agentnb.base.markup import NO_MATHS, tag
from agentnb.record.results import NodeStatus
from agentnb.values.types import table_of
from agentnb.views.run import RunView

_COLUMNS = ["row", "field", "value", "quote", "found", "start", "page"]
_MOST_SHOWN = 60
_LEFT = "text-align:left"


class Evidence(pd.DataFrame):
    """A DataFrame. While it has all of its columns, it displays each quotation highlighted where it stands."""

    _metadata = ["_passages"]
    _passages: dict[tuple[Any, Any], list[str]] = {}
    """By row and field: the text before the quotation, the quotation, and the text after it."""

    @property
    def _constructor(self) -> type[Evidence]:
        return Evidence

    def _repr_html_(self) -> str | None:
        if not set(_COLUMNS) <= set(self.columns) or not self._passages:
            return pd.DataFrame(self)._repr_html_()  # type: ignore[no-any-return,operator]
        places = [name for name in ("row", "index", "page") if name in self.columns and self[name].notna().any()]
        head = tag("tr", *(tag("th", name, style=_LEFT) for name in (*places, "field", "value", "in the source")))
        rows = (self._row(each, places) for each in self.head(_MOST_SHOWN).to_dict("records"))
        count = f"{int(self['found'].sum()):,} of {len(self):,} quotations were found in their source."
        more = f" The first {_MOST_SHOWN} are shown." * (len(self) > _MOST_SHOWN)
        table = tag("table", tag("thead", head), tag("tbody", *rows), kind="dataframe", style="table-layout:auto")
        return tag("div", tag("p", count + more), table, kind=NO_MATHS)

    def _row(self, record: dict[Any, Any], places: list[str]) -> Any:
        if record["found"]:
            passage = self._passages.get((record["row"], record["field"]), ["", record["quote"], ""])
            source = [passage[0], tag("mark", passage[1]), passage[2]]
        else:
            source = [tag("b", "Not found: "), record["quote"] or "no quotation was given"]
        cells = ([""] if record[name] is None else [record[name]] for name in (*places, "field", "value"))
        return tag("tr", *(tag("td", *parts, style=_LEFT) for parts in (*cells, source)))


def evidence(view: RunView, path: str) -> pd.DataFrame:
    if not getattr(view.plan.find(path)[1], "cite", None):
        raise GraphError(
            f"Node {path!r} gives no quotations. Add cite='item.text', or whatever its text is, and run again."
        )
    last = set(view.record.latest(path))  # In a loop, the pass that gave the value.
    noted = [
        (view.record.positions(address) or (), address, result.detail("evidence", []))
        for address, result in view.record.results(path, noted=True)
        if result.status is NodeStatus.COMPLETED and (address in last or address.whole in last)
    ]
    records = [
        each | {"row": view.position(address), "index": view.index(address)}
        for _, address, found in sorted(noted, key=lambda each: each[0])
        for each in found
    ]
    has_index = any(repr(each["row"]) != repr(each["index"]) for each in records)
    names = [*_COLUMNS, *["index"] * has_index]
    table = Evidence(table_of([{name: each.get(name) for name in names} for each in records], names))
    table["value"] = pd.Series([each["value"] for each in records], dtype=object)
    table = table.astype({"found": bool, "start": "Int64", "page": "Int64"})
    table._passages = {(each["row"], each["field"]): each["shown"] for each in records if each["found"]}
    return table
