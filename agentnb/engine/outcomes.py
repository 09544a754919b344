"""Where one execution runs, and how its end becomes a result."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from typing import Any

from agentnb.engine import threads
from agentnb.engine.capture import describe, printing_to
from agentnb.engine.context import Context, current
from agentnb.engine.options import Options
from agentnb.engine.signals import Halted, Skipped, Waiting
from agentnb.spec.node import Node
from agentnb.spec.record import NodeStatus


def stays_on_worker(node: Node, options: Options) -> bool:
    """Whether one execution of `node` needs no event loop."""
    waits = node.timeout or node.retries or node.requests_per_minute or node.saves_to_memory
    return node.blocking and not waits and not (options.cluster and node.portable)


async def conclude(context: Context, work: Callable[[Context], Awaitable[Any]]) -> BaseException | None:
    """Do `work` and write its outcome into `context.result`. Returns the error, if it failed."""
    result, failure = context.result, None
    tokens = current.set(context), printing_to.set(result)
    try:
        value, status, reason = await work(context), NodeStatus.COMPLETED, ""
    except Halted:
        value, status, reason = None, NodeStatus.PENDING, ""
    except Skipped as skipped:
        value, status, reason = None, NodeStatus.SKIPPED, str(skipped)
    except Waiting as waiting:
        value, status, reason = None, NodeStatus.WAITING, str(waiting)
    except BaseException as error:
        if threads.is_cancellation(error):
            raise
        reason, traceback = describe(failure := error)
        value, status = None, NodeStatus.FAILED
        if traceback:
            result.note(traceback=traceback)
    finally:
        current.reset(tokens[0])
        printing_to.reset(tokens[1])
    result.value, result.reason, result.seconds = value, reason, time.time() - result.started
    result.status = status
    return failure
