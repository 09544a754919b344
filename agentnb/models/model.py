"""A model and its settings, and the rule that picks one."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qs, urlsplit

from pydantic import (
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    field_serializer,
    field_validator,
    model_serializer,
    model_validator,
)

from agentnb.base.errors import FatalError, GraphError, a_kind
from agentnb.base.secrets import protect
from agentnb.models import prices
from agentnb.models.backend import Backend, BatchApi, Request
from agentnb.models.prices import Prices
from agentnb.models.providers import AZURE_HOSTS, OPENAI, PROVIDERS, Provider, ProviderName
from agentnb.values.definition import Definition, Export

_REASONS = re.compile(r"gpt-[5-9]|gpt-oss|o\d|gemini-(2\.5|[3-9])|claude-\w+-[5-9]|.*(r1|reason|think|qwq|qwen3)", re.I)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
DEMO_NOTICE = (
    "agentnb is using its embedded model, which is small and demo-grade. For real work set OPENAI_API_KEY.\n"
    "For Ollama or vLLM: graph.model = agentnb.Model('llama3.2', base_url='http://localhost:11434/v1')\n"
    "Or set AGENTNB_MODEL and OPENAI_BASE_URL."
)


class Model(Definition):
    """A model of a provider, one behind any server with chat completions, or `"local"`, the embedded one."""

    name: str = Field(min_length=1, description="As its server knows it, or `local`.")
    base_url: str | None = Field(default=None, description="The server, such as http://localhost:11434/v1.")
    api_key: SecretStr | None = Field(default=None, exclude=True, repr=False, description="Never stored or exported.")
    api_key_env: str | None = Field(default=None, description="The environment variable that holds the key.")
    temperature: float | None = Field(default=None, ge=0, description="By default, the server's.")
    max_tokens: PositiveInt | None = Field(default=None, description="The most in one reply, reasoning included.")
    settings: dict[str, Any] = Field(default={}, description="Further fields of the request, such as top_p or seed.")
    timeout: PositiveFloat = Field(default=120, description="Seconds to wait for one reply.")
    max_retries: int | None = Field(
        default=None, ge=0, description="Caps the retries of a request that failed in transit."
    )
    concurrency: PositiveInt | None = Field(default=None, description="Requests at once, across all nodes.")
    requests_per_minute: PositiveFloat | None = Field(default=None, description="Across all nodes.")
    price: tuple[float, float] | None = Field(
        default=None, description="Dollars for a million input and output tokens."
    )
    stream: bool = Field(default=False, description="Always ask for a streamed reply.")
    provider: ProviderName | None = Field(default=None, description="Reach it through this provider's own API.")
    api_version: str | None = Field(default=None, description="For Azure, or Google.")
    headers: dict[str, str] = Field(
        default={},
        repr=False,
        description="Sent with each request. `env:NAME` reads a variable, and only that is kept.",
    )
    reasoning: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = Field(
        default=None, description="How much the model reasons before it answers."
    )
    fallback: tuple[Model, ...] = Field(
        default=(), description="Models to try when this one is unreachable, overloaded or out of quota."
    )

    def __init__(self, name: str | None = None, **fields: Any) -> None:
        super().__init__(**fields if name is None else {"name": name, **fields})

    @field_validator("api_key")
    @classmethod
    def _protect_key(cls, key: SecretStr | None) -> SecretStr | None:
        if key:
            protect(key.get_secret_value().strip())
        return key

    @field_validator("api_key_env")
    @classmethod
    def _check_variable(cls, name: str | None) -> str | None:
        if name is not None and not name.isidentifier():
            raise ValueError("expected the name of an environment variable, not the key itself")
        return name

    @field_validator("base_url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url is not None:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError("expected an address such as http://localhost:11434/v1")
            if parts.password or parse_qs(parts.query, keep_blank_values=True).keys() - {"api-version"}:
                raise ValueError("an address is stored and shown, so give credentials as api_key or api_key_env")
        return url

    @field_validator("price", mode="before")
    @classmethod
    def _read_price(cls, price: Any) -> Any:
        if isinstance(price, dict) and price.keys() == {"input", "output"}:
            return price["input"], price["output"]
        return (price, price) if isinstance(price, int | float) else price

    @field_validator("headers")
    @classmethod
    def _check_headers(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if not _HEADER_NAME.fullmatch(name) or not (value.isascii() and value.isprintable()):
                raise ValueError("a header's name is one word, and its value is one line of ASCII")
            if not value.startswith("env:"):
                protect(value.strip())
        return headers

    @field_serializer("headers")
    def _keep_only_variables(self, headers: dict[str, str]) -> dict[str, str]:
        return {name: value for name, value in headers.items() if value.startswith("env:")}

    @field_validator("fallback", mode="before", json_schema_input_type="list[Model | str] | Model | str")
    @classmethod
    def _read_fallback(cls, given: Any) -> Any:
        return [as_model(each) for each in (given if isinstance(given, list | tuple) else [given])]

    @field_serializer("fallback")
    def _dump_fallback(self, models: tuple[Model, ...]) -> list[dict[str, Any]]:
        return [each.dump() for each in models]

    @model_serializer(mode="wrap")
    def _without_what_is_empty(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        """A field with a serializer is written even at its default, and an older install would refuse it."""
        fields = {name: part for name, part in dump(self).items() if part or name not in ("headers", "fallback")}
        if _NEWER_KEYS & fields.keys() or "?" in (self.base_url or ""):
            Export.of(info).has_newer_model = True
        return fields

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if any(each.fallback for each in self.fallback):
            raise ValueError("a fallback has no fallback of its own: list them all here, in order")
        if self.api_version and self.via not in ("azure", "google"):
            raise ValueError("api_version goes with provider='azure' or provider='google'")
        if self.is_local and (self.reasoning or self.headers):
            raise ValueError("the embedded model takes neither reasoning nor headers")
        return self

    @property
    def is_local(self) -> bool:
        return not (self.base_url or self.provider) and self.name.partition(":")[0] == "local"

    @property
    def via(self) -> ProviderName | None:
        """The provider whose own API is used. `None` is chat completions."""
        if self.provider or self.base_url:
            return self.provider or ("azure" if "api-version=" in str(self.base_url) else None)
        if self.name.startswith(("claude-", "gemini-")) and not os.environ.get(OPENAI.url_variable):
            return "anthropic" if self.name.startswith("claude-") else "google"
        return None

    @property
    def _provider(self) -> Provider:
        return PROVIDERS[self.via or "openai"]

    @property
    def endpoint(self) -> str:
        return "local" if self.is_local else (self.base_url or self._provider.address).rstrip("/")

    @property
    def label(self) -> str:
        return f"{self.name!r} at {self.endpoint}"

    @property
    def may_reason(self) -> bool:
        return self.reasoning != "none" and bool(self.reasoning or _REASONS.match(self.name))

    def request(self) -> Request:
        """The part of every request that the model's settings give."""
        settings = (
            ("temperature", self.temperature),
            ("max_completion_tokens", self.max_tokens),
            ("reasoning_effort", self.reasoning),
        )
        return {"model": self.name} | {name: value for name, value in settings if value is not None} | self.settings

    def prices(self) -> Prices | None:
        """`None` if they are unknown."""
        if self.price or self.is_local:
            return Prices.flat(*self.price or (0, 0))
        return prices.published(self.name, self.endpoint, self.via or "openai")

    def rates(self) -> tuple[float, float] | None:
        """Dollars for a million input and output tokens of a short prompt, or `None` if unknown."""
        return listed.tiers[-1][:2] if (listed := self.prices()) else None

    @property
    def key_variable(self) -> str:
        return self.api_key_env or self._provider.key_variable

    def key(self) -> str | None:
        """The API key. A provider's usual one goes only to its own address, or the one that the environment gives."""
        if self.api_key:
            return self.api_key.get_secret_value().strip()
        provider, address = self._provider, urlsplit(self.endpoint)
        if self.via == "azure":
            is_own = address.scheme == "https" and str(address.hostname).endswith(AZURE_HOSTS)
            is_paired = address[:2] == urlsplit(provider.address)[:2]
        else:
            is_own = address[:2] == urlsplit(provider.url)[:2] if self.via else self.endpoint == provider.url
            is_paired = self.endpoint == provider.address
        key = os.environ.get(self.key_variable, "").strip() if self.api_key_env or is_own or is_paired else ""
        if not key and (self.api_key_env or (is_own and not self.headers)):
            raise FatalError(f"The model {self.name!r} needs a key. Set the environment variable {self.key_variable}.")
        return protect(key) or None

    def sent_headers(self) -> dict[str, str]:
        found = {}
        for name, value in self.headers.items():
            if value.startswith("env:") and not (value := protect(os.environ.get(variable := value[4:], "").strip())):
                raise FatalError(f"The header {name!r} of {self.name!r} needs the environment variable {variable}.")
            found[name.lower()] = value
        return found

    def identity(self) -> tuple[object, ...]:
        """Models with the same can share a client."""
        if not self.endpoint:
            raise FatalError(f"The model {self.name!r} needs base_url, or {self._provider.url_variable}.")
        credentials = self.key(), self.key_variable, *self.sent_headers().items()
        return self.via, self.endpoint, self.name, self.api_version, self.timeout, *self.settings, *credentials

    def _package(self) -> Any:
        kind = "local" if self.is_local else "chat" if self.via in (None, "azure") else "native"
        return import_module(f"agentnb.models.{kind}")

    def backend(self) -> Backend:
        """How the model is reached. Called on a worker thread, since the first call imports a lot."""
        backend: Backend = self._package().connect(self)
        return backend

    @property
    def has_batches(self) -> bool:
        return self.endpoint.startswith("http") and self.via != "azure"

    def batch_api(self) -> BatchApi:
        if not self.has_batches:
            raise FatalError(f"The model {self.name!r} has no batches, which only OpenAI, Anthropic and Google offer.")
        api: BatchApi = self._package().batch_api(self)
        return api

    def lacks(self) -> list[str]:
        """The settings that its provider would leave out, in words. Raises `FatalError` if it cannot be reached."""
        return list(self._package().lacks(self)) if self.via not in (None, "azure") else []

    def needs_trust(self) -> Iterator[str]:
        if self.base_url:
            yield f"sends data to {self.base_url}"
        elif self.provider:
            yield f"sends data to the provider {self.provider}"
        if self.api_key_env:
            yield f"reads the environment variable {self.api_key_env}"
        for name, value in self.headers.items():
            yield f"sends the header {name}" + f" from the environment variable {value[4:]}" * value.startswith("env:")
        if self.is_local and self.name != "local":
            yield f"loads the model {self.name!r}"
        for each in self.fallback:
            yield from each.needs_trust()


_NEWER_KEYS = frozenset({"provider", "api_version", "headers", "reasoning", "fallback"})
"""Those that the first format of a workflow's file lacks."""


@cache
def named_model(name: str, provider: ProviderName | None = None) -> Model:
    return Model(name, provider=provider) if provider else Model(name)


def as_model(given: Any) -> Any:
    return named_model(given) if isinstance(given, str) else given


ModelField = Annotated[Model | None, BeforeValidator(as_model, json_schema_input_type=Model | str | None)]


def default_model(began_with: Model | None = None) -> Model | None:
    """The model that the environment configures, if any. Unless that names one, a run keeps what it began with."""
    if name := os.environ.get("AGENTNB_MODEL"):
        return named_model(name)
    if began_with:
        return began_with
    for name, provider in PROVIDERS.items():
        if provider.default_model and os.environ.get(provider.key_variables[0]):
            return named_model(provider.default_model, None if provider is OPENAI else name)
    return None


def checked_model(model: Any) -> Model | None:
    """`as_model`, for what a caller passed."""
    if model is not None and not isinstance(model, Model | str):
        raise GraphError(f"A model is a name or a Model, not {a_kind(model)}.")
    checked: Model | None = as_model(model)
    return checked
