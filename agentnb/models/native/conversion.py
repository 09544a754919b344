"""Between our requests and replies, which have the shape of chat completions, and pydantic-ai's."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

from pydantic_ai import messages as ai
from pydantic_ai.models import Model as WireModel
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.models.batch import BatchRequest
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from agentnb.base.errors import FatalError
from agentnb.models import faults
from agentnb.models.attachments import Part, data_url_in
from agentnb.models.backend import Message, Reply, Request, Tokens, Turn, asks_for_schema, tokens_of
from agentnb.models.faults import TransientError
from agentnb.models.model import Model
from agentnb.models.structured import for_openai

_RENAMED = {"max_completion_tokens": "max_tokens", "stop": "stop_sequences", "reasoning_effort": "thinking"}
_NOT_SETTINGS = ("model", "messages", "tools", "response_format")
_WORTH_CACHING = 2000
"""Characters. No provider caches fewer than 512 tokens."""


class Asked(NamedTuple):
    messages: list[ai.ModelMessage]
    settings: ModelSettings
    parameters: ModelRequestParameters

    def for_batch(self, id: str) -> BatchRequest:
        return BatchRequest(
            custom_id=id, messages=self.messages, model_settings=self.settings, model_request_parameters=self.parameters
        )


def asked(model: Model, wire: WireModel, request: Request) -> Asked:
    messages, tools = request["messages"], [each["function"] for each in request.get("tools", ())]
    system = [each["content"] for each in messages if each["role"] == "system"]
    parameters = ModelRequestParameters(instruction_parts=[ai.InstructionPart(each) for each in system] or None)
    combines = model.via != "google" or bool(wire.profile.get("google_supports_tool_combination"))
    if asks_for_schema(request, combines) and wire.profile.get("supports_json_schema_output"):
        wanted = for_openai(request["response_format"]).get("json_schema", {})
        if wanted.get("strict") or (wanted and model.via != "anthropic"):
            parameters.output_mode, tools = "native", tools if combines else []
            parameters.output_object = OutputObjectDefinition(wanted["schema"], wanted["name"], strict=wanted["strict"])
    parameters.function_tools = [
        ToolDefinition(
            name=each["name"], description=each["description"], parameters_json_schema=each["parameters"], strict=False
        )
        for each in tools
    ]
    if request.get("logprobs") and model.via == "anthropic":
        raise FatalError(f"{model.label} cannot say how sure it is. {faults.WITHOUT_LOGPROBS}")
    settings = _settings(
        {f"{model.via}_logprobs" if name == "logprobs" else name: part for name, part in request.items()}
    )
    # What rows share comes first: tools, instructions, and the examples before the row's own prompt.
    own = max(at for at, each in enumerate(messages) if each["role"] == "user" and not getattr(each, "corrects", False))
    caches = model.via != "google" and len(json.dumps([tools, messages[:own]])) > _WORTH_CACHING
    if caches:
        settings.setdefault("cache", {"messages": False})
    marked = max((at for at in range(own) if messages[at]["role"] == "user" and caches), default=None)
    return Asked(list(_history(model, messages, marked)), cast(ModelSettings, settings), parameters)


def _settings(request: Request) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for name, value in request.items():
        if (own := _RENAMED.get(name, name)) in ModelSettings.__annotations__ or name.startswith(
            ("anthropic_", "google_", "openai_")
        ):
            settings[own] = [value] if name == "stop" and isinstance(value, str) else value
        elif name not in _NOT_SETTINGS:
            settings.setdefault("extra_body", {})[name] = value
    return settings | ({"thinking": False} if settings.get("thinking") == "none" else {})


def _history(model: Model, messages: list[Message], marked: int | None) -> Iterator[ai.ModelMessage]:
    names: dict[str, tuple[str, str]] = {}
    """For each of our ids of a tool call, the tool and the provider's id."""
    results: list[ai.ModelRequestPart] = []
    for at, message in enumerate(messages):
        if message["role"] == "tool":
            tool, id = names[message["tool_call_id"]]
            results.append(ai.ToolReturnPart(tool, message["content"], id))
            continue
        if results:
            yield ai.ModelRequest(results)
            results = []
        if message["role"] == "user":
            yield ai.ModelRequest([ai.UserPromptPart(_content(message["content"], at == marked))])
        elif message["role"] == "assistant":
            yield (response := _response(model, message))
            pairs = zip(message.get("tool_calls") or (), response.tool_calls, strict=True)
            names |= {ours["id"]: (theirs.tool_name, theirs.tool_call_id) for ours, theirs in pairs}
    if results:
        yield ai.ModelRequest(results)


def _content(content: str | list[Part], is_marked: bool) -> str | list[ai.UserContent]:
    if isinstance(content, str):
        return [content, ai.CachePoint()] if is_marked else content
    parts = (each.get("text") or ai.BinaryContent.from_data_uri(data_url_in(each)) for each in content)
    return [*parts, *[ai.CachePoint()] * is_marked]


def _response(model: Model, message: Message) -> ai.ModelResponse:
    echo = message.reply.echo if isinstance(message, Turn) and message.reply else None
    if echo and echo["to"] == model.endpoint and "response" in echo:
        return cast(ai.ModelResponse, ai.ModelMessagesTypeAdapter.validate_python([echo["response"]])[0])
    calls = [
        ai.ToolCallPart(each["function"]["name"], each["function"]["arguments"], each["id"])
        for each in message.get("tool_calls") or ()
    ]
    return ai.ModelResponse([*[ai.TextPart(message["content"])] * bool(message.get("content")), *calls])


def reply_of(model: Model, response: ai.ModelResponse) -> Reply:
    used, finish = response.usage, response.finish_reason
    usage = Reply(
        "",
        used.input_tokens,
        used.output_tokens,
        cached_tokens=used.cache_read_tokens,
        written_tokens=used.cache_write_tokens,
        reasoning_tokens=used.output_reasoning_tokens,
    )
    usage = usage if used.input_tokens else Reply("")
    if finish == "content_filter":
        raise faults.refused((response.provider_details or {}).get("refusal"), usage)
    calls = [
        {"id": each.tool_call_id, "type": "function"}
        | {"function": {"name": each.tool_name, "arguments": each.args_as_json_str()}}
        for each in response.tool_calls
    ]
    if finish == "error" or (response.text is None and not calls and finish != "length"):
        raise TransientError(f"{model.label} gave no answer", "broken").billed(usage)
    echo = None
    if calls:
        whole = ai.ModelMessagesTypeAdapter.dump_python([response], mode="json", exclude_none=True)[0]
        kept = ("parts", "kind", "model_name", "provider_name", "provider_url", "canonical_system")
        echo = {"to": model.endpoint, "response": {name: whole[name] for name in kept if name in whole}}
    usage = usage._replace(logprobs=_logprobs(response))
    return usage._replace(text=response.text or "", tool_calls=calls or None, cut_off=finish == "length", echo=echo)


def _logprobs(response: ai.ModelResponse) -> Tokens | None:
    if of_google := (response.provider_details or {}).get("logprobs"):
        chosen = of_google.get("chosen_candidates") or ()
        return tokens_of([{"token": each["token"], "logprob": each["log_probability"]} for each in chosen])
    details = (part.provider_details or {} for part in response.parts if isinstance(part, ai.TextPart))
    return tokens_of([token for each in details for token in each.get("logprobs", ())])
