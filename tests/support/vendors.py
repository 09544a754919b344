"""A scripted server for each provider's own API and its batches, on loopback.

Every request and reply is checked against the types of that vendor's SDK.
"""

import email
import email.policy
import json
import re
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from pydantic import TypeAdapter

from agentnb import Model
from tests.support.server import Say, Status

USAGE = {"input": 1000, "cached": 600, "output": 50, "reasoning": 30}
SIGNATURE = "c2lnbmVk"
_numbers = count()


@dataclass
class Heard:
    """A request, whichever API it came through."""

    body: dict
    system: str
    prompt: str
    results: list
    tools: list
    schema: dict | None
    headers: dict = field(default_factory=dict)
    path: str = ""


def _whole(value):
    """pydantic checks an `Iterable` only as it is read."""
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | Iterator) else ()
    for part in parts:
        _whole(part)


_adapter = cache(TypeAdapter)


def _as_params(kind, body):
    assert body.keys() - {"stream"} <= kind.__required_keys__ | kind.__optional_keys__, body.keys()
    _whole(_adapter(kind).validate_python({name: part for name, part in body.items() if name != "stream"}))


def _text(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())


def _tokens(say):
    return [{"token": t, "bytes": list(t.encode()), "logprob": p, "top_logprobs": []} for t, p in say.logprobs or ()]


def _pieces(text):
    return [text[at : at + 4] for at in range(0, len(text or ""), 4)]


class Chat:
    """Chat completions, as OpenAI and Azure have them."""

    def hear(self, body):
        from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming

        _as_params(CompletionCreateParamsNonStreaming, body)
        by_role = {role: [each["content"] for each in body["messages"] if each["role"] == role] for role in _ROLES}
        tools, wanted = [each["function"]["name"] for each in body.get("tools", ())], body.get("response_format")
        schema = wanted and wanted["json_schema"]["schema"]
        return Heard(body, "".join(by_role["system"]), by_role["user"][-1], by_role["tool"], tools, schema)

    def reply(self, say, model):
        from openai.types.chat import ChatCompletion

        calls = [
            {"id": f"call_{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for n, (name, arguments) in enumerate(say.tools)
        ]
        message = {"role": "assistant", "content": say.text} | ({"tool_calls": calls} if calls else {})
        usage = {"prompt_tokens": USAGE["input"], "completion_tokens": USAGE["output"], "total_tokens": 1050}
        usage["prompt_tokens_details"] = {"cached_tokens": USAGE["cached"]}
        usage["completion_tokens_details"] = {"reasoning_tokens": USAGE["reasoning"]}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else say.finish}
        if say.logprobs:
            choice["logprobs"] = {"content": _tokens(say), "refusal": None}
        body = {
            "id": "c",
            "object": "chat.completion",
            "created": 1,
            "model": model,
            "choices": [choice],
            "usage": usage,
        }
        ChatCompletion.model_validate(body)
        return body

    def events(self, body):
        from openai.types.chat import ChatCompletionChunk

        choice, head = body["choices"][0], body | {"object": "chat.completion.chunk", "usage": None}
        deltas = [{"content": piece} for piece in _pieces(choice["message"]["content"])]
        deltas += [
            {"tool_calls": [call | {"index": n}]} for n, call in enumerate(choice["message"].get("tool_calls", ()))
        ]
        chunks = [head | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        chunks.append(head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]})
        for chunk in [*chunks, head | {"choices": [], "usage": body["usage"]}]:
            ChatCompletionChunk.model_validate(chunk)
            yield chunk

    def error(self, status):
        return {"error": {"message": status.message, "type": "error", "code": status.error_code}}


_ROLES = ("system", "user", "tool")


