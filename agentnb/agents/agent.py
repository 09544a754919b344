"""An agent: instructions, a model, and the tools that it may call."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
    SerializationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from agentnb.agents.conversation import MAX_STEPS
from agentnb.base.errors import FatalError, GraphError, a_kind, listing, suggest
from agentnb.models.model import ModelField
from agentnb.plugins.functions import from_function
from agentnb.plugins.marketplace import PluginField, advice_to_install, from_marketplace
from agentnb.plugins.plugin import Plugin, ToolNames
from agentnb.pycode.code import Code, Parameters
from agentnb.spec.context import Context
from agentnb.spec.node import TemplateText
from agentnb.spec.operations import TIMEOUT, Operation
from agentnb.spec.workflow import Resource, Workflow
from agentnb.templates.jinja import template
from agentnb.values.codec import digest_text
from agentnb.values.definition import Export


def _is_tool_name(given: Any) -> bool:
    return isinstance(given, str) and "\n" not in given and not given.startswith(("def ", "async def "))


def _write_tool(tool: str | Code, info: SerializationInfo) -> Any:
    if isinstance(tool, str):
        return tool
    return tool.dump(info.context) if isinstance(info.context, Export) else [tool.name, tool.signature()]


_AnyTool = Annotated[
    Any,
    BeforeValidator(lambda given: given if _is_tool_name(given) else Code.of(given), json_schema_input_type=str | Code),
    PlainSerializer(_write_tool, when_used="json"),
]


class Agent(Resource):
    """Add one with `graph.add`, and name it in an `llm`, `tool` or `team` node.

    It is offered its functions and every operation of the plugins that it has installed. Naming some of a plugin's
    operations in `tools` narrows the plugin to those.
    """

    section = "agents"

    instructions: TemplateText = Field(default="", description="The system message. Tags expand in it.")
    model: ModelField = Field(default=None, description="A model's name, or a Model.")
    tools: tuple[_AnyTool, ...] = Field(default=(), description="Typed functions, and operations such as `email.send`.")
    max_steps: PositiveInt = Field(default=MAX_STEPS, description="How many replies the model may take to answer.")
    description: str = Field(default="", description="What it is good at, for choosing within a team.")
    effects: ToolNames = Field(default=(), description="The functions that change the world, and so are called once.")
    approve: ToolNames = Field(default=(), description="The tools that wait for a person. Such functions have effects.")
    timeout: PositiveFloat = Field(default=TIMEOUT, description="Seconds for one call of a function.")
    plugins: tuple[PluginField, ...] = Field(default=(), description="What `install` has added.")

    def __init__(self, *first: Any, **fields: Any) -> None:
        """`Agent(name, instructions, model, tools, max_steps)`, by position or by keyword."""
        order = ("name", "instructions", "model", "tools", "max_steps")
        if len(first) > len(order):
            raise GraphError(f"Agent takes at most {len(order)} arguments by position: {', '.join(order)}.")
        super().__init__(**dict(zip(order, first, strict=False)), **fields)

    @model_validator(mode="before")
    @classmethod
    def _install_plugins_among_tools(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or "tools" not in fields:
            return fields
        tools = fields["tools"] or ()
        tools = tools if isinstance(tools, list | tuple) else [tools]
        plugins = [*fields.get("plugins", ()), *(each for each in tools if isinstance(each, Plugin))]
        others = [each for each in tools if not isinstance(each, Plugin)]
        return fields | {"tools": others} | ({"plugins": plugins} if plugins else {})

    @field_validator("plugins")
    @classmethod
    def _last_of_each_name(cls, plugins: tuple[Plugin, ...]) -> tuple[Plugin, ...]:
        return tuple({plugin.name: plugin for plugin in plugins}.values())

    @field_validator("instructions")
    @classmethod
    def _check_instructions(cls, instructions: str) -> str:
        if names := template(instructions).names:
            raise ValueError(f"they cannot read {listing(names)}. Use a #tag, or put that in the node's `system`")
        return instructions

    @model_validator(mode="after")
    def _check_functions(self) -> Self:
        names = [tool.name for tool in self.tools if isinstance(tool, Code)]
        for name in names:
            if not name.isidentifier() or names.count(name) > 1:
                raise ValueError(f"tools: each function needs a name of its own, and {name!r} is not one. Use `def`")
        return self

    # Installing.

    def install(self, plugin: str | Plugin, /, **settings: Any) -> Self:
        """Install a `Plugin`, or one from the marketplace by name. It replaces any other of its name."""
        made = from_marketplace(plugin, settings) if isinstance(plugin, str) else plugin
        if not isinstance(made, Plugin):
            raise GraphError(f"install takes a plugin or its name, not {a_kind(made)}. Functions go in tools=.")
        if settings and made is plugin:
            made = made.replace(**settings)
        return self._with_plugins(self.installed | {made.name: made})

    def uninstall(self, name: str) -> Self:
        """Remove the plugin of that name."""
        if name not in self.installed:
            raise GraphError(f"The agent {self.name!r} has no plugin {name!r}.{suggest(name, self.installed)}")
        return self._with_plugins({each: plugin for each, plugin in self.installed.items() if each != name})

    def _with_plugins(self, plugins: dict[str, Plugin]) -> Self:
        # The one field that changes in place, since users install on an agent that a graph already holds.
        self.__dict__["plugins"] = tuple(plugins.values())
        self.__pydantic_fields_set__.add("plugins")
        return self

    @property
    def installed(self) -> dict[str, Plugin]:
        """The plugins, by name."""
        return {plugin.name: plugin for plugin in self.plugins}

    # Before a run. None of this runs a tool's code or reaches a server.

    @cached_property
    def functions(self) -> dict[str, Code]:
        return {tool.name: tool for tool in self.tools if isinstance(tool, Code)}

    @property
    def has_tools(self) -> bool:
        return bool(self.tools or self.plugins)

    def has(self, tool: str) -> bool:
        return tool in self.functions or tool.partition(".")[0] in self.installed

    def lacks(self, tool: str, workflow: Workflow) -> str | None:
        """Why the agent cannot use `tool`, which is a function, a plugin or `plugin.operation`."""
        name, _, operation = tool.partition(".")
        if not self.has(tool):
            advice = advice_to_install(name) or suggest(name, [*self.functions, *self.installed])
            return f"the agent {self.name!r} has not installed {name!r}.{advice}"
        if operation:
            known = self.installed[name].known_operations(workflow)
            if known is not None and operation not in known:
                return f"the plugin {name!r} has no operation {operation!r}.{suggest(operation, known)}"
            if not self._offers(tool):
                return f"the tools of the agent {self.name!r} leave out {tool!r}. Add it to them."
        return None

    def parameters_of(self, tool: str, workflow: Workflow) -> Parameters | None:
        name, _, operation = tool.partition(".")
        if tool in self.functions:
            return self.functions[tool].parameters
        return self.installed[name].parameters_of(operation, workflow) if operation else None

    def problems(self, workflow: Workflow) -> Iterator[str]:
        """As `Node.problems`, for a node that uses the agent."""
        named = [*(tool for tool in self.tools if isinstance(tool, str)), *self.approve, *self.effects]
        for tool in dict.fromkeys(named):
            if reason := self.lacks(tool, workflow):
                yield f"cannot use {tool!r}: {reason}"
        for plugin in self.plugins:
            yield from (f"cannot use the plugin {plugin.name!r}: {each}" for each in plugin.problems(workflow))

    def needs_trust(self, workflow: Workflow) -> Iterator[str]:
        wishes = [
            *(self.model.needs_trust() if self.model else ()),
            *(f"runs the Python function {name!r}" for name in self.functions),
            *(f"has the plugin {plugin.name!r}, which {plugin.reach()}{_signed(plugin)}" for plugin in self.plugins),
        ]
        return (f"The agent {self.name!r} {wish}" for wish in wishes)

    def files(self) -> list[str]:
        return [file for plugin in self.plugins for file in plugin.files()]

    def signature(self) -> str:
        """Changes when an edit could change an answer. The engine adds the model that is in fact used."""
        return digest_text(self.model_dump_json(exclude_defaults=True, exclude={"name", "model", "timeout"}))

    # In a run.

    async def operations(self, context: Context, only: str | None = None) -> list[Operation]:
        """What the agent may call; with `only`, of that function, plugin or operation alone."""
        # The rows of a map look a tool up once between them.
        known: dict[object, list[Operation]] = context.shared(Agent, dict)
        key = context.workflow, self.name, only
        if key not in known:
            known[key] = await self._connect(context, only)
        return known[key]

    async def _connect(self, context: Context, only: str | None) -> list[Operation]:
        found = [
            await context.blocking(self._operation, code, context.run.id)
            for name, code in self.functions.items()
            if only in (None, name)
        ]
        for plugin in self.plugins:
            if only is None or only.partition(".")[0] == plugin.name:
                offered = [each for each in await plugin.connect(context, self) if self._offers(each.name)]
                found += (each for each in offered if only in (None, plugin.name, each.name))
                if only and not found:
                    raise FatalError(f"There is no operation {only!r}.{suggest(only, (each.name for each in offered))}")
        return found

    def _offers(self, operation: str) -> bool:
        plugin = operation.partition(".")[0]
        named = [tool for tool in self.tools if isinstance(tool, str) and tool.partition(".")[0] == plugin]
        return not named or plugin in named or operation in named

    def _operation(self, code: Code, run: str) -> Operation:
        approve = code.name in self.approve
        effects = approve or code.name in self.effects
        return from_function(
            code.function,
            code.name,
            owner=run,
            approve=approve,
            effects=effects,
            timeout=self.timeout,
            version=code.signature(),
            live_version=code.live_signature,
        )


def _signed(plugin: Plugin) -> str:
    secret = plugin.auth and (getattr(plugin.auth, "env", None) or plugin.auth.asks_for or "your OAuth sign-in")
    return f", using {secret}" if secret else ""


def _check_reference(given: Any) -> Any:
    if not isinstance(given, str | Agent):
        raise ValueError(f"expected an Agent or its name, not {a_kind(given)}")
    return given


def name_of(agent: Agent | str) -> str:
    return agent if isinstance(agent, str) else agent.name


AgentField = Annotated[
    Any,
    BeforeValidator(_check_reference),
    PlainSerializer(name_of, when_used="json"),
    WithJsonSchema({"type": "string"}),
]
"""An agent's name, or the agent itself, which then joins the graph with the node."""


def agent_in(workflow: Workflow, agent: Agent | str | None) -> Agent | None:
    found = None if agent is None else workflow.agents.get(name_of(agent))
    return found if isinstance(found, Agent) else None
