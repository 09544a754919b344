"""When an expected value and an actual one are the same, and what to tell the user about near misses."""

from __future__ import annotations

import ast
import contextlib
import datetime as dt
import json
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from decimal import Decimal
from enum import Enum
from typing import Any

from agentnb.base.errors import GraphError, listing, suggest
from agentnb.spec.node import Node
from agentnb.spec.pins import identity
from agentnb.values.codec import Unstorable
from agentnb.values.plain import for_files
from agentnb.values.types import twin

NONE = "(none)"
"""The label of rows for which an optional output is rightly, or wrongly, empty."""
_LONGEST_LABEL = 60
_BOOLEANS = {"yes": True, "no": False, "1": True, "0": False}
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_MOMENT = re.compile(rf"{_DAY.pattern}[T ]\d\d:\d\d[-+:.\dZ]*")


class _Items(tuple[Hashable, ...]):
    """The key of a list."""


class _Set(list[Any]):
    """What was a set."""


class Labels:
    """The expected and actual values of one output, each in one spelling.

    The order of a list counts, unless `ordered` is false or either side is a set.
    """

    def __init__(
        self,
        node: Node,
        output: str,
        expected: list[Any],
        actual: list[Any],
        ordered: bool,
        choices: Iterable[Any] = (),
    ) -> None:
        """`choices` are the labels that the node allowed in this run, beyond what its `outputs` say."""
        self.output = output
        options = schemas_of(node, output)
        is_list = any(each.get("type") == "array" for each in options)
        self.declared = _listed(node, options) or ([] if is_list else list(choices)) or _booleans(actual)
        self.categorical = bool(self.declared) or all(value is None or _is_label(value) for value in expected)
        """Whether the values are labels, so that F1 and a confusion matrix mean something."""
        self._exact = [*self.declared, *_listed(node, [each["items"] for each in options if "items" in each])]
        self._spellings: dict[str, Hashable] = {_folded(label): label for label in reversed(self._exact)}
        if self.declared and all(isinstance(label, bool) for label in self.declared):
            self._spellings |= _BOOLEANS
        self._respelled: dict[str, str] = {}

        is_decimal = {"number", "string"} <= {str(each.get("type")) for each in options}  # pydantic writes it as text.
        actual = [_bare(_number(value) if is_decimal else value) for value in actual]
        expected = list(map(_number, expected)) if is_decimal else expected
        expected = _read_like(actual, expected)
        self.ordered = [ordered and not _holds_set(value) for value in expected]
        """For each row, whether the caller wants the order of its lists to count."""
        are_sets = any(each.get("uniqueItems") for each in options)
        actual = [_Set(value) if are_sets and isinstance(value, list) else value for value in actual]
        self.expected = [self._key(one, two, ordered) for one, two in zip(expected, actual, strict=True)]
        self.actual = [self._key(two, one, ordered) for one, two in zip(expected, actual, strict=True)]
        self._only_misordered = sum(
            key != other and self._key(one, two, False) == self._key(two, one, False)
            for one, two, key, other in zip(expected, actual, self.expected, self.actual, strict=True)
        )

    def _key(self, value: Any, other: Any = None, ordered: bool = True) -> Hashable:
        """`other` is what the value is held against. Lists within lists keep their order."""
        if isinstance(value, dict):
            others = other if isinstance(other, dict) else {}
            return frozenset((name, self._key(part, others.get(name), ordered)) for name, part in value.items())
        if isinstance(value, list):
            keys = [self._key(part) for part in value]
            if isinstance(value, _Set) or isinstance(other, _Set):
                return _Items(sorted(set(keys), key=_text))
            return _Items(keys if ordered else sorted(keys, key=_text))
        # A node may declare labels that differ only in case.
        if value is None or (isinstance(value, str) and value in self._exact):
            return value
        key = self._spellings.setdefault(_folded(value), value)
        if isinstance(value, str) and isinstance(key, str) and value != key:
            self._respelled[value] = key
        return key

    def count_none(self, expected: list[bool], actual: list[bool]) -> None:
        """In these rows of each side, `None` is an answer and not the lack of one."""
        self.expected = [NONE if is_none else key for key, is_none in zip(self.expected, expected, strict=True)]
        self.actual = [NONE if is_none else key for key, is_none in zip(self.actual, actual, strict=True)]
        self.declared += [NONE] * bool(self.declared and (any(expected) or any(actual)))

    @property
    def overlap(self) -> tuple[float, float] | None:
        """If the values are lists: the precision and the recall of their items, over all rows and in any order."""
        if not self.pairs or not all(isinstance(expected, _Items) for expected, _ in self.pairs):
            return None
        counts = [[Counter(each if isinstance(each, _Items) else ()) for each in pair] for pair in self.pairs]
        hits = sum((expected & actual).total() for expected, actual in counts)
        wanted, given = (sum(each.total() for each in side) for side in zip(*counts, strict=True))
        if not wanted and not given:
            return 1.0, 1.0
        return hits / (given or 1), hits / (wanted or 1)

    @property
    def pairs(self) -> list[tuple[Hashable, Hashable]]:
        """Expected and actual, for the rows that have an expected value."""
        return [pair for pair in zip(self.expected, self.actual, strict=True) if pair[0] is not None]

    @property
    def order(self) -> list[Hashable]:
        used = {label for pair in self.pairs for label in pair} - {None}
        return [label for label in self.declared if label in used] + sorted(used - {*self.declared}, key=str)

    def doubts(self) -> Iterator[str]:
        """Signs that the labels, not the node, decide the score. Raises `GraphError` if no answer could be right."""
        if self._respelled:
            pairs = [f"{value[:40]!r} and {key[:40]!r}" for value, key in self._respelled.items()]
            more = f" ({len(pairs) - 3} more)" * (len(pairs) > 3)
            yield (
                f"Values of {self.output!r} that differ only in case or spaces were counted as equal: "
                f"{'; '.join(pairs[:3])}{more}."
            )
        if self._only_misordered:
            yield (
                f"In {self._only_misordered:,} of {len(self.pairs):,} rows, {self.output!r} differs only in its order, "
                "which counts as wrong. If the order means nothing, pass ordered=False (--no-ordered)."
            )
        wanted = [label for label in dict.fromkeys(self.expected) if label is not None]
        given = [label for label in dict.fromkeys(self.actual) if label is not None]
        if self.declared and (foreign := [label for label in wanted if label not in self.declared]):
            problem = f"The expected values include {listing(foreign, 5)}, which {self.output!r} can never be."
            problem += suggest(foreign[0], self.declared)
            if len(foreign) == len(wanted):
                raise GraphError(f"{problem} Rename the labels on one side, or check which column is expected.")
            yield f"{problem} Those rows count as wrong."
        elif not self.declared and given and {*wanted}.isdisjoint(given) and not any(self.overlap or ()):
            yield (
                f"No value of {self.output!r} equals any expected one. For labels, declare them in `outputs`; "
                "for free text, give a scorer or a rubric."
            )


