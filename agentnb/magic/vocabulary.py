"""The commands and options that the magics take, for reading, completing and explaining them."""

from __future__ import annotations

import textwrap
from typing import Any, NamedTuple

from agentnb.base.errors import GraphError
from agentnb.formats.native import kind_named
from agentnb.magic.line import DEFAULT_GRAPH
from agentnb.magic.options import Option, options_of
from agentnb.models.model import Model
from agentnb.nodes import kinds
from agentnb.spec.node import Node
from agentnb.spec.workflow import Edge


def _options(*options: Option) -> dict[str, Option]:
    return {option.keyword: option for option in options}


_INTO = _options(Option("into", str, "The variable that holds the graph, if not `graph`."))
_KEY = _options(Option("api_key", str, "The @variable that holds the key."))
_INPUT = Option("input", dict[str, str], "Inputs of the run, as NAME=VALUE.")
_SAMPLE = Option("sample", int, "Run on this many rows.")
_SEED = Option("seed", int, "Draw the sample at random, rather than take the first rows.")
_RUN = _options(
    _INPUT,
    _SAMPLE,
    _SEED,
    Option("targets", list[str], "Run only what these nodes need."),
    Option("breakpoints", list[str], "Pause before these nodes."),
    Option("model", Model | str, "A model in place of every other."),
    Option("budget", float, "Pause before spending more dollars than this."),
    Option("batch", bool, "Send requests through the provider's batch API, at half price."),
    Option("cache", bool, "--no-cache asks afresh."),
    Option("store", bool, "--no-store writes nothing to disk."),
    Option("replay", str, "A recording that answers every call."),
    Option("executor", str, "A Dask scheduler's address, or @client."),
    Option("pins", bool, "--no-pins has nodes answer their pinned rows, for a score."),
)
CELL_OPTIONS = _options(Option("run", bool, "Also run the node, and show its value."), _SAMPLE, _SEED, _INPUT) | _INTO


class Command(NamedTuple):
    arguments: str = ""
    options: dict[str, Option] = _INTO


COMMANDS = {
    "show": Command("", _options(Option("static", bool, "A still picture, with no widget.")) | _INTO),
    "run": Command("[NAME=VALUE ...]", _RUN | _INTO),
    "debug": Command("[NAME=VALUE ...]", _RUN | _INTO),
    "connect": Command("SOURCE TARGET", options_of(Edge, "source", "target") | _INTO),
    "disconnect": Command("SOURCE TARGET"),
    "set": Command("model|goal|name VALUE", options_of(Model, "name") | _KEY | _INTO),
    "tag": Command("NAME VALUE", _options(Option("file", str, "A path or URL, in place of the value.")) | _INTO),
    "export": Command(
        "FILE", _options(Option("overwrite", bool, "Replace a file that is not an earlier export.")) | _INTO
    ),
    "load": Command("FILE", _options(Option("trust", bool, "Let the file run code and reach out.")) | _INTO),
    "remove": Command("NAME ..."),
    "reset": Command(),
    "help": Command("[KIND|COMMAND]"),
}


def own_kinds() -> dict[str, type[Node]]:
    """The kinds that belong to no dialect."""
    return {name: kind for name, kind in sorted(kinds().items()) if "." not in name}


def node_options(kind: type[Node]) -> dict[str, Option]:
    """The kind's own fields first, then those of every node."""
    fields = options_of(kind, "name")
    ordered = {name: fields[name] for name in sorted(fields, key=lambda name: name in Node.model_fields)}
    return ordered | {name: option for name, option in CELL_OPTIONS.items() if name not in fields}


def graph_variable(options: dict[str, Any]) -> str:
    """Takes `into` out of `options`."""
    variable = str(options.pop("into", DEFAULT_GRAPH)).removeprefix("@")
    if not variable.isidentifier():
        raise GraphError(f"--into takes the name of a Python variable, not {variable!r}.")
    return variable


def usage(command: str) -> str:
    return f"%workflow {command} {COMMANDS[command].arguments}".rstrip()


def help_on(topic: str | None = None) -> str:
    if topic is None:
        lines = [f"%%workflow {name} NAME [options], with the {kind.main} below" for name, kind in own_kinds().items()]
        return "\n".join([*lines, "", *map(usage, COMMANDS), "", "`%workflow help llm` lists the options of one."])
    if topic in COMMANDS:
        return f"{usage(topic)} [options]\n\n{_listed(COMMANDS[topic].options)}"
    kind = kind_named(topic)
    options = {name: option for name, option in node_options(kind).items() if name != kind.main}
    about = (kind.__doc__ or "").partition("\n")[0]
    return f"%%workflow {topic} NAME [options]\n<{kind.main}>\n\n{about}\n\n{_listed(options)}"


def _listed(options: dict[str, Option]) -> str:
    heads = {f"  {option.flag} {'|'.join(option.choices)}".rstrip(): option for option in options.values()}
    width = max(map(len, heads)) + 2
    return "\n".join(
        textwrap.fill(head.ljust(width) + option.description, 110, subsequent_indent=" " * width)
        for head, option in heads.items()
    )
