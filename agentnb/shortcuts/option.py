"""`shortcut` and `agreement` as options of a node. This imports nothing heavy."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from importlib import import_module
from typing import Annotated, Any, Literal, Protocol

from pydantic import BeforeValidator

from agentnb.base.errors import FatalError, listing, require
from agentnb.models.model import Model, as_model
from agentnb.spec.context import Context
from agentnb.spec.stages import Stages
from agentnb.spec.workflow import Workflow

LEARN = "learn"


def _read_shortcut(given: Any) -> Any:
    if given is None or given == LEARN or isinstance(given, Model | dict):
        return given
    if not isinstance(given, str) or get_close_matches(given.lower(), [LEARN], cutoff=0.72):
        raise ValueError(f"expected {LEARN!r}, or a cheaper model, not {given!r}")
    return as_model(given)


def _read_agreement(given: Any) -> Any:
    try:
        if not isinstance(given, bool) and 0 < float(given) <= 1:
            return given
    except (TypeError, ValueError):
        pass
    raise ValueError(f"expected a share above 0 and up to 1, such as 0.95, not {given!r}")


Shortcut = Annotated[
    Literal["learn"] | Model | None, BeforeValidator(_read_shortcut, json_schema_input_type=Model | str | None)
]
Agreement = Annotated[float, BeforeValidator(_read_agreement)]


class Labeller(Protocol):
    """What a shortcut needs of its node."""

    name: str
    prompt: str
    for_each: str | None
    cite: str | None
    shortcut: Shortcut
    agreement: float
    embeddings: Model | None
    confidence: bool | int

    @property
    def label_outputs(self) -> list[str]: ...

    @property
    def confidences(self) -> dict[str, str]: ...

    @property
    def output_names(self) -> list[str] | None: ...

    @property
    def has_rules_for_each_row(self) -> bool:
        """Whether an answer that suits one row may be refused for another."""

    def allows(self, outputs: dict[str, Any], values: Mapping[str, Any]) -> bool: ...

    def tagged_texts(self, workflow: Workflow) -> Any: ...

    def fields_read(self, name: str) -> tuple[str, ...] | None: ...

    def named_model(self, workflow: Workflow) -> Model | None: ...

    def replace(self, **changes: Any) -> Labeller: ...

    async def run(self, context: Context) -> Any: ...


def obstacles(node: Labeller) -> Iterator[str]:
    """Why the node cannot have a shortcut."""
    if not node.for_each:
        yield "a shortcut needs for_each, the rows to take"
    if not (names := node.output_names):
        yield "a shortcut is for labels and booleans, not free text. Write, for example, outputs='topic: a|b'"
    elif others := [name for name in names if name not in (*node.label_outputs, *node.confidences.values())]:
        yield f"a shortcut is for labels and booleans, unlike {listing(others)}. Ask for that in a node of its own"
    if node.cite:
        yield "a shortcut has no quotations to give, so it cannot go with cite. Leave one of the two out"


def lacks() -> Iterator[str]:
    try:
        require("sklearn", "shortcut")
    except FatalError as error:
        yield f"has a shortcut. {error}"


async def staging(node: Labeller, stages: Stages) -> None:
    # On a thread, since importing scikit-learn would hold up every call.
    taking = await stages.context.blocking(import_module, "agentnb.shortcuts.taking")
    await taking.take(node, stages)
