"""`agentnb.ask`: a model call from inside Python code."""

from __future__ import annotations

from collections.abc import Coroutine
from functools import lru_cache
from typing import Any

from agentnb.engine import threads
from agentnb.engine.context import Context, current
from agentnb.graph import Graph
from agentnb.models.model import Model
from agentnb.spec.errors import NodeError, RunFailed
from agentnb.spec.outputs import Outputs

_outputs_from_text = lru_cache(maxsize=256)(Outputs)


def ask(prompt: str, *, system: str | None = None, model: Model | str | None = None, outputs: Any = None) -> Any:
    """Send `prompt`, as it is, and return the text or, with `outputs`, a dict.

    Inside a node the call is recorded, budgeted and reused like any other; an `async` node awaits it.
    Elsewhere it is a run of its own, of the graph `ask`.
    """
    shape = None if outputs is None else _outputs_from_text(outputs) if isinstance(outputs, str) else Outputs(outputs)
    instructions = "\n\n".join(filter(None, [system, shape and shape.instruction]))
    messages = [{"role": "system", "content": instructions}] * bool(instructions) + [
        {"role": "user", "content": prompt}
    ]

    async def chat(context: Context) -> Any:
        return (await context.chat(messages, model=model, outputs=shape)).value

    if context := current.get():
        return in_node(chat(context))

    async def reply() -> Any:
        inside = current.get()
        assert inside is not None
        return await chat(inside)

    try:
        return Graph("ask").add(reply).run()["reply"]
    except RunFailed as error:
        raise NodeError(error.run.reason.removeprefix("Node 'reply' failed: ")) from None


def in_node(work: Coroutine[Any, Any, Any]) -> Any:
    """`work` itself in an async node, to be awaited. In a blocking node, its result."""
    return work if threads.on_engine() else threads.submit(work).result()
