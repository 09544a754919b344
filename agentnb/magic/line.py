"""The magic's line as words and options.

This is no shell. A quote counts only at the edge of a word and a backslash is plain text, so that
`--when item.topic == 'refund'` and `C:\\data\\new.json` mean what they say.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from agentnb.base.errors import GraphError, brief

DEFAULT_GRAPH = "graph"
"""The variable that a line without `--into` is about."""

# Word processors and phones curl quotes, not always in pairs, and turn two hyphens into a dash.
_DOUBLE, _SINGLE = '"“”„«»', "'‘’‚"
QUOTED = "|".join(rf"[{marks}](?:\\[{marks}]|.)*?[{marks}]" for marks in (_DOUBLE, _SINGLE))
_OPTION = re.compile(r"(?:--|[—–]|-(?=[A-Za-z]{2}))([A-Za-z][\w-]*)(?:=|(?!\S))")
_WORD = re.compile(rf"(?:[\w.-]+=)?(?:{QUOTED})(?=,?(?:\s|$)),?|\S+")
_FLAGS = {"run", "trust", "help"}
_ONE_WORD = {"into", "sample"}


class Value(NamedTuple):
    """One or more words, with the spaces between them, as they were typed."""

    typed: str = ""

    @property
    def words(self) -> list[str]:
        return _WORD.findall(self.typed)

    @property
    def text(self) -> str:
        return unquoted(self.typed) if len(self.words) == 1 else self.typed

    def after(self, count: int) -> Value:
        """What follows the first `count` words."""
        starts = [word.start() for word in _WORD.finditer(self.typed)]
        return Value(self.typed[starts[count] :] if count < len(starts) else "")


@dataclass
class Line:
    arguments: Value = field(default_factory=Value)
    options: dict[str, list[Value]] = field(default_factory=dict)
    """By keyword, such as `for_each`: a value for each time that it was given."""

    @property
    def words(self) -> list[str]:
        return [unquoted(word) for word in self.arguments.words]


def parse_line(text: str) -> Line:
    """An option's value runs to the next option, so it needs quotes only if it holds one, or a `#`."""
    line, arguments = Line(), []
    for keyword, value in _segments(text.strip()):
        if keyword in _FLAGS | _ONE_WORD:
            taken = int(keyword in _ONE_WORD)
            arguments.append(value.after(taken).typed)
            value = Value("".join(value.words[:taken]))
        if keyword:
            line.options.setdefault(keyword, []).append(value)
        else:
            arguments.append(value.typed)
    line.arguments = Value(" ".join(filter(None, arguments)))
    return line


def _segments(text: str) -> Iterator[tuple[str, Value]]:
    """Each option with the text that follows it, after the text that stands before the first."""
    keyword, start, end, previous = "", 0, 0, ""
    while word := _WORD.search(text, end):
        if re.fullmatch("#+", word[0]) or (word[0][0] == "#" and unquoted(previous) != previous):
            break
        if option := _OPTION.match(text, word.start()):
            yield keyword, Value(text[start:end].strip())
            keyword, start, end, previous = option[1].replace("-", "_").lower(), option.end(), option.end(), ""
            continue
        if word[0][0] in _DOUBLE + _SINGLE and not re.match(QUOTED, text[word.start() :]):
            raise GraphError(f"The quote in {brief(text[word.start() :], 40)} is never closed. Close it on this line.")
        end, previous = word.end(), word[0]
    yield keyword, Value(text[start:end].strip())


def unquoted(word: str) -> str:
    if not re.fullmatch(QUOTED, word):
        return word
    marks = _DOUBLE if word[0] in _DOUBLE else _SINGLE
    return re.sub(rf"\\([{marks}])", r"\1", word[1:-1])


def straightened(code: str) -> str:
    """An expression with plain quotes around its strings. Curly ones inside a string are data."""

    def straighten(match: re.Match[str]) -> str:
        return match[0] if match[1] is None else repr(match[1])

    return re.sub(r""""[^"]*"|'[^']*'|[“”„‘’‚](.*?)[“”‘’](?!\w)""", straighten, code)
