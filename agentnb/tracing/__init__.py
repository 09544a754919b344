"""A run as OpenTelemetry spans. The engine only hands its events to a queue."""

from __future__ import annotations

import atexit
import queue
import threading
import time

from opentelemetry import context

from agentnb.engine.controller import Controller
from agentnb.record.events import Call, Changed, Event, Put, ToolCall
from agentnb.record.results import RunStatus
from agentnb.tracing.provider import PATIENCE_AT_EXIT, provider
from agentnb.tracing.spans import Spans

_PATIENCE_AT_REST = 0.2
"""Seconds for the last spans to be made."""


class Trace:
    """Each stretch of running is a span, with one beneath it for each node, and one beneath those for each call."""

    def __init__(self, run: Controller, with_content: bool) -> None:
        self._run, self._with_content = run, with_content
        self._tracer = provider().get_tracer("agentnb")
        self._events: queue.SimpleQueue[tuple[Event, float] | None] = queue.SimpleQueue()
        self._maker: threading.Thread | None = None
        run.record.listen(self._hear)

    def _hear(self, event: Event) -> None:
        status = event.fields.get("status") if type(event) is Changed else None
        if status is RunStatus.RUNNING:
            # On a thread of its own, since a program's provider may export each span as it ends.
            self._events = queue.SimpleQueue()
            spans = Spans(self._run, self._tracer, self._with_content, context.get_current())
            self._maker = threading.Thread(target=spans.make, args=[self._events], name="agentnb-trace", daemon=True)
            self._maker.start()
        if self._maker and (status or type(event) in (Put, Call, ToolCall)):
            self._events.put((event, time.time()))

    def rest(self) -> None:
        if maker := self._maker:
            self._maker = None
            self._events.put(None)
            maker.join(_PATIENCE_AT_REST)
            if maker.is_alive():  # Before the provider's own handler, since those run in reverse.
                atexit.register(maker.join, PATIENCE_AT_EXIT)
