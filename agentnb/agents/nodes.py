"""What the kinds of node that use agents have in common."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import Field, TypeAdapter, WithJsonSchema, field_serializer, field_validator, model_validator

from agentnb.agents.agent import Agent, agent_in, name_of
from agentnb.base.errors import GraphError, a_kind, suggest
from agentnb.models.model import ModelField
from agentnb.spec.node import ITEM, Node, seconds_in
from agentnb.spec.operations import Repeat
from agentnb.spec.plan import Plan
from agentnb.spec.workflow import Resource, Workflow
from agentnb.templates.jinja import template
from agentnb.values import codec
from agentnb.values.outputs import Outputs


class AgentNode(Node):
    """A node whose validation, trust and signature take in those of its agents."""

    tuning = Node.tuning | {"repeat"}

    model: ModelField = Field(default=None, description="A model's name, or a Model.")
    repeat: Repeat = Field(
        default=False, description="Make the same side effect again: true for every run, or an age such as 1d."
    )

    @field_validator("repeat", mode="before")
    @classmethod
    def _check_repeat(cls, repeat: Any) -> Any:
        try:
            return repeat if seconds_in(repeat) is not None else TypeAdapter(bool).validate_python(repeat)
        except ValueError:
            raise ValueError(f"expected true, false or an age such as '12h' or '1d', not {repeat!r}") from None

    def is_newer(self, fields: dict[str, Any]) -> bool:
        return isinstance(self.repeat, str) or super().is_newer(fields)

    def agents_named(self) -> Sequence[Agent | str]:
        raise NotImplementedError

    def agents_in(self, workflow: Workflow) -> list[Agent]:
        return [agent for each in self.agents_named() if (agent := agent_in(workflow, each))]

    def resources(self) -> Iterable[Resource]:
        return [each for each in self.agents_named() if isinstance(each, Agent)]

    def tagged_texts(self, workflow: Workflow) -> Iterable[str]:
        return [agent.instructions for agent in self.agents_in(workflow)]

    def problems(self, workflow: Workflow) -> Iterator[str]:
        for name in map(name_of, self.agents_named()):
            if name not in workflow.agents:
                advice = f"{suggest(name, workflow.agents)} Add one with graph.add(Agent({name!r}, ...))."
                yield f"uses the agent {name!r}, which the graph does not have.{advice}"
        for agent in self.agents_in(workflow):
            yield from agent.problems(workflow)

    def needs_trust(self, workflow: Workflow) -> Iterator[str]:
        if self.model:
            yield from self.model.needs_trust()
        # Also when the agent is the user's own: the file would be choosing what it does.
        yield from (
            f"calls the tools of the agent {each.name!r}" for each in self.agents_in(workflow) if each.has_tools
        )

    def has_effects(self, workflow: Workflow) -> bool:
        return any(agent.plugins or agent.effects or agent.approve for agent in self.agents_in(workflow))

    def outside_values(self, workflow: Workflow) -> Any:
        codes = (code for agent in self.agents_in(workflow) for code in agent.functions.values())
        plugins = (each.outside_values(workflow) for agent in self.agents_in(workflow) for each in agent.plugins)
        return [*(code.outside_values() for code in codes), *filter(None, plugins)] or None

    def signature(self, workflow: Workflow) -> str:
        return self._own_signature + "".join(agent.signature() for agent in self.agents_in(workflow))

    @cached_property
    def _own_signature(self) -> str:
        # The engine adds the model that is in fact used, without its limits.
        return codec.digest_text(self.model_dump_json(exclude_defaults=True, exclude={"name", "model", *self.tuning}))


class AnsweringNode(AgentNode):
    """A node that gives a model's text or, with `outputs`, a dict."""

    outputs: Annotated[Any, WithJsonSchema({"type": ["string", "object", "array"]})] = Field(
        default=None, description="The fields to return, such as `topic: a|b, urgent: bool`."
    )

    @model_validator(mode="after")
    def _check_outputs(self) -> Self:
        try:
            _ = self.shape
        except GraphError as error:
            raise ValueError(f"outputs: {error}") from None
        return self

    @field_serializer("outputs", when_used="json")
    def _dump_outputs(self, outputs: Any) -> Any:
        return outputs if isinstance(outputs, str) or not self.shape else self.shape.exported

    @cached_property
    def shape(self) -> Outputs | None:
        return None if self.outputs is None else Outputs(self.outputs)

    def doubts(self, plan: Plan) -> Iterator[str]:
        texts = list(self.tagged_texts(plan.workflow))
        if self.has_prompt and not any(ITEM in template(text).names for text in texts):
            yield from self.ignores_its_row(texts)

    @property
    def output_names(self) -> list[str] | None:
        return self.shape.names if self.shape else None

    @property
    def output_schemas(self) -> Mapping[str, Any]:
        return self.shape.fields if self.shape else {}

    def checked(self, value: Any) -> Any:
        if self.shape:
            return self.shape.check(value)
        if not isinstance(value, str):
            raise ValueError(f"it gives text, not {a_kind(value)}.")
        return value
