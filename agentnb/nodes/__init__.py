"""A file for each kind of node: its fields, the names that it reads, and how it runs."""

import pkgutil
from functools import cache
from importlib import import_module

from agentnb.spec.node import KINDS, Node


@cache
def kinds() -> dict[str, type[Node]]:
    """Every kind by name: those in this folder, and any that a program has defined."""
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return KINDS
