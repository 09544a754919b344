"""Sandboxed Jinja, rendered once: templates, expressions, and the names that they read."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, lru_cache, partial
from numbers import Number
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.filters import make_attrgetter
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from agentnb.base.errors import AgentnbError, GraphError, NodeError, a_kind, brief, suggest
from agentnb.templates import bounds, repeats, slips
from agentnb.templates.wrappers import Absent, Missing, Table, cell_of, original, printed, style, unwrap, wrap
from agentnb.values.arrays import ArrayList
from agentnb.values.types import Row

_SHALLOW = 30
"""With no more tags than this, a template cannot nest past what Python compiles, so compiling can wait."""
_PLAIN = (str, Number, dict, list, tuple, set, frozenset, range, dt.date, dt.time, dt.timedelta, jinja2.Undefined)
_HARMLESS = {"sum", "mean", "median", "min", "max", "std", "count", "round", "items", "keys", "item", "tolist"}
_HARMLESS |= {"is_integer", "model_dump", "model_dump_json"}


def _may_call(obj: Any, name: str) -> bool:
    """Other objects' methods can write files, as a Series's `to_csv` and a NumPy number's `tofile` do."""
    if isinstance(obj, bytes):
        return name == "decode"
    package = type(obj).__module__.partition(".")[0]
    return name in _HARMLESS or package == "jinja2" or (isinstance(obj, _PLAIN) and package != "numpy")


def _with_method(obj: Any, name: str) -> Any:
    """What a plain twin stands for, where only that has the method: `n.round(1)`, `order.model_dump()`."""
    if type(obj) is ArrayList or (type(obj) in (int, float, bool) and name in _HARMLESS):
        import numpy as np

        return np.array(list(obj) if isinstance(obj, list) else obj)[()]
    return original(obj)


class _Unknown(jinja2.StrictUndefined):
    __slots__ = ()

    @property
    def _undefined_message(self) -> str:
        name, owner = self._undefined_name, self._undefined_obj
        if isinstance(owner, Table) and name in ("empty", "shape", "size"):
            return f"There is no column {name!r}. For the number of rows, use `| length`."
        if isinstance(owner, Table | Row):
            columns = owner.frame.columns if isinstance(owner, Table) else owner
            return f"There is no column {name!r}.{suggest(name, columns)}"
        if isinstance(owner, Mapping):
            return f"There is no field {name!r}.{suggest(name, owner)}"
        return f"{super()._undefined_message}."

    def __repr__(self) -> str:
        self._fail_with_undefined_error()


class Sandbox(ImmutableSandboxedEnvironment):
    """Jinja in which data wins over methods, and rendering is bounded in size and time."""

    intercepted_binops = frozenset({"*", "**", "+", "%"})

    def __init__(self, text_of: Callable[[Any], str] = printed) -> None:
        # No text holds these delimiters, which turns comments off: `{#` is ordinary in a prompt.
        super().__init__(comment_start_string="\0{#", comment_end_string="#}\0", undefined=_Unknown, finalize=text_of)
        self.text_of = text_of
        self.builtins, self.globals = dict(self.globals), {}
        del self.builtins["lipsum"]
        self.builtins["namespace"] = _Namespace
        self.filters.update(_timed=_timed, _method=self._method, join=self._join, string=text_of, tojson=_to_json)
        self.filters.update({name: bounds.checked_filter(name, self.filters[name]) for name in bounds.GROWING_FILTERS})
        self.filters.update(_concat=self._join, sum=self._sum, _checked=repeats.checked)
        self.filters.update({name: repeats.checking(self.filters[name]) for name in repeats.FILTERS})
        self.tests["none"] = lambda value: value is None or isinstance(value, Absent)

    def adapt(self, node: nodes.Node) -> nodes.Node:
        """What is compiled in place of one node of a template's tree."""
        if isinstance(node, nodes.For):
            node.iter = through("_timed", node.iter)
        elif isinstance(node, nodes.Concat):
            return through("_concat", nodes.List(node.nodes, lineno=node.lineno))
        elif _gathers_values(node):
            return through("_checked", node)
        elif isinstance(node, nodes.Call) and isinstance(node.node, nodes.Getattr):
            node.node = through("_method", node.node.node, nodes.Const(node.node.attr))
        return node

    def getattr(self, obj: Any, attribute: str) -> Any:
        return self._field(wrap(obj, "a value"), attribute, super().getattr)

    def getitem(self, obj: Any, argument: Any) -> Any:
        return self._field(wrap(obj, "a value"), argument, super().getitem)

    def _field(self, obj: Any, name: Any, otherwise: Callable[[Any, Any], Any]) -> Any:
        if isinstance(obj, Table) and isinstance(name, str):
            return obj.column(name) if name in obj.frame.columns else self.undefined(obj=obj, name=name)
        if isinstance(obj, dict) and name in obj:
            return (cell_of if isinstance(obj, Row) else wrap)(obj[name], name)
        value = otherwise(original(obj), name)
        # `reply.title` means a field, even where there is a method of that name.
        is_method = callable(value) and not isinstance(value, jinja2.Undefined)
        return self.undefined(obj=obj, name=name) if is_method else wrap(value, name)

    def _method(self, obj: Any, name: str) -> Callable[..., Any]:
        obj = wrap(obj, "a value")
        if type(obj) in (Absent, Missing):
            return lambda *arguments, **keywords: obj
        if isinstance(obj, Table):
            raise NodeError(f"A table has no method {name!r} here. Use a filter on a column, such as `t.price | sum`.")
        if not hasattr(type(obj), name):
            obj = _with_method(obj, name)
        if not _may_call(obj, name):
            raise NodeError(f"A template cannot call {name}() on {a_kind(obj)}. Use a Python node.")
        method = super().getattr(obj, name)

        def call(*arguments: Any, **keywords: Any) -> Any:
            bounds.check_call(name, obj, [*arguments, *keywords.values()])
            result = method(*arguments, **keywords)
            if isinstance(result, str | bytes):
                bounds.check_size(len(result))
            return repeats.checked(result) if name == "fromkeys" else result

        return call

    def _join(self, items: Iterable[Any], d: Any = "", attribute: Any = None) -> str:
        texts = [self.text_of(item) for item in self._picked(items, attribute)]
        bounds.check_size(sum(map(len, texts)) + len(texts) * len(str(d)))
        return str(d).join(texts)

    def _sum(self, items: Iterable[Any], attribute: Any = None, start: Any = 0) -> Any:
        return sum(self._picked(items, attribute), start)

    def _picked(self, items: Iterable[Any], attribute: Any) -> Iterator[Any]:
        return map(make_attrgetter(self, attribute), _timed(items))

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        bounds.check_time()
        if isinstance(function, type):  # `dict`, `namespace` and `cycler` hold what they are given.
            repeats.checked([*args, *kwargs.values()])
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        bounds.check_operator(operator, left, right)
        result = super().call_binop(context, operator, left, right)
        return repeats.checked_operation(operator, left, right, result) if isinstance(result, list | tuple) else result


