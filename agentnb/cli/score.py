"""`agentnb eval`: a score that a CI job can fail on."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentnb.base.errors import GraphError
from agentnb.cli.outcome import Report
from agentnb.cli.terminal import Exit, say, write, write_json
from agentnb.evaluation.labelling.stored import Labelled
from agentnb.evaluation.labelling.tables import check_part, check_table
from agentnb.graph import Graph
from agentnb.record.results import RunStatus
from agentnb.run import Run
from agentnb.tables.writing import write_value
from agentnb.values.plain import for_files


@dataclass
class Exam:
    node: str
    expected: Any
    rubric: str | None
    judge: str | None
    ordered: bool
    threshold: float | None
    rows: Path | None
    labels: Any = None
    part: Any = None

    def __post_init__(self) -> None:
        if self.expected is not None and (self.labels is not None or self.part):
            raise GraphError("--expected says what is right, and so do --labels and --part. Give one of them.")

    def check(self, graph: Graph) -> None:
        """Whatever can be told of the labels before anything is spent."""
        check_part(self.part)
        if self.labels is not None:
            check_table(graph.plan, self.node, self.labels)
        elif self.expected is None and not self.rubric and not Labelled.of(graph, self.node).all():
            raise GraphError(
                "Say what is right, with --labels FILE, --expected OUTPUT=COLUMN, --expected @FILE or --rubric TEXT."
            )

    def mark(self, run: Run, report: Report) -> Exit:
        report.wait(run)
        status = report.conclude(run)
        if run.status not in (RunStatus.COMPLETED, RunStatus.FAILED):
            return status
        try:
            evaluation = run.evaluate(
                self.node,
                self.expected,
                rubric=self.rubric,
                judge=self.judge,
                ordered=self.ordered,
                labels=self.labels,
                part=self.part,
            )
        except GraphError:
            if status is Exit.FAILED:  # Rows that never ran cannot be scored, and the failure has said why.
                return status
            raise
        if self.rubric and report.record:  # Again, now with the judge's calls.
            run.record(report.record)
        if self.rows:
            write_value(evaluation.rows, self.rows)
        accuracy = evaluation.scores["accuracy"]
        passed = status is Exit.COMPLETED if self.threshold is None else accuracy >= self.threshold
        if report.as_json:
            write_json(for_files(evaluation.scores) | {"passed": passed})
        else:
            write(str(evaluation))
        if not passed and self.threshold is not None:
            say(f"The accuracy, {accuracy:.4g}, is under the {self.threshold:g} that was asked for.")
        return Exit.COMPLETED if passed else Exit.FAILED
