"""Where spans go."""

from __future__ import annotations

import atexit
import logging
import os
import threading
from collections.abc import Sequence
from functools import cache

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult

from agentnb.base.errors import GraphError

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
_SPANS_HELD = 200_000
PATIENCE_AT_EXIT = 1.0
"""Seconds that a process which is ending waits for the collector to take some more."""


def provider() -> trace.TracerProvider:
    """The program's own, or else one that sends to the address in the environment."""
    if not isinstance(configured := trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return configured
    if not any(addresses := tuple(map(os.environ.get, _ENDPOINTS))):
        raise GraphError(
            f"A trace needs somewhere to go. Set {_ENDPOINTS[1]} to a collector's HTTP address, such as "
            "http://localhost:4318, or call opentelemetry.trace.set_tracer_provider() first."
        )
    return _own_provider(addresses)


class _Exporter(OTLPSpanExporter):
    delivered = 0

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = super().export(spans)
        self.delivered += result is SpanExportResult.SUCCESS
        return result


@cache
def _own_provider(addresses: object) -> TracerProvider:
    logging.getLogger("opentelemetry.exporter").addHandler(logging.NullHandler())  # No red lines for each retry.
    named = {} if os.environ.get("OTEL_SERVICE_NAME") else {"service.name": "agentnb"}
    made, exporter = TracerProvider(resource=Resource.create(named), shutdown_on_exit=False), _Exporter()
    made.add_span_processor(BatchSpanProcessor(exporter, _SPANS_HELD, schedule_delay_millis=200))

    @atexit.register
    def deliver() -> None:
        """For as long as the collector keeps taking spans. The library would wait 30 s for one that is down."""
        flush, delivered = threading.Thread(target=made.force_flush, daemon=True), -1
        flush.start()
        while flush.is_alive() and delivered != exporter.delivered:
            delivered = exporter.delivered
            flush.join(PATIENCE_AT_EXIT)

    return made
