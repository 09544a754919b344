"""A resume changes a run in place. Its log still holds what stood before, and this says where."""

from __future__ import annotations

import time
from typing import NamedTuple

from agentnb.record.recorder import Recorder
from agentnb.record.results import NodeStatus
from agentnb.spec.plan import Plan


class Version(NamedTuple):
    """A run just before it took up an edit, or was told to rerun something."""

    plan: Plan
    events: int
    ended: float
    cause: str
    """`edit` or `rerun`."""
    finished: frozenset[str]
    """The nodes that had an outcome."""

    @classmethod
    def of(cls, plan: Plan, record: Recorder, cause: str) -> Version:
        outcomes = NodeStatus.COMPLETED, NodeStatus.FAILED
        finished = frozenset(path for path, _, _ in plan.walk() if record.status_of(path) in outcomes)
        return cls(plan, record.bookmark(), time.time(), cause, finished)
