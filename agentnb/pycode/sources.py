"""Source text that recreates a function elsewhere: with its imports, helpers and constants."""

from __future__ import annotations

import ast
import builtins
import dataclasses
import datetime as dt
import functools
import inspect
import json
import re
import sys
from collections.abc import Iterator
from decimal import Decimal
from enum import Enum
from itertools import accumulate, islice
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from pydantic import BaseModel

from agentnb.base import limits
from agentnb.base.errors import a_kind
from agentnb.base.secrets import is_secret_name, redact
from agentnb.pycode.pieces import Piece, class_piece, function_piece, globals_of
from agentnb.pycode.signatures import is_users, outside_names
from agentnb.values import codec
from agentnb.values.types import SCALARS, is_instance, is_missing, is_series, is_table
from agentnb.values.versions import zone_name


class Carried(NamedTuple):
    name: str
    source: str
    """Empty if the function's own source cannot be found."""
    missing: list[str]


class _TooLarge(TypeError):
    pass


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

    def define(self, name: str, value: Any, piece: Piece) -> None:
        self.bound[name] = value
        inner = inspect.unwrap(value)
        is_function = isinstance(inner, FunctionType)
        namespace = inner.__globals__ if is_function else self.home
        used = {each: namespace[each] for each in piece.header_names if each in namespace}
        if is_function:
            used |= outside_names(inner) | _defaults(inner, piece)
            if not set(piece.header_names) <= used.keys() | vars(builtins).keys():
                self.imports.add("from __future__ import annotations")
            self._check_defined(globals_of(inner.__code__), namespace)
        for each, item in used.items():
            self.bind(each, item)
            if isinstance(item, ModuleType):
                self.imports.update(_submodules(each, item, piece.text))
        text = piece.text
        if text.startswith(("lambda", "(lambda")):
            text = f"{name} = {text}"
        elif name != inner.__name__:
            text += f"\n\n{name} = {inner.__name__}"
        self.blocks.append(re.sub(r"(?m)^(\s+)nonlocal ", r"\1global ", text) if _closes(inner) else text)

    def _check_defined(self, names: tuple[str, ...], namespace: dict[str, Any]) -> None:
        for name in names:
            if name == "display" and name not in namespace:  # IPython adds it to the builtins.
                self.imports.add("from IPython.display import display")
            elif name not in namespace and not hasattr(builtins, name):
                self.missing.append(f"it uses {name!r}, which is not defined. Run the cell that defines it")

    def bind(self, name: str, value: Any) -> None:
        if name in self.bound:
            if self.bound[name] is not value:
                self.missing.append(f"it uses two different values called {name!r}. Rename one")
            return
        self.bound[name] = value
        if name == "get_ipython":
            self.missing.append("it uses a magic or a ! command, which only a notebook has. Write that in Python")
        elif isinstance(value, ModuleType):
            self.imports.add(f"import {value.__name__}" + (f" as {name}" if name != value.__name__ else ""))
        elif piece := self._own_piece(value):
            self.define(name, value, piece)
        elif line := _import_of(name, value):
            self.imports.add(line)
        elif _holds_secret(name, value):
            self.missing.append(f"{name!r} looks like a secret. Read it from os.environ inside the function")
        else:
            self._constant(name, value)

    def _own_piece(self, value: Any) -> Piece | None:
        if isinstance(value, type):
            return class_piece(value) if value.__module__ in ("__main__", self.home.get("__name__")) else None
        inner = inspect.unwrap(value) if callable(value) else None
        if isinstance(inner, FunctionType) and (inner.__globals__ is self.home or inner.__module__ == "__main__"):
            return function_piece(inner.__code__) if is_users(inner) else None
        return None

    def _constant(self, name: str, value: Any) -> None:
        try:
            text = self.literal(value)
            if len(text) > limits.CARRIED_CHARACTERS:
                raise _TooLarge
        except _TooLarge:
            self.missing.append(f"it uses {name!r}, which is too large to carry. Make it a parameter")
        except (TypeError, RecursionError):
            self.missing.append(f"it uses {name!r}, {a_kind(value)}. Create it inside the function")
        else:
            self.blocks.append(f"{name} = {text}")

    def literal(self, value: Any) -> str:
        kind = type(value)
        if _size(value) > limits.CARRIED_CHARACTERS:
            raise _TooLarge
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
            text = self._using("datetime as _dt", f"_dt.{kind.__name__}.fromisoformat({value.isoformat()!r})")
            zone = getattr(value.tzinfo, "key", None) if kind is dt.datetime else None
            return self._using("zoneinfo", f"{text}.astimezone(zoneinfo.ZoneInfo({zone!r}))") if zone else text
        if kind is dt.timedelta:
            return self._using("datetime as _dt", f"_dt.timedelta{value.days, value.seconds, value.microseconds}")
        if kind is Decimal:
            return self._using("decimal", f"decimal.{value!r}")
        if isinstance(value, PurePath):
            return self._using("pathlib", f"pathlib.Path({value.as_posix()!r})")
        if kind is range:
            return repr(value)
        if kind.__module__.partition(".")[0] == "pandas" and not callable(value):
            return self._of_pandas(value)
        if kind.__module__ == "numpy" and hasattr(value, "tolist"):
            array = f"numpy.array({self.literal(value.tolist())}, {json.dumps(str(value.dtype))})"
            return self._using("numpy", array if value.ndim else f"{array}[()]")
        if isinstance(value, Enum) and value.name in type(value).__members__:
            return f"{self.literal(kind)}.{value.name}"
        if isinstance(value, functools.partial):
            parts = [*map(self.literal, (value.func, *value.args)), f"**{self.literal(value.keywords)}"]
            return self._using("functools", f"functools.partial({', '.join(parts)})")
        if (fields := _fields_of(value)) is not None:
            return f"{self.literal(kind)}(**{self.literal(fields)})"
        if (name := getattr(value, "__name__", "")).isidentifier() and callable(value) and not inspect.ismethod(value):
            self.bind(name, value)
            return str(name)
        raise TypeError

    def _of_pandas(self, value: Any) -> str:
        """Built from its parts, so that a table keeps its types and its index."""
        if is_table(value) and value.columns.is_unique:
            columns = ", ".join(f"{self.literal(name)}: {self._array(column)}" for name, column in value.items())
            made = f"DataFrame({{{columns}}}, {self._index(value.index)})"
        elif is_series(value):
            made = f"Series({self._array(value)}, {self._index(value.index)}, name={self.literal(value.name)})"
        elif is_missing(value):
            made = str(value).strip("<>")
        elif is_instance(value, "pandas", "Timestamp"):
            made = f"Timestamp({value.isoformat()!r}, tz={zone_name(value)!r})"
        elif is_instance(value, "pandas", "Timedelta"):
            made = repr(value)
        elif is_instance(value, "pandas", "Index"):
            return self._using("pandas", self._index(value))
        elif is_instance(value, "pandas.api.extensions", "ExtensionArray"):  # What `unique` gives.
            return self._using("pandas", self._array(value))
        else:
            raise TypeError
        return self._using("pandas", f"pandas.{made}")

    def _array(self, column: Any) -> str:
        cells = self.literal(codec.cells_of(column))
        if column.dtype != "category":
            return f"pandas.array({cells}, {str(column.dtype)!r})"
        return f"pandas.Categorical({cells}, {self._array(column.dtype.categories)}, {column.dtype.ordered})"

    def _index(self, index: Any) -> str:
        if index.nlevels > 1:
            return (
                f"pandas.MultiIndex.from_tuples({self.literal(index.tolist())}, names={self.literal([*index.names])})"
            )
        return f"pandas.Index({self._array(index)}, name={self.literal(index.name)})"

    def _using(self, module: str, text: str) -> str:
        self.imports.add(f"import {module}")
        return text


