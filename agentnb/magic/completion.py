"""Tab completion on a magic's line."""

from __future__ import annotations

import re
from collections.abc import Iterable

from agentnb.base.errors import GraphError
from agentnb.formats.native import kind_named
from agentnb.magic.completion_in_text import FIELD, fields
from agentnb.magic.line import DEFAULT_GRAPH, parse_line
from agentnb.magic.options import DATA_OPTIONS, Option, flag_of
from agentnb.magic.session import Session
from agentnb.magic.vocabulary import CELL_OPTIONS, COMMANDS, node_options, own_kinds

_TAKE_TABLES = {*DATA_OPTIONS, "examples"}
_TAKE_NAMES = {*_TAKE_TABLES, "when", "after", "targets", "breakpoints"}


def complete(session: Session, cell: str, offset: int) -> list[tuple[int, str]] | None:
    """Each way to go on: how many characters it replaces, and with what. `None` leaves it to IPython."""
    typed = cell[:offset].rpartition("\n")[2]
    on_line = re.match(r"\s*(?:\w+\s*=\s*)?(%%?)workflow\s(.*?)(@?[\w.-]*)$", typed)
    try:
        if (field := FIELD.search(typed)) and (first := re.search(r"^\s*%%workflow (.*)", cell, re.MULTILINE)):
            # On the first line, a quote may not be closed yet.
            line = parse_line(re.sub(r"""--when\s+["'][^"']*$""", "", first[1]))
            if found := list(fields(session, line, cell, field)):
                return found
        choices = _choices(session, on_line[1] == "%%", on_line[2], on_line[3]) if on_line else None
    except GraphError:
        choices = ()
    if not on_line or choices is None:
        return None
    return [(len(on_line[3]), choice) for choice in choices if choice.startswith(on_line[3])]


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
        return dict.fromkeys([*nodes, *session.variable_names()] if keyword in _TAKE_TABLES else nodes)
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
