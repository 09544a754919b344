"""A node's part in a run as a list of cases, each an input with its outcome, however its maps nest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from agentnb.base.errors import GraphError, suggest
from agentnb.engine.rows.addresses import as_position
from agentnb.record.events import Call
from agentnb.record.results import BY_A_PERSON, PENDING, Address, Lost, NodeStatus, Result
from agentnb.spec.node import ITEM, Node
from agentnb.spec.pins import fields_shown
from agentnb.values.types import SKIPPED, is_table, isolate, rows_of, table_of, with_named_index
from agentnb.views.run import RunView

if TYPE_CHECKING:
    import pandas as pd


class Unfinished(GraphError):
    """A node has rows with no outcome, so any score would be a guess."""


@dataclass
class Case:
    rows: tuple[int, ...]
    """Its position in each map around it."""
    label: Any
    """Its entry in the index of the table that it comes from."""
    inputs: dict[str, Any]
    """The columns of its row; for a node outside any map, what the node read."""
    result: Result
    id: str = ""
    """The identity of its outermost row."""

    @property
    def error(self) -> str | None:
        """Why the case has no value, if a failure is the cause: its own, or that of its row further up."""
        status, reason = self.result.status, self.result.reason
        passed_over = status is NodeStatus.SKIPPED and reason.startswith(("its row failed", "it failed"))
        return reason if status is NodeStatus.FAILED or passed_over else None

    @property
    def skipped(self) -> bool:
        return self.result.status is NodeStatus.SKIPPED and not self.error

    @property
    def completed(self) -> bool:
        return self.result.status is NodeStatus.COMPLETED

    @property
    def given_by_hand(self) -> str | None:
        return self.result.origin if self.result.origin in BY_A_PERSON else None

    @property
    def name(self) -> str:
        return f"row {as_position(self.rows)}" if self.rows else "its one case"


class Cases:
    """The cases of the node at `path`, in its last pass. Raises `Unfinished` unless all have an outcome."""

    def __init__(self, view: RunView, path: str) -> None:
        self.view, self.plan, self.record, self.path = view, view.plan, view.record, path
        self.node = view.plan.find(path)[1]
        with view.record.lock:
            self.each = list(self._within(Case((), 0, {}, PENDING), 1))
        self.mapped = bool(view.levels(path))
        self._check()
        if not self.mapped:
            values = view.values_at(path)
            self.each[0].inputs = {name: None if value is SKIPPED else value for name, value in values.items()}

    def _within(self, outer: Case, level: int) -> Iterator[Case]:
        """The cases below `outer`, from the `level`th name of the path on. One that ended above stands for itself."""
        names = self.path.split(".")
        if level > len(names):
            yield outer
            return
        path = ".".join(names[:level])
        if not (found := self.record.latest(path, outer.rows)):
            yield replace(outer, result=_set_above(path)) if outer.completed else outer
            return
        ((address, whole),) = found.items()
        if not (rows := self.record.rows(address)):
            yield from self._within(replace(outer, result=whole), level + 1)
            return
        source, results = self.record.source(rows), self.record.row_results(rows)
        labels = source.index if is_table(source) else range(len(rows))
        for row, item in enumerate(rows_of(with_named_index(source)) if is_table(source) else source):
            inputs = dict(item) if isinstance(item, dict) else {ITEM: item}
            label = (*outer.rows, row) if outer.rows else labels[row]
            case = Case((*outer.rows, row), label, inputs, results[row] or PENDING, outer.id or rows.ids[row])
            yield from self._within(case, level + 1)

    def _check(self) -> None:
        about = f"Node {self.path!r} in run {self.record.id}"
        why = f" The run {self.record.status}: {self.record.reason}" if self.record.reason else ""
        open_ = [case for case in self.each if not (case.completed or case.skipped or case.error)]
        whole = len(self.each) == 1 and not self.each[0].rows
        if whole and (open_ or self.each[0].skipped or (self.mapped and not self.each[0].completed)):
            result = self.each[0].result
            raise Unfinished(
                f"{about} has not run: it is {result.status}{result.reason and f' ({result.reason})'}.{why}"
            )
        if whole and self.mapped:
            raise GraphError(f"{about} was set as a whole, so it has no rows of its own.")
        if open_:
            raise Unfinished(
                f"{about} has not finished: {len(open_):,} of {len(self.each):,} rows have not run. "
                f"Call resume().wait() first.{why}"
            )
        for case in self.each:
            if lost := next((v for v in (case.result.value, *case.inputs.values()) if isinstance(v, Lost)), None):
                raise GraphError(f"{about} holds a {lost.kind}, which the store could not keep. Run it again.")

    def split(self, outputs: list[str]) -> None:
        """If the one value is a table with these columns, make a case of each row, as if the node were mapped."""
        whole = self.each[0].result if not self.mapped else None
        if not whole or not is_table(table := whole.value) or outputs == [self.node.name] or table.empty:
            return
        for output in outputs:
            if output not in table.columns:
                raise GraphError(
                    f"The table of {self.path!r} has no column {output!r}.{suggest(output, table.columns)}"
                )
        self.mapped, self.each = True, []
        for row, (label, cells) in enumerate(zip(table.index, rows_of(table), strict=True)):
            value = {output: cells.pop(output) for output in outputs}
            self.each.append(
                Case((row,), label, cells, whole._replace(value=value, seconds=whole.seconds / len(table)))
            )

    def outputs(self, case: Case) -> dict[str, Any]:
        """A case's value by output. A value without named parts goes under the node's name."""
        if not case.completed:
            return {}
        return case.result.value if isinstance(case.result.value, dict) else {self.node.name: case.result.value}

    @cached_property
    def output_names(self) -> list[str]:
        given = (name for case in self.each for name in self.outputs(case))
        return answered_by(self.node, [*(self.node.output_names or ()), *given]) or [self.node.name]

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for case in self.each for name in case.inputs))

    def read(self, case: Case) -> dict[str, Any]:
        """The part of a case's inputs that the node looked at."""
        names = fields_shown(self.node, case.inputs) if self.mapped else case.inputs
        return {name: case.inputs[name] for name in names if name != getattr(self.node, "examples", None)}

    @cached_property
    def lineage(self) -> list[str]:
        """The paths of the node and of all whose values can reach it: those before, around and inside it."""
        found, plan, prefix = set[str](), self.plan, ""
        for name in (names := self.path.split(".")):
            for each in plan.needed_for([name]) & plan.nodes.keys():
                found.add(prefix + each)
                is_around = each == name and prefix.count(".") < len(names) - 1
                if each in plan.inner and not is_around:
                    found.update(path for path, _, _ in plan.inner[each].walk(f"{prefix}{each}."))
            plan, prefix = plan.inner.get(name, plan), f"{prefix}{name}."
        return sorted(found)

    @cached_property
    def pins_behind(self) -> dict[str, set[str]]:
        """By the other nodes of the lineage whose pins answered, the outermost rows in which they did."""
        found = {}
        for path in self.lineage:
            holder, node = self.plan.find(path)
            if path != self.path and node.name in holder.workflow.pins and not node.gate:
                pinned = (address for address, result in self.record.results(path) if result.origin == "pinned")
                if ids := {address.rows[0] if address.rows else "" for address in pinned}:
                    found[path] = ids
        return found

    def is_helped(self, case: Case) -> bool:
        """Whether a person gave its value, or pinned one that its row had on the way."""
        return bool(case.given_by_hand) or any(case.id in ids for ids in self.pins_behind.values())

    def calls(self) -> list[Call]:
        """The model calls behind the cases' values."""
        record, depth = self.record, len(self.view.levels(self.path))
        rows = {case.rows[:depth] for case in self.each}
        standing = filter(record.stands, record.calls(Address(self.path)))
        return [call for call in standing if (record.positions(call.address) or ())[:depth] in rows]


def answered_by(node: Node, names: Iterable[str]) -> list[str]:
    """The outputs that can be right or wrong. How sure the model was of one is not among them."""
    return [name for name in dict.fromkeys(names) if name not in node.confidences.values()]


def _set_above(path: str) -> Result:
    return Result(NodeStatus.SKIPPED, reason=f"the value around {path!r} was given, not computed")


def table_for(cases: list[Case], columns: list[str], added: dict[str, list[Any]]) -> pd.DataFrame:
    """The cases' input `columns` on their own index, with further columns beside them."""
    import pandas as pd

    names = {column: f"input_{column}" if column in added else column for column in columns}
    records = [
        {name: isolate(case.inputs.get(column)) for column, name in names.items()}
        | {name: isolate(values[row]) for name, values in added.items()}
        for row, case in enumerate(cases)
    ]
    index = pd.Index([case.label for case in cases], tupleize_cols=False)
    return table_of(records, [*names.values(), *added]).set_axis(index)


def unwrapped(parts: Mapping[str, Any]) -> Any:
    """The one part itself, or else all by name."""
    return next(iter(parts.values())) if len(parts) == 1 else dict(parts)
