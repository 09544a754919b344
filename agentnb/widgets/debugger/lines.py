"""What the buttons did, as Python. A line is written from the very call that a button makes."""

from __future__ import annotations

import datetime
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from agentnb.base import notebook
from agentnb.base.markup import plain
from agentnb.base.secrets import is_secret_name
from agentnb.views.paging import literal

_UNWRITABLE = "#"


class Written(NamedTuple):
    """An argument that has no literal, with the expression that gives it and the statements to run before that."""

    value: Any
    code: str
    before: str = ""


class Transcript:
    def __init__(self) -> None:
        self._lines: dict[object, str] = {}
        self._lock = threading.Lock()

    @property
    def lines(self) -> list[str]:
        with self._lock:
            return list(self._lines.values())

    @contextmanager
    def writing(self, line: str) -> Iterator[None]:
        """The line shows while it is carried out, and goes if that is refused."""
        shown, key = plain(line), object()
        with self._lock:
            # Run as it is shown, it would put the mask in the secret's place.
            self._lines[key] = shown if shown == line else f"# {shown}"
        try:
            yield
        except Exception:
            with self._lock:
                del self._lines[key]
            raise


class Transcribed:
    """Stands for a run or a graph, and writes down each method that is called on it."""

    def __init__(self, target: object, spelling: str, transcript: Transcript) -> None:
        self._target, self._spelling, self._transcript = target, spelling, transcript

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            # The button returns at once, but the next line must find the run at rest.
            line = call_of(f"{self._spelling}.{method}", *arguments, **options) + ".wait()" * (method == "resume")
            with self._transcript.writing(line):
                values = {name: _value(each) for name, each in options.items()}
                return getattr(self._target, method)(*map(_value, arguments), **values)

        return call


def _value(argument: Any) -> Any:
    return argument.value if isinstance(argument, Written) else argument


def call_of(function: str, /, *arguments: Any, **options: Any) -> str:
    """Options that are `None` are left out. A call with a value that cannot be written becomes a comment."""
    before: dict[str, None] = {}
    named = (f"{name}={_source(each, before)}" for name, each in options.items() if each is not None)
    call = f"{function}({', '.join([*(_source(each, before) for each in arguments), *named])})"
    return f"# {call}" if _UNWRITABLE in before else "; ".join([*filter(None, before), call])


def source_of(data: Any) -> str:
    """For JSON data."""
    return _source(data, {})


def _source(value: Any, before: dict[str, None]) -> str:
    if isinstance(value, Written):
        before[value.before] = None
        return value.code
    if type(value) is dict:
        return "{" + ", ".join(f"{_source(key, before)}: {_source(each, before)}" for key, each in value.items()) + "}"
    if type(value) in (list, tuple):
        parts = ", ".join(_source(each, before) for each in value)
        return f"[{parts}]" if type(value) is list else f"({parts}{',' * (len(value) == 1)})"
    if type(value) is float and not math.isfinite(value):
        return f'float("{value}")'
    if type(value) in (datetime.date, datetime.datetime):
        before["import datetime"] = None
        return f'datetime.{type(value).__name__}.fromisoformat("{value.isoformat()}")'
    if value is None or type(value) in (str, int, float, bool):
        return literal(value)
    before[_UNWRITABLE] = None
    return f"<{type(value).__name__}>"


def written(value: Any, otherwise: str) -> Any:
    """`value` as an argument: itself if it is short and plain, else the notebook's name for it, or `otherwise`."""
    is_small = not isinstance(value, list | dict | tuple | str) or len(value) <= 100
    if is_small and not (call := call_of("", value)).startswith("#") and plain(call) == call:
        return value
    return Written(value, names().get(id(value), otherwise))


def typed(name: str, value: Any) -> Any:
    """What a form was given, as an argument. A password is asked for again, and never written."""
    is_secret = is_secret_name(name) and name != "key"
    return Written(value, f"getpass.getpass({literal(name + ': ')})", "import getpass") if is_secret else value


def names() -> Mapping[int, str]:
    """The notebook's variables, by the `id` of their values."""
    variables = getattr(notebook.shell(), "user_ns", {}).copy()
    return {id(value): name for name, value in variables.items() if not name.startswith("_")}
