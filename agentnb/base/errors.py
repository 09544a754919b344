"""The errors that users meet. Each says where, what, and what to do next."""

from __future__ import annotations

import difflib
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType
from typing import Any

from agentnb.base.secrets import redact


class AgentnbError(Exception):
    """The base of every error whose message is written for the user."""

    user_traceback: str | None = None
    """The frames of the user's own code, when the error passes on a failure there."""

    def __str__(self) -> str:
        return redact(Exception.__str__(self))  # That of KeyError would add quotes.

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of our frames, which tell the user nothing.
        return [f"{type(self).__name__}: {self}"]


class GraphError(AgentnbError):
    """A definition, a file or a call is wrong. Nothing was spent."""

    def __init__(self, *problems: str) -> None:
        self.problems = list(problems)
        listed = "".join(f"\n- {problem}" for problem in problems)
        super().__init__(problems[0] if len(problems) == 1 else f"{len(problems)} problems:{listed}")


class UnknownName(GraphError, KeyError):
    """A look-up by name found nothing."""


class NodeError(AgentnbError):
    """One node, or one row of it, cannot give a value."""


class FatalError(NodeError):
    """A fault that every other row would meet too, such as a bad key."""


class StoreError(AgentnbError):
    """The store cannot be read or written."""


class Interrupted(KeyboardInterrupt):
    """Its message says how to go on."""

    def _render_traceback_(self) -> list[str]:
        return [f"Interrupted. {self}".strip()]


class AgentnbWarning(UserWarning):
    """Something that the user should know, and that does not stop the work."""


warning_to: ContextVar[Callable[[str], None] | None] = ContextVar("warning_to", default=None)
"""Set within a run, whose threads have no line of the user's. The run keeps its warnings for whoever waits for it."""


def warn(message: str) -> None:
    """Warn at the user's own line, however many of our calls lie between."""
    if keep := warning_to.get():
        return keep(message)
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("agentnb", "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, AgentnbWarning, stacklevel=level)


@contextmanager
def brief_warnings() -> Iterator[None]:
    """Show our warnings without a file and a line, where there is no line of the user's to point at."""
    usual = warnings.formatwarning

    def briefly(message: Warning | str, category: type[Warning], *place: Any, **named: Any) -> str:
        return f"Warning: {message}\n" if category is AgentnbWarning else usual(message, category, *place, **named)

    warnings.formatwarning = briefly
    try:
        yield
    finally:
        warnings.formatwarning = usual


def suggest(name: object, known: Iterable[object]) -> str:
    """A sentence to append to an error about `name`: the nearest match, or else the choices."""
    choices = [str(choice) for choice in known]
    folded = {choice.casefold(): choice for choice in choices}
    if close := difflib.get_close_matches(str(name).casefold(), folded, n=1):
        return f" Did you mean {folded[close[0]]!r}?"
    return f" Known: {listing(choices)}." if choices else ""


def listing(names: Iterable[object], most: int = 12) -> str:
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def a_kind(value: object) -> str:
    """The type of `value` with its article, such as "an int"."""
    name = type(value).__name__
    return "None" if value is None else f"{'an' if name[0] in 'aeiouAEIOU' else 'a'} {name}"


def brief(value: object, most: int = 120) -> str:
    """`value` on one short line, for a message."""
    text = " ".join(redact(str(value)).split())
    return text if len(text) <= most else text[: most - 1] + "…"


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that provides it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise FatalError(
            f'This needs {module!r}, from the extra {extra!r}. In your clone of agentnb, run: pip install ".[{extra}]"'
        ) from error
