"""What a search works on: a node's labelled rows in their two parts, and all else that the node reads."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

from agentnb import launch
from agentnb.base.errors import GraphError, NodeError, brief, listing
from agentnb.evaluation.cases import Cases
from agentnb.evaluation.expected import right_answers
from agentnb.evaluation.improvement.runner import Runner
from agentnb.evaluation.labelling.key import AnswerKey
from agentnb.evaluation.labelling.label import Index, Label, Part, id_of, part_of, spelt
from agentnb.evaluation.labelling.outputs import Output, outputs_of
from agentnb.evaluation.scoring import Scoring
from agentnb.evaluation.trials import with_node, without_saving
from agentnb.nodes.llm import LLM
from agentnb.record.results import Lost
from agentnb.spec.node import ITEM
from agentnb.spec.plan import Plan
from agentnb.templates.jinja import expression
from agentnb.values.codec import digest_text
from agentnb.values.files import File
from agentnb.values.types import Row, is_table, plain, rows_of, unpacked
from agentnb.views.run import HasRuns, RunView
from agentnb.views.wording import count

FEWEST = 6
"""In each part. On fewer rows, no gain can be beyond noise."""
_LONGEST_ANSWER = 4
"""In words. Right answers that are typically longer are free text."""

Record = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Known:
    """A row whose right outputs are known."""

    inputs: Record
    outputs: Record
    part: Part
    is_picked: bool = False
    index: Any = None


class Task:
    """Making one runs the nodes before `path`, as far as they are needed. The node itself is not asked."""

    def __init__(self, graph: HasRuns, path: str, inputs: Any, expected: Any, labels: list[Label], runner: Runner):
        self.path, self._plan = path, graph.plan
        holder, self.node = self._plan.find(path)[0], improvable(self._plan, path)
        self.workflow = replace(holder.workflow, model=holder.model, variables={}, edges={}, pins={})
        self.doubts: list[str] = []
        inputs = self._inputs(graph, inputs)
        has_rows = expected is not None or self._rows_are_free(inputs)
        view = runner.prepare(self._idle(has_rows), path, inputs)
        read = {each.name for each in self.node.reads()} - {ITEM}
        self.values = {name: value for name, value in _values(view, path).items() if name in read}
        """What the node reads besides its row."""
        self._outputs = outputs_of(self.node, self.node.shape.names if self.node.shape else [], self.values)
        if expected is not None:
            rows = list(self._expected(view, expected))
        else:
            rows = list(self._matched(view, labels) if has_rows else self._as_labelled(labels))
        self._scored = self._scorable(rows)
        self.dev, self.test = self._parts(self._distinct(self._valid(rows)))
        self.examples = self._examples()
        """The node's own, but for any that is a test row."""

    def answer(self, row: Known) -> Record:
        """Its right outputs, without any free text."""
        return {name: row.outputs[name] for name in self._scored if name in row.outputs}

    # The nodes before it.

    def _inputs(self, graph: HasRuns, given: Any) -> Record:
        inputs = launch.gather_inputs(self._plan, given)
        if given is None and self._plan.inputs.keys() - inputs.keys() and (run := graph.last_run):
            last = run.view.record.inputs.items()
            return {
                name: each for name, each in last if name in self._plan.inputs and not isinstance(each, Lost)
            } | inputs
        return inputs

    def _idle(self, has_rows: bool) -> Plan:
        """The graph with every row of the node skipped. Labels hold their rows, so it can also do without any."""
        when = expression(self.node.when).names if self.node.when else ()
        changes: Record = {"when": f"false and [{', '.join([ITEM, *when])}]", "flow": None}
        if not has_rows:
            changes = {"when": f"false and {ITEM}", "for_each": "[0]", "key": (), "after": (), "flow": None}
        return Plan(without_saving(Plan(with_node(self._plan, self.path, self.node.replace(**changes)))))

    def _rows_are_free(self, inputs: Record) -> bool:
        """Whether the table can be had as it is now, to find stale labels, without asking a model about all of it."""
        plan, top = self._idle(True), self.path.partition(".")[0]
        needed = plan.needed_for([top])
        for_rows = needed - self._idle(False).needed_for([top])
        is_given = all(name in inputs for name, each in plan.inputs.items() if needed.intersection(each.required_by))
        nodes = ((holder, node) for path, holder, node in plan.walk() if path.partition(".")[0] in for_rows)
        return is_given and not any(node.may_call_a_model(holder.workflow) or node.gate for holder, node in nodes)

    # The rows.

    def _expected(self, view: RunView, expected: Any) -> Iterator[Known]:
        cases = Cases(view, self.path)
        answers, columns = right_answers(cases, expected), Scoring(expected).columns(cases)
        for row in self._asked(view, cases):
            read = cases.read(case := cases.each[row])
            if seen := [column for column in columns if column in read]:
                raise GraphError(
                    f"The prompt of {self.path!r} reads {seen[0]!r}, so the model sees the expected answer. "
                    "Have it read only the other columns, each by its name."
                )
            if outputs := {name: each[row] for name, each in answers.items() if each[row] is not None}:
                yield Known(read, outputs, part_of(read), index=case.label)

    def _matched(self, view: RunView, labels: list[Label]) -> Iterator[Known]:
        cases = Cases(view, self.path)
        asked = set(self._asked(view, cases))
        key = AnswerKey(cases, labels)
        self.doubts += key.strays()
        index = Index(labels)  # The key itself passes over skipped rows, as all of these are.
        for row, subject in enumerate(key.subjects):
            for label in index.matching(subject)[:1] if row in asked else ():
                yield Known(subject.read, label.outputs, label.part, not label.draws, cases.each[row].label)

    def _as_labelled(self, labels: list[Label]) -> Iterator[Known]:
        names = self.node.fields_read(ITEM)
        whole = [label for label in labels if label.held.keys() >= set(names or ())]
        if len(whole) < len(labels):
            self.doubts.append(
                f"Left out, because they lack some of {listing(dict.fromkeys(names or ()))}, which {self.path!r} "
                f"reads: {count(len(labels) - len(whole), 'label')}."
            )
        for label in whole:
            inputs = {name: label.held[name] for name in names} if names else label.inputs
            yield Known(inputs, label.outputs, label.part, not label.draws)

    def _asked(self, view: RunView, cases: Cases) -> Iterator[int]:
        """The rows that the node would answer in a run."""
        values = _values(view, self.path)
        for row, case in enumerate(cases.each):
            if case.result.reason.startswith("its row"):  # It failed or was passed over further up.
                continue
            try:
                if not self.node.when or expression(self.node.when).holds(values | {ITEM: item_of(case.inputs)}):
                    yield row
            except NodeError as error:
                raise GraphError(f"The condition of {self.path!r} fails on {case.name}: {error}") from None

    def _scorable(self, rows: list[Known]) -> list[str]:
        given = {name: [row.outputs[name] for row in rows if name in row.outputs] for name in self._outputs}
        labelled = [name for name, answers in given.items() if answers]
        scorable = [name for name in labelled if not _is_free_text(self._outputs[name], given[name])]
        if labelled and not scorable:
            raise GraphError(
                f"The output {labelled[0]!r} of {self.path!r} is free text, and improve counts the answers that equal "
                "the right one. Give the node an output with labels, or try prompts with graph.sweep(..., rubric=)."
            )
        return scorable

    def _valid(self, rows: list[Known]) -> Iterator[Known]:
        errors, checked = [], dict[str, Record]()
        for row in rows:
            try:
                if (key := repr(row.outputs)) not in checked:
                    checked[key] = {
                        name: self._outputs[name].read(row.outputs[name])
                        for name in self._outputs
                        if name in row.outputs
                    }
            except ValueError as error:
                errors.append(error)
                continue
            if self.answer(row):
                yield replace(row, outputs=checked[key])
        if errors:
            left_out = count(len(errors), "row")
            self.doubts.append(f"Left out, because {self.path!r} could never answer so: {left_out}. {errors[0]}")

    def _distinct(self, rows: Iterable[Known]) -> list[Known]:
        """Equal rows are one, or one could be the example of the other. Their order is no table's."""
        alike: dict[tuple[str, ...], list[Known]] = {}
        for row in rows:
            alike.setdefault(_words(row.inputs, sorted(row.inputs)), []).append(row)
        kept, disputed = list[Known](), list[Known]()
        for twins in alike.values():
            answers = {id_of(self.answer(row)) for row in twins}
            one = min(twins, key=lambda row: (row.part != "test", row.is_picked, _lot(row)))
            (kept if len(answers) == 1 else disputed).append(one)
        if disputed:
            self.doubts.append(
                f"Left out, because equal rows have different right answers: {count(len(disputed), 'input')}, "
                f"such as {brief(disputed[0].inputs, 80)}."
            )
        return sorted(kept, key=_lot)

    def _parts(self, rows: list[Known]) -> tuple[list[Known], list[Known]]:
        dev, test = ([row for row in rows if row.part == part] for part in ("dev", "test"))
        if min(len(dev), len(test)) < FEWEST:
            need = (
                f"Too few labels: improve needs at least {FEWEST} distinct rows in each part, and {self.path!r} has "
                f"{len(dev):,} in dev and {len(test):,} in test. A hundred in all is a good start: "
                f"label more with run.review({self.path!r})."
            )
            raise GraphError(" ".join([need, *self.doubts]))
        self._all_test = test
        if len(drawn := [row for row in test if not row.is_picked]) >= FEWEST:
            return dev, drawn
        self.doubts.append(
            "The test rows were picked, not drawn at random, so their scores need not hold for the other rows."
        )
        return dev, test

    def _examples(self) -> list[Record]:
        given = self.values[self.node.examples] if isinstance(self.node.examples, str) else self.node.examples
        records: Any = rows_of(given) if is_table(given) else plain(unpacked(given)) or []
        if not isinstance(records, list) or not all(isinstance(each, dict) for each in records):
            raise GraphError(f"The examples, {self.node.examples!r}, must be a table or a list of dicts.")
        kept = [dict(each) for each, row in zip(records, rows_in(records, self._all_test), strict=True) if not row]
        if len(kept) < len(records):
            self.doubts.append(
                f"{len(records) - len(kept):,} of the examples of {self.path!r} are test rows. They were taken out, "
                "of the original too."
            )
            self.node = self.node.replace(examples=kept or None, nearest=self.node.nearest if kept else None)
        return kept


