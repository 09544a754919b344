"""`%%workflow`: a cell that declares one node, or several."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from agentnb import loading
from agentnb.base.errors import GraphError, brief
from agentnb.formats import native
from agentnb.formats.arguments import REFERENCE
from agentnb.graph import Graph, load_workflow
from agentnb.magic import run_options
from agentnb.magic.functions import defining
from agentnb.magic.line import Line, parse_line
from agentnb.magic.options import DATA_OPTIONS, parse_yaml, read_options, resolved
from agentnb.magic.parts import Place, parts_of, with_parts
from agentnb.magic.session import Session, warn_again
from agentnb.magic.statements import WHOLE_CELL, Head
from agentnb.magic.vocabulary import CELL_OPTIONS, COMMANDS, graph_variable, help_on, node_options
from agentnb.pycode.code import Code
from agentnb.spec.node import Container, Node
from agentnb.widgets.live import show

_HEADER = re.compile(r"\s*^---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)


def declare(session: Session, text: str, body: str, head: Head | None = WHOLE_CELL) -> None:
    line = parse_line(text)
    if "help" in line.options:
        print(help_on(*line.words[:1]))
        return
    if line.words:
        graph, places, settings = _declare_node(session, line, body)
    else:
        graph, places, settings = _declare_document(session, line, body)
    session.claim(head, graph, places)
    warn_of_cycle(graph)
    names = [name for section, name in places if section == "nodes"]
    if settings.get("run") or "sample" in settings:
        run_options.try_out(session, graph, names, settings)
    else:
        show(graph, static=True, focus=names[0] if len(names) == 1 else None)


def warn_of_cycle(graph: Graph) -> None:
    if cycle := graph.plan.cycle:
        warn_again(cycle)


def _declare_node(session: Session, line: Line, body: str) -> tuple[Graph, list[Place], dict[str, Any]]:
    kind, name = _kind_and_name(line)
    with _naming(name):
        header, body, first_line = _split_body(body)
        _warn_of_magics_in(body, name)
        fields = _merged(read_options(line, node_options(kind)), header, kind.main if body else None)
        settings = {each: fields.pop(each) for each in CELL_OPTIONS if each in fields.keys() - kind.model_fields.keys()}
        fields = _with_variables(session, fields)
        main = kind.model_fields[kind.main]
        if body and REFERENCE.fullmatch(body.strip()) and (issubclass(kind, Container) or main.annotation is Code):
            fields[kind.main], body = resolved(body.strip(), session.variable), ""
        elif not body and kind.main not in fields and main.is_required():
            raise GraphError(f"It has no {kind.main}. Write that below the first line of a %%workflow cell.")
    is_code = body and main.annotation is Code
    with (
        session.editing(graph_variable(settings)) as graph,
        _naming(name),
        defining(session.shell, name, body, first_line) if is_code else nullcontext(body) as content,
    ):
        data = {"kind": kind.kind, "name": name} | fields | ({kind.main: content} if body else {})
        graph.add(native.parse_node(data, native.Origin(None, True, load_workflow)))
    return graph, [("nodes", name)], settings


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except GraphError as error:
        problems = (
            each if repr(name) in each.partition(":")[0] else f"Node {name!r}: {each}" for each in error.problems
        )
        raise GraphError(*problems) from error.__cause__


def _kind_and_name(line: Line) -> tuple[type[Node], str]:
    first, *names = line.words
    if first in COMMANDS:
        raise GraphError(f"{first!r} is a command, which takes one percent sign and no body: %workflow {first}")
    kind = native.kind_named(first.lower())
    if not names:
        raise GraphError(f"The node needs a name, before its options: %%workflow {kind.kind} NAME [options]")
    if len(names) > 1:
        raise GraphError(
            f"Node {names[0]!r}: {brief(line.arguments.after(2).typed, 40)!r} is not expected after the name. "
            f"An option starts with --, a comment with '# ', and the {kind.main} goes on the next line."
        )
    return kind, names[0]


def _warn_of_magics_in(body: str, name: str) -> None:
    if found := re.search(r"^%%?workflow \w.*", body, re.MULTILINE):
        warn_again(f"The line {brief(found[0], 40)!r} is part of the text of {name!r}. To run it, give it a cell.")


def _split_body(body: str) -> tuple[dict[str, Any], str, int]:
    """The options at the top of a body, the rest, and the line of the cell on which the rest starts."""
    header, start = dict[Any, Any](), 0
    if found := _HEADER.match(body):
        # Padded, so that errors count lines as the cell does.
        header, start = parse_yaml("\n" * (body.count("\n", 0, found.start(1)) + 1) + found[1]) or {}, found.end()
    if not isinstance(header, dict) or (not found and re.match(r"\s*^---[ \t]*$", body, re.MULTILINE)):
        raise GraphError(
            "A body that starts with --- has options there, as `name: value` lines, up to a second ---. "
            "To start the text itself with ---, put two such lines before it."
        )
    start += len(re.findall(r"^(?:\s*\n)?", body[start:])[0])
    options = {str(key).lstrip("-").replace("-", "_"): value for key, value in header.items()}
    return options, body[start:].rstrip(), body.count("\n", 0, start) + 2


def _merged(line: dict[str, Any], header: dict[str, Any], in_body: str | None) -> dict[str, Any]:
    if header.keys() & {"kind", "name"}:
        raise GraphError("The kind and the name belong on the first line, not between the --- lines.")
    if twice := [key for key in (*line, *header) if key == in_body or (key in line and key in header)]:
        raise GraphError(f"{twice[0]!r} is given twice. Keep one.")
    return header | line


def _with_variables(session: Session, fields: dict[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = resolved(fields, session.variable)
    for option in (each for each in DATA_OPTIONS if isinstance(fields.get(each), str)):
        if option != "for_each" or not isinstance(found[option], str | None):  # Only the others can take a text.
            # The rows are an input, which each run reads from the notebook by this name.
            found[option] = fields[option].removeprefix("@")
    return found


def _declare_document(session: Session, line: Line, body: str) -> tuple[Graph, list[Place], dict[str, Any]]:
    if line.options.keys() - CELL_OPTIONS.keys() & Node.model_fields.keys():
        raise GraphError("The kind and the name come first: %%workflow KIND NAME [options]")
    settings = read_options(line, CELL_OPTIONS)
    variable = graph_variable(settings)
    data = _document(session, body)
    loaded = loading.from_data(data, None, trust=True)
    named = isinstance(data, dict) and data.get("name")
    if session.find_graph(variable) is None:
        loaded.name = loaded.name if named else session.name_for(variable)
        places = list(parts_of(loaded.workflow))  # The pins that come back are not the cell's.
        session.put(variable, loaded)
        return loaded, places, settings
    with session.editing(variable) as graph:
        new = loaded.workflow
        graph.add(*new.resources, *new.nodes.values())
        said = {each: getattr(new, each) for each in ("concurrency", "folder", *["name"] * bool(named))}
        workflow = with_parts(graph.workflow, parts_of(new))
        graph.workflow = replace(workflow, **{each: value for each, value in said.items() if value})
    return graph, list(parts_of(new)), settings


def _document(session: Session, body: str) -> Any:
    """The body as data. Our own format may leave out what a file must say."""
    usage = "For one node, write %%workflow KIND NAME. With no KIND, the body is YAML or JSON."
    try:
        data = parse_yaml("\n" + body)
    except GraphError as error:
        raise GraphError(f"{error}\n{usage}") from None
    if not isinstance(data, dict | list):
        raise GraphError(usage)
    if isinstance(data, list) and native.is_native({"nodes": data}):
        data = {"nodes": data}
    elif isinstance(data, dict) and not data.get("nodes") and data.keys() <= native.File.model_fields.keys():
        data = {"format": native.FORMAT} | data | {"nodes": []}
    return resolved(data, session.variable) if native.is_native(data) else data
