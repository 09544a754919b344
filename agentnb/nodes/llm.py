"""A prompt, sent to a model."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import Field, SerializationInfo, WithJsonSchema, field_serializer, field_validator, model_validator

from agentnb.engine.context import Context
from agentnb.models.backend import Message
from agentnb.models.model import Model, ModelField
from agentnb.spec import codec
from agentnb.spec.definition import Export
from agentnb.spec.errors import FatalError, GraphError, NodeError
from agentnb.spec.node import ITEM, Node, Read, TemplateText
from agentnb.spec.outputs import Outputs
from agentnb.spec.templates import template
from agentnb.spec.values import Row, is_table, rows_of
from agentnb.spec.workflow import Workflow

_EXAMPLE_TURNS = "examples turns"


class LLM(Node):
    """Gives the reply's text or, with `outputs`, a dict."""

    kind = "llm"
    main = "prompt"

    prompt: TemplateText = Field(description="The user message, as a template.")
    system: TemplateText | None = Field(None, description="The system message, as a template.")
    model: ModelField = Field(None, description="A model's name, or a Model.")
    outputs: Annotated[Any, WithJsonSchema({"type": ["string", "object", "array"]})] = Field(
        None, description="The fields to return, such as `topic: a|b, urgent: bool`."
    )
    examples: str | list[dict[str, Any]] | None = Field(
        None, description="Records, or the name of a table, with what the prompt reads and the right outputs."
    )

    @field_validator("examples", mode="before")
    @classmethod
    def _table_as_records(cls, examples: Any) -> Any:
        return [dict(row) for row in rows_of(examples)] if is_table(examples) else examples

    @model_validator(mode="after")
    def _check_outputs(self) -> Self:
        try:
            _ = self.shape
        except GraphError as error:
            raise ValueError(f"outputs: {error}") from None
        return self

    @field_serializer("outputs", when_used="json")
    def _dump_outputs(self, outputs: Any) -> Any:
        return outputs if isinstance(outputs, str) or not self.shape else self.shape.schema

    @field_serializer("examples", when_used="json")
    def _dump_examples(self, examples: Any, info: SerializationInfo) -> Any:
        return Export.of(info).encode(examples, "its examples")

    @classmethod
    def decoded(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {"examples": codec.decode(fields["examples"])} if "examples" in fields else fields

    @cached_property
    def _own_signature(self) -> str:
        # The engine adds the model that is in fact used, without its limits.
        return codec.digest_text(self.model_dump_json(exclude_defaults=True, exclude={"name", "model", *self.tuning}))

    @cached_property
    def shape(self) -> Outputs | None:
        return None if self.outputs is None else Outputs(self.outputs)

    @property
    def output_names(self) -> list[str] | None:
        return self.shape.names if self.shape else None

    def reads(self) -> Iterable[Read]:
        names = [*template(self.prompt).names, *template(self.system or "").names]
        return map(Read, [*names, self.examples] if isinstance(self.examples, str) else names)

    def fields_read(self, name: str) -> tuple[str, ...] | None:
        one, two = template(self.prompt).fields(name), template(self.system or "").fields(name)
        return None if one is None or two is None else one + two

    def named_model(self, workflow: Workflow) -> Model | None:
        return self.model

    def needs_trust(self, workflow: Workflow) -> Iterable[str]:
        return self.model.needs_trust() if self.model else ()

    def checked(self, value: Any) -> Any:
        if self.shape:
            return self.shape.check(value)
        if not isinstance(value, str):
            raise ValueError(f"it gives text, not a {type(value).__name__}.")
        return value

    def problems(self, workflow: Workflow) -> Iterator[str]:
        for number, example in enumerate(self.examples if isinstance(self.examples, list) else ()):
            try:
                self._right_answer(example)
            except ValueError as error:
                yield f"has a wrong example (number {number}): {error}."

    def prepare(self, values: dict[str, Any]) -> dict[str, Any]:
        return values | {_EXAMPLE_TURNS: self._example_turns(values)} if self.examples else values

    def messages(self, values: Mapping[str, Any]) -> list[Message]:
        """What is sent for `values`, which `prepare` gave."""
        system = [template(self.system).render(values)] if self.system else []
        if self.shape:
            system.append(self.shape.instruction)
        return [
            *([{"role": "system", "content": "\n\n".join(system)}] if system else []),
            *values.get(_EXAMPLE_TURNS, ()),
            {"role": "user", "content": template(self.prompt).render(values)},
        ]

    def _example_turns(self, values: dict[str, Any]) -> list[Message]:
        examples = values[self.examples] if isinstance(self.examples, str) else self.examples
        records = rows_of(examples) if is_table(examples) else examples
        if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
            raise FatalError(f"The examples, {self.examples!r}, must be a table or a list of dicts.")
        turns = []
        for number, record in enumerate(records):
            try:
                question = template(self.prompt).render(values | {ITEM: Row(record)} | record)
                answer = self._right_answer(record)
            except (ValueError, NodeError) as error:
                raise FatalError(f"Example {number} is wrong: {error}") from None
            turns += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        return turns

    def _right_answer(self, example: Mapping[str, Any]) -> str:
        if self.shape:
            return json.dumps(self.shape.check(dict(example)), ensure_ascii=False)
        for key in (self.name, "output", "answer", "reply"):
            if key in example:
                return str(example[key])
        raise ValueError(f"it needs the right reply, under {self.name!r} or 'output'")

    async def run(self, context: Context) -> Any:
        answer = await context.chat(self.messages(context.values), model=self.model, outputs=self.shape)
        return answer.value
