"""The public names, signatures, magics and flags.

After a deliberate addition, write the pinned file again with: python -m tests.test_public_surface
That refuses to drop anything. The file of each release, in its folder of fixtures, is never written again.
"""

import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest
import typer
from pydantic import BaseModel

from agentnb.cli.commands import app
from agentnb.magic import vocabulary
from agentnb.magic.options import flag_of
from agentnb.spec.node import Node
from scripts.surface import MODULES, constructor, exported, members, results, signature

PINNED = Path(__file__).parent / "fixtures" / "public_surface.txt"


def described(name, thing, made_by_users=True):
    if not inspect.isclass(thing):
        return [name + signature(thing)]
    return [
        name + (constructor(thing) if made_by_users else ""),
        *(f"    .{each}{call}" for each, call in members(thing)),
    ]


def surface():
    yield "every node" + constructor(Node)
    for module in MODULES:
        for name, thing in exported(module).items():
            yield from described(f"{module}.{name}", thing, name != "Run")
    for name, kind in results().items():
        yield from described(name, kind, False)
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
