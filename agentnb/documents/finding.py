"""The files that a pattern matches."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath

from agentnb.base.errors import NodeError, listing

_LITTER = re.compile(r"[.]|~\$|(Thumbs\.db|desktop\.ini|__MACOSX)$")
"""What systems and Office leave in a folder. A wildcard passes over it."""


def matching(folder: Path, pattern: str, may_enter: Callable[[Path], bool]) -> list[str]:
    """Paths as the pattern writes them, sorted. Raises `NodeError` if there are none."""

    def place(path: PurePath) -> Path:
        return folder / os.path.expanduser(path)

    def names_in(path: PurePath) -> list[str]:
        try:
            return os.listdir(place(path)) if may_enter(place(path)) else []
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise NodeError(f"The folder {place(path)} cannot be read: {error.strerror}.") from None

    def walk(path: PurePath, parts: tuple[str, ...]) -> Iterator[PurePath]:
        if not parts:
            if not os.path.isdir(place(path)) and may_enter(place(path).parent):
                yield path
            return
        part, rest = parts[0], parts[1:]
        if os.path.lexists(place(path / part)):  # Even if its name looks like a pattern: "Scans [2026]".
            yield from walk(path / part, rest)
        elif part == "**":
            yield from walk(path, rest or ("*",))
            for name in names_in(path):
                if not _LITTER.match(name) and not os.path.islink(place(path / name)):
                    yield from walk(path / name, parts)
        elif glob.has_magic(part):
            for name in names_in(path):
                # SCAN.PDF is a PDF on every system.
                if fnmatch.fnmatchcase(name.lower(), part.lower()) and (part[0] == "." or not _LITTER.match(name)):
                    yield from walk(path / name if path.parts or name[0] != "~" else folder / name, rest)

    if found := sorted({path.as_posix() for path in walk(PurePath(), PurePath(pattern).parts)}):
        return found
    whole = place(PurePath(pattern))
    if whole.is_dir():
        raise NodeError(f"{whole} is a folder. For its files, use the pattern {PurePath(pattern, '*').as_posix()!r}.")
    nearest = next(each for each in whole.parents if each.is_dir())
    names = sorted(name for name in names_in(nearest) if not _LITTER.match(name))
    holds = f"holds {listing(names, 5)}" if names else "has nothing to read"
    raise NodeError(f"No file matches {whole}. The folder {nearest} {holds}. Check the pattern.")
