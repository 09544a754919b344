"""A question that a person answers before the run goes on."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from pydantic import Field

from agentnb.engine.approvals import read_answer
from agentnb.engine.context import Context
from agentnb.spec.node import Node, Read, TemplateText
from agentnb.spec.templates import template
from agentnb.spec.workflow import Workflow


class Approval(Node):
    """Gives `approved` and, if the person edited it, `text`. A rejection skips what follows."""

    kind = "approval"
    main = "question"
    gate = True

    question: TemplateText = Field(description="What the person is asked.")

    def reads(self) -> Iterable[Read]:
        return map(Read, template(self.question).names)

    def fields_read(self, name: str) -> tuple[str, ...] | None:
        return template(self.question).fields(name)

    def tagged_texts(self, workflow: Workflow) -> Iterable[str]:
        return [self.question]

    def needs_trust(self, workflow: Workflow) -> Iterable[str]:
        return ()

    @property
    def output_names(self) -> list[str]:
        return ["approved"]

    def lets_through(self, value: Any) -> bool:
        return bool(value["approved"])

    def checked(self, value: Any) -> dict[str, Any]:
        return read_answer(value)

    async def run(self, context: Context) -> dict[str, Any]:
        return context.approval(context.render(self.question))
