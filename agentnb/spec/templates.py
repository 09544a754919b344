"""Sandboxed Jinja, rendered once: templates, expressions, and the names that they read."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from functools import cached_property, lru_cache
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from agentnb.spec import limits
from agentnb.spec.errors import AgentnbError, GraphError, NodeError, brief, suggest
from agentnb.spec.template_values import Absent, Missing, Table, shown, unwrap, wrap
from agentnb.spec.values import Row, is_missing

_LONE = re.compile(r"\s*\{\{((?:(?!\{\{|\}\}).)*)\}\}\s*", re.DOTALL)
_deadline: ContextVar[float] = ContextVar("deadline")


class _Unknown(jinja2.StrictUndefined):
    __slots__ = ()

    @property
    def _undefined_message(self) -> str:
        name, owner = self._undefined_name, self._undefined_obj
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

    intercepted_binops = frozenset({"*", "**"})

    def __init__(self) -> None:
        # No text holds these delimiters, which turns comments off: `{#` is ordinary in a prompt.
        super().__init__(
            comment_start_string="\0{#", comment_end_string="#}\0", undefined=_Unknown, finalize=self.printed
        )
        self.builtins, self.globals = dict(self.globals), {}
        self.filters.update(_timed=_timed, tojson=_to_json)
        self.tests["none"] = lambda value: value is None or isinstance(value, Absent)

    @staticmethod
    def printed(value: Any) -> Any:
        if is_missing(value):
            return Missing(name="a value")
        return "" if value is None else shown(wrap(value, "a value"))

    def adapt(self, tree: nodes.Template) -> None:
        """Where a dialect gives an operator another meaning."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        return self._field(obj, attribute, super().getattr)

    def getitem(self, obj: Any, argument: Any) -> Any:
        return self._field(obj, argument, super().getitem)

    def _field(self, obj: Any, name: Any, otherwise: Any) -> Any:
        if isinstance(obj, Table) and isinstance(name, str):
            return obj.column(name) if name in obj.frame.columns else self.undefined(obj=obj, name=name)
        if isinstance(obj, dict) and name in obj:
            value = obj[name]
            return Missing(name=name) if value is None and isinstance(obj, Row) else wrap(value, name)
        return wrap(otherwise(obj, name), name)

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        _check_time()
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        for sized, count in ((left, right), (right, left)):
            if operator == "*" and isinstance(sized, str | list | tuple) and isinstance(count, int):
                _check_size(len(sized) * count)
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            if bits > 100_000:
                raise NodeError("The template computes a number beyond the limit of 100,000 bits.")
        return super().call_binop(context, operator, left, right)


def _to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(
        unwrap(value) if isinstance(value, jinja2.Undefined) else value,
        indent=indent,
        ensure_ascii=False,
        default=lambda item: None if isinstance(item, Absent) else _plain(item),
    )


def _plain(value: Any) -> Any:
    if isinstance(value, Table):
        return value.rows
    return value.tolist() if hasattr(type(value), "tolist") else str(value)


def _timed(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        _check_time()
        yield wrap(item, "an item")


def _check_time() -> None:
    if time.monotonic() > _deadline.get(float("inf")):
        raise NodeError(f"The template ran past the limit of {limits.RENDER_SECONDS} seconds. Use a Python node.")


def _check_size(size: int) -> None:
    if size > limits.RENDERED_CHARACTERS:
        raise NodeError(f"The template's text passed the limit of {limits.RENDERED_CHARACTERS:,} characters.")


SANDBOX = Sandbox()


class Text:
    """A parsed template. Get one from `template()` or `expression()`, which cache."""

    def __init__(self, source: str, sandbox: Sandbox = SANDBOX) -> None:
        self.source, self._sandbox = source, sandbox
        try:
            self._tree = sandbox.parse(source)
            found = meta.find_undeclared_variables(self._tree)
        except jinja2.TemplateSyntaxError as error:
            line = source.splitlines()[error.lineno - 1 : error.lineno] or [""]
            raise GraphError(
                f"line {error.lineno} of the template ({brief(line[0], 60)!r}): {error.message}. "
                "For literal double braces, write {% raw %}...{% endraw %}."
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

    def lexed(self) -> Iterator[tuple[int, str, str]]:
        """Each token's line, kind and text."""
        return self._sandbox.lex(self.source)

    @cached_property
    def _compiled(self) -> jinja2.Template:
        tree = self._sandbox.parse(self.source)
        for loop in tree.find_all(nodes.For):
            loop.iter = nodes.Filter(loop.iter, "_timed", [], [], None, None, lineno=loop.lineno)
        self._sandbox.adapt(tree)
        return self._sandbox.from_string(tree.set_environment(self._sandbox))  # type: ignore[arg-type]

    def render(self, values: Mapping[str, Any]) -> str:
        return self._run(values)[0]

    def _run(self, values: Mapping[str, Any], export: str | None = None) -> tuple[str, Any]:
        seen = {name: wrap(values[name], name) for name in self.names if name in values}
        context = self._compiled.new_context(self._builtins | seen, shared=True)
        token = _deadline.set(time.monotonic() + limits.RENDER_SECONDS)
        parts, size = [], 0
        try:
            for part in self._compiled.root_render_func(context):
                parts.append(part)
                _check_size(size := size + len(part))
            return "".join(parts), unwrap(context.vars[export]) if export else None
        except AgentnbError:
            raise
        except jinja2.TemplateError as error:
            raise NodeError(str(error)) from None
        except Exception as error:
            raise NodeError(f"The template failed with {type(error).__name__}: {error}") from None
        finally:
            _deadline.reset(token)


class Expression(Text):
    """A Jinja expression, such as a `when`. Enclosing `{{ }}` are allowed."""

    def __init__(self, source: str, sandbox: Sandbox = SANDBOX) -> None:
        bare = lone[1] if (lone := _LONE.fullmatch(source)) else source
        try:
            sandbox.compile_expression(bare)
        except jinja2.TemplateSyntaxError as error:
            raise GraphError(f"{brief(source)!r} is not an expression: {error.message}.") from None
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


def is_lone(source: str) -> bool:
    """Whether `source` is one `{{ }}` and nothing else."""
    return _LONE.fullmatch(source) is not None


def fill(data: Any, values: Mapping[str, Any]) -> Any:
    """Render every text inside `data`. A lone `{{ x }}` keeps its type."""
    if isinstance(data, str):
        return expression(data).evaluate(values) if is_lone(data) else template(data).render(values)
    if isinstance(data, dict):
        return {key: fill(item, values) for key, item in data.items()}
    return [fill(item, values) for item in data] if isinstance(data, list) else data


def names_in(data: Any) -> list[str]:
    """The names that `fill` would read."""
    if isinstance(data, str):
        return list(template(data).names)
    items = data.values() if isinstance(data, dict) else data if isinstance(data, list) else ()
    return [name for item in items for name in names_in(item)]
