"""Which row of one run is which row of another."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection
from typing import Any

from agentnb.base.errors import GraphError, brief, listing
from agentnb.evaluation.cases import Case, Cases
from agentnb.evaluation.sameness import fingerprint
from agentnb.spec.plan import reachable


def pair(before: Cases, after: Cases, ignored: Collection[str], overlap: bool) -> list[tuple[int, int]]:
    """The positions of equal inputs, in the order of `after`. Raises `GraphError` if the runs' rows differ."""
    if before.mapped != after.mapped:
        raise GraphError(f"Node {after.path!r} runs for each row in only one of the runs, so there is nothing to pair.")
    if not after.mapped:
        return [(0, 0)]
    old, new = _origin(before), _origin(after)
    shared = [name for name in new.columns if name in old.columns and name not in ignored]
    # What an earlier node added to a row may be just what the edit changed.
    columns = [name for name in shared if name not in _added(old) | _added(new)] or shared
    if not columns and old.each and new.each:
        raise GraphError(
            f"The runs are over different rows: the input of {after.path!r} has the columns {listing(old.columns)} "
            f"in one and {listing(new.columns)} in the other."
        )

    def content(case: Case) -> dict[str, Any]:
        return {name: case.inputs.get(name) for name in columns}

    unpaired: dict[str, deque[int]] = defaultdict(deque)
    for row, case in enumerate(old.each):
        unpaired[fingerprint(content(case))].append(row)
    found = (unpaired[fingerprint(content(case))] for case in new.each)
    pairs = [(rows.popleft(), row) for row, rows in enumerate(found) if rows]
    if len(pairs) == len(old.each) == len(new.each) or (overlap and pairs):
        return pairs
    side, name, cases = (1, "second", new) if len(pairs) < len(new.each) else (0, "first", old)
    paired = {each[side] for each in pairs}
    odd = next(case for row, case in enumerate(cases.each) if row not in paired)
    sampled = " One was a sample." * (before.record.options.get("sample") != after.record.options.get("sample"))
    advice = "To compare those in common, pass overlap=True." if pairs else "Run both on the same input."
    raise GraphError(
        f"The runs are over different rows: {after.path!r} has {len(old.each):,} in the first and {len(new.each):,} in "
        f"the second, {len(pairs):,} of them in common.{sampled} Only the {name} has {brief(content(odd))}. {advice}"
    )


def _origin(cases: Cases) -> Cases:
    """The first of a chain of maps, whose items no model has touched."""
    outermost = cases.plan.nodes[cases.path.partition(".")[0]]
    source = cases.plan.nodes.get(outermost.for_each or "")
    if source and source.for_each and not source.group_by and not outermost.group_by:
        try:
            above = Cases(cases.view, source.name)
        except GraphError:
            return cases
        if [case.rows for case in above.each] == [case.rows for case in cases.each]:
            return _origin(above)
    return cases


def _added(cases: Cases) -> set[str]:
    """The columns that maps further up have added to a table."""
    plan, top = cases.plan, cases.path.partition(".")[0]
    maps = (plan.nodes[name] for name in reachable([top], plan.before) - {top} if plan.nodes[name].for_each)
    outputs = [(node.name, output) for node in maps for output in node.output_names or [node.name]]
    return {column for name, output in outputs for column in (output, f"{name}_{output}")}
