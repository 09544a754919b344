"""A debugger and a spreadsheet for LLM workflows, inside the notebook."""

from importlib import import_module
from typing import Any

__version__ = "1.0.0"

# Imported on first use, so that `%load_ext agentnb` is instant.
_HOMES = {
    "Agent": "plugins.agent",
    "AgentnbError": "spec.errors",
    "AgentnbWarning": "spec.errors",
    "ApiKey": "plugins.auth",
    "Approval": "nodes.approval",
    "Basic": "plugins.auth",
    "Budget": "engine.budget",
    "Graph": "graph",
    "GraphError": "spec.errors",
    "LLM": "nodes.llm",
    "Memory": "memory.collection",
    "Model": "models.model",
    "NodeError": "spec.errors",
    "NodeStatus": "spec.record",
    "OAuth": "plugins.auth",
    "Plugin": "plugins.plugin",
    "Python": "nodes.python",
    "Run": "run",
    "RunFailed": "spec.errors",
    "RunStatus": "spec.record",
    "SQL": "nodes.sql",
    "StoreError": "spec.errors",
    "Subgraph": "nodes.subgraph",
    "Team": "nodes.team",
    "Template": "nodes.template",
    "Tool": "nodes.tool",
    "ask": "asking",
    "compare": "evaluation.comparing",
    "load": "loading",
    "marketplace": "plugins.marketplace",
    "open_run": "resuming",
    "prune": "history",
    "read_table": "tables.reading",
    "runs": "history",
    "store_size": "history",
}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'agentnb' has no attribute {name!r}")
    globals()[name] = found = getattr(import_module(f"agentnb.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: Any) -> None:
    from agentnb.magic import register

    register(shell)
