"""A workflow as a notebook of `%%workflow` cells, which rebuild it when they are run."""

from __future__ import annotations

import ast
import builtins
import io
import json
import keyword
import posixpath
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from agentnb.base import limits
from agentnb.formats import exporting
from agentnb.formats.arguments import REFERENCE
from agentnb.formats.native import kind_named
from agentnb.pycode.code import Code, functions_in
from agentnb.spec.node import Container, Node
from agentnb.spec.plan import Plan
from agentnb.spec.workflow import UNNAMED, Workflow
from agentnb.tables.writing import write_text
from agentnb.values.codec import digest_text

Data = dict[str, Any]
_LINE_WIDTH = 120
_ON_A_LINE = re.compile(r"""(?!(?i:true|false|yes|no|on|off)$)[\w(][^"“”„«»‘’‚\\]*(?<! )""")
_PLAIN = (int, float, bool, bool | str, tuple[str, ...])
_OF_THE_CELL = ("run", "sample", "input", "into", "help", "trust")
_UNTRUSTED = "These cells come from a file that was not trusted. Read them first: running them trusts them."


def write_notebook(plan: Plan, path: Path, outside: Mapping[str, Any] | None = None) -> None:
    """Small `outside` values that serve as inputs become variables, as in the JSON."""
    file = path.expanduser().absolute()
    data = json.loads(exporting.to_json(plan, outside or {}, file.parent))
    title = "# " + re.sub(r"[\\`*_<>\[\]!&$#]", r"\\\g<0>", " ".join(data["name"].split()))
    notes = [title, *[_UNTRUSTED] * bool(plan.workflow.untrusted)]
    writer = _Writer({*plan.inputs, *data["variables"]})
    sources = ["%load_ext agentnb", *writer.cells(data, "graph", None), "graph.display()"]
    cells: list[Data] = [{"cell_type": "markdown", "source": "\n\n".join(notes)}]
    cells += ({"cell_type": "code", "source": each, "execution_count": None, "outputs": []} for each in sources)
    notebook = {
        "cells": [{"id": f"cell-{number}", "metadata": {}} | cell for number, cell in enumerate(cells)],
        "metadata": {
            "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
            "agentnb": {"exported": _digest(cells)},
        },
        "nbformat": 4,
        "nbformat_minor": 5,
    }
    write_text(json.dumps(notebook, indent=1, ensure_ascii=False) + "\n", file)


def cell_of(node: Node, variable: str = "graph") -> str:
    """The cell that puts `node` into the graph in `variable`. Raises `GraphError` if it cannot be written down."""
    data = json.loads(exporting.to_json(Plan(Workflow(UNNAMED, nodes={node.name: node})), {}))
    return list(_Writer(set()).cells(data, variable, None))[-1]


def is_as_exported(text: str) -> bool:
    """Whether a notebook holds only what `write_notebook` put there: no edit, and no output."""
    notebook = json.loads(text)
    cells, mark = notebook["cells"], notebook["metadata"].get("agentnb")
    if any(cell.get("outputs") for cell in cells):
        return False
    if mark:
        return bool(mark["exported"] == _digest(cells))
    # The first release left no mark. But Jupyter saves each source as a list of lines, and we as one text.
    as_written = all(cell["id"] == f"cell-{n}" and isinstance(cell["source"], str) for n, cell in enumerate(cells))
    return as_written and cells[1]["source"] == "%load_ext agentnb"


def _digest(cells: list[Data]) -> str:
    return digest_text(json.dumps(["".join(cell["source"]) for cell in cells]))


