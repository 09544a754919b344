"""A prompt, sent to a model."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import Annotated, Any, NamedTuple, Self

from pydantic import (
    Field,
    PlainSerializer,
    PositiveInt,
    SerializationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from agentnb.agents.agent import Agent, AgentField, agent_in
from agentnb.agents.conversation import converse
from agentnb.agents.nodes import AnsweringNode
from agentnb.base.errors import FatalError, GraphError, NodeError, suggest
from agentnb.models.backend import Message
from agentnb.models.model import Model, ModelField, named_model
from agentnb.prompting import confidence
from agentnb.prompting.answering import Checks, Form, Reading
from agentnb.prompting.choices import Definitions, definitions_in
from agentnb.prompting.citations import text_of
from agentnb.prompting.examples import Examples, records_in, right_answer
from agentnb.prompting.frame import frame
from agentnb.shortcuts import option as shortcuts
from agentnb.spec import tags
from agentnb.spec.context import Context, Packing
from agentnb.spec.node import ITEM, PREPARED, ExpressionText, Read, TemplateText
from agentnb.spec.plan import Plan
from agentnb.spec.stages import Staging
from agentnb.spec.workflow import Workflow
from agentnb.templates.jinja import Expression, Text, expression, template
from agentnb.values import codec
from agentnb.values.definition import Export
from agentnb.values.files import File
from agentnb.values.outputs import Outputs

_Labels = Annotated[Any, PlainSerializer(codec.encode, when_used="json")]  # A label may be a number, even as a key.


class _Prepared(NamedTuple):
    form: Form | None
    """`None` if each row has choices of its own."""
    examples: Examples | None
    packing: Packing | None


class LLM(AnsweringNode):
    """Gives the reply's text or, with `outputs`, a dict."""

    kind = "llm"
    main = "prompt"
    has_prompt = True
    gives_text = True
    newer = AnsweringNode.newer | {"choices", "nearest", "embeddings", "confidence", "rows_per_call", "cite", "check"}
    newer = newer | {"shortcut", "agreement"}

    prompt: TemplateText = Field(description="The user message, as a template.")
    system: TemplateText | None = Field(default=None, description="The system message, as a template.")
    examples: str | list[dict[str, Any]] | None = Field(
        default=None, description="Records, or the name of a table, with what the prompt reads and the right outputs."
    )
    agent: AgentField | None = Field(default=None, description="The agent whose instructions, model and tools to use.")
    recall: PositiveInt | None = Field(default=None, description="Add this many passages from memory to the prompt.")
    memory: str = Field(default="default", description="The collection to recall from.")
    choices: dict[str, _Labels] = Field(
        default={}, description="By output, its labels: a list, a dict or table with definitions, or an expression."
    )
    nearest: PositiveInt | None = Field(default=None, description="Send each row this many examples, the most like it.")
    embeddings: ModelField = Field(default=None, description="The model that tells which rows are alike.")
    confidence: bool | Annotated[int, Field(ge=2)] = Field(
        default=False, description="Add <output>_confidence, from log-probabilities or from this many samples."
    )
    rows_per_call: PositiveInt = Field(default=1, description="Pack up to this many rows into one request.")
    shortcut: shortcuts.Shortcut = Field(
        default=None, description="`learn`, or a cheaper model, to answer the rows that it is sure of."
    )
    agreement: shortcuts.Agreement = Field(
        default=0.95, description="With a shortcut, the share of rows that must equal what the model would say."
    )
    cite: ExpressionText | None = Field(default=None, description="The text from which each value is to be quoted.")
    check: ExpressionText | list[ExpressionText] | None = Field(
        default=None, description="What a reply must meet: expressions over the outputs and `item`."
    )

    # The definition.

    @field_validator("examples", mode="before")
    @classmethod
    def _table_as_records(cls, examples: Any) -> Any:
        return records_in(examples)

    @field_validator("choices")
    @classmethod
    def _read_choices(cls, choices: dict[str, Any]) -> dict[str, Any]:
        read: dict[str, Any] = {}
        for output, given in choices.items():
            try:
                if isinstance(given, str):
                    expression(given)
                found = {} if isinstance(given, str) else definitions_in(given)
            except (ValueError, GraphError) as error:
                advice = " Labels go in a list: ['a', 'b']." * isinstance(given, str)
                raise ValueError(f"for {output!r}, {error}{advice}") from None
            read[output] = found if any(found.values()) else list(found) or given
        return read

    @field_serializer("examples", when_used="json")
    def _dump_examples(self, examples: Any, info: SerializationInfo) -> Any:
        return Export.of(info).encode(examples, "its examples")

    @classmethod
    def decoded(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {name: codec.decode(fields[name]) for name in ("examples", "choices") if name in fields}

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if mistake := next(self._mistakes(), None):
            raise ValueError(mistake)
        return self

    def _mistakes(self) -> Iterator[str]:
        names = self.shape.names if self.shape else [self.name]
        if self.nearest and self.examples is None:
            yield "nearest picks among examples, and there are none. Give examples="
        if self.rows_per_call > 1 and not self.for_each:
            yield "rows_per_call needs for_each, the rows to pack"
        if self.cite and not self.shape:
            yield "cite needs outputs, the values to give quotations for. For plain text, write outputs='answer'"
        if self.confidence and not self.confidences:
            yield "confidence is for labels and booleans, and there is none. Write, for example, outputs='topic: a|b'"
        if self.shortcut:
            yield from shortcuts.obstacles(self)
        for taken in set(self.confidences.values()) & set(names):
            yield f"confidence adds {taken!r}, which is also an output. Rename that output"
        for source in self._checks:
            for name in set(expression(source).names) - {*names, *[ITEM] * bool(self.for_each)}:
                advice = suggest(name, names) + f" A column of the row is item.{name}." * bool(self.for_each)
                yield f"the check {source!r} reads {name!r}, which is no output.{advice}"

    @cached_property
    def shape(self) -> Outputs | None:
        """Without the choices that only the run can tell."""
        return self._shape_with({name: each for name, each in self.choices.items() if not isinstance(each, str)})

    def _shape_with(self, labels: Mapping[str, Iterable[Any]]) -> Outputs | None:
        if self.outputs is None and not self.choices:
            return None
        declared = list(self.choices) if self.outputs is None else self.outputs
        return Outputs(declared, dict.fromkeys(self.choices) | {name: list(each) for name, each in labels.items()})

    @field_serializer("outputs", when_used="json")
    def _dump_outputs(self, outputs: Any) -> Any:
        return outputs if outputs is None or isinstance(outputs, str) else Outputs(outputs).exported

    @cached_property
    def _checks(self) -> list[str]:
        return [self.check] if isinstance(self.check, str) else self.check or []

    @cached_property
    def _expressions(self) -> dict[str, Expression]:
        return {output: expression(each) for output, each in self.choices.items() if isinstance(each, str)}

    @cached_property
    def _texts(self) -> list[Text]:
        """All that reads a value for the request."""
        cited = [expression(self.cite)] if self.cite else []
        return [template(self.prompt), template(self.system or ""), *self._expressions.values(), *cited]

    def reads(self) -> Iterable[Read]:
        names = [name for text in self._texts for name in text.names]
        return map(Read, [*names, self.examples] if isinstance(self.examples, str) else names)

    def fields_read(self, name: str) -> tuple[str, ...] | None:
        texts = [*self._texts, *map(expression, self._checks if name == ITEM else ())]
        found = [text.fields(name) for text in texts]
        return None if None in found else tuple(field for fields in found for field in fields or ())

    @cached_property
    def label_outputs(self) -> list[str]:
        """Those that hold one label or boolean."""
        shape = self.shape
        names = shape.names if shape else ()
        return [name for name in names if shape and shape.is_label(name, chosen=name in self.choices)]

    @cached_property
    def confidences(self) -> dict[str, str]:
        return {name: confidence.name_of(name) for name in self.label_outputs} if self.confidence else {}

    @property
    def output_names(self) -> list[str] | None:
        return [*self.shape.names, *self.confidences.values()] if self.shape else None

    def checked(self, value: Any) -> Any:
        """A person is sure."""
        value = super().checked(value)
        return value | dict.fromkeys(self.confidences.values(), 1.0) if self.confidences else value

    def definitions(self, values: Mapping[str, Any]) -> dict[str, Definitions]:
        declared = {name: self.shape.labels(name) for name in self.shape.names} if self.shape else {}
        return {name: dict.fromkeys(labels, "") for name, labels in declared.items() if labels} | self._chosen(values)

    def _chosen(self, values: Mapping[str, Any]) -> dict[str, Definitions]:
        chosen = {}
        for output, given in self.choices.items():
            source = self._expressions.get(output)
            try:
                chosen[output] = definitions_in(source.evaluate(values) if source else given)
            except ValueError as error:
                kind = NodeError if source and ITEM in source.names else FatalError
                raise kind(f"The choices of {output!r}, {given!r}, will not do: {error}.") from None
        return chosen

    @property
    def _samples(self) -> int:
        return max(int(self.confidence), 1)

    @property
    def requests_per_row(self) -> float:
        return self._samples / self.rows_per_call

    @property
    def staging(self) -> Staging | None:
        return partial(shortcuts.staging, self) if self.shortcut else None

    @property
    def has_rules_for_each_row(self) -> bool:
        return bool(self.check) or any(ITEM in each.names for each in self._expressions.values())

    def allows(self, outputs: dict[str, Any], values: Mapping[str, Any]) -> bool:
        """Whether a row may have these outputs, by its choices and the checks."""
        try:
            form = values[PREPARED].form or self._form(values)
            assert form.outputs is not None
            form.read(json.dumps(form.outputs.as_reply(outputs)), Checks(self.name, self._checks, values), None)
        except (ValueError, NodeError):
            return False
        return True

    # In a graph.

    def agents_named(self) -> Sequence[Agent | str]:
        return [self.agent] if self.agent else []

    def tagged_texts(self, workflow: Workflow) -> Iterable[str]:
        return [self.prompt, self.system or "", *super().tagged_texts(workflow)]

    @property
    def recalls_from(self) -> str | None:
        return self.memory if self.recall else None

    def named_model(self, workflow: Workflow) -> Model | None:
        agent = agent_in(workflow, self.agent)
        return self.model or (agent.model if agent else None)

    def is_harmless(self, workflow: Workflow) -> bool:
        agent = agent_in(workflow, self.agent)
        return not (agent and agent.has_tools)

    def asks_once(self, workflow: Workflow) -> bool:
        return self.is_harmless(workflow)

    def needs_trust(self, workflow: Workflow) -> Iterator[str]:
        yield from super().needs_trust(workflow)
        if self.recall:
            yield f"reads the memory {self.memory!r}"
        for model in (self.embeddings, self.shortcut):
            yield from model.needs_trust() if isinstance(model, Model) else ()

    def problems(self, workflow: Workflow) -> Iterator[str]:
        yield from super().problems(workflow)
        yield from shortcuts.lacks() if self.shortcut else ()
        if not self.is_harmless(workflow):
            options = {
                "rows_per_call": self.rows_per_call > 1,
                "confidence": self.confidence,
                "shortcut": self.shortcut,
            }
            for name in filter(options.get, options):
                yield f"has {name}, which cannot go with an agent's tools. Leave one of the two out."
        for number, example in enumerate(self.examples if isinstance(self.examples, list) else ()):
            try:
                right_answer(example, self.name, self._open_form)
            except (ValueError, NodeError) as error:
                yield f"has a wrong example (number {number}): {error}."

    def doubts(self, plan: Plan) -> Iterator[str]:
        yield from super().doubts(plan)
        if self.rows_per_call > 1 and any(ITEM in text.names for text in self._texts[1 : 2 + len(self._expressions)]):
            yield (
                f"Node {self.name!r} has a system message or choices that read `item`, and only rows that agree in "
                "those share a request. Move what differs into the prompt."
            )
        if "agreement" in self.model_fields_set and "shortcut" not in self.model_fields_set:
            yield f"Node {self.name!r} has an agreement and no shortcut, so its model answers every row."
        model = self.named_model(plan.workflow) or plan.model
        if self._samples > 1 and model and model.temperature == 0:
            yield (
                f"Node {self.name!r} takes {self.confidence} samples at temperature 0, where they nearly always agree. "
                "Raise the temperature, or use confidence=True."
            )

    # The request.

    def prepare(self, values: dict[str, Any]) -> dict[str, Any]:
        is_for_each_row = any(ITEM in each.names for each in self._expressions.values())
        form = None if is_for_each_row else self._form(values)
        packing = Packing(self.rows_per_call, *frame(self.prompt, values)) if self.rows_per_call > 1 else None
        found = self._examples(values, form or self._open_form) if self.examples else None
        return values | {PREPARED: _Prepared(form, found, packing)}

    @cached_property
    def _open_form(self) -> Form:
        """Before the run has told its choices."""
        return Form(self.shape, {}, bool(self.cite))

    def _form(self, values: Mapping[str, Any]) -> Form:
        return self._forms(json.dumps([[name, [*each.items()]] for name, each in self._chosen(values).items()]))

    @cached_property
    def _forms(self) -> Callable[[str], Form]:
        """Rows with the same choices share one form, and so can share a request."""

        @lru_cache(maxsize=256)
        def form(written: str) -> Form:
            chosen = {name: dict(pairs) for name, pairs in json.loads(written)}
            try:
                return Form(self._shape_with(chosen) if self._expressions else self.shape, chosen, bool(self.cite))
            except GraphError as error:
                raise NodeError(str(error)) from None

        return form

    def _examples(self, values: dict[str, Any], form: Form) -> Examples | None:
        records = records_in(values[self.examples] if isinstance(self.examples, str) else self.examples)
        if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
            raise FatalError(f"The examples, {self.examples!r}, must be a table or a list of dicts.")
        return Examples(records, self.name, self.prompt, form, values) if records else None

    def _messages(
        self, form: Form, shown: list[Message], agent: Agent | None, render: Callable[[str], str]
    ) -> list[Message]:
        system = [*(render(each) for each in (agent and agent.instructions, self.system) if each), *form.instructions]
        return [
            *([{"role": "system", "content": "\n\n".join(system)}] if system else []),
            *shown,
            {"role": "user", "content": render(self.prompt)},
        ]

    def preview(self, workflow: Workflow, values: dict[str, Any]) -> list[Message]:
        """The row's first request, without what `recall` and `nearest` add."""
        prepared, render = self.prepare(values)[PREPARED], partial(tags.prompt, values=values)
        shown = prepared.examples.turns if prepared.examples and not self.nearest else []
        return self._messages(prepared.form or self._form(values), shown, agent_in(workflow, self.agent), render)

    # One row.

    async def run(self, context: Context) -> Any:
        values, agent = context.values, agent_in(context.workflow, self.agent)
        form, examples, packing = values[PREPARED]
        form, shown = form or self._form(values), examples.turns if examples else []
        if examples and self.nearest:
            shown = await examples.nearest(context, self.nearest, self.embeddings or named_model("local"))
        messages = self._messages(form, shown, agent, context.prompt)
        if self.recall:
            from agentnb.memory.recall import with_recalled

            messages[-1]["content"] = await with_recalled(context, messages[-1]["content"], self.recall, self.memory)
        reading = await self._answer(context, messages, form, agent, packing)
        if reading.evidence is not None:
            context.note(evidence=reading.evidence)
        return reading.value

    async def _answer(
        self, context: Context, messages: list[Message], form: Form, agent: Agent | None, packing: Packing | None
    ) -> Reading:
        values, model = context.values, self.named_model(context.workflow)
        checks = Checks(self.name, self._checks, values)
        read = partial(form.read, checks=checks, source=self._source(values))
        if agent and agent.has_tools:
            tools = await agent.operations(context)
            send = partial(converse, context, messages, tools, max_steps=agent.max_steps, repeat=self.repeat)
        else:
            send = partial(context.chat, messages, packing=packing)
        ask = partial(send, model=model, outputs=form.asked, parse=read)
        if self._samples > 1:
            return await confidence.by_samples(ask, context.model_for(model), self._samples, self.confidences, checks)
        if self.confidence and form.outputs:
            return await confidence.by_logprobs(ask, context.model_for(model), form.outputs, self.confidences)
        reading: Reading = (await ask()).value
        return reading

    def _source(self, values: Mapping[str, Any]) -> tuple[str, int | None] | None:
        """The cited text, and the page on which it starts."""
        if not self.cite:
            return None
        item, text = values.get(ITEM), expression(self.cite).evaluate(values)
        if isinstance(text, File):
            raise FatalError(f"cite needs a text to find quotations in, and {self.cite!r} is a file. Cite item.text.")
        page = item.get("page") if isinstance(item, dict) else None
        if page is None and isinstance(item, dict) and isinstance(item.get("file"), File):
            page = 1  # A whole file of one page has no form feed to tell that.
        return text_of(text), int(page) if isinstance(page, int | float) else None
