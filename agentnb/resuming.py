"""A stored run without the notebook that made it."""

from __future__ import annotations

from agentnb import history
from agentnb.engine.signatures import signatures
from agentnb.graph import Graph, load_workflow
from agentnb.run import Run


def open_run(id: str, trust: bool = False) -> Run:
    """Open any stored run. Resuming it follows the definition that it kept, under the rule of `load`."""
    runner = history.open_runner(id, None, trust, load_workflow)
    graph = Graph.of(runner.plan.workflow)
    runner.plan = graph.plan
    # Source text and the live function that it came from hash differently, yet nothing was edited.
    runner.record.signatures = signatures(graph.plan, runner.options)
    return graph.announce(Run(runner, graph))
