"""Where secrets are found: the environment, and then a file of the user's own, outside every project and store."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from filelock import FileLock
from pydantic import AfterValidator

from agentnb.base.errors import FatalError
from agentnb.base.secrets import protect


class Refused(FatalError):
    """A service has turned a sign-in away."""


def _check_variable(name: str) -> str:
    looks_random = len(name) >= 20 and re.search(r"[a-z]", name) and re.search(r"\d", name)
    if not name.isidentifier() or looks_random:
        raise ValueError("expected the name of an environment variable, such as CRM_KEY, not the secret itself")
    return name


Variable = Annotated[str, AfterValidator(_check_variable)]


def file() -> Path:
    config = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config")
    return Path(os.environ.get("AGENTNB_CREDENTIALS") or config / "agentnb" / "credentials.json").expanduser()


def secret(name: str, *, saved_too: bool = True) -> str | None:
    """The secret of this name, which is masked from now on."""
    value = os.environ.get(name, "").strip() or (saved(name) if saved_too else None)
    return protect(value) if value else None


def is_set(name: str) -> bool:
    """Unlike `secret`, this does not take the value for one."""
    return bool(os.environ.get(name, "").strip() or saved(name))


def saved(name: str) -> Any:
    return _read().get(name)


def save(name: str, value: Any) -> None:
    """`None` forgets it."""
    with locked():
        kept = {key: each for key, each in (_read() | {name: value}).items() if each is not None}
        partial = file().with_suffix(".partial")
        with open(partial, "w", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600)) as out:
            json.dump(kept, out, indent=2)
        partial.replace(file())


@contextmanager
def locked() -> Iterator[None]:
    """Keeps out other threads and processes: a refresh token may be good for one use only."""
    try:
        file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _lock(file()):
            yield
    except OSError as error:
        raise FatalError(f"{file()} cannot be written ({error}). Set AGENTNB_CREDENTIALS to another file.") from None


@cache
def _lock(path: Path) -> FileLock:
    return FileLock(path.with_suffix(".lock"))


def _read() -> dict[str, Any]:
    try:
        return dict(json.loads(file().read_bytes()))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError):
        raise FatalError(f"The saved credentials in {file()} cannot be read. Delete it, and sign in again.") from None