def fingerprint(value: Any) -> str:
    """Equal for equal values."""
    try:
        return identity(value)
    except Unstorable:
        return repr(value)


def as_written(value: Any) -> str:
    """`value` as the text of a cell, the same whether or not it has been through a file."""
    if isinstance(value, str):
        value = parsed(value)
    return "" if (value := _bare(value)) is None else for_files.text(value)


def in_any_order(value: Any) -> Any:
    """`value`, the same however its lists are ordered."""
    if isinstance(value := _bare(value), dict):
        return {name: in_any_order(part) for name, part in value.items()}
    return sorted(value, key=fingerprint) if isinstance(value, list) else value


def _bare(value: Any) -> Any:
    """As JSON has it, and so as a model gives it: a date is text, and an array a list."""
    if isinstance(value, str) and _MOMENT.fullmatch(value):
        with contextlib.suppress(ValueError):
            value = dt.datetime.fromisoformat(value)
    if isinstance(value, set | frozenset):
        return _Set(sorted(map(_bare, value), key=fingerprint))
    value = for_files.opened(value.value if isinstance(value, Enum) else value)
    if isinstance(value, Mapping):
        return {str(name): _bare(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_bare(part) for part in value]
    value = for_files(value.astimezone(dt.UTC) if isinstance(value, dt.datetime) and value.tzinfo else value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _read_like(actual: list[Any], expected: list[Any]) -> list[Any]:
    """A table holds days as midnights, in any zone, and a CSV file holds lists as text."""
    given = [value for value in actual if value is not None]
    if given and all(isinstance(value, str) and _DAY.fullmatch(value) for value in given):
        expected = [each.replace(tzinfo=None) if isinstance(each, dt.datetime) else each for each in expected]
    elif given and all(isinstance(value, list | dict) for value in given):
        expected = [parsed(each) if isinstance(each, str) else each for each in expected]
    return list(map(_bare, expected))


def parsed(text: str) -> Any:
    """The list or dict that `text` spells, or else `text`."""
    for parse in (json.loads, ast.literal_eval) if text.lstrip().startswith(("[", "{")) else ():
        with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return parse(text.strip())
    return text


def _number(value: Any) -> Any:
    with contextlib.suppress(ArithmeticError):
        return Decimal(value) if isinstance(value, str) else value
    return value


def _holds_set(value: Any) -> bool:
    return isinstance(value, _Set) or (isinstance(value, dict) and any(map(_holds_set, value.values())))


def _text(key: Hashable) -> str:
    """To sort by. Equal sets may list their members in different orders."""
    if isinstance(key, frozenset):
        return str(sorted(map(_text, key)))
    return str(list(map(_text, key))) if isinstance(key, tuple) else repr(key)


def _folded(value: Any) -> str:
    return " ".join(str(value).split()).casefold()


def _is_label(value: Any) -> bool:
    value = twin(value)
    is_whole = isinstance(value, int) or (isinstance(value, float) and value.is_integer())
    return is_whole or (isinstance(value, str) and len(value) <= _LONGEST_LABEL and value[:1] not in ("[", "{"))


def _booleans(values: list[Any]) -> list[Any]:
    return [True, False] if {type(twin(value)) for value in values if value is not None} == {bool} else []


def schemas_of(node: Node, output: str) -> list[dict[str, Any]]:
    """The schemas that a model node allows for `output`."""
    return _alternatives(node, [shape.fields.get(output)]) if (shape := getattr(node, "shape", None)) else []


def _alternatives(node: Node, fields: list[Any]) -> list[dict[str, Any]]:
    found = (each for field in fields if isinstance(field, dict) for each in field.get("anyOf", [field]))
    shared = shape.schema.get("$defs", {}) if (shape := getattr(node, "shape", None)) else {}
    return [shared.get(each.get("$ref", "").rpartition("/")[2], each) for each in found]


def _listed(node: Node, fields: list[Any]) -> list[Any]:
    """The values that these schemas allow, if they list them."""
    labels: list[Any] = []
    for option in _alternatives(node, fields):
        if option.get("type") == "boolean":
            labels += [True, False]
        elif "enum" in option:
            labels += [label for label in option["enum"] if label is not None]
        elif option.get("type") != "null":
            return []
    return labels
