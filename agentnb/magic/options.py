"""Options from a pydantic model's fields, and their values from what was typed."""

from __future__ import annotations

import re
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Union

from pydantic import BaseModel

from agentnb.base.errors import GraphError, brief, suggest
from agentnb.formats.arguments import REFERENCE, json_or_text
from agentnb.magic.line import QUOTED, Line, Value, straightened, unquoted
from agentnb.models.model import Model
from agentnb.tables.documents import parse_document

LookUp = Callable[[str], Any]
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
DATA_OPTIONS = ("for_each", "over", "left", "right", "rows")
"""Expressions for the rows that a node works through."""
_EXPRESSIONS = (*DATA_OPTIONS, "when", "cite", "check")
_NEXT_PAIR = r"(?=[,\s]+[\w.-]+=(?!=)|[,\s]*$)"
_PAIR = re.compile(rf"([\w.-]+)\s*=\s*({QUOTED}|(?:\{{\{{.*?\}}\}}|.)*?){_NEXT_PAIR}")


@dataclass(frozen=True)
class Option:
    keyword: str
    annotation: Any
    description: str = ""

    @property
    def flag(self) -> str:
        return flag_of(self.keyword)

    @property
    def types(self) -> set[Any]:
        """What the value may be, such as `{str, list}`."""
        return {typing.get_origin(each) or each for each in _alternatives(self.annotation)}

    @property
    def choices(self) -> list[str]:
        literals = (each for each in _alternatives(self.annotation) if typing.get_origin(each) is Literal)
        return [choice for each in literals for choice in typing.get_args(each)]

    def read(self, values: list[Value]) -> Any:
        """The keyword's value. A list or a mapping may be given in several parts."""
        first, *others = (self._read(value) for value in values)
        for other in others:
            if isinstance(first, dict) and isinstance(other, dict) and dict in self.types:
                first = first | other
            elif isinstance(first, list) and isinstance(other, list):
                first = first + other
            elif self.keyword == "check":
                first = [first, other] if isinstance(first, str) else [*first, other]
            else:
                raise GraphError("it is given twice. Keep one.")
        return first

    def _read(self, value: Value) -> Any:
        text, accepted = value.text, self.types
        if bool in accepted and (not value.typed or text.lower() in _TRUTHS):
            return _TRUTHS.get(text.lower(), True)
        if not value.typed:
            raise GraphError(f"it needs a value. {self.description}".strip())
        if self.keyword in _EXPRESSIONS:
            # Of an option that takes several expressions, those in a list are in quotes.
            is_list = list in accepted and re.fullmatch(rf"\[ *(?:(?:{QUOTED}) *,? *)+\]", text)
            return _data(text) if is_list else straightened(text)
        if re.match(r"\[|\{(?![{%])", text) and accepted - {str, int, float, bool, Literal}:
            return _data(text)
        if accepted <= {list, tuple}:
            parts = map(unquoted, (word.rstrip(",") for word in value.words))
            return [name.strip() for part in parts for name in part.split(",") if name.strip()]
        if self.keyword == "choices" and _PAIR.match(text):
            return {output: _labels(value) for output, value in _PAIR.findall(text)}
        if accepted == {dict} and not REFERENCE.fullmatch(text):
            return _mapping(text, typed=Any in typing.get_args(next(_alternatives(self.annotation))))
        return text


def options_of(model: type[BaseModel], *without: str) -> dict[str, Option]:
    return {
        name: Option(name, field.annotation, field.description or "")
        for name, field in model.model_fields.items()
        if name not in without and not field.exclude
    }


def flag_of(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def read_options(line: Line, known: Mapping[str, Option]) -> dict[str, Any]:
    """The line's options by keyword. `@name` is still text; see `resolved`."""
    found, problems = {}, []
    for keyword, values in line.options.items():
        negated = known.get(keyword.removeprefix("no_"))
        if keyword in known:
            try:
                found[keyword] = known[keyword].read(values)
            except GraphError as error:
                problems.append(f"{flag_of(keyword)}: {error}")
        elif negated and bool in negated.types and not any(value.typed for value in values):
            found[negated.keyword] = False
        elif "model" in known and keyword in Model.model_fields.keys() - {"name"}:
            flag = flag_of(keyword)
            problems.append(
                f"{flag} is the model's. For every node, write %workflow set model NAME {flag} VALUE. "
                f"For this one, --model {{name: NAME, {keyword}: VALUE}}."
            )
        else:
            flag = flag_of(keyword)
            near = suggest(flag, map(flag_of, known))
            problems.append(f"There is no option {flag}.{near if 'Did you' in near else ' --help lists them.'}")
    if problems:
        raise GraphError(*problems)
    return found


def resolved(data: Any, look_up: LookUp) -> Any:
    """`data` with the notebook's variable for each `@name`. `@@name` is the text `@name`."""
    if isinstance(data, dict):
        return {key: resolved(item, look_up) for key, item in data.items()}
    if isinstance(data, list):
        items = [resolved(item, look_up) for item in data]
        # `--agents @team`, where `team` is the list itself.
        lone = len(data) == 1 and isinstance(data[0], str) and isinstance(items[0], list | tuple)
        return items[0] if lone else items
    if isinstance(data, str) and REFERENCE.fullmatch(data):
        return data[1:] if data.startswith("@@") else look_up(data[1:])
    return data


def _alternatives(annotation: Any) -> Iterator[Any]:
    origin = typing.get_origin(annotation)
    if origin is Annotated:
        yield from _alternatives(typing.get_args(annotation)[0])
    elif origin in (Union, types.UnionType):
        for each in typing.get_args(annotation):
            yield from _alternatives(each)
    elif annotation is not type(None):
        yield annotation


def parse_yaml(text: str) -> Any:
    """YAML in which a value may be a bare `@name`."""
    try:
        return parse_document(text)
    except GraphError:
        bare = rf"(?m)(: +|^ *- +|[\[,] *)({REFERENCE.pattern})(?= *(?:[,\]}}]|$| #))"
        return parse_document(re.sub(bare, r'\1"\2"', text))


def _data(text: str) -> Any:
    try:
        return parse_yaml(f"value: {straightened(text)}")["value"]
    except GraphError:
        raise GraphError(f"{brief(text, 60)} is not valid JSON or YAML. Check its brackets and quotes.") from None


def _labels(typed: str) -> Any:
    """A list or a dict, labels between commas or bars, or else an expression."""
    text = unquoted(typed)
    if re.fullmatch(r"\[[^\]]*\]|\{(?!\{).*\}", text):
        return _data(text)
    # With a space beside it, a bar is a filter's.
    if re.fullmatch(r"\w[\w -]*(?:, *\w[\w -]*)+|\w[\w -]*(?:(?<! )\|\w[\w -]*)+", text):
        return [label.strip() for label in re.split("[,|]", text)]
    return straightened(text)


def _mapping(text: str, typed: bool) -> dict[str, Any]:
    if _PAIR.match(text):
        read = json_or_text if typed else str
        return {key: read(value) if unquoted(value) == value else unquoted(value) for key, value in _PAIR.findall(text)}
    if not re.match(r"[\w.-]+:", text):
        raise GraphError(f"expected NAME=VALUE pairs, not {brief(text, 60)!r}.")
    pairs: dict[str, Any] = _data("{" + re.sub(r"(^|,\s*)([\w.-]+):", r"\1\2: ", text) + "}")
    return pairs
