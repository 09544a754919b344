"""One model behind its provider's own API."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import httpx2
from pydantic_ai import direct, exceptions
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models.batch import EncodedBatchRequest

from agentnb.base.errors import FatalError, brief
from agentnb.models import attachments, faults
from agentnb.models.backend import OnText, Reply, Request
from agentnb.models.model import Model
from agentnb.models.native.clients import wire_model
from agentnb.models.native.conversion import Asked, asked, reply_of
from agentnb.models.pacing import Deadline, gate_for
from agentnb.models.wire_tools import WireTools

_DAY = 86_400


class Native:
    def __init__(self, model: Model) -> None:
        self.model, self._gate, self._answered = model, gate_for(model), False
        self.http = httpx2.AsyncClient(
            timeout=httpx2.Timeout(_DAY, connect=min(model.timeout, 10)),  # `Deadline` keeps the time.
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=512),
            event_hooks={"response": [self._hear]},
        )
        self.wire = wire_model(model, self.http)

    async def _hear(self, response: httpx2.Response) -> None:
        self._gate.hear(response.headers)

    def prepared(self, request: Request) -> tuple[WireTools, Asked]:
        tools = WireTools(request)
        return tools, asked(self.model, self.wire, tools.request)

    async def complete(self, request: Request, on_text: OnText | None) -> Reply:
        request = await attachments.loaded(self.model, request)
        with self.explained():
            tools, ask = self.prepared(request)
            async with Deadline(self._gate, self.model.timeout) as deadline:
                response = await (self._streamed(ask, on_text, deadline) if on_text else self._whole(ask))
        self._answered = True
        return tools.restored(reply_of(self.model, response))

    async def _whole(self, ask: Asked) -> ModelResponse:
        return await direct.model_request(
            self.wire,
            ask.messages,
            model_settings=ask.settings,
            model_request_parameters=ask.parameters,
            instrument=False,
        )

    async def _streamed(self, ask: Asked, on_text: OnText, deadline: Deadline) -> ModelResponse:
        async with direct.model_request_stream(
            self.wire,
            ask.messages,
            model_settings=ask.settings,
            model_request_parameters=ask.parameters,
            instrument=False,
        ) as stream:
            async for _ in stream:
                deadline.renew()
                if text := stream.get().text:
                    on_text(text)
        if (response := stream.get()).finish_reason is None:
            raise faults.broke(self.model)
        return response

    async def lacks(self, request: Request) -> list[str]:
        """The settings that change nothing in what is sent."""

        async def body(without: str = "") -> str:
            settings = {name: value for name, value in request.items() if name != without}
            ask = self.prepared(settings | {"messages": [{"role": "user", "content": "."}]})[1]
            return (await self.encoded("check", ask)).body

        with self.explained(), warnings.catch_warnings(action="ignore"):
            whole = await body()
            names = [name for name in request if name != "model" and request[name] != "none"]
            lacking = [name.removesuffix("_effort") for name in names if await body(name) == whole]
        return [f"{self.model.label} does not take {name} as it is set, so that is left out." for name in lacking]

    async def encoded(self, id: str, ask: Asked) -> EncodedBatchRequest:
        return await self.wire.batch_encode(ask.for_batch(id))

    @contextmanager
    def explained(self) -> Iterator[None]:
        """The library's errors as ours."""
        model = self.model
        try:
            yield
        except exceptions.ModelHTTPError as error:
            body = error.body or error.message
            raise faults.of_status(model, error.status_code, body, error.headers or {}, self._answered) from None
        except (TimeoutError, exceptions.ModelTimeoutError) as error:
            raise (faults.unreachable if _never_connected(error) else faults.too_slow)(model) from None
        except (exceptions.ModelConnectionError, httpx2.TransportError) as error:
            raise (faults.unreachable if _never_connected(error) else faults.broke)(model) from None
        except exceptions.ContentFilterError as error:
            raise faults.refused(error.message, Reply("")) from None
        except exceptions.UserError as error:
            raise FatalError(f"{model.label} cannot take this request: {brief(error, 300)}") from None
        except exceptions.AgentRunError as error:
            kinds = {exceptions.ModelRateLimitError: 429, exceptions.ModelQuotaExceededError: 402}
            kinds |= {exceptions.ModelUnavailableError: 503, exceptions.ModelRequestRejectedError: 400}
            status = next((code for kind, code in kinds.items() if isinstance(error, kind)), 502)
            raise faults.of_status(model, status, error.message, {}) from None
        except UnicodeEncodeError as error:
            raise faults.half_a_character(error) from None


def _never_connected(error: BaseException | None) -> bool:
    while error and not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
        error = error.__cause__ or error.__context__
    return error is not None
