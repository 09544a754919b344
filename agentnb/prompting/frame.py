"""The words of a prompt that stand before and after its row, which a pack needs to say only once."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from agentnb.base.errors import AgentnbError
from agentnb.spec import tags
from agentnb.spec.node import ITEM
from agentnb.templates.jinja import template


def frame(prompt: str, values: Mapping[str, Any]) -> tuple[str, str]:
    """What the longest opening and ending of `prompt` give that do not read `item`."""
    openings = (prompt[: found.start()] for found in re.finditer(r"\{[{%]", prompt))
    endings = [prompt[found.end() :] for found in re.finditer(r"[}%]\}", prompt)]
    return _longest(openings, values), _longest(reversed(endings), values)


def _longest(parts: Iterable[str], values: Mapping[str, Any]) -> str:
    longest = ""
    for part in parts:
        try:
            if ITEM in template(part).names:
                break
            longest = tags.prompt(part, values)
        except AgentnbError:  # It was cut inside a block.
            continue
    return longest
