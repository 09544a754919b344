"""The little that the library asks of IPython, without ever importing it."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any


def shell() -> Any:
    """The running IPython shell, or `None`."""
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython and hasattr(ipython, "get_ipython") else None


def variables(names: Iterable[str]) -> dict[str, Any]:
    """The notebook's values of these names, where it has them."""
    if (found := shell()) is None:
        return {}
    return {name: found.user_ns[name] for name in names if name in found.user_ns and name not in found.user_ns_hidden}
