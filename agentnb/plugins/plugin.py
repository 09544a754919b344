"""What every plugin has, and what a new one must define."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, ClassVar, Protocol, Self, TypeVar

from pydantic import BeforeValidator, Field, PositiveFloat, field_validator, model_validator

from agentnb.base.errors import FatalError, GraphError, suggest
from agentnb.plugins.auth import Auth, AuthField, Consent
from agentnb.plugins.functions import from_function
from agentnb.plugins.registry import adapter
from agentnb.pycode.code import Code, Parameters
from agentnb.spec.context import Context, current
from agentnb.spec.operations import TIMEOUT, Operation
from agentnb.spec.workflow import Workflow
from agentnb.values.definition import Definition

F = TypeVar("F", bound=Callable[..., Any])


def _tool_names(given: Any) -> Any:
    if isinstance(given, str):
        return [name.strip() for name in given.split(",") if name.strip()]
    given = [given] if callable(given) else given
    return [getattr(each, "__name__", each) for each in given] if isinstance(given, list | tuple | set) else given


ToolNames = Annotated[tuple[str, ...], BeforeValidator(_tool_names)]
PathText = Annotated[
    str, BeforeValidator(lambda given: Path(given).as_posix() if isinstance(given, PathLike) else given)
]


class Owner(Protocol):
    """The agent that has installed a plugin: the tools that it names, and what it says of them."""

    tools: tuple[Any, ...]
    approve: tuple[str, ...]
    effects: tuple[str, ...]


class Plugin(Definition):
    """Operations that an agent can install. Get one from `Plugin.openapi` or `Plugin.mcp`, or write a subclass.

    A subclass sets `kind`, declares its settings as fields, and marks methods with `@Plugin.operation()`.
    """

    kind: ClassVar[str]
    """Its name in the marketplace."""
    sign_ins: ClassVar[tuple[type[Auth], ...]] = ()

    name: str = Field(description="What its operations are called by: `name.operation`.")
    auth: AuthField = Field(default=None, description="How it signs in: an ApiKey, Basic or OAuth.")
    approve: bool | ToolNames = Field(default=False, description="The operations that wait for a person; true for all.")
    timeout: PositiveFloat = Field(default=TIMEOUT, description="Seconds for one call.")

    @staticmethod
    def openapi(
        name: str, spec: str | PathLike[str] | dict[str, Any], auth: Auth | None = None, **settings: Any
    ) -> Plugin:
        """A service, from its OpenAPI 3.0 or 3.1 document: a file, a URL or the document itself."""
        made: Plugin = adapter("openapi").checked(**_given(name=name, spec=spec, auth=auth, **settings))
        return made

    @staticmethod
    def mcp(
        name: str,
        command: str | Sequence[str | PathLike[str]] | None = None,
        url: str | None = None,
        auth: Auth | None = None,
        **settings: Any,
    ) -> Plugin:
        """An MCP server: a `command` that is started and spoken to over stdio, or one at a `url`."""
        made: Plugin = adapter("mcp")(**_given(name=name, command=command, url=url, auth=auth, **settings))
        return made

    @staticmethod
    def operation(*, effects: bool = False, holds: Callable[..., bool] | None = None) -> Callable[[F], F]:
        """Mark a typed method as an operation. With `effects` it changes the world, and so happens once.

        If it sets a state, `holds` is a quick method with the same parameters that says whether that still holds.
        """

        def mark(method: F) -> F:
            vars(method).update(effects=effects, holds=holds)
            return method

        return mark

    @model_validator(mode="before")
    @classmethod
    def _name_after_kind(cls, fields: Any) -> Any:
        return {"name": cls.kind} | fields if isinstance(fields, dict) and hasattr(cls, "kind") else fields

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not re.fullmatch(r"[\w-]+", name):
            raise ValueError("a plugin's name is letters, digits, _ and -")
        return name

    @field_validator("auth")
    @classmethod
    def _check_auth(cls, auth: Auth | None) -> Auth | None:
        if auth and not isinstance(auth, cls.sign_ins):
            kinds = " or ".join(each.__name__ for each in cls.sign_ins)
            raise ValueError(f"this plugin signs in with {kinds}" if kinds else "this plugin takes no sign-in")
        return auth

    # What a subclass may define.

    def operation_names(self, workflow: Workflow) -> list[str] | None:
        """`None` if they cannot be known without reaching a server."""
        return list(self.methods())

    def parameters_of(self, operation: str, workflow: Workflow) -> Parameters | None:
        return Code(getattr(self, operation)).parameters if operation in self.methods() else None

    async def operations(self, context: Context) -> Sequence[Operation]:
        """Named without the plugin."""
        return self._from_methods

    def reach(self) -> str:
        """What it can do, for someone who decides whether to trust a file. A phrase that follows "which"."""
        return f"runs the code of the plugin {self.kind!r}"

    def target(self, workflow: Workflow) -> str:
        """Where it acts. The same call to another target is another side effect."""
        return self.model_dump_json(exclude_defaults=True, exclude={"auth", "approve", "timeout", "read_only"})

    def hint(self) -> str:
        """What a model should know of the settings. It ends each operation's description."""
        return ""

    def used_by(self, agent: Owner) -> Self:
        """The plugin as this agent's, if its operations depend on who calls them."""
        return self

    def completed_auth(self, workflow: Workflow) -> Auth | None:
        """`auth`, with what the service itself says of signing in. May reach a server."""
        return self.auth

    def check_connection(self, workflow: Workflow) -> bool:
        """Reach the service, and change nothing there. Gives whether that proved its settings and its sign-in right.

        Raises `Refused` for a wrong sign-in, `GraphError` for wrong settings, and `NodeError` if nothing answers.
        """
        return False

    def files(self) -> Iterable[str]:
        return ()

    def outside_values(self, workflow: Workflow) -> Any:
        """What its answers depend on besides its fields and the files that it reads."""
        return None

    def problems(self, workflow: Workflow) -> Iterable[str]:
        try:
            known = self.operation_names(workflow)
        except GraphError as error:
            return error.problems
        if isinstance(self.approve, bool) or known is None:
            return ()
        return [f"there is no operation {n!r} to approve.{suggest(n, known)}" for n in self.approve if n not in known]

    # What follows.

    def known_operations(self, workflow: Workflow) -> list[str] | None:
        try:
            return self.operation_names(workflow)
        except GraphError:  # `problems` tells of it.
            return None

    @classmethod
    def methods(cls) -> dict[str, Callable[..., Any]]:
        members = {name: each for base in reversed(cls.__mro__) for name, each in vars(base).items()}
        return {name: each for name, each in members.items() if inspect.isfunction(each) and "effects" in vars(each)}

    @cached_property
    def _from_methods(self) -> list[Operation]:
        def made(name: str, marks: dict[str, Any]) -> Operation:
            holds = marks["holds"] and (lambda arguments: marks["holds"](self, **arguments))
            return from_function(getattr(self, name), effects=marks["effects"], holds=holds)

        return [made(name, vars(method)) for name, method in self.methods().items()]

    @property
    def context(self) -> Context:
        """The node that is calling an operation."""
        context = current.get()
        assert context is not None
        return context

    def sign_in(self, secret: str | None = None) -> Consent | None:
        """Save this user's key or password, asking for it if none is given. For OAuth, returns the link to open."""
        if not (auth := self.completed_auth(Workflow(""))):
            raise GraphError(f"The plugin {self.name!r} has no sign-in. Give it one with auth=.")
        return auth.sign_in(secret)

    def sign_out(self) -> None:
        """Forget what `sign_in` saved."""
        if auth := self.completed_auth(Workflow("")):
            auth.sign_out()

    async def connect(self, context: Context, agent: Owner) -> list[Operation]:
        """The operations under their full names. A missing credential is raised here, before a model is paid."""
        try:
            if self.auth and not context.run.offline:
                await context.blocking(self._check_sign_in, context.workflow)
            own = {f"{self.name}.{each.name}": each for each in await self.used_by(agent).operations(context)}
        except GraphError as error:
            raise FatalError(str(error)) from None
        asked = [
            *agent.approve,
            *(f"{self.name}.{n}" for n in (() if isinstance(self.approve, bool) else self.approve)),
        ]
        # A misspelt name would let a call through unasked.
        for name in (*asked, *agent.effects, *(tool for tool in agent.tools if isinstance(tool, str))):
            if name.startswith(f"{self.name}.") and name not in own:
                raise FatalError(f"There is no operation {name!r}.{suggest(name, own)}")
        target = self.target(context.workflow)
        return [
            replace(
                each,
                name=name,
                description=f"{each.description} {self.hint()}".strip(),
                approve=self.approve is True or name in asked or self.name in asked,
                effects=each.effects or name in agent.effects or self.name in agent.effects,
                timeout=self.timeout,
                target=target,
            )
            for name, each in own.items()
        ]

    def _check_sign_in(self, workflow: Workflow) -> None:
        if (auth := self.completed_auth(workflow)) and (missing := auth.missing()):
            raise FatalError(f"The plugin {self.name!r} cannot sign in. {missing}")


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
