"""Signatures that name the keywords behind a `**options`, for Shift-Tab, Tab and `help()`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from inspect import Parameter, Signature, signature
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def with_keywords(own: Signature, keywords: Iterable[Parameter]) -> Signature:
    """`own`, with these in the place of its `*` and `**` parameters."""
    kept = {name: each for name, each in own.parameters.items() if each.kind not in _ANY_NUMBER}
    return own.replace(parameters=[*kept.values(), *(each for each in keywords if each.name not in kept)])


def passes_options_to(target: Callable[..., Any], *without: str) -> Callable[[F], F]:
    """Show the keywords of `target` on a function that hands its `**options` on to that."""

    def decorate(function: F) -> F:
        keywords = signature(target).parameters.values()
        passed = (each for each in keywords if each.kind is each.KEYWORD_ONLY and each.name not in without)
        function.__signature__ = with_keywords(signature(function), passed)  # type: ignore[attr-defined]
        return function

    return decorate


_ANY_NUMBER = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
