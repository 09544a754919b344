"""A Python function, whose parameters name what it reads."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import Field, model_validator

from agentnb.pycode.code import Code
from agentnb.spec.context import Context
from agentnb.spec.node import ITEM, Node, Read
from agentnb.spec.workflow import Workflow
from agentnb.values.definition import Export
from agentnb.values.types import SCALARS, SKIPPED, is_small, is_table, isolate
from agentnb.values.versions import own_copy

_DEFAULTS = {name: field.default for name, field in Node.model_fields.items()}
_PLACES = {name: place for place, name in enumerate(_DEFAULTS)}
_OPTIONS = frozenset(_DEFAULTS)
_SIGNED = _OPTIONS - {"name", *Node.tuning}
_ASKS = re.compile(r"\bask\b")


class _Copy(NamedTuple):
    original: Any
    made_for: Context
    value: Any
    small: bool


class Python(Node):
    """Calls `function`, sync or async. A skipped input is `None`, or the parameter's default."""

    kind = "python"
    main = "function"
    restartable = False
    portable = True

    function: Code = Field(description="A function, or its source.")

    if TYPE_CHECKING:

        def __init__(self, *, function: Code | Callable[..., Any] | str, **options: Any) -> None: ...

    else:

        def __init__(self, *unnamed, name=None, **options):
            """Without `name`, the node is named after its function."""
            super().__init__(*unnamed, **options if name is None else {"name": name, **options})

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
        options = [f"{name}={value!r}" for name, value in self._options(_SIGNED).items()]
        return "".join(options) + self.function.signature()

    def dump(self, export: Export | None = None) -> dict[str, Any]:
        # By hand, since every run stores its nodes, and the largest graphs are made of this kind.
        given = self._options(_OPTIONS)
        for name, value in given.items():
            if type(value) not in SCALARS:  # Names, or a mapping of them.
                given[name] = list(value) if type(value) is tuple else dict(value)
        given["function"] = self.function.dump(export or Export())
        return given

    def _options(self, among: frozenset[str]) -> dict[str, Any]:
        """Those of these fields that differ from their defaults. All are plain data."""
        fields, given = vars(self), sorted(among & self.__pydantic_fields_set__, key=_PLACES.__getitem__)
        return {name: fields[name] for name in given if fields[name] != _DEFAULTS[name]}

    def outside_values(self, workflow: Workflow) -> Any:
        return self.function.outside_values()

    def reads_unseen(self, workflow: Workflow) -> bool:
        return True

    def may_call_a_model(self, workflow: Workflow) -> bool:
        return any(map(_ASKS.search, self._source()))

    def mentions(self, name: str, field: str, workflow: Workflow) -> bool:
        word = re.escape(field)
        reads = re.compile(rf"""\b{re.escape(name)}(\.{word}\b|(\[|\.get\()["']{word}["'])""")
        return any(map(reads.search, self._source()))

    def _source(self) -> list[str]:
        """With that of its helpers."""
        lines: list[str] = self.function.dump(Export())["source"]
        return lines

    @property
    def _passed(self) -> tuple[str, ...]:
        required, optional, any_keyword, _ = self.function.parameters
        return (*required, *optional, *self.input_mapping.values(), ITEM) if any_keyword else required + optional

    @property
    def blocking(self) -> bool:
        return not self.function.parameters.is_async

    @property
    def only_awaits_user_code(self) -> bool:
        return self.function.parameters.is_async

    async def run(self, context: Context) -> Any:
        values, arguments = context.values, {}
        for name in self._passed:
            if type(value := values.get(name, SKIPPED)) in SCALARS:
                arguments[name] = value
            elif value is not SKIPPED:
                is_shared = context.address.rows and (name != ITEM or context.row is None)
                arguments[name] = _copy_for_a_row(context, name, value) if is_shared else isolate(value)
            elif name in self.function.parameters.required or name in self.input_mapping.values():
                arguments[name] = None
        return await context.call(self.function, arguments)


def _copy_for_a_row(context: Context, name: str, value: Any) -> Any:
    """The rows of a node share one copy, since one for each would take rows times size.

    A table is the row's own but for what is inside its cells. So is a small value in each row of a subgraph.
    """
    copies: dict[str, _Copy] = context.shared((Python, context.address.node), dict)
    copy = copies.get(name)
    if not copy or copy.original is not value or (copy.small and copy.made_for is not context.whole):
        copy = copies[name] = _Copy(value, context.whole, isolate(value), is_small(value))
    if is_table(value):
        return isolate(value) if copy.small else own_copy(copy.value)
    return copy.value
