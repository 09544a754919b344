"""Tags: a value or a file, declared once and used as `#name` in a template's own text."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlsplit

from pydantic import Field, SerializationInfo, field_serializer, field_validator, model_validator

from agentnb.spec.workflow import Resource, Workflow
from agentnb.tables.decoding import split_encoding
from agentnb.templates import jinja, prompts
from agentnb.values import codec
from agentnb.values.definition import Export

if TYPE_CHECKING:
    from agentnb.spec.node import Node

CONTENTS = "tags__"
"""The name under which a node's values hold the contents of its tags."""
NAME = r"\w+(?:[.-]\w+)*"
# After a word, a slash or an ampersand, `#` belongs to something else: C#, page#top, /#top, &#39;.
MENTION = re.compile(rf"(?<![\w/&#])#({NAME})")
_FILE_ENDING = re.compile(
    r"\.(txt|md|rst|tex|log|[ct]sv|jsonl?|ya?ml|toml|ini|cfg|xml|html?|css|sql|py|[jt]s|sh|pdf|docx?|xlsx?|eml)$", re.I
)


class Tag(Resource):
    """What `#name` stands for: a value, or the text of a file or URL."""

    section = "tags"

    value: Any = Field(default=None, description="What the tag stands for.")
    file: str | None = Field(default=None, min_length=1, description="A path or URL, whose text the tag stands for.")

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not re.fullmatch(NAME, name := name.removeprefix("#")):
            raise ValueError("a tag's name is letters, digits and _, with . or - only between them")
        return name

    @field_validator("file", mode="before")
    @classmethod
    def _check_file(cls, file: Any) -> Any:
        if isinstance(file, str) and "://" in file:
            parts = urlsplit(file)
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError("expected a path, or an address that starts with http:// or https://")
            if parts.password:
                raise ValueError("an address is stored and shown, so it cannot hold a password")
        return os.fspath(file) if isinstance(file, os.PathLike) else file

    @model_validator(mode="after")
    def _check_one_source(self) -> Self:
        if (self.value is None) == (self.file is None):
            raise ValueError("give either a value or file=, a path or URL")
        return self

    @field_serializer("value", when_used="json")
    def _dump_value(self, value: Any, info: SerializationInfo) -> Any:
        return Export.of(info).encode(value, "its value")

    @classmethod
    def decoded(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {"value": codec.decode(fields["value"])} if "value" in fields else fields

    @classmethod
    def written(cls, name: str, given: Any) -> Tag:
        """The tag `#name=given`. A name with a file extension means that `given` is a path or URL."""
        if isinstance(given, os.PathLike) or (isinstance(given, str) and _names_a_file(name, given)):
            return cls(name=name, file=os.fspath(given))
        return cls(name=name, value=given)

    @property
    def is_remote(self) -> bool:
        return self.file is not None and "://" in self.file

    def files(self) -> list[str]:
        return [split_encoding(self.file)[0]] if self.file and not self.is_remote else []

    def needs_trust(self, workflow: Workflow) -> Iterator[str]:
        if self.is_remote:
            yield f"The tag #{self.name} fetches {self.file}"
        elif not all(map(workflow.contains, self.files())):
            yield f"The tag #{self.name} reads {self.file!r}, outside the file's own folder"


def _names_a_file(name: str, given: str) -> bool:
    """`notes.txt` does, and `owner.email` does not. An ending that we do not know counts if `given` is such a path."""
    if not (ending := re.search(r"\.[A-Za-z]\w*$", name)):
        return False
    path = split_encoding(given)[0]
    is_path = "@" not in path and (path.endswith(ending[0]) or _FILE_ENDING.search(path) is not None)
    return is_path or _FILE_ENDING.search(name) is not None


def handed_down(parent: Workflow, child: Workflow) -> Workflow:
    """`child`, with the tags of `parent` that it does not declare itself. Their files stay where they are."""
    tags = {name: tag for name, tag in parent.tags.items() if name not in child.tags and isinstance(tag, Tag)}
    if not tags:
        return child
    refused = {f"tags.{name}" for name, tag in tags.items() if not parent.trusts(tag) and any(tag.needs_trust(parent))}
    if parent.folder != child.folder:
        tags |= {name: tag.replace(file=parent.path(tag.file or "")) for name, tag in tags.items() if tag.files()}
    return replace(child, tags={**tags, **child.tags}, untrusted=child.untrusted | refused)


def used_by(node: Node, workflow: Workflow) -> list[Tag]:
    """The declared tags that `node` mentions."""
    names = dict.fromkeys(name for source in node.tagged_texts(workflow) for name in mentions(source))
    return [tag for name in names if isinstance(tag := workflow.tags.get(name), Tag)]


def signature(node: Node, workflow: Workflow) -> str:
    """Changes when a tag that `node` mentions is declared or edited."""
    return "".join(tag.model_dump_json() for tag in used_by(node, workflow))


def problems(node: Node, workflow: Workflow, saved: Collection[Path]) -> Iterator[str]:
    """As `Node.problems`, for the tags that it mentions. The files in `saved` need not be there yet."""
    for tag in used_by(node, workflow):
        for file in tag.files():
            path = workflow.path(file)
            if not path.is_file() and path not in saved:
                yield f"uses #{tag.name}, but there is no file {path}. Declare the tag again with the right path."


@lru_cache(maxsize=4096)
def mentions(source: str) -> tuple[str, ...]:
    """Every `#name` in a template's own text, declared or not."""
    if "#" not in source:
        return ()
    return tuple(name for is_text, part in _parts(source) if is_text for name in MENTION.findall(part))


def render(source: str, values: Mapping[str, Any]) -> str:
    """Render a template, with the tags whose contents `values` holds."""
    return jinja.template(_expanded(source, values)).render(values)


def prompt(source: str, values: Mapping[str, Any], warn: prompts.Warn | None = None) -> str:
    """`render`, for text that goes to a model."""
    return prompts.render(jinja.template(_expanded(source, values)), values, warn)


def fill(data: Any, values: Mapping[str, Any]) -> Any:
    """`jinja.fill` with tags. A lone `#name` keeps its type."""
    return jinja.fill(_expanded(data, values), values)


def _expanded(data: Any, values: Mapping[str, Any]) -> Any:
    if CONTENTS not in values:
        return data
    if isinstance(data, str):
        return _with_placeholders(data, frozenset(values[CONTENTS]))
    if isinstance(data, dict):
        return {key: _expanded(item, values) for key, item in data.items()}
    return [_expanded(item, values) for item in data] if isinstance(data, list) else data


@lru_cache(maxsize=4096)
def _with_placeholders(source: str, declared: frozenset[str]) -> str:
    """A tag becomes a placeholder, so that its content is printed like any data and never read as a template."""

    def placeholder(found: re.Match[str]) -> str:
        if found[1] not in declared:
            return found[0]
        # A space, which the placeholder strips again, keeps a brace before it from joining its own.
        opening = " {{-" if found.string.endswith("{", 0, found.start()) else "{{"
        return f'{opening} {CONTENTS}["{found[1]}"] }}}}'

    return "".join(MENTION.sub(placeholder, part) if is_text else part for is_text, part in _parts(source))


def _parts(source: str) -> Iterator[tuple[bool, str]]:
    """A template in pieces, each with whether it is plain text. What stands in `{% raw %}` is not."""
    raw = False
    for _, kind, part in jinja.SANDBOX.lex(source):
        raw = kind == "raw_begin" or (raw and kind != "raw_end")
        yield kind == "data" and not raw, part
