"""`save_to`: a node's value to a file, or to memory."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import Any

from agentnb.engine.context import Context
from agentnb.spec.errors import NodeError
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
    path = context.workflow.path(written)
    # Data may choose a file's name, but not lead out of the folder that the author wrote.
    fixed = node.save_to.partition("{")[0]
    folder = context.workflow.path(Path(fixed + "x").parent)
    if (
        (fixed
        and fixed != node.save_to
        and not path.resolve().is_relative_to(folder.resolve()))
        or (not fixed and context.row is not None and ".." in Path(written).parts)
    ):
        raise NodeError(f"save_to gave {written!r}, which leads out of {folder}. Clean the value that it prints.")
    await context.blocking(write_value, value, path)
    context.note(saved=str(path))
