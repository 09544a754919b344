"""`run.audit`: what a shortcut asked, saved and proved."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import floor
from typing import TYPE_CHECKING, Any, NamedTuple

from markupsafe import Markup

from agentnb.base.errors import GraphError, listing
from agentnb.evaluation import reports
from agentnb.evaluation.cases import Case, Cases, Unfinished, table_for, unwrapped
from agentnb.record.results import SHORTCUT, Address
from agentnb.shortcuts.kept import AUDIT, Cohort
from agentnb.values.types import table_of
from agentnb.views.run import RunView
from agentnb.views.wording import dollars

if TYPE_CHECKING:
    import pandas as pd

_NOT_ACCURACY = (
    "Agreement is not accuracy: where the model is wrong, the shortcut agrees with it. "
    "To learn how often it is right, label some rows with run.review and use run.evaluate."
)


class _Check(NamedTuple):
    """An audited row that the shortcut would have taken."""

    case: Case
    model: dict[str, Any]
    guess: dict[str, Any]


@dataclass(repr=False)
class Audit:
    """What the shortcut of `node` did. Rows that are pinned, set, skipped or failed are outside it."""

    node: str
    rows: int
    """All that the promise covers."""
    asked: int
    """Those that went to the model, the audited ones included."""
    audited: int
    """Those that were drawn at random for the proof."""
    taken: int
    """Those that the shortcut answered."""
    promised: float
    """The node's `agreement`."""
    agreement: float
    """The share of `rows` that is estimated to equal what the model would say."""
    low: float
    """The least that this share is, with 95% confidence."""
    saved: float | None
    """Dollars, after the shortcut's own calls. `None` if a price is unknown."""
    reason: str
    """Why rows went to the model without the shortcut taking any of them."""
    _cases: Cases
    _checks: list[_Check]
    _doubts: list[str]

    @cached_property
    def disagreements(self) -> pd.DataFrame:
        """The audited rows for which the shortcut would have said something else. They have the model's answer."""
        added: dict[str, list[Any]] = {}
        for name in _outputs(self._cases):
            added[name] = [each.model[name] for each in self._differing]
            added[f"shortcut_{name}"] = [each.guess[name] for each in self._differing]
        return table_for([each.case for each in self._differing], self._cases.columns, added)

    @cached_property
    def by_label(self) -> pd.DataFrame:
        """Each `label` of each `output`: its `rows`, those `taken`, and of the model's `audited` those `missed`."""
        cases, records = self._cases, []
        for name in _outputs(cases):
            done = [each.result for each in cases.each if each.completed and not each.given_by_hand]
            rows = Counter(each.value[name] for each in done)
            taken = Counter(each.value[name] for each in done if each.origin == SHORTCUT)
            audited = Counter(each.model[name] for each in self._checks)
            missed = Counter(each.model[name] for each in self._checks if each.model[name] != each.guess[name])
            records += [
                [name, label, n, taken[label], audited[label], missed[label]] for label, n in rows.most_common()
            ]
        columns = ["output", "label", "rows", "taken", "audited", "missed"]
        return table_of([dict(zip(columns, each, strict=True)) for each in records], columns)

    @cached_property
    def warnings(self) -> list[str]:
        """What to know beside the figures, such as a label that fares worse than the whole."""
        return [*self._doubts, *self._worse_labels()]

    @property
    def _differing(self) -> list[_Check]:
        return [each for each in self._checks if each.model != each.guess]

    def _worse_labels(self) -> Iterator[str]:
        """Those that chance alone would hardly explain, even among so many labels."""
        for output, labels in self.by_label.groupby("output", sort=False) if self._differing else ():
            from scipy.stats import hypergeom

            audited, missed = labels["audited"].sum(), labels["missed"].sum()
            chances = hypergeom.sf(labels["missed"] - 1, audited, missed, labels["audited"])
            for each in labels[chances * (labels["audited"] > 0).sum() <= 0.05].itertuples():
                yield (
                    f"The label {each.label!r} of {output!r} fares worse than the whole: the shortcut missed "
                    f"{each.missed} of its {each.audited} audited rows, and {missed} of all {audited:,}. The promise "
                    "is for all rows together. If this label matters, raise agreement or leave the shortcut out."
                )

    def _notes(self) -> Iterator[str]:
        if self.reason:
            yield self.reason
        if self.taken and (unseen := self.by_label.query("audited == 0")["label"].tolist()):
            names = listing(unseen) if len(unseen) <= 5 else f"{len(unseen)} labels"
            yield f"The audit met no row that the model gives {names}, so the shortcut may be missing some of those."
        yield _NOT_ACCURACY

    def __repr__(self) -> str:
        saved = "" if self.saved is None else f" Over all runs of these rows, it {self._saving[0]} {self._saving[1]}."
        return "\n".join(
            [
                f"Audit of {reports.named(self._cases)}: the model was asked about {self.asked:,} of {self.rows:,} "
                f"rows, {self.audited:,} of them for the audit, and the shortcut took {self.taken:,}.{saved}",
                f"Agreement is about {self.agreement:.1%}, and at least {_down(self.low)} with 95% confidence.",
                *self.warnings,
                *self._notes(),
            ]
        )

    @property
    def _saving(self) -> tuple[str, str]:
        if self.saved is None:
            return "saved", "unknown"
        return "saved" if self.saved >= 0 else "cost an extra", dollars(abs(self.saved))

    def _repr_html_(self) -> str:
        figure, wrong = reports.figure, self._differing
        tone = "good" if self.low >= self.promised - 1e-9 else "bad"
        return reports.report(
            f"Audit of {reports.named(self._cases)}",
            f"{self.rows:,} rows",
            reports.figures(
                figure("asked the model", f"{self.asked:,}", f"{self.asked / max(self.rows, 1):.0%} of the rows"),
                figure("audited", f"{self.audited:,}", f"{len(wrong):,} disagreed"),
                figure("agreement", f"{self.agreement:.1%}", "estimated"),
                figure("at least", _down(self.low), f"with 95% confidence; {self.promised * 100:g}% was asked", tone),
                figure(*self._saving, "for want of a price" if self.saved is None else f"on {self.taken:,} rows"),
            ),
            reports.remarks(self.warnings, self._notes()),
            self._listed(),
        )

    def _listed(self) -> Markup:
        by_rows = {each.case.rows: each for each in self._differing}
        wrong = {at: by_rows[case.rows] for at, case in enumerate(self._cases.each) if case.rows in by_rows}
        columns = reports.about(self._cases)
        columns["model"] = lambda at: reports.cell(unwrapped(wrong[at].model))
        columns["shortcut"] = lambda at: reports.cell(unwrapped(wrong[at].guess))
        return reports.listed("Disagreements", list(wrong), columns, ".disagreements")


