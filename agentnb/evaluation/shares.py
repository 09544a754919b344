"""`run.shares`: how common each label really is, from a node's answers on all rows and a person's on a few."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from agentnb.base.errors import GraphError, listing, suggest
from agentnb.evaluation import caveats, statistics
from agentnb.evaluation.cases import Cases
from agentnb.evaluation.labelling.outputs import outputs_in
from agentnb.evaluation.labelling.sample import Sample
from agentnb.evaluation.labelling.stored import Labelled
from agentnb.evaluation.sameness import Labels
from agentnb.evaluation.scoring import warn_of
from agentnb.views.run import Viewable

if TYPE_CHECKING:
    import pandas as pd


def shares(run: Viewable, path: str, output: str | None) -> pd.DataFrame:
    import numpy as np
    import pandas as pd

    cases, stored = Cases(run.view, path), Labelled.in_run(run, path)
    output = _output(cases, output)
    # A node that was fitted to `dev` errs less there than elsewhere, so too little would be corrected.
    sample = Sample(cases, stored.all(skipped=True), "test" if stored.is_improved else None, [output])
    sample.require(run)
    labels = _labels(sample, output)
    used = {*labels.expected, *labels.actual} - {None}
    order = [*labels.declared, *sorted(used - {*labels.declared}, key=str)]
    pairs = labels.pairs
    sides = labels.actual, [said for _, said in pairs], [true for true, _ in pairs], [a for a, b in pairs if a == b]
    given, said, true, both = (np.array([tally[label] for label in order]) for tally in map(Counter, sides))
    rows = len(labels.actual)
    corrected, low, high = statistics.corrected_shares(given, rows, said, true, both, len(pairs))
    doubts = [*labels.doubts(), *sample.doubts(), *caveats.by_hand(cases, cases.each), caveats.sorted_sample(cases)]
    if sample.skipped:
        doubts.append(f"The reviewer skipped {sample.skipped:,} of the drawn rows. The shares take them to be typical.")
    warn_of(list(filter(None, doubts)))
    columns = {"share": given / rows, "corrected": corrected, "low": low, "high": high}
    return pd.DataFrame(columns, index=pd.Index(order, name=output))


def _output(cases: Cases, output: str | None) -> str:
    names = cases.output_names
    if output is None and len(names) > 1:
        raise GraphError(
            f"Node {cases.path!r} gives {listing(names)}. Say which: shares({cases.path!r}, {names[0]!r})."
        )
    if output is not None and output not in names:
        raise GraphError(f"Node {cases.path!r} has no output {output!r}.{suggest(output, names)}")
    return output or names[0]


def _labels(sample: Sample, output: str) -> Labels:
    """For every row that the node did not skip. One that failed has no label of the node's, but has a true one."""
    cases = sample.cases
    rows = [row for row, case in enumerate(cases.each) if not case.skipped]
    right = [sample.drawn[row].outputs if row in sample.drawn else {} for row in rows]
    sides = right, [cases.outputs(cases.each[row]) for row in rows]
    expected, actual = ([each.get(output) for each in side] for side in sides)
    labels = Labels(cases.node, output, expected, actual, True, outputs_in(cases)[output].choices)
    if not labels.categorical:
        raise GraphError(f"Shares are of labels or booleans, and {output!r} of {cases.path!r} is neither.")
    labels.count_none(*([each.get(output, ...) is None for each in side] for side in sides))
    return labels
