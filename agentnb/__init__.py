"""A debugger and a spreadsheet for LLM workflows, inside the notebook."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentnb.agents.agent import Agent as Agent
    from agentnb.asking import ask as ask
    from agentnb.base.errors import AgentnbError as AgentnbError
    from agentnb.base.errors import AgentnbWarning as AgentnbWarning
    from agentnb.base.errors import GraphError as GraphError
    from agentnb.base.errors import NodeError as NodeError
    from agentnb.base.errors import StoreError as StoreError
    from agentnb.evaluation.comparing import compare as compare
    from agentnb.graph import Graph as Graph
    from agentnb.history import prune as prune
    from agentnb.history import runs as runs
    from agentnb.history import store_size as store_size
    from agentnb.loading import load as load
    from agentnb.memory.collection import Memory as Memory
    from agentnb.models.budget import Budget as Budget
    from agentnb.models.model import Model as Model
    from agentnb.nodes.approval import Approval as Approval
    from agentnb.nodes.files import Files as Files
    from agentnb.nodes.llm import LLM as LLM
    from agentnb.nodes.pairs import Pairs as Pairs
    from agentnb.nodes.python import Python as Python
    from agentnb.nodes.reduce import Reduce as Reduce
    from agentnb.nodes.split import Split as Split
    from agentnb.nodes.sql import SQL as SQL
    from agentnb.nodes.subgraph import Subgraph as Subgraph
    from agentnb.nodes.team import Team as Team
    from agentnb.nodes.template import Template as Template
    from agentnb.nodes.tool import Tool as Tool
    from agentnb.nodes.write import Write as Write
    from agentnb.plugins.auth import ApiKey as ApiKey
    from agentnb.plugins.auth import Basic as Basic
    from agentnb.plugins.auth import OAuth as OAuth
    from agentnb.plugins.marketplace import marketplace as marketplace
    from agentnb.plugins.plugin import Plugin as Plugin
    from agentnb.record.results import NodeStatus as NodeStatus
    from agentnb.record.results import RunStatus as RunStatus
    from agentnb.resuming import open_run as open_run
    from agentnb.run import Run as Run
    from agentnb.run import RunFailed as RunFailed
    from agentnb.tables.reading import read_table as read_table
    from agentnb.values.files import File as File

__version__ = "1.0.0"

# Imported on first use, so that `%load_ext agentnb` is instant.
_HOMES = {
    "Agent": "agents.agent",
    "AgentnbError": "base.errors",
    "AgentnbWarning": "base.errors",
    "ApiKey": "plugins.auth",
    "Approval": "nodes.approval",
    "Basic": "plugins.auth",
    "Budget": "models.budget",
    "File": "values.files",
    "Files": "nodes.files",
    "Graph": "graph",
    "GraphError": "base.errors",
    "LLM": "nodes.llm",
    "Memory": "memory.collection",
    "Model": "models.model",
    "NodeError": "base.errors",
    "NodeStatus": "record.results",
    "OAuth": "plugins.auth",
    "Pairs": "nodes.pairs",
    "Plugin": "plugins.plugin",
    "Python": "nodes.python",
    "Reduce": "nodes.reduce",
    "Run": "run",
    "RunFailed": "run",
    "RunStatus": "record.results",
    "SQL": "nodes.sql",
    "Split": "nodes.split",
    "Write": "nodes.write",
    "StoreError": "base.errors",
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