class _Namespace(Namespace):
    def __repr__(self) -> str:
        return "<Namespace>"  # What it holds is set piece by piece, and so is not bounded as a whole.


def _gathers_values(node: nodes.Node) -> bool:
    if getattr(node, "ctx", "load") != "load":
        return False
    is_arguments = isinstance(node, nodes.Name) and node.name in ("varargs", "kwargs")
    return is_arguments or isinstance(node, nodes.List | nodes.Tuple | nodes.Dict)


def through(name: str, value: nodes.Node, *arguments: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(value, name, list(arguments), [], None, None, lineno=value.lineno)


class _Adapter(NodeTransformer):
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        return self._sandbox.adapt(self.generic_visit(node))


def _to_json(value: Any, indent: int | None = None) -> str:
    return style.get().json(value, indent)


def _timed(items: Iterable[Any]) -> Iterator[Any]:
    for item in original(items):
        bounds.check_time()
        yield wrap(item, "an item")


SANDBOX = Sandbox()


def _parses(parse: Callable[[str], object], source: str) -> bool:
    try:
        parse(source)
    except jinja2.TemplateSyntaxError:
        return False
    return True


class Text:
    """A parsed template. Get one from `template()` or `expression()`, which cache."""

    def __init__(self, source: str, sandbox: Sandbox = SANDBOX) -> None:
        self.source, self._sandbox = source, sandbox
        try:
            self._tree = sandbox.parse(source)
            found = meta.find_undeclared_variables(self._tree)
            if source.count("{%") > _SHALLOW:
                _ = self._compiled
        except jinja2.TemplateSyntaxError as error:
            line = source.splitlines()[error.lineno - 1 : error.lineno] or [""]
            advice = slips.in_template(source, line[0], partial(_parses, sandbox.parse))
            if unknown := re.match(r"No filter named '(\w+)'", error.message or ""):
                advice = suggest(unknown[1], sorted(name for name in sandbox.filters if name[0] != "_"))
            cause = (error.message or "").rstrip(".")
            raise GraphError(
                f"line {error.lineno} of the template ({brief(line[0], 60)!r}): {cause}.{advice}"
            ) from None
        except (RecursionError, SyntaxError):
            raise GraphError("the template is nested too deeply.") from None
        called = {call.node.name for call in self._tree.find_all(nodes.Call) if isinstance(call.node, nodes.Name)}
        self._builtins = {name: sandbox.builtins[name] for name in called & sandbox.builtins.keys()}
        used = (name.name for name in self._tree.find_all(nodes.Name))
        self.names = tuple(dict.fromkeys(name for name in used if name in found and name not in self._builtins))

    def fields(self, name: str) -> tuple[str, ...] | None:
        """The fields of `name` that are read, or `None` when it is used as a whole."""
        found = []
        for node in self._tree.find_all((nodes.Getattr, nodes.Getitem)):
            assert isinstance(node, nodes.Getattr | nodes.Getitem)
            if isinstance(node.node, nodes.Name) and node.node.name == name:
                found.append(node.attr if isinstance(node, nodes.Getattr) else getattr(node.arg, "value", None))
        uses = sum(node.name == name for node in self._tree.find_all(nodes.Name))
        if uses > len(found) or not all(isinstance(field, str) for field in found):
            return None
        return tuple(dict.fromkeys(map(str, found)))

    @cached_property
    def _reads_whole_item(self) -> bool:
        return self.fields("item") is None

    @cached_property
    def printed_cells(self) -> list[str | None]:
        """The columns of `item` that are printed whatever they hold. `None` stands for `item` itself."""
        found: list[str | None] = []
        for node in (node for output in self._tree.body if isinstance(output, nodes.Output) for node in output.nodes):
            while isinstance(node, nodes.Filter) and node.node and node.name not in ("default", "d"):
                node = node.node
            owner = node.node if isinstance(node, nodes.Getattr | nodes.Getitem) else node
            if isinstance(owner, nodes.Name) and owner.name == "item":
                found.append(getattr(node, "attr", None) or getattr(getattr(node, "arg", None), "value", None))
        return found

    def lexed(self) -> Iterator[tuple[int, str, str]]:
        """Each token's line, kind and text."""
        return self._sandbox.lex(self.source)

    @cached_property
    def _compiled(self) -> jinja2.Template:
        tree = _Adapter(self._sandbox).visit(self._sandbox.parse(self.source))
        return self._sandbox.from_string(tree.set_environment(self._sandbox))  # type: ignore[arg-type]

    def render(self, values: Mapping[str, Any]) -> str:
        return self._run(values)[0]

    def _run(self, values: Mapping[str, Any], export: str | None = None) -> tuple[str, Any]:
        seen = {name: wrap(values[name], name) for name in self.names if name in values}
        # Mapping over a column gives its cells. Those of a row are looked at as they are read.
        if "item" in seen and (type(seen["item"]) is not Row or self._reads_whole_item):
            seen["item"] = cell_of(seen["item"], "item")
        parts, size = [], 0
        try:
            context = self._compiled.new_context(self._builtins | seen, shared=True)
            with bounds.Timed():
                for part in self._compiled.root_render_func(context):
                    parts.append(part)
                    bounds.check_size(size := size + len(part))
                return "".join(parts), unwrap(context.vars[export]) if export else None
        except AgentnbError:
            raise
        except jinja2.TemplateError as error:
            raise NodeError(str(error)) from None
        except Exception as error:
            raise NodeError(f"The template failed with {type(error).__name__}: {error}") from None


class Expression(Text):
    """A Jinja expression, such as a `when`. Enclosing `{{ }}` are allowed."""

    def __init__(self, source: str, sandbox: Sandbox = SANDBOX) -> None:
        bare = lone(source) or source
        try:
            sandbox.compile_expression(bare)
        except jinja2.TemplateSyntaxError as error:
            advice = slips.in_expression(bare, partial(_parses, sandbox.compile_expression))
            cause = "." if advice else f": {(error.message or '').rstrip('.')}."
            raise GraphError(f"{brief(source)!r} is not an expression{cause}{advice}") from None
        super().__init__(f"{{% set result__ = ({bare}) %}}", sandbox)

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        return self._run(values, "result__")[1]

    def holds(self, values: Mapping[str, Any]) -> bool:
        value = self.evaluate(values)
        return len(value) > 0 if hasattr(value, "columns") else bool(value)


@lru_cache(maxsize=4096)
def template(source: str) -> Text:
    return Text(source)


@lru_cache(maxsize=4096)
def expression(source: str) -> Expression:
    return Expression(source)


@lru_cache(maxsize=4096)
def lone(source: str) -> str | None:
    """The expression in `source`, if that is one `{{ }}` and nothing else."""
    try:
        _, kinds, texts = zip(*SANDBOX.lex(source.strip()), strict=True)
    except (jinja2.TemplateSyntaxError, ValueError):
        return None
    whole = kinds[0] == "variable_begin" and kinds[-1] == "variable_end" and kinds.count("variable_end") == 1
    return "".join(texts[1:-1]).strip() if whole else None


def fill(data: Any, values: Mapping[str, Any]) -> Any:
    """Render every text inside `data`. A lone `{{ x }}` keeps its type."""
    if isinstance(data, str):
        return expression(data).evaluate(values) if lone(data) else template(data).render(values)
    if isinstance(data, dict):
        return {key: fill(item, values) for key, item in data.items()}
    return [fill(item, values) for item in data] if isinstance(data, list) else data


def names_in(data: Any) -> list[str]:
    """The names that `fill` would read."""
    if isinstance(data, str):
        return list(template(data).names)
    items = data.values() if isinstance(data, dict) else data if isinstance(data, list) else ()
    return [name for item in items for name in names_in(item)]
