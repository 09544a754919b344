"""`cite`: a quotation for each value, and where in its source that stands."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import Any

from agentnb.base.errors import brief
from agentnb.templates.wrappers import printed
from agentnb.values.outputs import Outputs

INSTRUCTION = (
    "For each value, also copy the words of the text that show it, exactly and with nothing left out in between, "
    "into its quote field. A list takes one quotation for each of its items, in the same order."
)
_AROUND = 80
"""Characters of the source that are kept on each side of a quotation, to show it in place."""
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
"""Scripts that put no space between words."""
_WITHIN_A_NUMBER = re.compile(r"\d[.,]\d")


class Citations:
    """`asked` is `outputs`, with a field for a quotation after each."""

    def __init__(self, outputs: Outputs) -> None:
        self._outputs = outputs
        self.keys = {name: self._free(f"{key}_quote") for name, key in outputs.keys.items()}
        text = {"type": "string"}
        self.asked = outputs.followed_by(
            {
                outputs.keys[name]: (key, {"type": "array", "items": text} if outputs.is_list(name) else text)
                for name, key in self.keys.items()
            }
        )

    def _free(self, key: str) -> str:
        return self._free(f"{key}_") if key in self._outputs.keys.values() else key

    def evidence(self, value: Mapping[str, Any], reply: Mapping[str, Any], source: str, page: int | None) -> list[Any]:
        """A record for each value that is not missing. `page` is the one on which `source` starts, if it has pages."""
        text, records = Source(source), []
        for field, part, given in self._claims(value, reply):
            quote = given if isinstance(given, str) else ""
            record = {"field": field, "value": part, "quote": quote, "found": False}
            if span := text.find(quote):
                start, end = span
                shown = source[max(start - _AROUND, 0) : start], source[start:end], source[end : end + _AROUND]
                on = (page or 1) + source.count("\f", 0, start) if page or "\f" in source else None
                record |= {"found": True, "start": start, "page": on, "shown": list(shown)}
            records.append(record)
        return records

    def _claims(self, value: Mapping[str, Any], reply: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
        for name, key in self.keys.items():
            part, given = value[name], reply.get(key)
            if isinstance(part, list) and self._outputs.is_list(name):
                quotes = given[: len(part)] if isinstance(given, list) else [given] * bool(part)
                yield from ((f"{name}[{at}]", *pair) for at, pair in enumerate(zip_longest(part, quotes)))
            elif part is not None:
                yield name, part, given


def text_of(cited: Any) -> str:
    """What `cite` gave. Several texts are not printed as JSON, where a line end would be an escape."""
    if isinstance(cited, list | tuple):
        return "\n\n".join(map(text_of, cited))
    return "" if cited is None else printed(cited)


def objection(evidence: list[Any]) -> str:
    """What the model is told about the quotations that were not found."""
    return "; ".join(
        f"the quotation for {each['field']}, {brief(each['quote'], 80)!r}, is not in the text. Copy whole words exactly"
        if each["quote"].strip()
        else f"{each['field']} has no quotation"
        for each in evidence
        if not each["found"]
    )


class Source:
    """A text in which whole words are found, whatever their case and the spaces between them."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._folded, self._places = _folded(text)

    def find(self, quote: str) -> tuple[int, int] | None:
        wanted = _folded(quote)[0]
        at = self._folded.find(wanted) if any(map(str.isalnum, wanted)) else -1
        while at >= 0:
            first, last = self._places[at], self._places[(end := at + len(wanted)) - 1]
            is_whole = self._places[at - 1 : at] != [first] and self._places[end : end + 1] != [last]
            if is_whole and self._is_edge(first) and self._is_edge(last + 1):
                return first, last + 1
            at = self._folded.find(wanted, at + 1)
        return None

    def _is_edge(self, at: int) -> bool:
        """Whether a word may begin or end here. 12 is no part of 12.50."""
        text = self._text
        if at in (0, len(text)):
            return True
        before, after = map(_is_in_word, text[at - 1 : at + 1])
        in_number = _WITHIN_A_NUMBER.match(text, at - 1) or (at > 1 and _WITHIN_A_NUMBER.match(text, at - 2))
        return not (before and after) and not in_number


def _is_in_word(character: str) -> bool:
    """Accents and vowel signs are, except in a script without spaces."""
    is_mark = unicodedata.category(character).startswith("M")
    return (is_mark or character.isalnum() or character == "_") and not _UNSPACED.match(character)


def _folded(text: str) -> tuple[str, list[int]]:
    """`text` in lower case with single spaces between words only, and where each character came from."""
    kept: list[str] = []
    places: list[int] = []
    for word in re.finditer(r"\S+", text):
        # "12 50" is not "1250", but "a , b" is "a, b".
        if kept and _is_in_word(kept[-1]) and _is_in_word(word[0][0]):
            kept.append(" ")
            places.append(word.start() - 1)
        for at, character in enumerate(word[0], word.start()):
            for part in unicodedata.normalize("NFD", character.casefold()):
                kept.append(part)
                places.append(at)
    return "".join(kept), places
