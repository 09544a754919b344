"""Where a breakpoint stops a run. Among the rows of a subgraph it stops at the first, however many run at once."""

from __future__ import annotations

from agentnb.engine.rows.addresses import Locator
from agentnb.engine.state.session import Session
from agentnb.record.results import Address


def stops_before(session: Session, address: Address) -> bool:
    """Whether a node is held back by its breakpoint. The session then starts nothing that comes after it."""
    if address.node not in session.options.breakpoints or address in session.run.released:
        return False
    session.holding, session.stop_at = True, address
    return True


def is_held(session: Session, within: Address) -> bool:
    """Whether the graph that runs at `within` may start no node. The rows before a breakpoint's still finish."""
    stop = session.stop_at
    if session.paused or not stop or stop.node.partition(".")[0] != within.node.partition(".")[0]:
        return session.holding
    own, theirs = session.record.positions(within), session.record.positions(stop)
    return not (own and theirs and own < theirs[: len(own)])


def reason(session: Session) -> str:
    if not (stop := session.stop_at):
        return ""
    return f"At the breakpoint before {Locator(session.plan, session.record, session.options).place_name(stop)}."
