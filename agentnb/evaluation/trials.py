"""Runs made only to be measured. They reuse and store replies, but obey no pin, change nothing and are not listed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from agentnb.engine.controller import Controller
from agentnb.engine.state.options import Options
from agentnb.models.budget import Budget, Ledger, Spend
from agentnb.models.model import checked_model
from agentnb.progress import wait_with_progress
from agentnb.spec.node import Container, Node
from agentnb.spec.plan import Plan
from agentnb.spec.workflow import Workflow

R = TypeVar("R")
"""What the caller makes of a trial: a `Run`."""


def without_saving(plan: Plan) -> Workflow:
    """The plan's workflow with no `save_to`, so that a trial needs neither the trust nor the inputs for it."""
    nodes = {}
    for name, node in plan.nodes.items():
        changes: dict[str, Any] = {"save_to": None} if node.save_to else {}
        inner = plan.inner.get(name)
        if isinstance(node, Container) and inner and any(each.save_to for _, _, each in inner.walk()):
            changes[node.main] = without_saving(inner)
        nodes[name] = node.replace(**changes) if changes else node
    return replace(plan.workflow, nodes=nodes)


def with_node(plan: Plan, path: str, node: Node) -> Workflow:
    """The plan's workflow with `node` at `path`, however deep that is."""
    name, _, rest = path.partition(".")
    if rest:
        outer = plan.nodes[name]
        node = outer.replace(**{outer.main: with_node(plan.inner[name], rest, node)})
    return replace(plan.workflow, nodes={**plan.nodes, name: node})


def trial_options(node: str, sample: int | None, seed: int | None, model: Any, budget: Any) -> Options:
    """Options for all the trials of one measurement, which share the budget."""
    limit = Budget.of(budget)
    ledger = Ledger(limit, Spend(), "What was paid for is kept: call it again") if limit else None
    return Options([node], sample, seed, checked_model(model), limit, ledger, preview=True, pins=False)


def finish(*trials: Controller, wait: Callable[[Controller], object] = wait_with_progress) -> None:
    """Wait until they all rest. An interrupt stops them all."""
    try:
        for trial in trials:
            wait(trial)
    except KeyboardInterrupt:
        for trial in trials:
            trial.stop()
        raise
