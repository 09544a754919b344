"""The fix for a template or an expression that was written as if it were SQL, JavaScript or a spreadsheet."""

from __future__ import annotations

import re
from collections.abc import Callable

from agentnb.base.errors import brief

Parses = Callable[[str], bool]

_STRING = r"""'[^']*'|"[^"]*\""""
_FIELD = r"[^\W\d][\w.]*(?:\[\0\d+\0\])*"
_VALUE = r"(?:\0\d+\0|[\w.-]+)"
_WORDS = "and|or|not|in|is|if|else|like|contains|between"
_TAG = re.compile(r"(\{\{-?|\{%-?\s*(?:if|elif)\b)(.*?)(-?\}\}|-?%\})")
_TABLE_FILE = re.compile(r"[^'\"(){}|]+\.(csv|tsv|xlsx?|parquet|jsonl?)(\.gz)?", re.IGNORECASE)
_OTHER_FILES = re.compile(r"[^'\"(){}|]+\.(pdf|txt|md|docx|html?|png|jpe?g)|[^'\"(){}|]*/\*", re.IGNORECASE)
# While these apply, each string stands as its number between two NULs.
_REWRITES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"(?i)\b(and|or|not|in|is)\b", lambda found: found[0].lower()),
    (r"(?i)\b(is|is not) (?:null|nan|na|missing)\b", r"\1 none"),
    (r"\s*&&?\s*", " and "),
    (r"\s*\|\|\s*", " or "),
    (r"<>|!==", "!="),
    (r"=>", ">="),
    (r"=<", "<="),
    (r"!(?!=)\s*", "not "),
    # A keyword argument, as in `round(precision=1)`, stays.
    (r"(\w\((?:[^()]*, *)?\w+=(?!=))|===|(?<![=!<>])=(?!=)", lambda found: found[1] or "=="),
    (rf"(?i)({_FIELD}) between ({_VALUE}) and ({_VALUE})", r"\2 <= \1 <= \3"),
    (rf"(?i)({_FIELD}) contains ({_VALUE})", r"\2 in \1"),
]
_SPACED_COLUMN = re.compile(rf"\b([^\W\d]\w*)\.(\w+(?: (?!(?i:{_WORDS})\b)\w+)+|\d+[^\W\d]\w*)")


def in_expression(source: str, parses: Parses) -> str:
    """A sentence to append to the error, or nothing."""
    if advice := for_a_file(source):
        return advice
    return f" Write: {brief(fixed, 200)}" if (fixed := _rewritten(source)) != source and parses(fixed) else ""


def in_template(source: str, line: str, parses: Parses) -> str:
    """`line` is the one at fault."""

    def rewritten(text: str) -> str:
        return _TAG.sub(lambda tag: tag[1] + _rewritten(tag[2]) + tag[3], text)

    changed = [fixed for tag in _TAG.finditer(line) if (fixed := rewritten(tag[0])) != tag[0]]
    if changed and parses(rewritten(source)):
        return f" Write: {brief(' and '.join(changed), 200)}"
    if unclosed := re.search(r"\{\{ *([^\W\d][\w.]*+) *+(?:\}(?!\})|$)", line):
        return f" Write: {{{{ {unclosed[1]} }}}}"
    for block in ("for", "if"):
        if parses(f"{source}{{% end{block} %}}"):
            return f" End the block with {{% end{block} %}}."
    return " For literal double braces, write {% raw %}...{% endraw %}."


def for_a_file(source: str) -> str:
    """For a path that stands where the name of some rows is due."""
    path = source.strip()
    if _TABLE_FILE.fullmatch(path):
        return (
            f" A file is read by a node of its own: `%%workflow sql rows` with `select * from {path!r}`, or in Python "
            f"`rows = agentnb.read_table({path!r})`. Then run over `rows`."
        )
    if _OTHER_FILES.fullmatch(path):
        return f" Files are read by a node: `%workflow files found --pattern {path}`. Then run over `found`."
    return ""


def _rewritten(source: str) -> str:
    strings: list[str] = []

    def set_aside(text: str) -> str:
        strings.append(text)
        return f"\0{len(strings) - 1}\0"

    def like(found: re.Match[str]) -> str:
        pattern = strings[int(found[2])][1:-1]
        word = set_aside(repr(pattern.strip("%")))
        ends = {(True, True): f"{word} in {found[1]}", (False, False): f"{found[1]} == {word}"}
        method = "endswith" if pattern.startswith("%") else "startswith"
        return ends.get((pattern.startswith("%"), pattern.endswith("%")), f"{found[1]}.{method}({word})")

    code = re.sub(_STRING, lambda found: set_aside(found[0]), source.replace("\0", ""))
    code = _SPACED_COLUMN.sub(lambda found: f"{found[1]}[{set_aside(repr(found[2]))}]", code)
    code = re.sub(r"(?<=\w)\.(\0\d+\0)", r"[\1]", code)
    code = re.sub(rf"(?i)({_FIELD}) like \0(\d+)\0", like, code)
    for pattern, replacement in _REWRITES:
        code = re.sub(pattern, replacement, code)
    return re.sub(r"\0(\d+)\0", lambda found: strings[int(found[1])], code)
