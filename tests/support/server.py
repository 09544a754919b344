"""A scripted OpenAI-compatible server on loopback."""

import itertools
import json
import sys
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from agentnb import Model

_numbers = itertools.count()
DROP = object()
"""Close the connection without an answer."""


@dataclass
class Status:
    code: int
    message: str = "scripted failure"
    headers: dict = field(default_factory=dict)
    error_code: str | None = None


@dataclass
class Raw:
    body: str
    content_type: str = "text/html"


@dataclass
class Drip:
    """A body that never ends."""

    piece: str


@dataclass
class Say:
    """A reply with more than text. `tools` is a list of (name, arguments)."""

    text: str | None = None
    tools: list = field(default_factory=list)
    finish: str = "stop"
    logprobs: list | None = None
    """Of (token, log-probability). They then make up the text."""
    usage: tuple = (10, 5)

    def __post_init__(self):
        if self.logprobs:
            self.text = "".join(token for token, _ in self.logprobs)


class Request(dict):
    headers = None

    @property
    def prompt(self):
        return self["messages"][-1]["content"]


class ScriptedServer(ThreadingHTTPServer):
    """`script(request)` returns text, a dict or list (sent as JSON), `Say`, `Status`, `Raw` or `DROP`.

    It runs on the request's own thread, so it may wait for an event. Every reply counts 10 + 5 tokens.
    """

    daemon_threads = True
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        # Ports come round again, and the process remembers each address's limits and quirks.
        self.url = f"http://127.0.0.1:{self.server_port}/{next(_numbers)}/v1"
        self.script = lambda request: f"echo: {request.prompt}"
        self.requests = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def prompts(self):
        return [request.prompt for request in self.requests]

    def model(self, name="scripted", **settings):
        return Model(name, base_url=self.url, **settings)

    def replies(self, *replies):
        """Answer with these in turn, and with the last from then on."""
        queue = list(replies)
        self.script = lambda request: queue.pop(0) if len(queue) > 1 else queue[0]

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError | json.JSONDecodeError):  # A client was killed.
            super().handle_error(request, client_address)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_POST(self):
        request = Request(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        request.headers = self.headers
        self.server.requests.append(request)
        reply = self.server.script(request)
        if reply is DROP:
            self.close_connection = True
        elif isinstance(reply, Drip):
            self.drip(reply.piece)
        elif isinstance(reply, Raw):
            self.send(200, reply.body, reply.content_type)
        elif isinstance(reply, Status):
            error = {"error": {"message": reply.message, "code": reply.error_code}}
            self.send(reply.code, json.dumps(error), headers=reply.headers)
        else:
            say = reply if isinstance(reply, Say) else Say(reply if isinstance(reply, str) else json.dumps(reply))
            self.complete(request, say)

    def complete(self, request, say):
        calls = [
            {
                "id": f"call_{n}",
                "index": n,
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(args)},
            }
            for n, (name, args) in enumerate(say.tools)
        ]
        finish = "tool_calls" if calls else say.finish
        usage = dict(zip(("prompt_tokens", "completion_tokens"), say.usage, strict=True))
        told = {}
        if say.logprobs:
            told = {"logprobs": {"content": [{"token": token, "logprob": each} for token, each in say.logprobs]}}
        if not request.get("stream"):
            message = {"role": "assistant", "content": say.text} | ({"tool_calls": calls} if calls else {})
            return self.send(
                200, json.dumps({"choices": [{"message": message, "finish_reason": finish} | told], "usage": usage})
            )
        text = say.text or ""
        deltas = [{"content": text[start : start + 4]} for start in range(0, len(text), 4)]
        chunks = [{"choices": [{"delta": delta}]} for delta in deltas + [{"tool_calls": [call]} for call in calls]]
        chunks += [{"choices": [{"delta": {}, "finish_reason": finish} | told]}, {"choices": [], "usage": usage}]
        self.send(200, "".join(f"data: {json.dumps(c)}\n\n" for c in chunks) + "data: [DONE]\n\n", "text/event-stream")

    def drip(self, piece):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.close_connection = True
        for _ in range(3000):
            self.wfile.write(piece.encode())
            time.sleep(0.02)

    def send(self, code, body, content_type="application/json", headers=None):
        data = body.encode()
        self.send_response(code)
        for name, value in {"content-type": content_type, "content-length": len(data), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)
