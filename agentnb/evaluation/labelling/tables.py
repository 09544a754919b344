"""Labels as a table: to read, to share with a colleague, and to keep in version control."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

from agentnb.base.errors import GraphError, UnknownName, a_kind, brief, listing, suggest, warn, warning_to
from agentnb.evaluation.cases import Cases, answered_by, unwrapped
from agentnb.evaluation.labelling.editing import succeeding
from agentnb.evaluation.labelling.key import AnswerKey
from agentnb.evaluation.labelling.label import PARTS, Index, Label, Subject, id_of, spelt
from agentnb.evaluation.labelling.outputs import Output, is_blank, outputs_in, outputs_of
from agentnb.evaluation.labelling.stored import Labelled
from agentnb.evaluation.labelling.subjects import key_of, subjects_of
from agentnb.spec.node import ITEM, Node
from agentnb.spec.plan import Plan
from agentnb.store.right_answers import Owner
from agentnb.tables.reading import read_table
from agentnb.values.types import as_table, is_table, isolate, rows_of, table_of, with_named_index
from agentnb.views.run import HasRuns
from agentnb.views.wording import count

if TYPE_CHECKING:
    import pandas as pd

_PART, _DRAWN = "_part", "_drawn"
_MOST_NAMED = 3


def labels(graph: HasRuns, path: str, part: str | None) -> pd.DataFrame:
    check_part(part)
    try:
        found, node = Labelled.of(graph, path).all(), graph.plan.find(path)[1]
        inputs = [*key_of(graph.plan, path), *(node.fields_read(ITEM) or ())]
        outputs = answered_by(node, node.output_names or [node.name])
    except UnknownName:  # A node that was removed keeps its labels.
        if not (found := Labelled(Owner(graph.workflow.name, path)).all()):
            raise
    if found:
        inputs = [name for label in found for name in label.held]
        outputs = [name for label in found for name in label.outputs]
    columns = {name: f"{path.rpartition('.')[2]}_{name}" if name in inputs else name for name in outputs}
    records = [
        isolate(label.held | {columns[name]: value for name, value in label.outputs.items()})
        | {_PART: label.part, _DRAWN: label.drawn}
        for label in found
        if part in (None, label.part)
        for _ in range(max(label.draws, 1))
    ]
    return table_of(records, [*dict.fromkeys(inputs), *columns.values(), _PART, _DRAWN])


def check_part(part: object) -> None:
    if part not in (None, *PARTS):
        raise GraphError(f"part is 'dev' or 'test', not {part!r}.")


def add_labels(graph: HasRuns, path: str, table: Any, overwrite: bool) -> None:
    kept, cases = Labelled.of(graph, path), _last_cases(graph, path)
    theirs = from_table(graph.plan, path, table, cases)
    ours = kept.all(skipped=True)
    index, by_key = Index(ours), {id_of(label.inputs): label for label in ours}
    dropped, added, disputes = list[Label](), list[Label](), list[str]()
    for new in theirs:
        subject = Subject(new.held, new.inputs, new.key)
        before = index.matching(subject) or ([] if new.key else [*filter(None, [by_key.get(new.id)])])
        known = {name: value for old in reversed(before) for name, value in old.outputs.items()}
        if disputed := [
            name for name in new.outputs if name in known and spelt(known[name]) != spelt(new.outputs[name])
        ]:
            sides = (
                brief(repr(unwrapped({name: side[name] for name in disputed})), 60) for side in (known, new.outputs)
            )
            disputes.append("{}: ours {}, theirs {}".format(brief(new.held, 80), *sides))
        if before:  # Ours has the values as the node met them, and not as a file spelt them.
            own = {name: before[0].inputs.get(name, value) for name, value in new.inputs.items()}
            subject = replace(subject, read=own, key=before[0].key or new.key)
        merged = succeeding([new, *before], subject, new.outputs if overwrite else known)
        if [merged.id] != [old.id for old in before] or _said(merged) != _said(before[0]):
            dropped += before
            added.append(merged)
    kept.change(dropped, added)
    if disputes and not overwrite:
        warn(
            f"The table disagrees with the labels of {path!r} on {count(len(disputes), 'row')}, where ours stay. "
            f"{_some(disputes)}. The others were added. To take the table's, pass overwrite=True."
        )
    for remark in AnswerKey(cases, theirs).strays() if cases else ():
        warn(remark)


def _said(label: Label) -> tuple[str, int]:
    return id_of(label.outputs), label.draws


def _last_cases(graph: HasRuns, path: str) -> Cases | None:
    """What a run can tell of the node's columns and choices."""
    with contextlib.suppress(GraphError):
        if run := graph.last_run:
            return Cases(run.view, path)
    return None


def from_table(plan: Plan, path: str, given: Any, cases: Cases | None) -> list[Label]:
    """Raises `GraphError`, which names the rows, unless all of the table can be taken."""
    table = _table(given, plan, path)
    layout = _Layout(plan, path, [str(column) for column in table.columns], cases)
    found: dict[str, tuple[int, Label]] = {}
    problems, blank = [], 0
    for number, row in enumerate(rows_of(table)):
        try:
            if not (new := layout.label({str(name): value for name, value in row.items()})):
                blank += 1
                continue
            first, old = found.setdefault(new.id, (number, replace(new, draws=0)))
            if id_of(old.outputs) != id_of(new.outputs):
                raise ValueError(f"it gives another answer than row {first} for {brief(new.held, 80)}. Keep one.")
            found[new.id] = first, replace(old, draws=old.draws + new.draws)
        except ValueError as error:
            problems.append(f"Row {number}: {error}")
    if problems:
        more = f"\n- and {len(problems) - 5:,} more" * (len(problems) > 5)
        lines = "".join(f"\n- {problem}" for problem in problems[:5])
        raise GraphError(f"No label of {path!r} was taken from the table. Its rows count from 0.{lines}{more}")
    if blank:
        warn(f"{blank:,} of the table's {count(len(table), 'row')} had no answer, and gave no label.")
    return [label for _, label in found.values()]


