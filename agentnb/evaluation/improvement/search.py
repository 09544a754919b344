"""The steps of `graph.improve`."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from agentnb.base import notebook
from agentnb.base.errors import FatalError, GraphError, require
from agentnb.evaluation.improvement.bench import ONE_REWRITE, Bench
from agentnb.evaluation.improvement.purse import OutOfBudget
from agentnb.evaluation.improvement.result import Improvement
from agentnb.evaluation.improvement.runner import Runner
from agentnb.evaluation.improvement.task import Task, improvable
from agentnb.evaluation.labelling.stored import Labelled
from agentnb.evaluation.scoring import warn_of
from agentnb.models.budget import Budget, unpriced
from agentnb.models.embedding import embed
from agentnb.models.model import Model, checked_model, named_model
from agentnb.nodes.llm import LLM
from agentnb.views.run import HasRuns

_LOCAL_REWRITE = 200
"""Tokens. The embedded model would ramble on."""


def improve(
    graph: HasRuns,
    path: str,
    inputs: Mapping[str, Any] | None,
    expected: Any,
    budget: Budget | float,
    teacher: Model | str | None,
    only: str | None,
) -> Improvement:
    improvable(graph.plan, path)
    limit, named = Budget.of(budget), checked_model(teacher)
    if limit is None:
        raise GraphError("improve needs a budget: a number of dollars, or a Budget(calls=).")
    if only not in (None, "examples", "prompt"):
        raise GraphError(f"only is 'examples' or 'prompt', not {only!r}.")
    if only != "examples":
        require("gepa", "improve")
        if named and limit.cost is not None and named.prices() is None:
            raise GraphError(unpriced(named))
    labelled = Labelled.of(graph, path)
    labels = labelled.all()
    if expected is None and not labels:
        raise GraphError(
            f"Node {path!r} has no labels to learn from. Give some with run.review({path!r}) or graph.add_labels, "
            "or say where the right answers are: expected={'output': 'column'}."
        )

    with Runner(path, limit) as runner:
        task = Task(graph, path, inputs, expected, labels, runner)
        bench = Bench(task, runner)
        labelled.note_improved()  # With `expected` too, since its rows fall into the same parts as their labels would.
        if only != "prompt":
            _try_examples(bench, leaving=0 if only else ONE_REWRITE)
        if only != "examples":
            from agentnb.evaluation.improvement.rewriting import rewrite

            rewrite(bench, named or _as_teacher(bench.model))
        comparison = bench.compare()
    warn_of(task.doubts)
    return Improvement(bench, comparison, runner.purse.paid, labelled.note_look(), _variable_of(graph))


def _try_examples(bench: Bench, leaving: float) -> None:
    """The first is always tried. The others leave room for so many passes over the rows."""
    for number, (change, node) in enumerate(bench.pool.variants()):
        if bench.is_perfect or (number and not bench.has_room_for(1 + leaving)):
            return
        if not (candidate := bench.add(node, change, dropped=_lack(node))).dropped:
            with suppress(OutOfBudget):  # Fewer examples may fit.
                bench.score(candidate, bench.rows)


def _lack(node: LLM) -> str:
    """Why `nearest` cannot be tried here. Nobody asked for the local embeddings, so the search goes on without."""
    try:
        if node.nearest and not node.embeddings:
            embed(named_model("local"), ["-"])
    except FatalError as error:
        return str(error)
    return ""


def _as_teacher(model: Model) -> Model:
    """A limit that suits a label would cut a prompt short."""
    return model.replace(max_tokens=_LOCAL_REWRITE if model.is_local else None)


def _variable_of(graph: HasRuns) -> str:
    values = shell.user_ns if (shell := notebook.shell()) else {}
    names = [name for name, value in values.items() if value is graph and not name.startswith("_")]
    return "graph" if not names or "graph" in names else names[0]
