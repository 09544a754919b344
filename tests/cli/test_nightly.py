"""`--lock` and `--trace`, in processes of their own."""

import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from agentnb import LLM, Agent, Graph, GraphError, Subgraph
from tests.support.machine import ROOT, until
from tests.support.server import Say, Status

COMMAND = [sys.executable, "-m", "agentnb", "run", "g.json", "--trust", "--quiet"]
SECRET = "sk-Marker0123456789abcdef"


@pytest.fixture
def saved(server):
    node = LLM(name="read", for_each="rows", prompt="private {{ item }}")
    Graph("nightly", variables={"rows": ["a", "b"]}).add(node).save("g.json")


@pytest.mark.slow
def test_a_second_run_does_nothing_and_a_killed_run_does_not_keep_the_lock(server, saved):
    go = threading.Event()
    server.script = lambda request: (go.wait(), "ok")[1]
    with subprocess.Popen([*COMMAND, "--lock"]) as first:
        try:
            until(lambda: len(server.requests) == 2)
            second = subprocess.run([*COMMAND, "--lock"], capture_output=True, text=True)
        finally:
            first.kill()
            go.set()
    assert (second.returncode, len(server.requests), len(Graph("nightly").runs())) == (4, 2, 1)
    assert "holds the lock" in second.stderr
    assert subprocess.run([*COMMAND, "--lock"]).returncode == 0


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *args):
        pass


@pytest.fixture
def collector(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        server.bodies = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


def spans_in(collector):
    requests = map(ExportTraceServiceRequest.FromString, list(collector.bodies))
    return [s for each in requests for r in each.resource_spans for scope in r.scope_spans for s in scope.spans]


def facts(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def tree(spans):
    names = {span.span_id: span.name for span in spans}
    return sorted((names.get(span.parent_span_id, ""), span.name) for span in spans)


@pytest.mark.slow
def test_the_command_delivers_its_spans_before_it_exits_and_none_unasked(server, saved, collector):
    assert subprocess.run([*COMMAND, "--no-store"]).returncode == 0
    assert not collector.bodies
    assert subprocess.run([*COMMAND, "--trace"]).returncode == 0
    assert tree(spans := spans_in(collector)) == [
        ("", "invoke_workflow nightly"),
        ("invoke_workflow nightly", "node read"),
        *[("node read", "chat scripted")] * 2,
    ]
    wanted = {"operation.name": "chat", "provider.name": "openai", "usage.input_tokens": 10, "usage.output_tokens": 5}
    assert facts(spans[0]).items() >= {f"gen_ai.{name}": fact for name, fact in wanted.items()}.items()
    assert b"private" not in b"".join(collector.bodies)


@pytest.mark.parametrize("trace", [True, "content"])
def test_content_is_sent_only_when_asked_for_and_secrets_never(server, collector, monkeypatch, trace):
    def look_up(text: str):
        return "private result"

    monkeypatch.setenv("SHOP_API_KEY", SECRET)
    server.replies(Say(tools=[("look_up", {"text": "private"})]), Status(400, f"private {SECRET}"))
    inner = Graph().add(LLM(name="ask", prompt="private {{ item }}", agent=Agent("clerk", tools=[look_up])))
    graph = Graph("g").add(Subgraph(name="each", for_each="rows", graph=inner, on_error="continue"))
    with pytest.warns(match="gaps"):
        graph.run({"rows": [SECRET]}, trace=trace)
    until(lambda: len(spans_in(collector)) == 6)
    assert ("node each", "node each.ask") in tree(spans := spans_in(collector))
    assert ("node each.ask", "execute_tool look_up") in tree(spans)
    assert sum("error.type" in facts(span) for span in spans) == 2
    sent = b"".join(collector.bodies)
    assert SECRET.encode() not in sent
    assert (b"private" in sent) is (trace == "content")
    if trace == "content":
        assert json.loads(facts(spans[0])["gen_ai.output.messages"])[0]["parts"][0]["name"] == "look_up"


@pytest.mark.slow
def test_a_collector_that_never_answers_holds_up_neither_the_run_nor_its_exit(server, saved):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        address = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        settings = {"OTEL_EXPORTER_OTLP_ENDPOINT": address, "OTEL_EXPORTER_OTLP_TIMEOUT": "100000"}
        done = subprocess.run([*COMMAND, "--trace"], env=os.environ | settings, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


OWN_PROVIDER = """
import agentnb
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from tests.support.machine import until

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(kept := InMemorySpanExporter()))
with provider.get_tracer("mine").start_as_current_span("job") as job:
    agentnb.load("g.json").run(trace=True)
until(lambda: len(kept.get_finished_spans()) == 5)
assert {span.context.trace_id for span in kept.get_finished_spans()} == {job.context.trace_id}
"""


@pytest.mark.slow
def test_a_programs_own_provider_gets_the_spans_beneath_its_own(server, saved):
    assert (
        subprocess.run([sys.executable, "-c", OWN_PROVIDER], env=os.environ | {"PYTHONPATH": str(ROOT)}).returncode == 0
    )


def test_a_trace_with_nowhere_to_go_is_refused(server, saved):
    with pytest.raises(GraphError, match="OTEL_EXPORTER_OTLP_ENDPOINT"):
        Graph().add(LLM(name="a", prompt="x")).run(trace=True)
