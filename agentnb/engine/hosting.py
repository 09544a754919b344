"""A workflow that is not known until a node is running, run on that node's behalf."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from agentnb.engine.context import Context
from agentnb.engine.drive import Drive
from agentnb.engine.frame import Frame, with_defaults
from agentnb.spec.plan import Plan
from agentnb.spec.record import Record
from agentnb.spec.values import SKIPPED


async def run_as_guest(host: Context, plan: Plan, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """The value of each node. Its model and tool calls count as the host's: recorded, budgeted and reused there."""
    outer = host.drive
    record = Record(outer.record.id, outer.record.graph, time.time(), inputs=with_defaults(plan, inputs))
    options = replace(outer.options, targets=None, breakpoints=set(), cluster=None)
    drive = Drive(plan, record, options, outer.store, None, set())
    drive.host = host
    await drive.run_inner(frame := Frame(plan, record.inputs))
    return {name: None if value is SKIPPED else value for name, value in frame.read_all(plan.nodes).items()}
