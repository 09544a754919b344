"""`save_to`: a node's value to a file, or to memory."""

from __future__ import annotations

import os
import re
from importlib import import_module
from pathlib import Path
from typing import Any

from agentnb.engine.context import Context
from agentnb.spec.errors import NodeError
from agentnb.spec.node import ITEM
from agentnb.spec.templates import template


async def save(context: Context, value: Any) -> None:
    node, stand_in = context.node, context.drive.options.stand_in
    assert node.save_to is not None
    if stand_in and stand_in.reuses:  # An estimate leaves no trace.
        return
    if node.saves_to_memory:
        await import_module("agentnb.memory.saving").remember(context, value)
        return
    from agentnb.tables.writing import write_value

    written = template(node.save_to).render({node.name: value} | context.values)
    path, folder = context.workflow.path(written), _folder(context, node.save_to)
    if folder and not Path(os.path.abspath(path)).is_relative_to(os.path.abspath(folder)):
        raise NodeError(f"save_to gave {written!r}, which leads out of {folder}. Clean the value that it prints.")
    if context.drive.options.sample and not context.address.rows and path.exists():
        context.warn(f"Node {node.name!r} left {written} as it was, since a sample would replace it with a part.")
        return
    await context.blocking(write_value, value, path)
    context.note(saved=str(path))


def _folder(context: Context, save_to: str) -> Path | None:
    """Where the path stays, if data has a say in it: the folder that the author's text and the run's inputs give."""
    given = context.drive.record.inputs.keys() - context.drive.plan.writers.keys() - {ITEM}
    for found in re.finditer(r"\{\{.*?\}\}|\{%", save_to):
        if found[0] == "{%" or not set(template(found[0]).names) <= given:
            return context.workflow.path(context.render(save_to[: found.start()] + "x")).parent
    return None
