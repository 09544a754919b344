"""Tab completion on a magic's line."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from IPython.core.completer import SimpleCompletion

from agentnb.base import notebook
from agentnb.base.errors import GraphError
from agentnb.formats.native import kind_named
from agentnb.magic.line import parse_line
from agentnb.magic.options import DATA_OPTIONS, Option, flag_of
from agentnb.magic.session import DEFAULT_GRAPH, Session
from agentnb.magic.vocabulary import CELL_OPTIONS, COMMANDS, node_options, own_kinds

_TAKE_NAMES = {*DATA_OPTIONS, "when", "after", "examples", "targets", "breakpoints"}


def complete(typed: str, token: str) -> dict[str, Any]:
    """`typed` is the line up to the cursor, and `token` the end of it that IPython will replace."""
    found = re.match(r"\s*(?:\w+\s*=\s*)?(%%?)workflow\s(.*?)(@?[\w.-]*)$", typed)
    try:
        choices = _choices(Session.of(notebook.shell()), found[1] == "%%", found[2], found[3]) if found else None
    except GraphError:
        choices = ()
    if not found or choices is None:
        return {"completions": []}
    word = found[3]
    matches = [token + choice[len(word) :] for choice in choices if choice.startswith(word)]
    return {"completions": [SimpleCompletion(text, type="param") for text in matches], "suppress": True}


def _choices(session: Session, is_cell: bool, before: str, word: str) -> Iterable[str] | None:
    """What may stand next, or `None` where IPython's file names serve."""
    if word.startswith("@"):
        return (f"@{name}" for name in session.variable_names())
    line = parse_line(before)
    first, *arguments = line.words or [""]
    options = _options(first, is_cell)
    if word.startswith("-"):
        return map(flag_of, options)
    graphs = session.graphs()
    graph = graphs.get(line.options["into"][-1].text if "into" in line.options else DEFAULT_GRAPH)
    nodes = list(graph.workflow.nodes) if graph else []
    keyword = next(reversed(line.options), None)
    if keyword == "into" and not line.options[keyword][-1].typed:
        return graphs
    if keyword in _TAKE_NAMES:
        return dict.fromkeys([*nodes, *session.variable_names()] if keyword in (*DATA_OPTIONS, "examples") else nodes)
    if keyword in ("agent", "agents"):
        return graph.workflow.agents if graph else ()
    if keyword in options and keyword not in CELL_OPTIONS:
        return options[keyword].choices or None
    if first in ("", "help"):
        return own_kinds() if is_cell else [*COMMANDS, *own_kinds()]
    if first == "set" and not arguments:
        return ("model", "goal", "name")
    if first in ("run", "debug") or keyword == "input":
        return [f"{name}=" for name in graph.plan.inputs] if graph else ()
    if first in ("connect", "disconnect", "remove") or (first not in COMMANDS and not arguments):
        return nodes
    return None if first in COMMANDS else map(flag_of, options)


def _options(first: str, is_cell: bool) -> dict[str, Option]:
    if first in COMMANDS and not is_cell:
        return COMMANDS[first].options
    return node_options(kind_named(first)) if first else CELL_OPTIONS
