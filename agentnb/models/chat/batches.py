"""OpenAI's batches of chat completions."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import aiohttp

from agentnb.base.errors import FatalError, NodeError, brief
from agentnb.models.backend import Batch, Encoded, Reply, Request
from agentnb.models.chat.connection import Refusal, as_bytes
from agentnb.models.chat.replies import reply_of
from agentnb.models.chat.server import Server
from agentnb.models.faults import TransientError
from agentnb.models.wire_tools import WireTools

_ENDPOINT = "/v1/chat/completions"
_TRANSFER_SECONDS = 1800


class Batches:
    most_requests, most_bytes = 50_000, 200_000_000

    def __init__(self, server: Server) -> None:
        self._server, self._fetch = server, server.connection.fetch

    async def encode(self, id: str, request: Request) -> Encoded:
        body = self._server.quirks.body(WireTools(await self._server.sight.loaded(request)).request)
        line = as_bytes({"custom_id": id, "method": "POST", "url": _ENDPOINT, "body": body})
        return Encoded("", len(line) + 1, line)

    async def submit(self, requests: list[Encoded], label: str) -> Batch:
        form = aiohttp.FormData({"purpose": "batch"})
        form.add_field("file", b"\n".join(each.data for each in requests), filename="batch.jsonl")
        try:
            file = json.loads(await self._fetch("files", form, _TRANSFER_SECONDS))["id"]
        except (NodeError, ValueError, LookupError, TypeError) as error:
            # Never transient, which would mean that a batch may have begun, and hold its requests up.
            why = str(error).rstrip(".") if isinstance(error, NodeError) else f"{self._server.model.label} took no file"
            raise FatalError(f"{why}. If this server has no batches, leave out batch=True.") from None
        job = {"input_file_id": file, "endpoint": _ENDPOINT, "completion_window": "24h"}
        return _batch(json.loads(await self._fetch("batches", job | {"metadata": {"agentnb": label}})))

    async def search(self, label: str, group: str, count: int, since: float) -> list[Batch]:
        after = ""
        while True:
            page = json.loads(await self._fetch(f"batches?limit=100{after}"))
            jobs = page["data"]
            found = [_batch(job) for job in jobs if (job.get("metadata") or {}).get("agentnb") == label]
            if found or not page.get("has_more") or jobs[-1]["created_at"] < since:
                return found
            after = f"&after={quote(jobs[-1]['id'], safe='')}"

    async def poll(self, batch: Batch) -> Batch:
        return _batch(json.loads(await self._fetch(f"batches/{quote(batch.id, safe='')}")))

    async def results(self, batch: Batch) -> Mapping[str, Any]:
        if batch.state == "failed":
            reasons = (each.get("message") or "" for each in (batch.handle["errors"] or {}).get("data") or ())
            raise FatalError(f"The batch {batch.id} was refused: {brief(' '.join(reasons), 300)}")
        found: dict[str, Any] = {}
        for file in filter(None, (batch.handle["output_file_id"], batch.handle["error_file_id"])):
            lines = await self._fetch(f"files/{quote(file, safe='')}/content", None, _TRANSFER_SECONDS)
            found |= {each["custom_id"]: each for each in map(json.loads, filter(None, lines.splitlines()))}
        return found

    def decode(self, result: Any, request: Request) -> Reply:
        server, response = self._server, result.get("response")
        if not response:
            raise TransientError(f"The batch did not run the request: {result['error']['message']}", "broken")
        tools = WireTools(request)
        try:
            if response["status_code"] >= 300:
                raise Refusal(response["status_code"], response["body"], {})
            return tools.restored(reply_of(server.model, response["body"]))
        except Refusal as refusal:
            raise server.connection.explain(refusal) from None

    async def cancel(self, batch: Batch) -> None:
        await self._fetch(f"batches/{quote(batch.id, safe='')}/cancel", {})


def _batch(job: dict[str, Any]) -> Batch:
    handle = {name: job.get(name) for name in ("output_file_id", "error_file_id", "errors")}
    return Batch(job["id"], job["status"], job["status"] in ("completed", "failed", "expired", "cancelled"), handle)
