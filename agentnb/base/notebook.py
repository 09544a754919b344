"""The little that the library asks of IPython, without ever importing it."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from types import FunctionType
from typing import Any
from weakref import WeakSet

_node_functions: WeakSet[FunctionType] = WeakSet()


def shell() -> Any:
    """The running IPython shell, or `None`."""
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython and hasattr(ipython, "get_ipython") else None


def file() -> str | None:
    """The path of the running notebook, if its front end has told the kernel."""
    values = found.user_ns if (found := shell()) else {}
    path = str(values.get("__vsc_ipynb_file__") or values.get("__session__"))
    return path if path.endswith(".ipynb") else None


def variables(names: Iterable[str]) -> dict[str, Any]:
    """The notebook's values of these names, where it has them."""
    if (found := shell()) is None:
        return {}
    values = {name: found.user_ns[name] for name in names if name in found.user_ns and name not in found.user_ns_hidden}
    return {name: each for name, each in values.items() if not (type(each) is FunctionType and each in _node_functions)}


def never_an_input(function: Any) -> None:
    """A node's function stays in the notebook when the node goes, and must not pass for the node's value."""
    if type(function) is FunctionType:
        _node_functions.add(function)


def cell_of(filename: str) -> str | None:
    """`Cell In[3]`, if code of this file name came from a cell."""
    if numbered := re.match(r"<ipython-input-(\d+)-", filename):
        return f"Cell In[{numbered[1]}]"
    name_of = getattr(found.compile, "format_code_name", None) if (found := shell()) else None  # From IPython 8.
    return " ".join(label) if name_of and (label := name_of(filename)) else None


def doubted_nodes() -> dict[int, str]:
    """By the `id` of a node that a cell declared: why that cell may be gone."""
    return claims.doubts() if (claims := _claims()) else {}


def former_node(identity: object, name: str) -> str:
    """What became of the node that wrote `name` in a workflow, if it went with its cell or was renamed there."""
    return claims.former(identity, name) if (claims := _claims()) else ""


def _claims() -> Any:
    session = found.meta.get("agentnb") if (found := shell()) else None
    return session and session.claims
