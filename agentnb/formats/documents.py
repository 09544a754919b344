"""JSON and YAML text to plain data."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from agentnb.spec.errors import GraphError


def read_document(path: Path) -> Any:
    try:
        return parse_document(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise GraphError(f"It cannot be read: {error.strerror}.") from None


def parse_document(text: str) -> Any:
    """Raises `GraphError` with the line and the cause."""
    from ruamel.yaml import YAML, YAMLError

    try:
        return json.loads(text) if text.lstrip().startswith("{") else YAML(typ="safe", pure=True).load(text)
    except (ValueError, YAMLError) as error:
        raise GraphError(str(error)) from None
