"""What `graph.improve` gives, and how it shows."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from typing import Any

from markupsafe import Markup

from agentnb.base.errors import GraphError
from agentnb.base.markup import tag
from agentnb.base.secrets import redact
from agentnb.evaluation import reports
from agentnb.evaluation.comparing import Comparison
from agentnb.evaluation.improvement.bench import ONE_REWRITE, Bench, Candidate
from agentnb.formats.cells import cell_of
from agentnb.nodes.llm import LLM
from agentnb.record.calls import Totals
from agentnb.values.types import rows_of, table_of
from agentnb.views.wording import count, dollars

_LINES_PRINTED, _CHARACTERS_SHOWN = 80, 200_000
_CELL_STYLE = (
    "max-height:280px;overflow:auto;margin:0;padding:8px 10px;border:1px solid var(--line);border-radius:6px;"
    "font:12px/1.5 ui-monospace,monospace;white-space:pre-wrap;user-select:all;color:inherit;background:none"
)


class Improvement:
    """`node` is the best on `dev`, and `comparison` sets it against the original on `test`.

    `history` has a row for each candidate. `calls` and `spent` are what it paid, beside the replies it `reused`.
    """

    def __init__(self, bench: Bench, comparison: Comparison, paid: Totals, looks: int, variable: str) -> None:
        best = bench.best
        self.node: LLM = best.node
        self.comparison = comparison
        self.history = table_of([_row(bench, each) for each in bench.candidates]).astype({"accuracy": float})
        self.calls, self.spent, self.reused = paid.charged[2], paid.spent, paid.cached
        self._path, self._original, self._variable = bench.task.path, bench.original.node, variable
        self._is_changed, self._rows = best is not bench.original, (len(bench.rows), len(bench.task.test))
        self._doubts, self._notes = bench.task.doubts, list(_notes(bench, looks))

    @property
    def cell(self) -> str:
        """A `%%workflow` cell that declares `node`."""
        return cell_of(self.node, self._variable)

    @property
    def diff(self) -> str:
        """What differs from the original: the examples in a line, and the prompt line by line."""
        old, new = self._original, self.node
        lines = [f"examples: {_examples(old)} → {_examples(new)}"] * self._has_other_examples
        if old.prompt != new.prompt:
            changes = difflib.ndiff(old.prompt.splitlines(), new.prompt.splitlines())
            lines += ["prompt:", *(line for line in changes if not line.startswith("?"))]
        return redact("\n".join(lines))

    @property
    def _has_other_examples(self) -> bool:
        old, new = self._original, self.node
        return (old.examples, old.nearest) != (new.examples, new.nearest)

    @property
    def _accuracies(self) -> list[float]:
        return list(self.comparison.summary["accuracy"])

    @property
    def _verdict(self) -> tuple[str, str]:
        """A sentence, and its tone."""
        before, after = self._accuracies
        if not self._is_changed:
            return "Nothing beat the original on dev, so it stays: any gain is within noise.", ""
        test = f"(p = {self.comparison.p_value:.2g})"
        if self.comparison.p_value >= 0.05:
            what = "The gain is" if after > before else "There is no gain on test, and any difference is"
            return f"{what} within noise {test}. More labels would tell.", ""
        if after > before:
            return f"Better, beyond noise {test}.", "good"
        return f"Worse on test, beyond noise {test}. Keep the original.", "bad"

    @property
    def _paid(self) -> str:
        calls = count(self.calls, "call") + f" and {self.reused:,} reused" * bool(self.reused)
        return f"{count(len(self.history) - 1, 'candidate')}, {calls}, {dollars(self.spent)}"

    def _pasted(self) -> tuple[str, str]:
        """The cell, and what there is to say of it."""
        if "." in self._path:
            return "", f"Add .node to the graph inside {self._path.rpartition('.')[0]!r}."
        try:
            cell = self.cell
        except GraphError as error:
            return "", f"No cell can hold this node, so use graph.add(result.node). {error}"
        if len(cell) > _CHARACTERS_SHOWN:
            return "", "Its examples are too large to show in a cell, so use graph.add(result.node)."
        models = (
            each for model in (self.node.model, self.node.embeddings) if model for each in (model, *model.fallback)
        )
        has_secret = any(each.api_key or each.dump().get("headers", {}) != each.headers for each in models)
        return cell, "The cell leaves out the model's key. graph.add(result.node) keeps it." * has_secret

    def __repr__(self) -> str:
        before, after = self._accuracies
        scores = f"{before:.1%} → {after:.1%}" if self._is_changed else f"{before:.1%}"
        head = f"{self._path}: accuracy {scores} on {count(self._rows[1], 'test row')}. {self._verdict[0]}"
        parts = ["\n".join([head, f"{self._paid}.", *self._doubts, *self._notes])]
        if self._is_changed:
            cell, remark = self._pasted()
            if (lines := len(cell.splitlines())) > _LINES_PRINTED:
                cell = f"The %%workflow cell to paste has {lines:,} lines. Print this result's .cell to see it."
            parts += [self.diff, remark, cell]
        return "\n\n".join(filter(None, parts))

    def _repr_html_(self) -> str:
        (before, after), (verdict, tone) = self._accuracies, self._verdict
        accuracy = [reports.quiet(f"{before:.1%} → "), f"{after:.1%}"][not self._is_changed :]
        assert self.comparison.after is not None
        low, high = self.comparison.after.scores["interval"]
        each = [
            reports.figure("Accuracy on test", tag("span", *accuracy), f"95% interval {low:.0%} to {high:.0%}", tone)
        ]
        if self._is_changed:
            each += [
                reports.figure("Fixed", f"{len(self.comparison.fixed):,}", f"of {count(self._rows[1], 'row')}"),
                reports.figure("Broken", f"{len(self.comparison.broken):,}", "listed in .comparison"),
            ]
            if all(tokens := [side.tokens for side in rows_of(self.comparison.summary)]):
                old, new = (f"{side / self._rows[1]:,.0f}" for side in tokens)
                each.append(reports.figure("Tokens a row", tag("span", reports.quiet(f"{old} → "), new)))
        return reports.report(
            f"improve {self._path}",
            self._paid,
            reports.figures(*each),
            tag("div", verdict, kind=f"heading {tone}"),
            reports.remarks(self._doubts, self._notes),
            reports.section("Tried", f"on {count(self._rows[0], 'row')} of dev", self._tried()),
            *(self._changes() if self._is_changed else ()),
        )

    def _tried(self) -> Markup:
        lines = [
            [
                tag("b", row.change) if row.chosen else row.change,
                "" if row.accuracy is None else f"{row.accuracy:.1%}",
                reports.quiet("chosen" if row.chosen else row.note),
            ]
            for row in rows_of(self.history)
        ]
        return reports.table(["candidate", "accuracy", ""], lines, right=["accuracy"])

    def _changes(self) -> Iterator[Markup]:
        old, new = self._original, self.node
        edits = [["examples", f"{_examples(old)} → {_examples(new)}"]] * self._has_other_examples
        if old.prompt != new.prompt:
            edits.append(["prompt", reports.word_diff(redact(old.prompt), redact(new.prompt))])
        yield reports.section("Changes", "", reports.table(["", ""], edits, kind="code"))
        cell, remark = self._pasted()
        if cell:
            yield reports.section(
                "To adopt it", "paste this cell, which a click selects", tag("pre", cell, style=_CELL_STYLE)
            )
        yield reports.remarks([], filter(None, [remark]))


def _row(bench: Bench, candidate: Candidate) -> dict[str, Any]:
    node, is_whole, failed = (
        candidate.node,
        bench.is_whole(candidate),
        [each.error for each in candidate.outcomes.values() if each.error],
    )
    note = "" if is_whole else "no better on its first rows"
    if failed:
        note = f"{count(len(failed), 'row')} failed: {reports.cell(failed[0], 160)}"
    return {
        "change": candidate.change,
        "accuracy": candidate.right / len(bench.rows) if is_whole else None,
        "rows": len(candidate.outcomes),
        "chosen": candidate is bench.best,
        "note": candidate.dropped or note,
        "prompt": node.prompt,
        "examples": len(bench.task.examples if isinstance(node.examples, str) else node.examples or ()),
        "nearest": node.nearest,
    }


def _notes(bench: Bench, looks: int) -> Iterator[str]:
    if bench.is_perfect:
        yield "The search ended with no mistake left on dev to learn from."
    elif not bench.has_room_for(ONE_REWRITE):
        yield "The search ended when its budget was spent. A larger one goes on from here, and reuses these replies."
    if looks > 1:
        yield f"test has been looked at {looks:,} times. Choosing among its scores flatters the one that you keep."


def _examples(node: LLM) -> str:
    given = repr(node.examples) if isinstance(node.examples, str) else f"{len(node.examples or ()):,}"
    return f"the nearest {node.nearest} of {given}" if node.nearest else given if node.examples else "none"
