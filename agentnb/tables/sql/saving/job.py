"""What is to be written, and where."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from agentnb.base.errors import NodeError
from agentnb.tables.sql.address import Database
from agentnb.tables.sql.request import Stopper
from agentnb.values.schemas import Schema

if TYPE_CHECKING:
    import pandas as pd


class RolledBack(NodeError):
    """Nothing was written."""


@dataclass
class Saving:
    database: Database
    table: str
    rows: pd.DataFrame
    key: Sequence[str]
    mode: Literal["upsert", "append", "replace"]
    declared: Mapping[str, Schema] = field(default_factory=dict)
    """The schemas of those columns that a node declared as outputs."""
    is_partial: bool = False
    """Whether the rows are meant to have only some of the table's columns."""
    warn: Callable[[str], object] = lambda doubt: None
    stopper: Stopper = field(default_factory=Stopper)
