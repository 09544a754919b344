"""The batches of Anthropic, Google and OpenAI's Responses."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai.models import batch as ai

from agentnb.base.errors import NodeError, brief
from agentnb.models import attachments
from agentnb.models.backend import Batch, Encoded, Reply, Request
from agentnb.models.faults import TransientError
from agentnb.models.native.backend import Native
from agentnb.models.native.conversion import reply_of

_HANDLE = TypeAdapter(ai.Batch)
_GAVE_UP = ("JOB_STATE_EXPIRED", "JOB_STATE_CANCELLED")


class Batches:
    def __init__(self, native: Native) -> None:
        self._native, self._wire = native, native.wire
        self.most_requests, self.most_bytes = self._wire.batch_max_requests or 1, self._wire.batch_max_bytes or 1

    async def encode(self, id: str, request: Request) -> Encoded:
        request = await attachments.loaded(self._native.model, request)
        with self._native.explained():
            encoded = await self._native.encoded(id, self._native.prepared(request)[1])
        return Encoded(_keyless(encoded.group), self._wire.batch_request_size(encoded), encoded)

    async def submit(self, requests: list[Encoded], label: str) -> Batch:
        with self._native.explained():
            return _ours(await self._wire.batch_create([each.data for each in requests]))

    async def search(self, label: str, group: str, count: int, since: float) -> list[Batch]:
        """These carry no label, so any that is as new and may be as large is one to look into."""
        wire, found = self._wire, []
        try:
            async for id, created, size in self._listed():
                if created < since:
                    break
                if size in (count, 0):
                    handle = ai.Batch(
                        id=id,
                        model_name=wire.model_name,
                        provider_name=wire.system,
                        group=group,
                        status="in_progress",
                        created_at=datetime.fromtimestamp(created, UTC),
                        request_count=count,
                    )
                    found.append(_ours(handle))
        except Exception as error:  # Each SDK has errors of its own.
            raise NodeError(f"{self._native.model.label} does not list its batches: {brief(error)}") from None
        return found

    async def _listed(self) -> AsyncIterator[tuple[str, float, int]]:
        """Newest first: the id, the time, and the number of requests, or 0 if that is not told."""
        client, via = self._wire.client, self._native.model.via  # type: ignore[attr-defined]
        if via == "anthropic":
            async for job in client.messages.batches.list(limit=100):
                yield job.id, job.created_at.timestamp(), sum(job.request_counts.to_dict().values())
        elif via == "google":
            async for job in await client.aio.batches.list(config={"page_size": 100}):
                if job.display_name == "pydantic-ai-batch" and str(job.model).endswith(self._wire.model_name):
                    yield job.name, job.create_time.timestamp(), 0
        else:
            async for job in client.batches.list(limit=100):
                if job.endpoint == "/v1/responses":
                    yield job.id, job.created_at, job.request_counts.total if job.request_counts else 0

    async def poll(self, batch: Batch) -> Batch:
        with self._native.explained():
            return _ours(await self._wire.batch_status(_HANDLE.validate_python(batch.handle)))

    async def results(self, batch: Batch) -> Mapping[str, Any]:
        if batch.handle["provider_details"] and batch.handle["provider_details"].get("state") in _GAVE_UP:
            return {}
        with self._native.explained():
            results = await self._wire.batch_results(_HANDLE.validate_python(batch.handle))
        return {each.custom_id: [each.status, each.body] for each in results}

    def decode(self, result: Any, request: Request) -> Reply:
        status, body = result
        if body is None:
            raise TransientError(f"The batch did not run the request: {status}", "broken")
        with self._native.explained():
            tools, ask = self._native.prepared(attachments.left_out(request))
            response = self._wire.batch_decode(
                ai.BatchResult(custom_id="", status=status, body=body), ask.for_batch("")
            )
        return tools.restored(reply_of(self._native.model, response))

    async def cancel(self, batch: Batch) -> None:
        with self._native.explained():
            await self._wire.batch_cancel(_HANDLE.validate_python(batch.handle))


def _keyless(group: str) -> str:
    """A group holds a hash of the key, which collecting does not need and the store should not have."""
    return json.dumps(json.loads(group) | {"credential": ""}, sort_keys=True)


def _ours(batch: ai.Batch) -> Batch:
    details = batch.provider_details or {}
    state = str(details.get("status") or details.get("state") or batch.status).removeprefix("JOB_STATE_").lower()
    handle = _HANDLE.dump_python(replace(batch, group=_keyless(batch.group)), mode="json")
    return Batch(batch.id, state, batch.status == "ended", handle)
