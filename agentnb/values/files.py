"""A file as a value, known by its content."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path, PurePath
from typing import Any

from agentnb.base import limits
from agentnb.base.errors import GraphError, NodeError, a_kind

printing: ContextVar[Callable[[File], str] | None] = ContextVar("printing", default=None)
"""What a file prints as while a prompt renders, however deep in a row or a filter it is."""


class File:
    """A file, or one page of it, which can stand in any table.

    Printed in a prompt, an image or a PDF is attached there, and any other document gives its text. Anywhere else it
    prints as its path. A run takes the content that the file has when the run gets it, and keeps that.
    """

    __slots__ = ("__weakref__", "_location", "_page", "_path", "_taken")

    def __init__(self, path: str | os.PathLike[str], page: int | None = None) -> None:
        if not isinstance(path, str | os.PathLike):
            raise GraphError(f"A File is made from a path, not from {a_kind(path)}.")
        if page is not None and (type(page) is not int or page < 1):
            raise GraphError(f"A page is a whole number from 1, not {page!r}.")
        self._path, self._page = PurePath(path).as_posix(), page
        self._location = Path(path).expanduser().absolute()
        self._taken: Content | None = None
        if not self._location.is_file():
            raise GraphError(f"There is no file {self._location}. Check the path.")

    @property
    def path(self) -> str:
        """As it was written."""
        return self._path

    @property
    def name(self) -> str:
        """The last part of the path."""
        return self._path.rpartition("/")[2]

    @property
    def page(self) -> int | None:
        """From 1, or `None` for the whole file."""
        return self._page

    def read_bytes(self) -> bytes:
        """The whole file, also if this is one page of it."""
        return content_in(self).read(self._path)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, File) and facts_of(self) == facts_of(other))

    def __hash__(self) -> int:
        return hash((self._path, self._page))

    def __lt__(self, other: File) -> bool:
        return (self._path, self._page or 0) < (other._path, other._page or 0)

    def __str__(self) -> str:
        return spell(self) if (spell := printing.get()) else self._path

    def __repr__(self) -> str:
        page = f", page={self._page}" if self._page else ""
        return spell(self) if (spell := printing.get()) else f"File({self._path!r}{page})"

    def __deepcopy__(self, memo: Any) -> File:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """With its bytes, since another machine has other files."""
        content = content_in(self)
        return fixed, (self._path, self._page, content if content.problem else Content.of(content.read(self._path)))


class Content:
    """The bytes that a file had at one time, and where they may be found."""

    def __init__(self, digest: str, places: list[Path], data: bytes | None = None, problem: str = "") -> None:
        self.digest, self.places, self.problem, self._data = digest, places, problem, data

    @classmethod
    def of(cls, data: bytes) -> Content:
        return cls(hashlib.sha256(data).hexdigest(), [], data)

    @classmethod
    def at(cls, location: Path) -> Content:
        """A file that cannot be read has a `problem`, which fails only the row that needs it."""
        try:
            status = location.stat()
            if not stat.S_ISREG(status.st_mode):
                return cls("", [], problem="it is not an ordinary file")
            if status.st_size > limits.FILE_BYTES:
                size = f"its size, {status.st_size:,} bytes, is past the limit of {limits.FILE_BYTES:,}. Split it"
                return cls("", [], problem=size)
            with location.open("rb") as file:
                return cls(hashlib.file_digest(file, "sha256").hexdigest(), [location])
        except OSError as error:
            return cls("", [], problem=str(error.strerror).lower())

    def read(self, path: str) -> bytes:
        if self._data is not None:
            return self._data
        for place in self.places:
            with contextlib.suppress(OSError), place.open("rb") as file:
                if hashlib.sha256(data := file.read(limits.FILE_BYTES)).hexdigest() == self.digest:
                    return data
        problem = self.problem or "it has changed or gone, and the store has no copy. Start a new run"
        raise NodeError(f"{path} cannot be read: {problem}.")


def fixed(path: str, page: int | None, content: Content) -> File:
    """A file that keeps this content. Its path is only a name, and is never opened."""
    file = File.__new__(File)
    file._path, file._page, file._taken = path, page, content
    return file


def content_in(file: File) -> Content:
    return file._taken or Content.at(file._location)


def as_it_is_now(file: File) -> File:
    return file if file._taken else fixed(file.path, file.page, content_in(file))


def facts_of(file: File) -> list[Any]:
    """What makes it the file that it is."""
    return [file.path, file.page, content_in(file).digest]