def _down(share: float) -> str:
    """A bound is never rounded up."""
    return f"{floor(share * 1000 + 1e-6) / 10:.1f}%"


def _outputs(cases: Cases) -> list[str]:
    return [name for name in cases.node.output_names or () if name not in cases.node.confidences.values()]


def audit(view: RunView, path: str) -> Audit:
    if not (node := view.plan.find(path)[1]).staging:
        raise GraphError(f"Node {path!r} has no shortcut, so there is nothing to audit. Give it shortcut='learn'.")
    cases, record = Cases(view, path), view.record
    maps = {address: result for address, result in record.latest(path).items() if record.rows(address)}
    if any(result.detail(AUDIT) is None for result in maps.values()):
        raise Unfinished(f"Node {path!r} in run {record.id} has no audit, since its shortcut did not get that far.")
    done = {case.rows: case for case in cases.each if case.completed and not case.given_by_hand}
    taken = sum(case.result.origin == SHORTCUT for case in done.values())
    cohorts = [(at, Cohort(*each["cohort"]), each) for at, result in maps.items() for each in result.detail(AUDIT)]

    calls = record.calls(Address(path))
    own = [call for call in calls if not call.purpose and record.stands(call)]
    stood_in = {record.positions(call.address) for call in own if not call.is_own and not call.error} & done.keys()
    unproven = max(taken - sum(now["taken"] for _, _, now in cohorts), 0) + len(stood_in)
    most = unproven + sum(min(cohort.bound, now["taken"]) for _, cohort, now in cohorts)
    likely = unproven + sum(now["taken"] * cohort.found / max(cohort.checked, 1) for _, cohort, now in cohorts)

    checks, outputs = [], _outputs(cases)
    for address, _, now in cohorts:
        for id, guess in now["guesses"].items():
            if (place := record.positions(address.row(id))) in done and place not in stood_in:
                answer = {name: done[place].result.value[name] for name in outputs}
                checks.append(_Check(done[place], answer, dict(zip(outputs, guess, strict=True))))

    prices, overhead = [call.price for call in own], [call.price for call in calls if call.purpose and not call.cached]
    saved = None
    if (own or not taken) and None not in (*prices, *overhead):
        each_row = sum(filter(None, prices)) / max(len({call.address for call in own}), 1)
        saved = taken * each_row - sum(filter(None, overhead))

    rows, promised = len(done), getattr(node, "agreement", 1.0)
    low = 1 - most / max(rows, 1)
    doubts = []
    if stood_in:
        doubts.append(f"A fallback answered {len(stood_in):,} rows, which are not known to agree and so count against.")
    elif low < promised - 1e-9:
        doubts.append(
            f"Only {_down(low)} is proven here. The rows were audited with others that are not among them now, and the "
            f"disagreements might all be in this part. run.rerun({path!r}) asks and audits afresh."
        )
    return Audit(
        path,
        rows,
        rows - taken,
        sum(now["audited"] for _, _, now in cohorts),
        taken,
        promised,
        max(1 - likely / max(rows, 1), low),
        low,
        saved,
        _why_not([(cohort.why_not, now["rows"]) for _, cohort, now in cohorts], taken),
        cases,
        sorted(checks, key=lambda each: each.case.rows),
        doubts,
    )


def _why_not(cohorts: list[tuple[str, int]], taken: int) -> str:
    rows = Counter[str]()
    for why, count in cohorts:
        rows[why] += count
    del rows[""]
    if not taken:
        return f"Every row went to the model: {'; '.join(rows) or 'none of them is one that the shortcut took'}."
    return " ".join(
        f"{count:,} rows were not audited with the others, and all went to the model: {why}."
        for why, count in rows.items()
    )