def _size(value: Any) -> int:
    if type(value) in (bytes, dict, list, tuple, set):
        return len(value)
    return value.size if is_table(value) or is_series(value) or is_instance(value, "numpy", "ndarray") else 0


def _holds_secret(name: Any, value: Any, depth: int = 3) -> bool:
    if isinstance(value, str):
        named = isinstance(name, str) and (is_secret_name(name.replace("-", "_")) or name.lower() == "authorization")
        return (named and len(value) > 15) or redact(value) != value
    fields = value if isinstance(value, dict) else _fields_of(value) or {}
    return depth > 0 and any(_holds_secret(key, item, depth - 1) for key, item in islice(fields.items(), 1000))


def _fields_of(value: Any) -> dict[str, Any] | None:
    """The arguments that make a dataclass, a named tuple or a pydantic model again."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = dataclasses.fields(value)
        remade = all(each.init for each in fields) and not hasattr(value, "__post_init__")
        return {each.name: getattr(value, each.name) for each in fields} if remade else None
    if isinstance(value, BaseModel):
        given = (item for item in type(value).model_fields.items() if item[0] in value.model_fields_set)
        return {field.alias or name: getattr(value, name) for name, field in given}
    return value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else None


def _submodules(name: str, module: ModuleType, text: str) -> Iterator[str]:
    """After `import xml.dom.minidom`, a function knows only `xml`, which alone does not bring the rest."""
    for path in re.findall(rf"(?<![\w.]){name}\.([\w.]+)", text):
        dotted = (f"{module.__name__}.{each}" for each in accumulate(path.split("."), "{}.{}".format))
        # Under an alias, the import must not bind the package's own name as well.
        yield from (f"import {each}" + " as _" * (name != module.__name__) for each in dotted if each in sys.modules)


def _closes(value: Any) -> bool:
    return isinstance(value, FunctionType) and bool(value.__closure__) and not value.__code__.co_cellvars


def _defaults(function: FunctionType, piece: Piece) -> dict[str, Any]:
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
