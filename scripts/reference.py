"""Write docs/reference.md from the docstrings and the descriptions of fields: python -m scripts.reference"""

import ast
import inspect
import re
import textwrap
from enum import Enum
from itertools import pairwise
from pathlib import Path

from pydantic import BaseModel

from agentnb.spec.node import Node
from scripts.surface import constructor, exported, members, own_fields, results, signature

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
OPENING = """# Reference

Every public name of `agentnb`, made from the docstrings by `python -m scripts.reference`. A node's keyword is
also its key in JSON and, with hyphens, its option in `%%workflow`. `agentnb COMMAND --help` describes the command
line, and each dialect's page its own classes."""


def prose(text):
    """A `<` outside backticks would begin a tag."""
    return re.sub(r"(`.*?`)|<", lambda found: found[1] or "&lt;", inspect.cleandoc(text or ""))


def table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def options(kind):
    def default(field):
        return "required" if field.is_required() else f"`{field.default!r}`"

    rows = [[f"`{name}`", default(field), prose(field.description)] for name, field in own_fields(kind).items()]
    return table(["Option", "Default", ""], rows)


def attribute_notes(kind):
    """Python does not keep the text that stands under an attribute."""
    body = ast.parse(textwrap.dedent(inspect.getsource(kind))).body[0].body
    return {
        one.target.id: two.value.value
        for one, two in pairwise(body)
        if isinstance(one, ast.AnnAssign) and isinstance(two, ast.Expr) and isinstance(two.value, ast.Constant)
    }


def of_class(name, kind, is_made=True):
    yield f"### {name}"
    if issubclass(kind, Enum):
        yield f"One of {', '.join(f'`{each.value}`' for each in kind)}."
        return
    if is_made and not issubclass(kind, BaseModel) and (call := constructor(kind)):
        yield f"`{name}{call}`"
    yield prose(kind.__doc__)
    if issubclass(kind, BaseModel):
        yield options(kind)
    notes, items = attribute_notes(kind), []
    for member, call in members(kind):
        found = getattr(kind, member, None)
        text = found.__doc__ if call or hasattr(type(found), "__get__") else notes.get(member)
        items.append(f"- `{member}{call}`" + f": {' '.join(prose(text).split())}" * bool(text))
    yield "\n".join(items)


def blocks():
    names = exported("agentnb")
    classes = {name: each for name, each in names.items() if inspect.isclass(each)}
    nodes = {name: each for name, each in classes.items() if issubclass(each, Node)}
    errors = {name: each for name, each in classes.items() if issubclass(each, BaseException)}
    first = {name: classes[name] for name in ("Graph", "Run")}
    yield from (OPENING, "## Graphs and runs")
    for name, kind in first.items():
        yield from of_class(name, kind, name != "Run")
    yield from ("## Nodes", "Every kind has these options.", options(Node))
    for name, kind in nodes.items():
        yield from of_class(name, kind)
    yield "## Models, agents and other values"
    for name, kind in classes.items():
        yield from () if name in first | nodes | errors else of_class(name, kind)
    yield "## Functions"
    for name, function in names.items():
        yield from () if name in classes else (f"### {name}", f"`{name}{signature(function)}`", prose(function.__doc__))
    yield "## Results"
    for name, kind in results().items():
        yield from of_class(name, kind, False)
    yield from (
        "## Errors",
        table(["Class", ""], [[f"`{name}`", prose(kind.__doc__)] for name, kind in errors.items()]),
    )


def page():
    return "\n\n".join(filter(None, blocks())) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
