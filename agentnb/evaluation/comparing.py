"""`agentnb.compare`: what changed in one node between two runs, and whether that is more than noise."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from markupsafe import Markup

from agentnb import launch
from agentnb.base.errors import GraphError, a_kind, listing
from agentnb.base.markup import joined, tag
from agentnb.evaluation import caveats, reports, statistics
from agentnb.evaluation.cases import Case, Cases, table_for, unwrapped
from agentnb.evaluation.expected import right_answers
from agentnb.evaluation.packing import requests_in
from agentnb.evaluation.row_pairs import pair
from agentnb.evaluation.sameness import fingerprint, in_any_order
from agentnb.evaluation.scoring import Evaluation, Scoring, warn_of
from agentnb.models.model import Model
from agentnb.record.events import Call
from agentnb.record.results import Address, NodeStatus
from agentnb.spec.plan import reachable
from agentnb.values.definition import Export
from agentnb.values.types import rows_of, table_of
from agentnb.views.run import RunView, Viewable
from agentnb.views.wording import count, dollars

if TYPE_CHECKING:
    import pandas as pd


_RUNS_SEARCHED = 10
_SUMMED_UP = ("accuracy", "macro_f1", "precision", "recall")


def compare(
    before: Viewable,
    after: Viewable,
    node: str,
    expected: Any = None,
    *,
    scorer: Callable[..., Any] | None = None,
    rubric: str | None = None,
    judge: Model | str | None = None,
    overlap: bool = False,
    ordered: bool = True,
) -> Comparison:
    """Set two runs of `node` side by side. Rows are paired by their input, so their order does not matter.

    `expected`, `scorer`, `rubric`, `judge` and `ordered` are those of `Run.evaluate`. Runs over different rows are an
    error, unless `overlap` says to compare the rows that they have in common.
    """
    for run in (before, after):
        if not isinstance(getattr(run, "view", None), RunView):
            raise GraphError(f"compare takes two runs, not {a_kind(run)}. For an id, use graph.open_run(id).")
    if before.id == after.id:
        raise GraphError(
            "Both are the same run: resume() changes a run in place. For how it was before an edit, use run.earlier()."
        )
    comparison = Comparison(before.view, after.view, node, Scoring(expected, scorer, rubric, judge, ordered), overlap)
    warn_of(comparison._doubts)
    return comparison


def previous_run(run: Viewable, node: str) -> Viewable | None:
    """The newest stored run before this one in which `node` ran."""
    ids = run.graph.runs()["id"].tolist()
    for id in ids[ids.index(run.id) + 1 if run.id in ids else 0 :][:_RUNS_SEARCHED]:
        earlier = run.graph.open_run(id)
        results = earlier.view.record.latest(node).values()
        if any(
            each.status in (NodeStatus.COMPLETED, NodeStatus.FAILED) and each.origin != "reused" for each in results
        ):
            return earlier
    return None


class Edit(NamedTuple):
    """One field of a definition, as text, in two versions."""

    node: str
    field: str
    before: str
    after: str


class Comparison:
    """One node in two runs. `before` and `after` are its evaluations, if there was a way to score."""

    def __init__(self, before: RunView, after: RunView, node: str, scoring: Scoring, overlap: bool) -> None:
        self.node = node
        self._runs = before, after
        self._cases = old, new = scoring.cases(before, node), scoring.cases(after, node)
        self._label_columns = scoring.columns(new)
        pairs = pair(old, new, self._label_columns, overlap)
        # The later run's expected values hold for both, in case a wrong one was corrected in between.
        answers = {name: [all[row] for _, row in pairs] for name, all in right_answers(new, scoring.expected).items()}
        apart = max(len(old.each), len(new.each)) > len(pairs)
        self._notes = [f"Only the {len(pairs):,} rows that both runs have are compared."] * apart
        old.each, new.each = [old.each[row] for row, _ in pairs], [new.each[row] for _, row in pairs]
        self._outputs = list(dict.fromkeys([*new.output_names, *old.output_names]))
        self.before = Evaluation(old, scoring, answers) if scoring else None
        if scoring.rubric and not scoring.judge:  # One judge for both, even if the edit was of the model.
            holder, first = before.plan.find(node)
            judge = before.options.model_for(holder, first.named_model(holder.workflow) or None)
            scoring = replace(scoring, judge=judge)
        self.after = Evaluation(new, scoring, answers) if scoring else None
        self._ordered = scoring.ordered
        self._changed = [row for row in range(len(pairs)) if self._state(0, row) != self._state(1, row)]
        self._doubts = _by_side(
            *(each._doubts if each else list(caveats.by_hand(cases, cases.each)) for cases, each in self._sides)
        )
        self._notes += self.after._notes if self.after else ()

    @property
    def _sides(self) -> list[tuple[Cases, Evaluation | None]]:
        return [(self._cases[0], self.before), (self._cases[1], self.after)]

    @cached_property
    def changed(self) -> pd.DataFrame:
        """The rows that differ: the input, then each output as `<output>_before` and `<output>_after`."""
        return self._table(self._changed)

    @cached_property
    def fixed(self) -> pd.DataFrame:
        """The rows whose score rose."""
        return self._table(self._moved(1))

    @cached_property
    def broken(self) -> pd.DataFrame:
        """The rows whose score fell."""
        return self._table(self._moved(-1))

    @cached_property
    def p_value(self) -> float:
        """How often chance alone splits fixed and broken rows this unevenly, by McNemar's exact test."""
        return statistics.sign_test(len(self._moved(1)), len(self._moved(-1)))

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each run. `cost` prices reused replies too, and `seconds` adds up the calls, or else the rows."""
        records = []
        helped = [sum(map(cases.is_helped, cases.each)) for cases in self._cases]
        for (cases, evaluation), pinned in zip(self._sides, helped, strict=True):
            scores = evaluation.scores if evaluation else {}
            record: dict[str, Any] = {name: scores[name] for name in _SUMMED_UP if name in scores}
            record["failed"] = sum(bool(case.error) for case in cases.each)
            record |= {"pinned": pinned} if any(helped) else {}
            if not any(case.result.origin == "reused" for case in cases.each):
                record |= usage(calls := cases.calls())
                if not calls:
                    record["seconds"] = round(sum(case.result.seconds for case in cases.each), 3)
            records.append(record)
        columns = [*dict.fromkeys([*records[0], "calls", "cached", "tokens", "cost", "seconds"])]
        return table_of(records, columns).astype({"cost": float, "seconds": float}).set_axis(["before", "after"])

    def __repr__(self) -> str:
        text = f"{reports.named(*self._cases)}: {len(self._changed):,} of {len(self._cases[1].each):,} rows changed"
        if self.before and self.after:
            text += (
                f"; accuracy {self.before.scores['accuracy']:.1%} → {self.after.scores['accuracy']:.1%}, "
                f"{len(self._moved(1)):,} fixed, {len(self._moved(-1)):,} broken, "
                f"p = {self.p_value:.2g} ({self._verdict})"
            )
        old, new = (sum(map(cases.is_helped, cases.each)) for cases in self._cases)
        if old or new:
            text += f"; pinned or set by hand: {old:,} → {new:,} rows"
        elif any(cases.pins_behind for cases in self._cases):
            text += "; helped by pins"
        is_skewed = any(each and each._skew for each in (self.before, self.after))
        return text + "; for the first rows of a sorted table only" * is_skewed

    def _repr_html_(self) -> str:
        old, new = self._cases
        columns = reports.about(new)
        if (after := self.after) and after._answers:
            columns["expected"] = lambda row: reports.cell(after._expected(row))
        broken, fixed = (self._moved(-1), self._moved(1)) if after else ([], [])
        tones = dict.fromkeys(broken, "bad") | dict.fromkeys(fixed, "good")
        columns["before → after"] = lambda row: _difference(old, new, row, tones.get(row, ""))
        rest, groups = self._changed, []
        if after:
            groups = [
                reports.listed("Broken", broken, columns, ".broken"),
                reports.listed("Fixed", fixed, columns, ".fixed"),
            ]
            rest = sorted({*rest} - {*broken, *fixed})
        return self.overview(
            *groups, reports.listed("Changed, with the same score" if groups else "Changed", rest, columns, ".changed")
        )

    def overview(self, *lists: Markup) -> str:
        """As HTML: the figures and the edits, for a display that lists the rows itself."""
        old, new = self._cases
        edits = [
            [
                edit.field if edit.node == self.node else f"{edit.node}.{edit.field}",
                reports.word_diff(edit.before, edit.after),
            ]
            for edit in self._edits()
        ]
        inputs = self._changed_inputs()
        return reports.report(
            reports.named(old, new),
            f"{len(self._changed):,} of {count(len(new.each), 'row')} changed",
            reports.figures(*self._changes()),
            reports.remarks(self._doubts, [*self._notes, *[f"Inputs that differ: {listing(inputs)}."] * bool(inputs)]),
            reports.section("Definition", "" if edits else "unchanged", reports.table(["", ""], edits, kind="code")),
            *lists,
        )

    def difference(self, position: int) -> Markup:
        """As HTML: how one row of `changed` differs, word by word."""
        return _difference(*self._cases, self._changed[position], "")

    def _changes(self) -> Iterator[Markup]:
        before, after = rows_of(self.summary)

        def change(name: str, form: Callable[[Any], str]) -> Markup:
            one, two = ("unknown" if side[name] is None else form(side[name]) for side in (before, after))
            return joined([one] if one == two == "unknown" else [reports.quiet(f"{one} → "), two])

        def ratio(name: str) -> str:
            if not before[name] or after[name] is None:
                return ""
            growth = round(after[name] / before[name] - 1, 2)
            return f"{growth:+.0%}" if growth else "no change"

        if self.after:
            fixed, broken = len(self._moved(1)), len(self._moved(-1))
            tone = "" if not self._significant else "good" if fixed > broken else "bad"
            test = f"{self._verdict} (p = {self.p_value:.2g})"
            yield reports.figure("Accuracy", change("accuracy", "{:.1%}".format), test, tone)
            for name in (name for name in ("precision", "recall") if name in before):
                yield reports.figure(name.title(), change(name, "{:.1%}".format))
            yield reports.figure("Fixed", f"{fixed:,}", tone="good" * bool(fixed))
            yield reports.figure("Broken", f"{broken:,}", tone="bad" * bool(broken))
        if before.failed or after.failed:
            yield reports.figure("Failed", change("failed", "{:,}".format))
        if before.calls or after.calls:
            if before.cost or after.cost or None in (before.cost, after.cost):
                yield reports.figure("Cost", change("cost", dollars), ratio("cost"))
            yield reports.figure("Tokens", change("tokens", "{:,}".format), ratio("tokens"))
        label = "Model time" if before.calls or after.calls else "Time"
        unknown = "some replies were reused" if before.cached or after.cached else ""
        yield reports.figure(label, change("seconds", reports.seconds), ratio("seconds") or unknown)

    @property
    def _significant(self) -> bool:
        return self.p_value < 0.05

    @property
    def _verdict(self) -> str:
        if not self._significant:
            return "could be noise"
        return f"{'better' if len(self._moved(1)) > len(self._moved(-1)) else 'worse'}, beyond noise"

    def _state(self, side: int, row: int) -> object:
        cases = self._cases[side]
        case = cases.each[row]
        if not case.completed:
            return case.skipped
        loose = self.after._unordered if self.after else ()
        outputs = cases.outputs(case).items()
        return fingerprint(
            {name: part if self._ordered and (name, row) not in loose else in_any_order(part) for name, part in outputs}
        )

    def _moved(self, direction: int) -> list[int]:
        if not self.before or not self.after:
            raise GraphError("To tell fixed from broken, compare needs expected=, scorer= or rubric=.")
        old, new = self.before._marks, self.after._marks
        return [row for row in new if row in old and (new[row].score - old[row].score) * direction > 0]

    def _table(self, rows: list[int]) -> pd.DataFrame:
        sides = dict(zip(("before", "after"), self._cases, strict=True))
        added: dict[str, list[Any]] = {}

        def add(name: str, cell: Callable[[Cases, Case], Any]) -> None:
            for side, cases in sides.items():
                added[f"{name}_{side}"] = [cell(cases, cases.each[row]) for row in rows]

        answers = self.after._answers if self.after else {}
        for output, values in answers.items():
            added["expected" if len(answers) == 1 else f"expected_{output}"] = [values[row] for row in rows]
        for output in self._outputs:
            add(output, lambda cases, case, output=output: cases.outputs(case).get(output))  # type: ignore[misc]
        for side, evaluation in (("before", self.before), ("after", self.after)):
            if evaluation:
                name = f"{'_' * ('score' in self._outputs)}score_{side}"
                added[name] = [mark.score if (mark := evaluation._marks.get(row)) else None for row in rows]
        if any(case.error for cases in self._cases for case in cases.each):
            add("_error", lambda cases, case: case.error)
        new = sides["after"]
        columns = [column for column in new.columns if column not in self._label_columns]
        return table_for([new.each[row] for row in rows], columns, added)

    def _edits(self) -> Iterator[Edit]:
        """How the node, what is inside it and what leads to it differ between the runs."""
        old, new = (_definitions(run, self.node) for run in self._runs)
        for path in dict.fromkeys([self.node, *new, *old]):
            one, two = old.get(path, {}), new.get(path, {})
            for field in dict.fromkeys([*two, *one]):
                if one.get(field) != two.get(field):
                    yield Edit(path, field, one.get(field, ""), two.get(field, ""))

    def _changed_inputs(self) -> list[str]:
        old, new = (run.record.inputs for run in self._runs)
        return [name for name in new if name in old and not launch.same(old[name], new[name])]


def _by_side(before: list[str], after: list[str]) -> list[str]:
    """What holds of only one run says which."""
    sides = (("Before", before, after), ("After", after, before))
    return [each if each in other else f"{name}: {each}" for name, own, other in sides for each in own]


def usage(calls: list[Call]) -> dict[str, Any]:
    """What these calls take when none is reused. What is unknown stays so, such as the time of a reused one."""
    prices = [call.price for call in calls]
    seconds = sum(call.seconds for call in calls if not call.rides)
    tokens = [count for call in calls for count in (call.input_tokens, call.output_tokens)]
    return {
        "calls": requests_in(calls),
        "cached": requests_in([call for call in calls if call.cached]),
        "tokens": None if None in tokens else sum(filter(None, tokens)),
        "cost": None if None in prices else float(sum(filter(None, prices))),
        "seconds": None if any(call.cached for call in calls) else round(seconds, 3),
    }


def _definitions(run: RunView, path: str) -> dict[str, dict[str, str]]:
    plan, found = run.plan, {}
    above = reachable([path.partition(".")[0]], plan.before)
    for each, holder, node in plan.walk():
        if each.partition(".")[0] not in above:
            continue
        fields = {name: part for name, part in node.dump(Export()).items() if name != "name" and part is not None}
        if isinstance(function := fields.get("function"), dict):
            fields["function"] = "\n".join(function["source"])
        if model := run.options.model_of(holder, node):
            # The default model may have been another when the run was made.
            last = run.record.read(
                [call for call in run.record.listed(Address(each)) if call.address.node == each][-1:]
            )
            used = last[0].model if last else model.name
            fields |= model.request() | {"model": used}
        if isinstance(agent := fields.get("agent"), str) and agent in holder.workflow.agents:
            fields["agent"] = holder.workflow.agents[agent].dump(Export())
        if (pins := holder.workflow.pins.get(node.name)) and run.options.obeys_pins_of(node):
            fields["pins"] = [vars(pin) for pin in pins]
        found[each] = {name: _text(part) for name, part in fields.items()}
    return found


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(map(_text, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _difference(old: Cases, new: Cases, row: int, tone: str) -> Markup:
    one, two = old.outputs(old.each[row]), new.outputs(new.each[row])
    if not (old.each[row].completed and new.each[row].completed):
        sides = [
            reports.outcome(cases.each[row]) or reports.cell(unwrapped(cases.outputs(cases.each[row])))
            for cases in (old, new)
        ]
        return joined([sides[0], reports.quiet(" → "), sides[1]])
    names, lines = list(dict.fromkeys([*two, *one])), list[Any]()
    for name in names:
        before, after = reports.text_of(one.get(name)), reports.text_of(two.get(name))
        if before != after:
            # A label reads better whole, and there green and red should mean right and wrong.
            short = before and after and max(len(before), len(after)) <= 30
            shown = (
                joined([reports.quiet(f"{before} → "), tag("b", after, kind=tone)])
                if short
                else reports.word_diff(before, after)
            )
            lines += ["\n" * bool(lines), reports.quiet(f"{name}: ") if len(names) > 1 else "", shown]
    return joined(lines)
