"""The public names, signatures, magics and flags.

After a deliberate addition, write the pinned file again with: python -m tests.test_public_surface
That refuses to drop anything. The file of each release, in its folder of fixtures, is never written again.
"""

import dataclasses
import inspect
import re
from enum import Enum
from importlib import import_module
from pathlib import Path

import pytest
import typer
from pydantic import BaseModel

from agentnb import Graph
from agentnb.cli.commands import app
from agentnb.magic import vocabulary
from agentnb.magic.options import flag_of
from agentnb.spec.node import Node
from agentnb.values.definition import Definition

PINNED = Path(__file__).parent / "fixtures" / "public_surface.txt"
MODULES = ["agentnb", *(f"agentnb.dialects.{name}" for name in ("evoagentx", "flows", "oxy", "routekit"))]
RESULTS = ["scoring.Evaluation", "comparing.Comparison", "sweeping.Sweep", "consistency.Consistency"]
# How the package's own layers reach each other. The manual names none of these.
INTERNAL = {"workflow", "plan", "of", "announce", "watch", "user_traceback", "named", "revive", "ports", "entry_point"}
INTERNAL |= {"view", "stream", "settle", "interrupt", "wait_in_sight", "followed_run"}
# A definition offers its fields and these. Its other methods are hooks for the engine.
OF_DEFINITIONS = {"install", "uninstall", "openapi", "mcp", "operation", "sign_in", "sign_out"}
OF_DEFINITIONS |= {"add", "forget", "passages", "search"}


def signature(function):
    found = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for name, each in found.parameters.items() if name != "self"]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def constructor(kind):
    if issubclass(kind, BaseModel):
        shared = Node.model_fields if issubclass(kind, Node) and kind is not Node else ()
        fields = [
            name + "=" * (not field.is_required()) for name, field in kind.model_fields.items() if name not in shared
        ]
        return f"({', '.join(fields)})"
    return (
        signature(kind.__init__) if inspect.isfunction(kind.__init__) and not issubclass(kind, Exception | Enum) else ""
    )


def members(kind):
    ours = [
        base for base in kind.__mro__ if base.__module__.startswith("agentnb") and (base is not Graph or kind is Graph)
    ]
    names = {name for base in ours for name in vars(base)}
    names |= {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    names = names & OF_DEFINITIONS if issubclass(kind, Definition) else names - INTERNAL
    for name in sorted(name for name in names if not name.startswith(("_", "model_"))):
        member = getattr(kind, name, None)
        yield name + (signature(member) if inspect.isfunction(member) or inspect.ismethod(member) else "")


def described(name, thing, made_by_users=True):
    if not inspect.isclass(thing):
        return [name + signature(thing)]
    return [name + (constructor(thing) if made_by_users else ""), *(f"    .{each}" for each in members(thing))]


def surface():
    yield "every node" + constructor(Node)
    for module in map(import_module, MODULES):
        for name in sorted(module.__all__):
            yield from described(f"{module.__name__}.{name}", getattr(module, name), name != "Run")
    for module, _, name in (each.partition(".") for each in RESULTS):
        yield from described(name, getattr(import_module(f"agentnb.evaluation.{module}"), name), False)
    for name, command in sorted(typer.main.get_command(app).commands.items()):
        yield " ".join(
            ["$ agentnb", name, *(flag for each in command.params for flag in each.opts + each.secondary_opts)]
        )
    for name, command in sorted(vocabulary.COMMANDS.items()):
        yield " ".join(["%workflow", name, *map(flag_of, command.options)])
    yield " ".join(["%%workflow", "|".join(vocabulary.own_kinds()), *map(flag_of, vocabulary.CELL_OPTIONS)])


def test_the_public_surface_is_as_pinned():
    assert list(surface()) == PINNED.read_text("utf-8").splitlines()


def promises(lines):
    """Each name, argument and flag by itself. An argument that may be given by position has its position too."""
    found, owner = set(), ""
    for line in lines:
        name, _, arguments = line.strip().removesuffix(")").partition("(")
        if line[0] in "$%":
            command, *flags = re.split(r" (?=-)", line)
            command, _, kinds = command.partition(" ") if command.startswith("%%") else (command, "", "")
            found |= {command, *(f"{command} {each}" for each in (*flags, *filter(None, kinds.split("|"))))}
            continue
        owner, name = (owner, owner + name) if line[0] == " " else (name, name)
        found.add(name)
        by_position = not name.startswith("every") and not _is_definition(name)
        for at, argument in enumerate(
            re.findall(r"(?:^|, )(\*{0,2}\w*)(?==|,|$)", re.sub(r"\(.*?\)|'.*?'", "", arguments))
        ):
            by_position &= not argument.startswith("*")
            if argument and argument[0] != "*":
                found |= {f"{name}({argument})", *[f"{name}({argument} at {at})"] * by_position}
    return found


def _is_definition(name):
    module, _, last = name.rpartition(".")
    thing = getattr(import_module(module), last, None) if module in MODULES else None
    return inspect.isclass(thing) and issubclass(thing, BaseModel)


def broken(released, now):
    kept = promises(now)
    # The file lists what a graph of a dialect inherits only under `Graph`.
    inherited = (
        re.sub(r"^agentnb\.dialects\.evoagentx\.\w*WorkFlowGraph", "agentnb.Graph", each)
        for each in promises(released) - kept
    )
    return sorted(set(inherited) - kept)


@pytest.mark.parametrize("released", sorted(PINNED.parent.glob(f"*/{PINNED.name}")), ids=lambda path: path.parent.name)
def test_no_released_name_or_argument_has_gone(released):
    assert broken(released.read_text("utf-8").splitlines(), list(surface())) == []


@pytest.mark.parametrize(
    ("old", "new", "gone"),
    [
        ("    .remove(", "    .drop(", "agentnb.Graph.remove"),
        (", budget=None", "", "agentnb.Graph.run(budget)"),
        (".open_run(id)", ".open_run(new, id)", "agentnb.Graph.open_run(id at 0)"),
        (" --no-cache", "", "$ agentnb run file --no-cache"),
        ("|sql", "", "%%workflow sql"),
    ],
)
def test_that_check_can_fail(old, new, gone):
    lines = PINNED.read_text("utf-8").splitlines()
    assert gone in broken(lines, [line.replace(old, new) for line in lines])


if __name__ == "__main__":
    if gone := broken(PINNED.read_text("utf-8").splitlines(), lines := list(surface())):
        raise SystemExit(f"Programs that use these would break: {', '.join(gone)}")
    PINNED.write_text("".join(f"{line}\n" for line in lines), "utf-8")
