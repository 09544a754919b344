"""A Python function, whose parameters name what it reads."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from pydantic import Field, model_validator

from agentnb.engine import threads
from agentnb.engine.context import Context
from agentnb.spec.code import Code
from agentnb.spec.definition import Export
from agentnb.spec.node import ITEM, Node, Read
from agentnb.spec.values import SKIPPED, isolate
from agentnb.spec.workflow import Workflow

_DEFAULTS = {name: field.default for name, field in Node.model_fields.items()}
_NOT_SIGNED = {"name", *Node.tuning}


class Python(Node):
    """Calls `function`, sync or async. A skipped input is `None`, or the parameter's default."""

    kind = "python"
    main = "function"
    restartable = False
    portable = True

    function: Code = Field(description="A function, or its source.")

    if TYPE_CHECKING:

        def __init__(self, *, function: Code | Callable[..., Any] | str, **options: Any) -> None: ...

    @model_validator(mode="before")
    @classmethod
    def _name_after_function(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and "name" not in fields and "function" in fields:
            code = Code.of(fields["function"])
            return fields | {"name": code.name, "function": code}
        return fields

    def reads(self) -> Iterable[Read]:
        required, optional, _, _ = self.function.parameters
        return [*map(Read, required), *(Read(name, optional=True) for name in optional)]

    def problems(self, workflow: Workflow) -> Iterator[str]:
        required, optional, any_keyword, _ = self.function.parameters
        if self.for_each and ITEM not in (*required, *optional) and not any_keyword:
            yield f"runs for each item of {self.for_each!r}, so its function needs a parameter called 'item'."

    def needs_trust(self, workflow: Workflow) -> Iterable[str]:
        return [f"runs the Python function {self.function.name!r}"]

    def signature(self, workflow: Workflow) -> str:
        # Not cached: a helper can be redefined without this node being declared again.
        options = (f"{name}={value!r}" for name, value in self._options.items() if name not in _NOT_SIGNED)
        return "".join(options) + self.function.signature()

    def dump(self, export: Export | None = None) -> dict[str, Any]:
        # By hand, since every run stores its nodes, and the largest graphs are made of this kind.
        options = {
            name: list(value) if type(value) is tuple else isolate(value) for name, value in self._options.items()
        }
        return options | {"function": self.function.dump(export or Export())}

    @property
    def _options(self) -> dict[str, Any]:
        """The fields, apart from the function, that differ from their defaults. All are plain data."""
        fields, given = vars(self), self.model_fields_set
        return {name: fields[name] for name in _DEFAULTS if name in given and fields[name] != _DEFAULTS[name]}

    def outside_values(self, workflow: Workflow) -> str:
        return self.function.outside_values()

    @cached_property
    def _passed(self) -> tuple[str, ...]:
        required, optional, any_keyword, _ = self.function.parameters
        return tuple(dict.fromkeys([*required, *optional, *([*self.input_mapping.values(), ITEM] * any_keyword)]))

    def prepare(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: isolate(value) if name in self._passed else value for name, value in values.items()}

    @property
    def blocking(self) -> bool:
        return not self.function.parameters.is_async

    async def run(self, context: Context) -> Any:
        values, required = context.values, self.function.parameters.required
        arguments, cluster = {}, context.drive.options.cluster
        for name in self._passed:
            if (value := values.get(name, SKIPPED)) is not SKIPPED:
                # Rows share the node's copy of a list, but a table is cheap to copy for each.
                fresh = context.row is not None and not cluster and (name == ITEM or hasattr(type(value), "columns"))
                arguments[name] = isolate(value) if fresh else value
            elif name in required or name in self.input_mapping.values():
                arguments[name] = None
        if cluster:
            return await cluster.call(context, self.function, arguments)
        if not self.blocking:
            return isolate(await self.function.function(**arguments))
        return await context.blocking(partial(self._call, arguments))

    def _call(self, arguments: dict[str, Any]) -> Any:
        value = self.function.function(**arguments)
        if inspect.iscoroutine(value):  # A plain wrapper around an async function.
            value = threads.submit(value).result()
        return list(value) if inspect.isgenerator(value) else isolate(value)
