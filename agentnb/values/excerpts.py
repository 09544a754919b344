"""Files as values that can be measured and cut."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from agentnb.values.files import File, content_in


class Excerpt(File):
    """A file that prints as `parts`: some of its text, or some of its pages."""

    __slots__ = ("parts",)

    def __init__(self, file: File, parts: str | list[File]) -> None:
        self._path, self._page, self._taken, self.parts = file.path, file.page, content_in(file), parts

    def __str__(self) -> str:
        return self.parts if isinstance(self.parts, str) else "".join(map(str, self.parts))

    __repr__ = __str__


def files_in(value: Any) -> Iterator[File]:
    if isinstance(value, File):
        yield value
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from files_in(part)


def with_excerpts(value: Any, excerpts: Mapping[File, Excerpt]) -> Any:
    if isinstance(value, File):
        return excerpts.get(value, value)
    if not excerpts or not any(files_in(value)):
        return value
    if isinstance(value, dict):
        return type(value)({name: with_excerpts(part, excerpts) for name, part in value.items()})
    return [with_excerpts(part, excerpts) for part in value]