def improvable(plan: Plan, path: str) -> LLM:
    node, outer = plan.find(path)[1], path.rpartition(".")[0]
    if not isinstance(node, LLM):
        raise GraphError(f"improve works on a prompt and its examples, and {path!r} is a {node.kind} node, not an llm.")
    if not node.shape:
        raise GraphError(
            f"Node {path!r} gives free text, and improve counts the answers that equal the right one. Declare its "
            "outputs, such as outputs='topic: a|b', or try prompts with graph.sweep(..., rubric=)."
        )
    while outer and not plan.find(outer)[1].for_each:
        outer = outer.rpartition(".")[0]
    if outer or node.group_by or not node.for_each:
        why = f"is inside the map {outer!r}" if outer else "has group_by" if node.group_by else "has no for_each"
        raise GraphError(
            f"improve needs a node that runs over the rows of one table, and {path!r} {why}. "
            "Improve a copy that does, in a graph of its own."
        )
    return node


def item_of(inputs: Record) -> Any:
    return inputs[ITEM] if inputs.keys() == {ITEM} else Row(inputs)


def rows_in(examples: list[Record], rows: list[Known]) -> list[Known | None]:
    """For each example, the row whose answer it gives away."""
    indexes: dict[tuple[str, ...], dict[tuple[str, ...], Known]] = {}
    found = []
    for example in examples:
        shown = example[ITEM] if isinstance(example.get(ITEM), dict) else example
        if (names := tuple(name for name in rows[0].inputs if name in shown)) not in indexes:
            indexes[names] = {_words(row.inputs, names): row for row in rows if names}
        found.append(indexes[names].get(_words(shown, names)))
    return found


def _lot(row: Known) -> tuple[str, ...]:
    """A row's place in a random order. The search's steps follow from it, and so which stored replies it finds."""
    cells = sorted((name, spelt(value)) for name, value in row.inputs.items())
    return digest_text(json.dumps(cells)), *_words(row.inputs, row.inputs)


def _words(values: Mapping[str, Any], names: Iterable[str]) -> tuple[str, ...]:
    """Equal for rows that a model cannot tell apart."""
    cells = map(values.get, names)
    return tuple(spelt(each).casefold() + (f" {each.page}" if isinstance(each, File) else "") for each in cells)


def _values(view: RunView, path: str) -> Record:
    with view.record.lock:
        scope = view.scope_at(path, next(iter(view.record.latest(path)), None))[0]
    return scope.values_for(path.rpartition(".")[2])


def _is_free_text(output: Output, answers: list[Any]) -> bool:
    is_open = output.type == "string" and not output.choices
    return is_open and median(len(str(each).split()) for each in answers) > _LONGEST_ANSWER
