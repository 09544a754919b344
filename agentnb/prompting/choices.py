"""`choices`: an output's allowed labels, each with its definition."""

from __future__ import annotations

import json
from collections.abc import KeysView, Mapping
from typing import Any

from agentnb.base.errors import a_kind, brief
from agentnb.values.types import cells, is_missing, is_series, is_table, plain, rows_of, twin, unpacked

Definitions = dict[Any, str]
"""By label. Empty text for one that has none."""


def definitions_in(given: Any) -> Definitions:
    """From a list, a dict, a table or records. Raises `ValueError`."""
    found: Definitions = {}
    for label, definition in _pairs(given):
        if is_missing(label) or not isinstance(label, str | int | float) or not str(label).strip():
            raise ValueError(f"{brief(repr(label), 60)} is no label. A label is text or a number, and is not blank")
        text = "" if definition is None or is_missing(definition) else str(definition).strip()
        if found.get(label) and text and found[label] != text:
            raise ValueError(f"the label {label!r} has two definitions. Keep one")
        found[label] = found.get(label) or text
    if not found:
        raise ValueError("there is no label to choose")
    return found


def _pairs(given: Any) -> list[tuple[Any, Any]]:
    is_one_column = is_series(given) or (is_table(given) and len(given.columns) == 1)
    if is_one_column and given.index.inferred_type in ("string", "categorical"):
        raise ValueError("the labels may be its index or its values. Give a list of labels, or a dict with definitions")
    given = rows_of(given) if is_table(given) else cells(given) if is_series(given) else plain(twin(unpacked(given)))
    if isinstance(given, dict):
        parts = list(given.values())
        if len(parts) == 1 and isinstance(parts[0], list | dict):  # The value of a node with one output.
            return _pairs(parts[0])
        if any(isinstance(part, list | dict) for part in parts):
            raise ValueError(f"it has several fields. Name the one with the labels: {', '.join(map(str, given))}")
        return list(given.items())
    if isinstance(given, set | frozenset):
        given = sorted(given, key=repr)
    if not isinstance(given, list | tuple | range | KeysView):
        raise ValueError(f"expected a list, a dict or a table of labels, not {a_kind(given)}")
    rows = (
        [*each.values()] if isinstance(each, dict) else each if isinstance(each, list | tuple) else [each]
        for each in given
    )
    return [(*row, None, None)[:2] for row in rows]


def told(choices: Mapping[str, Definitions]) -> list[str]:
    """A paragraph for each output whose labels have definitions."""
    return [
        "\n".join([f'What the labels of "{output}" mean:', *lines])
        for output, definitions in choices.items()
        if (lines := [f"{_quoted(label)}: {' '.join(text.split())}" for label, text in definitions.items() if text])
    ]


def _quoted(label: Any) -> str:
    return json.dumps(label, ensure_ascii=False)
