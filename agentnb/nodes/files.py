"""The files that match a pattern, as a table with their text."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, field_validator

from agentnb.base.errors import FatalError, NodeError
from agentnb.base.files import pattern_in
from agentnb.documents import finding, processes
from agentnb.engine.reading import Reading
from agentnb.spec.context import Context
from agentnb.spec.node import ITEM, Read, TemplateText
from agentnb.spec.source import Source
from agentnb.spec.workflow import Workflow
from agentnb.templates.jinja import template
from agentnb.values.files import Content, File, content_in, fixed
from agentnb.values.types import table_of

if TYPE_CHECKING:
    import pandas as pd


class Files(Source):
    """Gives a row for each file or page: `path`, `name`, `page`, `text` and `file`."""

    kind = "files"
    main = "pattern"
    portable = True

    pattern: TemplateText = Field(min_length=1, description="Which files, such as inbox/*.pdf. ** goes into folders.")
    by: Literal["file", "page"] = Field(default="file", description="A row for each file, or for each page.")

    @field_validator("pattern", mode="before")
    @classmethod
    def _path_as_text(cls, pattern: Any) -> Any:
        return os.fspath(pattern) if isinstance(pattern, os.PathLike) else pattern

    @property
    def rows_name(self) -> str:
        return self.pattern

    @property
    def rows_key(self) -> tuple[str, ...]:
        return ("path", "page") if self.by == "page" else ("path",)

    @property
    def output_names(self) -> list[str]:
        return ["text", "file"]

    @property
    def output_schemas(self) -> dict[str, Any]:
        return {"page": {"type": "integer"}, "text": {"type": "string"}}

    def reads(self) -> Iterable[Read]:
        return map(Read, template(self.pattern).names)

    def files(self) -> Iterable[str]:
        return [self.pattern]

    def is_newer(self, fields: dict[str, Any]) -> bool:
        return True

    def needs_trust(self, workflow: Workflow) -> Iterator[str]:
        if _leaves(workflow, self.pattern):
            yield f"reads {self.pattern!r}, outside the file's own folder"

    def sketch(self, workflow: Workflow, values: dict[str, Any]) -> pd.DataFrame:
        return table_of([], ["path", "name", "page", *self.output_names])

    def checked(self, value: Any) -> Any:
        if not isinstance(value, dict) or not isinstance(value.get("text"), str):
            raise ValueError("it gives a dict with the file's `text`.")
        return value

    async def rows(self, context: Context) -> pd.DataFrame:
        paths = await context.blocking(self._paths, context)
        pages: list[Iterable[int | None]] = [[None]] * len(paths)
        if self.by == "page":
            count = partial(self._page_numbers, context, asyncio.Semaphore(processes.CORES))
            pages = await asyncio.gather(*map(count, paths))
        rows = [(path, page) for path, numbers in zip(paths, pages, strict=True) for page in numbers]
        return table_of([{"path": path, "name": PurePath(path).name, "page": page} for path, page in rows])

    def _paths(self, context: Context) -> list[str]:
        workflow, pattern = context.workflow, context.render(self.pattern).strip()
        if not context.trusted and _leaves(workflow, pattern):
            raise NodeError(f"The pattern {pattern!r} {_OUTSIDE}")
        if context.trusted:  # A stamp follows links.
            context.depends_on(pattern_in(workflow.path(""), os.path.expanduser(pattern)))
        paths = finding.matching(
            workflow.path(""), pattern, lambda folder: context.trusted or workflow.contains(folder)
        )
        for folder in () if context.trusted else {workflow.path(path).parent for path in paths}:
            context.depends_on(folder)
        return paths

    async def _page_numbers(self, context: Context, turn: asyncio.Semaphore, path: str) -> Iterable[int | None]:
        async with turn:
            try:
                file = await context.blocking(_file, context, path, None)
                return range(1, (await Reading.here(context).outline(file)).pages + 1)
            except FatalError:
                raise
            except NodeError:
                return [1]  # This row fails with the reason.

    async def run(self, context: Context) -> dict[str, Any]:
        item = context.values[ITEM]
        file = await context.blocking(_file, context, item["path"], item["page"])
        text = await (reading := Reading.anywhere(context)).text(file)
        context.origin = "cached" if reading.is_reused else ""
        return {"text": text, "file": file}


_OUTSIDE = "leads outside the folder of a workflow that is not trusted. If you trust it, load it with trust=True."


def _leaves(workflow: Workflow, pattern: str) -> bool:
    return ".." in PurePath(pattern).parts or not workflow.contains(pattern)


def _file(context: Context, path: str, page: int | None) -> File:
    location = context.workflow.path(path)
    if not context.trusted and not context.workflow.contains(path):
        raise NodeError(f"{path} {_OUTSIDE}")
    if context.row is not None:
        context.depends_on(location)
    take = partial(Content.at, location)
    file = fixed(path, page, context.shared((Files, location, *context.address.passes), take) if page else take())
    if problem := content_in(file).problem:
        raise NodeError(f"{path} cannot be read: {problem}.")
    return file
