"""The base of everything that a user declares, with errors in the user's words."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from inspect import Parameter, signature
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ConfigDict, SerializationInfo, ValidationError

from agentnb.base.errors import GraphError, suggest
from agentnb.base.keywords import with_keywords
from agentnb.values import codec

if TYPE_CHECKING:
    from collections.abc import Callable
    from pathlib import Path

_MODEL_SETTINGS = ("temperature", "max_tokens", "base_url", "api_key")


@dataclass
class Export:
    """The context of `Definition.dump`. Serializers add what they cannot write to `missing`."""

    dump_workflow: Callable[[Any, Export], dict[str, Any]] | None = None
    """Writes the workflow that a subgraph holds."""
    place: Callable[[Any, Path], str | None] | None = None
    """A workflow's `folder`, if its paths would otherwise start from the given folder and that will not do."""
    folder: Path | None = None
    """Where the paths of the workflow being written will start."""
    missing: list[str] = field(default_factory=list)
    open: list[object] = field(default_factory=list)
    """The identities of the subgraphs being written."""

    carried: dict[int, Any] = field(default_factory=dict)
    """The source that travels with each function, since many nodes may share one."""
    has_newer_model: bool = False
    """Whether a model has been written that the first format lacks."""

    def encode(self, value: Any, what: str) -> Any:
        """`value` as JSON data, which `codec.decode` reads back."""
        try:
            return codec.encode(value)
        except codec.Unstorable as error:
            self.missing.append(f"{what} holds a {error}, which JSON cannot")
            return None

    @staticmethod
    def of(info: SerializationInfo) -> Export:
        return info.context if isinstance(info.context, Export) else Export()


class Definition(BaseModel):
    """Immutable, and strict about its fields. A validator may raise `ValueError` or `GraphError`."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", arbitrary_types_allowed=True, defer_build=True, hide_input_in_errors=True
    )

    if not TYPE_CHECKING:  # Type checkers keep the signature that the fields give.

        def __init__(self, /, *unnamed, **fields):
            if unnamed:
                needed = ", ".join(
                    f"{name}=..." for name, each in type(self).model_fields.items() if each.is_required()
                )
                raise GraphError(f"Options go by name: {type(self).__name__}({needed}).")
            where = f"{type(self).__name__} {fields['name']!r}" if "name" in fields else type(self).__name__
            try:
                super().__init__(**fields)
            except ValidationError as error:
                raise GraphError(*(f"{where}: {each}" for each in _explain(error, type(self)))) from None
            except GraphError as error:
                raise GraphError(*(f"{where}: {each}" for each in error.problems)) from None

        def __setattr__(self, name, value):
            if name in type(self).model_fields:
                raise GraphError(
                    f"{type(self).__name__} cannot be changed in place. Use the copy that .replace({name}=...) gives; "
                    "graph.add(copy) puts a node in the place of its namesake."
                )
            super().__setattr__(name, value)

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        _show_fields(cls)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, checked like a new one."""
        return type(self)(**{name: getattr(self, name) for name in self.model_fields_set} | changes)

    def dump(self, export: Export | None = None) -> dict[str, Any]:
        """The fields that differ from their defaults, as JSON data."""
        # A field with a serializer of its own would be written even at its default.
        fields = type(self).__pydantic_fields__
        changed = {name for name in self.model_fields_set if not _is(getattr(self, name), fields[name].default)}
        return self.model_dump(mode="json", include=changed, exclude_defaults=True, context=export)

    @classmethod
    def decoded(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """The constructor's arguments, from what `dump` wrote."""
        return fields

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        return ((name, value) for name, value in super().__repr_args__() if name in self.model_fields_set)


def _show_fields(kind: type[Definition]) -> None:
    """Give `kind` a constructor that names and describes its fields. That is where Shift-Tab, Tab and `help` look."""
    own = vars(kind).get("__init__")

    def construct(self: Any, /, *first: Any, **named: Any) -> None:
        own(self, *first, **named) if own else super(kind, self).__init__(*first, **named)

    # The name and what is required come first, and then the class's own fields before those that it inherits.
    inherited = [getattr(base, "__pydantic_fields__", ()) for base in kind.__mro__[1:]]
    fields = sorted(
        kind.__pydantic_fields__.items(),
        key=lambda each: (each[0] != "name", not each[1].is_required(), sum(each[0] in base for base in inherited)),
    )
    keywords = (
        Parameter(name, Parameter.KEYWORD_ONLY, default=Parameter.empty if each.is_required() else each.get_default())
        for name, each in fields
    )
    before = signature(kind.__init__)
    if not own:
        before = before.replace(parameters=[p for p in before.parameters.values() if p.kind is not p.KEYWORD_ONLY])
    shown = with_keywords(before, keywords).replace(return_annotation=before.empty)
    described = "\n".join(f"{name}: {each.description}" for name, each in fields if each.description)
    construct.__doc__ = "\n\n".join(filter(None, [own and own.__doc__, described]))
    construct.__name__, construct.__qualname__ = "__init__", f"{kind.__qualname__}.__init__"
    construct.__signature__ = shown  # type: ignore[attr-defined]
    kind.__init__ = construct  # type: ignore[method-assign, assignment]
    kind.__signature__ = shown.replace(parameters=list(shown.parameters.values())[1:])


def _is(value: Any, default: Any) -> bool:
    return type(value) is type(default) and bool(value == default)


def _explain(error: ValidationError, kind: type[BaseModel]) -> Iterator[str]:
    reasons: dict[str, list[str]] = {}
    for each in error.errors():
        name = str(each["loc"][0]) if each["loc"] else ""
        if each["type"] == "extra_forbidden" and len(each["loc"]) == 1:
            of_model = name in _MODEL_SETTINGS and "model" in kind.model_fields
            advice = (
                f" It is the model's: model=Model(..., {name}=...)." if of_model else suggest(name, kind.model_fields)
            )
            yield f"there is no option {name!r}.{advice}"
        elif each["type"] == "missing" and len(each["loc"]) == 1:
            yield f"{name!r} is required."
        else:
            reasons.setdefault(name, []).append(each["msg"].removeprefix("Value error, ").rstrip("."))
    for name, each_reason in reasons.items():
        said = ", or ".join(dict.fromkeys(each_reason))
        yield f"{name}: {said}{'' if said.endswith('?') else '.'}".removeprefix(": ")