def check_table(plan: Plan, path: str, table: pd.DataFrame) -> None:
    """Raise the errors of `from_table` that need no run, and leave its warnings to the call that has one."""
    node, columns = plan.find(path)[1], set(map(str, _table(table, plan, path).columns))
    if table.empty:
        raise GraphError("The table of labels has no rows.")
    if node.output_names and (read := node.fields_read(ITEM)) and (set(read) <= columns or not key_of(plan, path)):
        heard = warning_to.set(lambda message: None)
        try:
            from_table(plan, path, table, None)
        finally:
            warning_to.reset(heard)


def _table(given: Any, plan: Plan, path: str) -> pd.DataFrame:
    if isinstance(given, str | PathLike):
        given = read_table(given)
    elif isinstance(given, list) and all(isinstance(each, dict) for each in given):
        given = as_table(given)
    if not is_table(given):
        raise GraphError(f"Labels come as a table, a list of dicts or the path of a file, not {a_kind(given)}.")
    table, node = with_named_index(given), plan.find(path)[1]
    known = [*key_of(plan, path), *(node.fields_read(ITEM) or ()), *(node.output_names or [node.name]), _PART, _DRAWN]
    # A person who types a header may not keep its case.
    wanted = {name.casefold(): name for name in known if name not in table.columns}
    return table.rename(columns=lambda name: name if name in known else wanted.pop(str(name).casefold(), name))


class _Layout:
    """Which columns of a table hold what the node read, and which its right outputs."""

    def __init__(self, plan: Plan, path: str, columns: list[str], cases: Cases | None) -> None:
        node, self._path = plan.find(path)[1], path
        names = answered_by(node, node.output_names or (cases.output_names if cases else [node.name]))
        spellings = {name: [each for each in (f"{node.name}_{name}", name) if each in columns] for name in names}
        self._answers = {name: found[0] for name, found in spellings.items() if found}
        if not self._answers:
            raise GraphError(
                f"The table needs a column named after an output of {path!r} ({listing(names)}). "
                f"It has {listing(columns) or 'no columns'}."
            )
        others = [name for name in columns if name not in (*self._answers.values(), _PART, _DRAWN)]
        subjects = subjects_of(cases) if cases and cases.each else []
        read = list(dict.fromkeys(node.fields_read(ITEM) or (subjects[0].read if subjects else others)))
        key = key_of(plan, path)
        self._key = key if set(key) <= set(others) else ()
        self._read = [name for name in read if name in others]
        is_short = len(self._read) < len(read)
        self._by_key = {id_of(each.key): each for each in subjects} if is_short and self._key else {}
        """A table that has only the key is about the rows as they are in the run."""
        if read and not self._read and not self._by_key:
            raise GraphError(
                f"The table needs what {path!r} reads, to say which row each label is for. "
                f"It has no column {read[0]!r}.{suggest(read[0], others)}"
            )
        if is_short and not self._by_key:
            warn(
                f"The table lacks {listing(name for name in read if name not in others)}, which {path!r} reads. "
                f"Its labels are matched on {listing(self._read)} alone."
            )
        self._outputs = _allowed(node, names, cases)

    def label(self, row: Mapping[str, Any]) -> Label | None:
        """`None` for a row without an answer. Raises `ValueError`."""
        answers = {
            name: isolate(self._outputs[name].read(row[column]))
            for name, column in self._answers.items()
            if self._outputs[name].optional or not is_blank(row[column])
        }
        if not answers or (len(answers) < len(self._answers) and all(each is None for each in answers.values())):
            return None
        read, key = ({name: isolate(row[name]) for name in names} for names in (self._read, self._key))
        if self._by_key and (subject := self._by_key.get(id_of(key))):
            read = subject.read | read
        elif self._by_key and not read:
            raise ValueError(f"the run has no row {brief(key, 80)}, and the table does not say what that row held.")
        label = Label.of(Subject(dict(row), read, key), answers)
        is_random = _word(row, _DRAWN, ("random", "picked")) == "random"
        return replace(label, part=_word(row, _PART, PARTS) or label.part, draws=int(is_random))


def _allowed(node: Node, names: list[str], cases: Cases | None) -> dict[str, Output]:
    """By the node as it is now. Only a run of it can tell the choices that come from other nodes."""
    is_same = cases and all(
        getattr(node, each, None) == getattr(cases.node, each, None) for each in ("choices", "outputs")
    )
    return outputs_of(node, names, None) | (outputs_in(cases) if cases and is_same else {})


def _word(row: Mapping[str, Any], column: str, allowed: tuple[str, ...]) -> Any:
    if is_blank(given := row.get(column)):
        return None
    if (word := spelt(given).casefold()) not in allowed:
        raise ValueError(f"{column} is {' or '.join(map(repr, allowed))}, not {brief(given, 40)!r}.")
    return word


def _some(each: list[str]) -> str:
    return "; ".join(each[:_MOST_NAMED]) + f"; and {len(each) - _MOST_NAMED:,} more" * (len(each) > _MOST_NAMED)
