"""What a recording holds of a map that ran in stages: the rows that no call answered.

A replay takes them as they are. To learn them again would need embeddings, and the earlier runs that they came from.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from agentnb.engine.state.execution import Execution
from agentnb.record.record import Record
from agentnb.record.results import SHORTCUT, Address, NodeStatus, Result
from agentnb.values.definition import Definition
from agentnb.values.keys import RowId
from agentnb.views.run import RunView


class Staged(Definition):
    node: str
    row: tuple[int, ...] = ()
    iteration: tuple[int, ...] = ()
    details: dict[str, Any] = {}
    given: dict[str, Any] = {}
    """By a row's identity and the hash of its content, its value."""


def _place(record: Record, address: Address) -> dict[str, Any]:
    return {"node": address.node, "row": record.positions(address) or (), "iteration": address.passes}


def staged_in(view: RunView) -> Iterator[Staged]:
    record = view.record
    for path, _, node in view.plan.walk():
        for address in record.addresses(path) if node.staging else ():
            if (rows := record.rows(address)) and (whole := record.get(address)):
                taken = (each for each in record.each_row(rows) if each[1].origin == SHORTCUT)
                given = {f"{row.rows[-1]} {result.basis:x}": result.value for row, result in taken}
                details = {name: part for name, part in (whole.details or {}).items() if name != "traceback"}
                yield Staged(**_place(record, address), details=details, given=given)


class Recorded:
    def __init__(self, stages: Iterable[Staged]) -> None:
        self._by_place = {(each.node, each.row, each.iteration): each for each in stages}

    def of(self, map: Execution) -> tuple[Mapping[str, Any], Mapping[RowId, Result]]:
        """The details of the map, and the rows that were given their values."""
        found = self._by_place.get(tuple(_place(map.record, map.address).values())) or Staged(node=map.address.node)
        rows = ((*name.split(), value) for name, value in found.given.items())
        done = NodeStatus.COMPLETED
        return found.details, {id: Result(done, value, origin=SHORTCUT, basis=int(at, 16)) for id, at, value in rows}
