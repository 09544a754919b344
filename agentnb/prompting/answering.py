"""What is asked of a reply, and what is made of one: its outputs, `check` and `cite`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from agentnb.base.errors import NodeError, brief
from agentnb.models.structured import answer_in, without_thinking
from agentnb.prompting import choices, citations
from agentnb.prompting.choices import Definitions
from agentnb.prompting.citations import Citations
from agentnb.spec.context import Unproven
from agentnb.templates.jinja import expression
from agentnb.values.outputs import Outputs


class Reading(NamedTuple):
    value: Any
    evidence: list[Any] | None = None


class Form:
    """The shape of an answer, once the choices are known. `outputs` is `None` for plain text."""

    def __init__(self, outputs: Outputs | None, defined: Mapping[str, Definitions], cites: bool) -> None:
        self.outputs = outputs
        self._citations = Citations(outputs) if outputs and cites else None
        self.asked = self._citations.asked if self._citations else outputs
        self.instructions = [self.asked.instruction, *choices.told(defined)] if self.asked else []
        self.instructions += [citations.INSTRUCTION] * cites

    def read(self, text: str, checks: Checks, source: tuple[str, int | None] | None) -> Reading:
        """`source` is the cited text and its first page. Raises `ValueError` with a reason for the model."""
        if not self.outputs:
            checks.require({checks.node: (answer := without_thinking(text))})
            return Reading(answer)
        reply = answer_in(text, self.outputs)
        checks.require(value := self.outputs.check(reply))
        if not self._citations or not source:
            return Reading(value)
        reading = Reading(value, self._citations.evidence(value, reply, *source))
        has_text = source[0].strip()  # A scan has none, and asking again would only cost.
        if has_text and (objection := citations.objection(reading.evidence or [])):
            raise Unproven(objection, reading)
        return reading

    def example(self, value: dict[str, Any], record: Mapping[str, Any]) -> str:
        """A right answer as the model should write it, with any quotations that `record` has."""
        assert self.outputs is not None
        quotes = self._citations.keys.values() if self._citations else ()
        reply = self.outputs.as_reply(value) | {key: record[key] for key in quotes if record.get(key)}
        return json.dumps(reply, ensure_ascii=False)


class Checks(NamedTuple):
    """`check`, for one row."""

    node: str
    expressions: Sequence[str]
    values: Mapping[str, Any]

    def require(self, outputs: Mapping[str, Any]) -> None:
        reasons = [reason for source in self.expressions if (reason := self._failure(source, outputs))]
        if reasons:
            raise ValueError("; ".join(reasons))

    def are_met(self, outputs: Mapping[str, Any]) -> bool:
        return not any(self._failure(source, outputs) for source in self.expressions)

    def _failure(self, source: str, outputs: Mapping[str, Any]) -> str:
        check = expression(source)
        read = {name: outputs[name] for name in check.names if name in outputs}
        try:
            if check.holds({**self.values, **outputs}):
                return ""
        except NodeError as error:
            if None not in read.values():  # Then the fault is the check's, and asking again would only cost.
                raise NodeError(f"The check {source!r} cannot be worked out: {error}") from None
        given = ", ".join(
            f"{name} is {brief(json.dumps(part, ensure_ascii=False), 200)}" for name, part in read.items()
        )
        return f"it fails the check `{source}`" + f", since {given}" * bool(given)