class _Writer:
    def __init__(self, inputs: set[str]) -> None:
        self._meanings = dict.fromkeys([*inputs, *vars(builtins), *keyword.kwlist, "graph", "get_ipython"], "taken")
        """What each name stands for. Cells share one namespace, which the functions in a file do not."""

    def cells(self, data: Data, variable: str, outer_folder: str | None) -> Iterator[str]:
        into = [f"--into {variable}"] * (variable != "graph")
        folder = posixpath.normpath(posixpath.join(outer_folder or "", data.get("folder", "")))
        head = data | {"folder": folder if outer_folder or "folder" in data else None}
        # A loop's nodes would be a cycle, and warn, for as long as its edge was missing.
        early = any("max_iterations" in edge for edge in data["edges"])
        later = ("format", "built_with", "inputs", "nodes", *["edges"] * (not early))
        head = {key: part for key, part in head.items() if part and key not in later}
        yield _document(head, into)
        for node in data["nodes"]:
            kind = kind_named(node["kind"])
            if issubclass(kind, Container) and isinstance(child := node.get(kind.main), dict) and _word(node["name"]):
                inner = self._new_variable(child["name"])
                yield from self.cells(child, inner, head.get("folder"))
                yield self._node(kind, node, into, f"@{inner}")
            else:
                yield self._node(kind, node, into, self._body(kind, node))
        for edge in () if early else data["edges"]:
            ends = [_word(edge[end]) for end in ("source", "target")]
            options = [_option(key, part) for key, part in edge.items() if key not in ("source", "target")]
            words = [word for word in (*ends, *options) if word]
            fits = len(words) == len(edge)
            yield " ".join(["%workflow connect", *words, *into]) if fits else _document({"edges": [edge]}, into)

    def _node(self, kind: type[Node], node: Data, into: list[str], body: str) -> str:
        if not (name := _word(node["name"])):
            return _document({"nodes": [node]}, into)
        line, header = " ".join(["%%workflow", kind.kind, name, *into]), {}
        for key, part in node.items():
            if key in ("kind", "name") or (key == kind.main and body):
                continue
            plain = key in Node.model_fields or isinstance(part, str) or kind.model_fields[key].annotation in _PLAIN
            option = _option(key, part) if plain and key not in (kind.main, *_OF_THE_CELL) else None
            if option and len(line) + len(option) < _LINE_WIDTH:
                line += f" {option}"
            else:
                header[key] = part
        if not header and not body:
            return line.removeprefix("%")
        if header or body.startswith("---"):
            body = f"---\n{_yaml(header) if header else ''}---\n{body}"
        return f"{line}\n{body}".removesuffix("\n")

    def _body(self, kind: type[Node], node: Data) -> str:
        """The main field as a cell's body, or nothing if the magic would not read it back exactly."""
        main = node.get(kind.main)
        if isinstance(main, dict) and kind.model_fields[kind.main].annotation is Code:
            source = "\n".join(main["source"]).strip("\n")
            return source if self._can_share(source, main["name"], node["name"]) else ""
        if not isinstance(main, str) or (issubclass(kind, Container) and main.lstrip().startswith("@")):
            return ""
        return "" if re.search(r"\A\s*\n|\s\Z|\r", main) else main

    def _can_share(self, source: str, function: str, node: str) -> bool:
        module = ast.parse(source)
        functions, meanings = list(functions_in(module)), dict(_bindings(module))
        if function != (node if node in functions else functions[-1]):
            return False
        if any(self._meanings.get(name, meaning) != meaning for name, meaning in meanings.items()):
            return False
        self._meanings |= meanings
        return True

    def _new_variable(self, name: str) -> str:
        variable = stem = re.sub(r"[^a-z0-9]+", "_", name.lower()).lstrip("_0123456789").rstrip("_") or "inner"
        number = 1
        while variable in self._meanings:
            variable = f"{stem}_{(number := number + 1)}"
        self._meanings[variable] = "taken"
        return variable


def _bindings(module: ast.Module) -> Iterator[tuple[str, str]]:
    """Each name that the source may bind at its top, with the statement that does."""
    for statement in module.body:
        is_scope = isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        for part in [statement] if is_scope else ast.walk(statement):
            match part:
                case ast.alias(name=name, asname=alias):
                    yield alias or name.partition(".")[0], ast.dump(statement)
                case ast.Name(id=name, ctx=ast.Store()):
                    yield name, ast.dump(statement)
                case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
                    yield name, ast.dump(statement)


def _word(text: str) -> str | None:
    """`text` for the magic's line, or `None` if it is safer as YAML."""
    if not text.isprintable() or not _ON_A_LINE.fullmatch(text):
        return None
    return text if re.fullmatch(r"[\w.:/,=-]+", text) else f'"{text}"'


def _option(key: str, value: Any) -> str | None:
    flag = key.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    if isinstance(value, int | float):
        return f"--{flag} {value}"
    if isinstance(value, list) and all(isinstance(each, str) and each.isidentifier() for each in value):
        value = ",".join(value)
    elif isinstance(value, dict) and all(str(each).isidentifier() for each in (*value, *value.values())):
        value = ",".join(f"{source}={target}" for source, target in value.items())
    word = _word(value) if isinstance(value, str) else None
    return word and f"--{flag} {word}"


def _document(data: Data, into: list[str]) -> str:
    text = _yaml(data or {"nodes": []})
    # A block of text at the very end would lose its last line break with the cell's.
    ending = "\n..." if re.search(r"(?m) \|$", text) and text.splitlines()[-1].startswith(" ") else ""
    return f"{' '.join(['%%workflow', *into])}\n{text.rstrip()}{ending}"


class _Goal(str):
    """Text that YAML may refer to twice."""


def _yaml(data: Data) -> str:
    from ruamel.yaml import YAML
    from ruamel.yaml.serializer import Serializer

    data = _escaped(data)
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style, yaml.width = False, 1_000_000
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.yaml_representers = yaml.representer.yaml_representers | {str: _represent_text}
    if (goal := data.get("goal")) and data.get("variables", {}).get("goal") == goal:
        # Written once, with an alias for the variable, so that there is one place to edit.
        data["goal"] = data["variables"]["goal"] = shared = _Goal(goal)
        yaml.representer.yaml_representers[_Goal] = _represent_text
        yaml.representer.ignore_aliases = lambda part: part is not shared
        yaml.Serializer = type("Serializer", (Serializer,), {"generate_anchor": lambda self, node: "goal"})
    yaml.dump(data, text := io.StringIO())
    return text.getvalue() if text.tell() < limits.YAML_CHARACTERS // 2 else json.dumps(data, indent=1) + "\n"


def _represent_text(representer: Any, text: str) -> Any:
    is_block = "\n" in text and text.replace("\n", "").isprintable() and not re.search(r"\A\s|\s\n\Z| \Z", text)
    style = "|" if is_block else None if text.isprintable() else '"'
    return representer.represent_scalar("tag:yaml.org,2002:str", str(text), style)


def _escaped(data: Any) -> Any:
    """`data` in which no text can pass for a notebook variable."""
    if isinstance(data, dict):
        return {key: _escaped(part) for key, part in data.items()}
    if isinstance(data, list):
        return [_escaped(part) for part in data]
    return f"@{data}" if isinstance(data, str) and REFERENCE.fullmatch(data) else data
