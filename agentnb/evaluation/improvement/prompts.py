"""A prompt as a teacher sees it, and the teacher's text as a template that can do no more than that prompt did."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from agentnb.base.errors import GraphError
from agentnb.spec import tags
from agentnb.templates.jinja import template

_WOULD_BE_CODE = re.compile(r"\{[{%#]+|\{\Z|#\w+")


class Prompt:
    """Its placeholders, blocks and tags are its `code`. Everything else is text, which a teacher may change."""

    def __init__(self, source: str, declared_tags: Collection[str]) -> None:
        self.source = source
        pieces = list(_pieces(source))
        self.text = "".join(piece for _, piece in pieces)
        self._tags = [name for name in tags.mentions(source) if name in declared_tags]
        code = [piece for kind, piece in pieces if kind == "code"]
        own_text = " ".join(piece for kind, piece in pieces if kind == "data")
        code += [f"#{name}" for name in tags.MENTION.findall(own_text) if name in declared_tags]
        self.code = list(dict.fromkeys(code))

    def rewritten(self, text: str) -> str:
        """`text` as a template. Code that it left out goes at its end. Raises `ValueError` if it reads otherwise."""
        if text == self.text:
            return self.source
        text, code = text.replace("\0", ""), sorted(self.code, key=len, reverse=True)
        source, at, found = "", 0, set()
        for match in re.finditer("|".join(f"({_pattern(each)})" for each in code) or "(?!)", text):
            found.add(kept := code[(match.lastindex or 1) - 1])
            source, at = source + _literal(text[at : match.start()]) + kept, match.end()
        source = "\n\n".join([source + _literal(text[at:]), *(each for each in self.code if each not in found)]).strip()
        try:
            if _reads(source) == _reads(self.source) and {*self._tags} <= {*tags.mentions(source)}:
                return source
        except GraphError:
            pass
        raise ValueError("it does not read what the prompt read")


def _pieces(source: str) -> Iterator[tuple[str, str]]:
    """Each `code`, `data` or `raw`. The first block to the last is one piece, since its parts mean nothing apart."""
    tokens = [(kind, text) for _, kind, text in template(source).lexed()]
    last_block = max((at for at, (kind, _) in enumerate(tokens) if kind == "block_end"), default=-1)
    code, is_raw = "", False
    for at, (kind, text) in enumerate(tokens):
        if code or kind in ("variable_begin", "block_begin"):
            code += text
            if at == last_block or (kind == "variable_end" and code.startswith("{{")):
                yield "code", code.rstrip()
                code = ""
        elif kind in ("raw_begin", "raw_end"):
            is_raw = kind == "raw_begin"
        elif kind == "data":
            yield "raw" if is_raw else "data", text


def _pattern(code: str) -> str:
    if code.startswith("#"):
        return rf"(?<![\w/&#]){re.escape(code)}(?![.-]?\w)"
    return r"\s*".join(map(re.escape, [code[:2], code[2:-2].strip(), code[-2:]]))


def _literal(text: str) -> str:
    return _WOULD_BE_CODE.sub(r"{% raw %}\g<0>{% endraw %}", text)


def _reads(source: str) -> dict[str, set[str] | None]:
    parsed = template(source)
    return {name: None if (fields := parsed.fields(name)) is None else set(fields) for name in parsed.names}