class Responses(Chat):
    def hear(self, body):
        from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

        _as_params(ResponseCreateParamsNonStreaming, body)
        said = {role: [_text(each["content"]) for each in body["input"] if each.get("role") in role] for role in _SAID}
        results = [each["output"] for each in body["input"] if each.get("type") == "function_call_output"]
        system = "".join([body.get("instructions") or "", *said[_SAID[0]]])
        schema = body.get("text", {}).get("format", {}).get("schema")
        return Heard(
            body, system, said[_SAID[1]][-1], results, [each["name"] for each in body.get("tools", ())], schema
        )

    def reply(self, say, model):
        from openai.types.responses import Response

        output = [{"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE}]
        if say.text:
            content = [{"type": "output_text", "text": say.text, "annotations": [], "logprobs": _tokens(say)}]
            output.append(
                {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}
            )
        for n, (name, arguments) in enumerate(say.tools):
            call = {"id": f"fc_{n}", "call_id": f"call_{n}", "name": name, "arguments": json.dumps(arguments)}
            output.append({"type": "function_call", **call})
        usage = {"input_tokens": USAGE["input"], "output_tokens": USAGE["output"], "total_tokens": 1050}
        usage["input_tokens_details"] = {"cached_tokens": USAGE["cached"], "cache_write_tokens": 0}
        usage["output_tokens_details"] = {"reasoning_tokens": USAGE["reasoning"]}
        body = {"id": "resp_1", "object": "response", "created_at": 1, "model": model, "output": output, "usage": usage}
        body |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "status": "completed"}
        if say.finish != "stop":
            reason = "max_output_tokens" if say.finish == "length" else say.finish
            body |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        Response.model_validate(body)
        return body

    def events(self, body):
        from openai.types.responses import ResponseStreamEvent

        events = [
            {"type": "response.created", "response": body | {"output": [], "status": "in_progress", "usage": None}}
        ]
        for at, item in enumerate(body["output"]):
            is_text = item["type"] == "message"
            begun = item | ({"content": []} if is_text else {})
            events.append({"type": "response.output_item.added", "output_index": at, "item": begun})
            for piece in _pieces(item["content"][0]["text"]) if is_text else ():
                place = {"item_id": item["id"], "output_index": at, "content_index": 0, "logprobs": []}
                events.append({"type": "response.output_text.delta", "delta": piece, **place})
            events.append({"type": "response.output_item.done", "output_index": at, "item": item})
        for number, event in enumerate([*events, {"type": f"response.{body['status']}", "response": body}]):
            _adapter(ResponseStreamEvent).validate_python(event := event | {"sequence_number": number})
            yield event


_SAID = (("system", "developer"), ("user",))


class Messages:
    """Anthropic's."""

    def hear(self, body):
        from anthropic.types.beta.message_create_params import MessageCreateParamsNonStreaming

        _as_params(MessageCreateParamsNonStreaming, body)
        blocks = [block for each in body["messages"] if each["role"] == "user" for block in each["content"]]
        prompt = [block["text"] for block in blocks if block["type"] == "text"][-1]
        results = [_text(block["content"]) for block in blocks if block["type"] == "tool_result"]
        schema = body.get("output_config", {}).get("format", {}).get("schema")
        return Heard(
            body, _text(body.get("system")), prompt, results, [t["name"] for t in body.get("tools", ())], schema
        )

    def reply(self, say, model):
        from anthropic.types.beta import BetaMessage

        content = [{"type": "thinking", "thinking": "Let me see.", "signature": SIGNATURE}]
        content += [{"type": "text", "text": say.text}] * bool(say.text)
        content += (
            {"type": "tool_use", "id": f"toolu_{n}", "name": t, "input": a} for n, (t, a) in enumerate(say.tools)
        )
        usage = {"input_tokens": USAGE["input"] - USAGE["cached"], "cache_read_input_tokens": USAGE["cached"]}
        usage |= {"output_tokens": USAGE["output"], "output_tokens_details": {"thinking_tokens": USAGE["reasoning"]}}
        reason = {"stop": "end_turn", "length": "max_tokens", "content_filter": "refusal"}[say.finish]
        body = {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": content,
            "usage": usage,
        }
        body["stop_reason"] = "tool_use" if say.tools else reason
        BetaMessage.model_validate(body)
        return body

    def events(self, body):
        from anthropic.types.beta import BetaRawMessageStreamEvent

        events = [{"type": "message_start", "message": body | {"content": [], "stop_reason": None}}]
        for at, block in enumerate(body["content"]):
            begun, deltas = block, []
            if block["type"] == "text":
                begun, deltas = (
                    block | {"text": ""},
                    [{"type": "text_delta", "text": p} for p in _pieces(block["text"])],
                )
            elif block["type"] == "tool_use":
                begun = block | {"input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
            events.append({"type": "content_block_start", "index": at, "content_block": begun})
            events += ({"type": "content_block_delta", "index": at, "delta": delta} for delta in deltas)
            events.append({"type": "content_block_stop", "index": at})
        events.append({"type": "message_delta", "delta": {"stop_reason": body["stop_reason"]}, "usage": body["usage"]})
        for event in [*events, {"type": "message_stop"}]:
            _adapter(BetaRawMessageStreamEvent).validate_python(event)
            yield event

    def error(self, status):
        kind = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}.get(status.code)
        return {"type": "error", "error": {"type": kind or "api_error", "message": status.message}}


class Gemini:
    def hear(self, body):
        from google.genai import types

        kinds = {"contents": list[types.Content], "systemInstruction": types.Content, "tools": list[types.Tool]}
        kinds |= {"generationConfig": types.GenerationConfig, "toolConfig": types.ToolConfig}
        for name, part in body.items():
            _adapter(kinds[name]).validate_json(json.dumps(part))
        parts = [part for each in body["contents"] if each["role"] == "user" for part in each["parts"]]
        results = [next(iter(p["functionResponse"]["response"].values())) for p in parts if "functionResponse" in p]
        tools = [each["name"] for tool in body.get("tools", ()) for each in tool["functionDeclarations"]]
        system, prompt = _text(body.get("systemInstruction", {}).get("parts")), [p for p in parts if "text" in p][-1]
        return Heard(body, system, prompt["text"], results, tools, body["generationConfig"].get("responseJsonSchema"))

    def reply(self, say, model):
        from google.genai import types

        parts = [{"text": say.text}] * bool(say.text)
        parts += (
            {"functionCall": {"name": name, "args": args}, "thoughtSignature": SIGNATURE} for name, args in say.tools
        )
        usage = {
            "promptTokenCount": USAGE["input"],
            "cachedContentTokenCount": USAGE["cached"],
            "totalTokenCount": 1050,
        }
        usage |= {
            "candidatesTokenCount": USAGE["output"] - USAGE["reasoning"],
            "thoughtsTokenCount": USAGE["reasoning"],
        }
        reason = {"stop": "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY"}[say.finish]
        candidate = {"content": {"role": "model", "parts": parts}, "finishReason": reason}
        if say.logprobs:
            candidate["logprobsResult"] = {
                "chosenCandidates": [{"token": t, "logProbability": p} for t, p in say.logprobs]
            }
        body = {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model}
        types.GenerateContentResponse.model_validate_json(json.dumps(body))
        return body

    def events(self, body):
        candidate = body["candidates"][0]
        parts = candidate["content"]["parts"]
        for piece in _pieces(_text(parts)):
            yield {"candidates": [{"content": {"role": "model", "parts": [{"text": piece}]}}]}
        rest = [part for part in parts if "text" not in part] or [{"text": ""}]
        yield body | {"candidates": [candidate | {"content": {"role": "model", "parts": rest}}]}

    def error(self, status):
        return {"error": {"code": status.code, "message": status.message, "status": "ERROR"}}


APIS = {
    "chat": (Chat(), "gpt-6-luna", {}, "/v1"),
    "azure": (Chat(), "gpt-6-luna", {"provider": "azure", "api_version": "2024-10-21"}, ""),
    "openai": (Responses(), "gpt-6-luna", {"provider": "openai"}, "/v1"),
    "anthropic": (Messages(), "claude-haiku-5-5", {"provider": "anthropic"}, ""),
    "google": (Gemini(), "gemini-3.5-flash-lite", {"provider": "google"}, ""),
}


@dataclass
class Job:
    id: str
    requests: dict
    details: dict
    created: float = field(default_factory=time.time)
    state: str = "open"
    results: dict = field(default_factory=dict)
    """By id: a body, a `Status`, or `None` for one that expired."""


class Vendor(ThreadingHTTPServer):
    """`script(heard)` returns what that of `ScriptedServer` does. In a batch, `None` lets the request expire."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, name):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.name, (self.api, self.model_name, self._settings, path) = name, APIS[name]
        self.root = f"http://127.0.0.1:{self.server_port}/{next(_numbers)}"
        self.url = self.root + path
        self.script = lambda heard: f"echo: {heard.prompt}"
        self.heard, self.faults, self.jobs, self.files = [], [], {}, {}
        self.after_submitting = lambda: None
        """Called when a batch has been taken, before the client is told."""
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def model(self, name=None, **settings):
        return Model(name or self.model_name, **{"base_url": self.url, **self._settings, **settings})

    def answer(self, heard):
        said = self.script(heard)
        if said is None or isinstance(said, Status):
            return said
        say = said if isinstance(said, Say) else Say(said if isinstance(said, str) else json.dumps(said))
        return self.api.reply(say, self.model_name)

    def finish(self):
        """End every open batch."""
        for job in self.jobs.values():
            if job.state == "open":
                job.results = {id: self.answer(heard) for id, heard in reversed(job.requests.items())}
                job.state = "ended"

    def submit(self, requests, **details):
        id = f"job{len(self.jobs)}"
        job = self.jobs[id] = Job(id, {key: self.api.hear(body) for key, body in requests.items()}, details)
        self.after_submitting()
        return job

    def close(self):
        self.shutdown()
        self.server_close()
        assert self.faults == []

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            self.faults.append(repr(sys.exception())[:3000])


def _lines(records):
    return "".join(json.dumps(each) + "\n" for each in records)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_GET(self):
        vendor = self.server
        self.data = self.rfile.read(int(self.headers.get("content-length", 0)))
        path = "/" + self.path.partition("?")[0].split("/", 2)[2]
        if re.search(r"(completions|responses|messages|:generateContent|:streamGenerateContent)$", path):
            return self.complete(json.loads(self.data), path)
        handle = {"anthropic": self.anthropic_batches, "google": self.google_batches}.get(
            vendor.name, self.openai_batches
        )
        found = re.search(r"job\d+", path)
        job = found and vendor.jobs[found[0]]
        if job and path.endswith("cancel") and job.state == "open":
            job.state = "cancelled"
        self.send(200, handle(path, job))

    do_POST = do_DELETE = do_GET

    def complete(self, body, path):
        vendor = self.server
        vendor.heard.append(heard := vendor.api.hear(body))
        heard.headers, heard.path = self.headers, self.path
        reply = vendor.answer(heard)
        if isinstance(reply, Status):
            self.send(reply.code, vendor.api.error(reply), reply.headers)
        elif body.get("stream") or "stream" in path:
            events = (
                f"event: {e.get('type')}\n" * ("type" in e) + f"data: {json.dumps(e)}\n\n"
                for e in vendor.api.events(reply)
            )
            self.send(200, "".join(events), {"content-type": "text/event-stream"})
        else:
            self.send(200, reply)

    def send(self, code, body, headers=None):
        body, more = body if isinstance(body, tuple) else (body, {})
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(code)
        for name, value in {
            "content-type": "application/json",
            "content-length": len(data),
            **(headers or more),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def openai_batches(self, path, job):
        from openai.types import Batch

        vendor = self.server

        def described(job):
            status = {"open": "in_progress", "ended": "completed"}.get(job.state, job.state)
            body = {"id": job.id, "object": "batch", "created_at": int(job.created), "status": status, **job.details}
            body["request_counts"] = {"total": len(job.requests), "completed": 0, "failed": 0}
            body |= {"output_file_id": f"out-{job.id}", "error_file_id": f"err-{job.id}"} if job.results else {}
            Batch.model_validate(body)
            return body

        def line(id, result):
            if result is None:
                return {"custom_id": id, "response": None, "error": {"code": "batch_expired", "message": "Expired."}}
            code, body = (result.code, vendor.api.error(result)) if isinstance(result, Status) else (200, result)
            return {"custom_id": id, "response": {"status_code": code, "body": body}, "error": None}

        if self.command == "DELETE":
            return {"id": "file", "deleted": True, "object": "file"}
        if path.endswith("/files"):
            head = f"content-type: {self.headers['content-type']}\r\n\r\n".encode()
            form = email.message_from_bytes(head + self.data, policy=email.policy.HTTP)
            (upload,) = (part for part in form.iter_parts() if part.get_filename())
            vendor.files[id := f"file-{len(vendor.files)}"] = upload.get_payload(decode=True).decode()
            return {"id": id, "object": "file", "purpose": "batch"}
        if path.endswith("/content"):
            if not job:
                return vendor.files[path.split("/")[-2]]
            return _lines(line(id, r) for id, r in job.results.items() if isinstance(r, dict) == ("/out-" in path))
        if job:
            return described(job)
        if self.command == "GET":
            return {
                "object": "list",
                "data": [described(each) for each in reversed(vendor.jobs.values())],
                "has_more": False,
            }
        details = json.loads(self.data)
        lines = [json.loads(each) for each in vendor.files[details["input_file_id"]].split("\n")]
        assert {each["url"] for each in lines} == {details["endpoint"]}
        return described(vendor.submit({each["custom_id"]: each["body"] for each in lines}, **details))

    def anthropic_batches(self, path, job):
        from anthropic.types.messages import MessageBatch, MessageBatchIndividualResponse

        vendor = self.server

        def described(job):
            when = datetime.fromtimestamp(job.created, UTC).isoformat()
            counts = dict.fromkeys(("succeeded", "errored", "canceled", "expired"), 0) | {
                "processing": len(job.requests)
            }
            body = {
                "id": job.id,
                "type": "message_batch",
                "created_at": when,
                "expires_at": when,
                "request_counts": counts,
            }
            body["processing_status"] = "in_progress" if job.state == "open" else "ended"
            body["results_url"] = f"{vendor.root}/v1/messages/batches/{job.id}/results"
            MessageBatch.model_validate(body)
            return body

        def line(id):
            result = job.results.get(id)
            if isinstance(result, Status):
                result = {"type": "errored", "error": vendor.api.error(result)}
            else:
                result = {"type": "succeeded", "message": result} if result else {"type": "expired"}
            MessageBatchIndividualResponse.model_validate(whole := {"custom_id": id, "result": result})
            return whole

        if job:
            return _lines(map(line, reversed(job.requests))) if path.endswith("results") else described(job)
        if self.command == "GET":
            return {"data": [described(each) for each in reversed(vendor.jobs.values())], "has_more": False}
        return described(
            vendor.submit({each["custom_id"]: each["params"] for each in json.loads(self.data)["requests"]})
        )

    def google_batches(self, path, job):
        vendor = self.server

        def described(job):
            state = {"open": "RUNNING", "ended": "SUCCEEDED", "cancelled": "CANCELLED"}[job.state]
            when = datetime.fromtimestamp(job.created, UTC).isoformat()
            metadata = {"state": f"BATCH_STATE_{state}", "createTime": when, "model": f"models/{vendor.model_name}"}
            metadata |= job.details | ({"output": {"responsesFile": f"files/{job.id}"}} if job.results else {})
            return {"name": f"batches/{job.id}", "metadata": metadata}

        def line(id, result):
            if isinstance(result, Status):
                return {"key": id, "error": {"code": 3 if result.code == 400 else 13, "message": result.message}}
            return {"key": id, "response": result}

        if self.command == "DELETE":
            return {}
        if path.endswith("upload/v1beta/files"):
            return {}, {"x-goog-upload-url": f"{vendor.root}/uploading"}
        if path.endswith("uploading"):
            vendor.files[name := f"files/in{len(vendor.files)}"] = self.data.decode()
            return {"file": {"name": name}}, {"x-goog-upload-status": "final"}
        if path.endswith(":download"):
            return _lines(line(id, result) for id, result in job.results.items() if result)
        if job:
            return described(job)
        if self.command == "GET":
            return {"operations": [described(each) for each in reversed(vendor.jobs.values())]}
        batch = json.loads(self.data)["batch"]
        lines = map(json.loads, vendor.files[batch["inputConfig"]["fileName"]].split("\n"))
        return described(
            vendor.submit({each["key"]: each["request"] for each in lines}, displayName=batch["displayName"])
        )
