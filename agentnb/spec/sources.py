"""Source text that recreates a function elsewhere: with its imports, helpers and constants."""

from __future__ import annotations

import ast
import datetime as dt
import functools
import inspect
import json
import linecache
import re
import sys
import textwrap
from decimal import Decimal
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from agentnb.spec import limits
from agentnb.spec.fingerprints import is_users, outside_names
from agentnb.spec.secrets import is_secret_name, redact
from agentnb.spec.values import SCALARS, is_table

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda


class Carried(NamedTuple):
    name: str
    source: str
    """Empty if the function's own source cannot be found."""
    missing: list[str]


class _Piece(NamedTuple):
    text: str
    header_names: tuple[str, ...]
    """What its decorators, defaults and annotations mention; for a class, all of it."""


def carry(function: Any) -> Carried:
    name = getattr(function, "__name__", "")
    name = name if name.isidentifier() else "function"
    inner = inspect.unwrap(function)
    if not isinstance(inner, FunctionType) or not (piece := function_piece(inner.__code__)):
        return Carried(name, "", [f"the source of {name!r} cannot be found. Define it with `def`, in a cell or a file"])
    carrier = Carrier(inner.__globals__)
    carrier.define(name, function, piece)
    return Carried(name, carrier.source(), carrier.missing)


class Carrier:
    def __init__(self, home: dict[str, Any]) -> None:
        self.home = home
        self.imports: set[str] = set()
        self.blocks: list[str] = []
        self.missing: list[str] = []
        self.bound: dict[str, Any] = {}

    def source(self) -> str:
        imports = sorted(self.imports, key=lambda line: ("__future__" not in line, line.startswith("from"), line))
        return "\n\n".join(filter(None, ["\n".join(imports), *self.blocks]))

    def define(self, name: str, value: Any, piece: _Piece) -> None:
        self.bound[name] = value
        inner = inspect.unwrap(value)
        is_function = isinstance(inner, FunctionType)
        namespace = inner.__globals__ if is_function else self.home
        used = {each: namespace[each] for each in piece.header_names if each in namespace}
        if is_function:
            used |= outside_names(inner) | _defaults(inner, piece)
            if not set(piece.header_names) <= used.keys() | vars(sys.modules["builtins"]).keys():
                self.imports.add("from __future__ import annotations")
        for each, item in used.items():
            self.bind(each, item)
        text = piece.text
        if text.startswith(("lambda", "(lambda")):
            text = f"{name} = {text}"
        elif name != inner.__name__:
            text += f"\n\n{name} = {inner.__name__}"
        self.blocks.append(re.sub(r"(?m)^(\s+)nonlocal ", r"\1global ", text) if _closes(inner) else text)

    def bind(self, name: str, value: Any) -> None:
        if name in self.bound:
            if self.bound[name] is not value:
                self.missing.append(f"it uses two different values called {name!r}. Rename one")
            return
        self.bound[name] = value
        if isinstance(value, ModuleType):
            self.imports.add(f"import {value.__name__}" + (f" as {name}" if name != value.__name__ else ""))
        elif piece := self._own_piece(value):
            self.define(name, value, piece)
        elif line := _import_of(name, value):
            self.imports.add(line)
        elif isinstance(value, str) and ((is_secret_name(name) and len(value) > 15) or redact(value) != value):
            self.missing.append(f"{name!r} looks like a secret. Read it from os.environ inside the function")
        else:
            self._constant(name, value)

    def _own_piece(self, value: Any) -> _Piece | None:
        if isinstance(value, type):
            return _class_piece(value) if value.__module__ in ("__main__", self.home.get("__name__")) else None
        inner = inspect.unwrap(value) if callable(value) else None
        if isinstance(inner, FunctionType) and (inner.__globals__ is self.home or inner.__module__ == "__main__"):
            return function_piece(inner.__code__) if is_users(inner) else None
        return None

    def _constant(self, name: str, value: Any) -> None:
        try:
            text = self.literal(value)
        except (TypeError, RecursionError):
            self.missing.append(f"it uses {name!r}, a {type(value).__name__}. Create it inside the function")
            return
        if len(text) > limits.CARRIED_CHARACTERS:
            self.missing.append(f"it uses {name!r}, which is too large to carry. Make it a parameter")
        else:
            self.blocks.append(f"{name} = {text}")

    def literal(self, value: Any) -> str:
        kind = type(value)
        if kind in SCALARS or kind is bytes:
            return f"float('{value}')" if kind is float and not abs(value) < float("inf") else repr(value)
        if kind is dict:
            return "{" + ", ".join(f"{self.literal(k)}: {self.literal(v)}" for k, v in value.items()) + "}"
        if kind in (list, tuple, set, frozenset):
            items = [self.literal(item) for item in value]
            listed = f"[{', '.join(items if kind in (list, tuple) else sorted(items))}]"
            return listed if kind is list else f"{kind.__name__}({listed})"
        if kind is re.Pattern:
            return self._using("re", f"re.compile({value.pattern!r}, {value.flags})")
        if kind in (dt.date, dt.datetime, dt.time):
            return self._using("datetime as _dt", f"_dt.{kind.__name__}.fromisoformat({value.isoformat()!r})")
        if kind is dt.timedelta:
            return self._using("datetime as _dt", f"_dt.timedelta(seconds={value.total_seconds()})")
        if kind is Decimal:
            return self._using("decimal", f"decimal.{value!r}")
        if isinstance(value, PurePath):
            return self._using("pathlib", f"pathlib.Path({value.as_posix()!r})")
        if is_table(value) and value.size < limits.CARRIED_CHARACTERS:
            data, index = value.to_dict("list"), value.index.tolist()
            return self._using("pandas", f"pandas.DataFrame({self.literal(data)}, index={self.literal(index)})")
        if kind.__module__ == "numpy" and hasattr(value, "tolist"):
            array = f"numpy.array({self.literal(value.tolist())}, {json.dumps(str(value.dtype))})"
            return self._using("numpy", array if value.ndim else f"{array}[()]")
        if (name := getattr(value, "__name__", "")).isidentifier() and callable(value):
            self.bind(name, value)
            return str(name)
        raise TypeError

    def _using(self, module: str, text: str) -> str:
        self.imports.add(f"import {module}")
        return text


