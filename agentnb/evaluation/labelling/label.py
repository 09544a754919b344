"""A label, and how it finds its row again."""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from agentnb.evaluation.sameness import as_written
from agentnb.values.codec import digest_text
from agentnb.values.files import File, facts_of
from agentnb.values.identity import hash_of

Part = Literal["dev", "test"]
PARTS: tuple[Part, ...] = ("dev", "test")


@dataclass(frozen=True)
class Subject:
    """What a label is about: one row, as a node met it."""

    columns: dict[str, Any]
    read: dict[str, Any]
    key: dict[str, Any]


@dataclass(frozen=True)
class Label:
    inputs: dict[str, Any]
    """What the node read."""
    key: dict[str, Any]
    outputs: dict[str, Any]
    """The right ones. There are none if the person skipped the row."""
    part: Part
    draws: int = 0
    """How many rows it stands for in the random sample: more than one if equal rows were drawn, none if picked."""
    among: int | None = None
    """How many rows it was drawn from."""

    @classmethod
    def of(cls, subject: Subject, outputs: dict[str, Any]) -> Label:
        return cls(subject.read, subject.key, outputs, part_of(subject.read))

    @property
    def drawn(self) -> str:
        return "random" if self.draws else "picked"

    @property
    def held(self) -> dict[str, Any]:
        """The values that it is matched on."""
        return self.key | self.inputs

    @property
    def id(self) -> str:
        return id_of(self.held)


def id_of(values: Mapping[str, Any]) -> str:
    facts = ((name, facts_of(each) if isinstance(each, File) else spelt(each)) for name, each in values.items())
    return digest_text(json.dumps(dict(facts), sort_keys=True))


def part_of(values: Mapping[Any, Any]) -> Part:
    """Where a row belongs, by what the node read of it. No sample's seed and no column's name has a say."""
    return PARTS[hash_of(f"part {json.dumps(sorted(map(spelt, values.values())))}") % 2]


def spelt(value: Any) -> str:
    """Text that stays the same when the value goes through a CSV file or a spreadsheet."""
    return " ".join(unicodedata.normalize("NFC", as_written(value)).split())


class Index:
    """Labels, for look-up by row."""

    def __init__(self, labels: Iterable[Label]) -> None:
        self._by_names: dict[tuple[str, ...], dict[tuple[str, ...], list[tuple[int, Label]]]] = {}
        for age, label in enumerate(labels):
            names = tuple(sorted(held := label.held))
            values = tuple(spelt(held[name]) for name in names)
            self._by_names.setdefault(names, {}).setdefault(values, []).append((age, label))

    def matching(self, subject: Subject) -> list[Label]:
        """Newest first. Several can match if the node read other columns when they were made."""
        found = []
        for names, labels in self._by_names.items():
            if (columns := _now_called(names, subject)) is not None:
                values = [subject.columns[name] for name in columns]
                for age, label in labels.get(tuple(map(spelt, values)), ()):
                    if not any(map(_are_other_files, (label.held[name] for name in names), values)):
                        found.append((age, label))
        return [label for _, label in sorted(found, key=lambda each: -each[0])]


def _are_other_files(one: Any, other: Any) -> bool:
    """A file is spelt as its path, which is all that a CSV file has of it. Its page and content count where known."""
    return isinstance(one, File) and isinstance(other, File) and one != other


def _now_called(names: Sequence[str], subject: Subject) -> Sequence[str] | None:
    """The row's columns for these. If one has gone and the node reads one other, that is its new name."""
    if not (gone := [name for name in names if name not in subject.columns]):
        return names
    new = [name for name in subject.read if name not in names]
    return [new[0] if name in gone else name for name in names] if len(gone) == len(new) == 1 else None
