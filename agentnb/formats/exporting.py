"""A workflow as a file that runs elsewhere, and as the definition that a stored run keeps."""

from __future__ import annotations

import glob
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from agentnb.base import limits
from agentnb.base.errors import GraphError
from agentnb.base.secrets import is_credential, is_secret_name, protect_environment, redact, without_credentials
from agentnb.formats import native
from agentnb.models.model import Model
from agentnb.spec.node import Node
from agentnb.spec.plan import Plan
from agentnb.spec.variables import Variable
from agentnb.spec.workflow import Resource, Workflow
from agentnb.tables.reading import split_options
from agentnb.values import codec
from agentnb.values.definition import Export
from agentnb.values.types import is_table

Load = Callable[[Path, bool], Workflow]
_FIRST = 10


def noting(plan: Plan, model: Model | None) -> Workflow:
    """The workflow, with a note of the `model` that its nodes get if they name none. The demo needs no note."""
    name = model.name if model and model.name != "local" else plan.workflow.built_with
    return replace(plan.workflow, built_with=name if name and any(plan.left_to_the_environment()) else None)


def to_json(plan: Plan, outside: Mapping[str, Any], folder: Path | None = None, model: Model | None = None) -> str:
    """The text of a file in `folder`. Small `outside` values that serve as inputs become variables."""
    protect_environment()
    workflow = noting(plan, model)
    if endless := [each for each in _problems(plan) if "include itself" in each or "past the limit" in each]:
        raise GraphError(*endless)
    carried = {name: Variable({"default": value}) for name, value in outside.items() if _is_small(name, value)}
    workflow = replace(workflow, variables={**workflow.variables, **carried})
    export = Export(place=_place, folder=folder or workflow.path(""))
    data = native.dump(workflow, export)
    if export.missing:
        raise GraphError(*(f"{each}." for each in export.missing))
    if '{"$": "file"' in json.dumps(data):  # The first format has no such value.
        data["format"] = native.NEWER_FORMAT
    header = {key: data.pop(key) for key in ("format", "name", "goal")}
    variables = workflow.variables
    if needed := [n for n, each in plan.inputs.items() if each.required_by and variables.get(n, Variable()).required]:
        header["inputs"] = needed
    text = json.dumps(header | data, indent=2, ensure_ascii=False) + "\n"
    if redact(text) != text:
        holders = [repr(node["name"]) for node in data["nodes"] if redact(found := json.dumps(node)) != found]
        raise GraphError(
            f"The export would hold a secret, in {', '.join(holders) or 'its variables or settings'}. "
            "Keep it in an environment variable, and name that instead."
        )
    return text


def is_export(text: str) -> bool:
    return json.loads(text)["format"] in native.FORMATS


def check_target(file: Path, is_ours: Callable[[str], object]) -> None:
    from agentnb.tables.writing import check_replaceable

    what = "as an export left it, and may hold somebody's work"
    check_replaceable(file, is_ours, what, "replace it with overwrite=True (--overwrite)")


def _problems(plan: Plan) -> Iterator[str]:
    yield from plan.problems
    for inner in plan.inner.values():
        yield from _problems(inner)


def _place(workflow: Workflow, start: Path) -> str | None:
    """Paths stay as they were written. They need a `folder` only if their files would not be found from `start`."""
    home = workflow.path("")
    parts: list[Node | Resource] = [*workflow.nodes.values(), *workflow.resources]
    files = (file for part in parts for file in part.files())
    if home != start and any(_is_found(file, home) and not _is_found(file, start) for file in files):
        return Path(os.path.relpath(home.resolve(), start.resolve())).as_posix()
    return None


def _is_found(written: str, folder: Path) -> bool:
    pattern = re.sub(r"\{\{.*?\}\}", "*", str(split_options(written)[0]))
    return (folder / pattern).exists() or any(glob.iglob(pattern, root_dir=folder))


def _is_small(name: str, value: Any) -> bool:
    if is_secret_name(name) or getattr(value, "size", 0) > limits.CARRIED_CHARACTERS:
        return False
    if (is_table(value) or isinstance(value, list)) and len(value) > _FIRST and not _is_small(name, value[:_FIRST]):
        return False  # Without reading all the files that it may hold.
    try:
        text = json.dumps(codec.encode(value))
    except codec.Unstorable:
        return False
    return len(text) <= limits.CARRIED_CHARACTERS // 5 and redact(text) == text


def to_definition(workflow: Workflow) -> dict[str, Any]:
    """As much of `workflow` as can be written, for the store. Nothing here may keep a run from starting."""
    export = Export(
        place=lambda each, start: None if each.path("") == start else str(each.path("")), folder=workflow.path("")
    )
    variables = {
        name: Variable() if is_credential(name, None if each.required else each.default) else each
        for name, each in workflow.variables.items()
    }
    data = without_credentials(native.dump(replace(workflow, variables=variables), export))
    return {"workflow": data, "folder": str(workflow.path("")), "missing": export.missing}


def from_definition(definition: dict[str, Any], trust: bool, load: Load) -> Workflow:
    return native.parse(definition["workflow"], native.Origin(Path(definition["folder"]), trust, load))