def _closes(value: Any) -> bool:
    return isinstance(value, FunctionType) and bool(value.__closure__) and not value.__code__.co_cellvars


def _defaults(function: FunctionType, piece: _Piece) -> dict[str, Any]:
    """For `k=k`, the value that the name had when the function was made."""
    if not function.__defaults__ and not function.__kwdefaults__:
        return {}
    arguments = next(node for node in ast.walk(ast.parse(piece.text)) if isinstance(node, ast.arguments))
    keywords = (default for default in arguments.kw_defaults if default)
    values = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    pairs = zip((*arguments.defaults, *keywords), values, strict=False)
    return {written.id: value for written, value in pairs if isinstance(written, ast.Name)}


def _import_of(name: str, value: Any) -> str | None:
    if type(value) in SCALARS:
        return None
    own_name = getattr(value, "__name__", name)
    module = getattr(value, "__module__", None) or type(value).__module__
    if not isinstance(own_name, str) or module == "__main__":
        return None
    for candidate in (module.partition(".")[0], module):
        if getattr(sys.modules.get(candidate), own_name, None) is value:
            return f"from {candidate} import {own_name}" + (f" as {name}" if name != own_name else "")
    return None


@functools.lru_cache(maxsize=64)
def _definitions(text: str) -> dict[int, list[_Definition]]:
    """The functions and classes in a file, by their first line."""
    try:
        tree = compile(text, "<source>", "exec", ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    except (SyntaxError, ValueError):
        return {}
    found: dict[int, list[_Definition]] = {}
    for node in ast.walk(tree):
        if isinstance(node, _Definition):
            first = min([node.lineno, *(each.lineno for each in getattr(node, "decorator_list", ()))])
            found.setdefault(first, []).append(node)
    return found


def function_piece(code: CodeType) -> _Piece | None:
    return _located(code, code.co_filename)


# Code objects from different files can be equal, so the file is part of the key.
@functools.lru_cache(maxsize=4096)
def _located(code: CodeType, filename: str) -> _Piece | None:
    lines = linecache.getlines(filename)
    found = _definitions("".join(lines)).get(code.co_firstlineno, [])
    found = [node for node in found if getattr(node, "name", "<lambda>") == code.co_name]
    if len(found) > 1:  # Several lambdas on one line: ours holds the code's last column.
        spots = {(line, column) for line, _, column, _ in code.co_positions()}
        found = [n for n in found if isinstance(n, ast.Lambda) and (n.body.lineno, n.body.col_offset) in spots]
    return _piece(found[0], lines) if found else None


def _class_piece(kind: type) -> _Piece | None:
    # A notebook's classes have no file, so their cell is searched for, newest first.
    own_file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    cells = [name for name, entry in linecache.cache.copy().items() if len(entry) == 4 and entry[1] is None]
    for filename in [own_file] if own_file else reversed(cells):
        lines = linecache.getlines(filename)
        if f"class {kind.__name__}" in (text := "".join(lines)):
            for nodes in reversed(_definitions(text).values()):
                if isinstance(nodes[0], ast.ClassDef) and nodes[0].name == kind.__name__:
                    return _piece(nodes[0], lines)
    return None


def _piece(node: _Definition, lines: list[str]) -> _Piece:
    if isinstance(node, ast.Lambda):
        return _Piece(ast.unparse(node), _names([node.args]))
    decorators = [each for each in node.decorator_list if not re.match(r"[\w.]+\.task\b", ast.unparse(each))]
    written = "".join(lines[node.lineno - 1 : node.end_lineno])
    body = textwrap.dedent(written).rstrip()
    if node.col_offset and not _same(body, node):  # Dedenting changed a multi-line string.
        body = ast.unparse(type(node)(**vars(node) | {"decorator_list": []}))
    text = "".join(f"@{ast.unparse(each)}\n" for each in decorators) + body
    header = [node] if isinstance(node, ast.ClassDef) else [*decorators, node.args, *filter(None, [node.returns])]
    return _Piece(text, _names(header))


def _same(text: str, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> bool:
    try:
        again = ast.parse(text).body[0]
    except SyntaxError:
        return False
    return isinstance(again, type(node)) and list(map(ast.dump, again.body)) == list(map(ast.dump, node.body))


def _names(trees: list[Any]) -> tuple[str, ...]:
    names = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name))
    return tuple(dict.fromkeys(node.id for node in names if isinstance(node.ctx, ast.Load)))
