"""What every way of reaching a model looks like to the engine."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

Message = dict[str, Any]
Request = dict[str, Any]
"""The body of a chat completion: `model`, `messages`, and perhaps `response_format`, `tools` and settings.

Keys and recordings are made of it. Whatever a server needs otherwise, its backend changes afterwards.
"""
OnText = Callable[[str], None]
Tokens = Sequence[Sequence[Any]]
"""The text and the log-probability of each."""
ROWS_PER_CALL = "rows_per_call"
"""In the request of a row that may share a pack. It is part of the key, and no server sees it."""


class Reply(NamedTuple):
    """The store keeps it as a list, so new fields go at the end."""

    text: str
    input_tokens: int | None = None
    output_tokens: int | None = None
    tool_calls: list[dict[str, Any]] | None = None
    """As the chat completions API gives them."""
    cut_off: bool = False
    cached_tokens: int = 0
    """Of the input, read from the provider's cache."""
    written_tokens: int = 0
    """Of the input, written to that cache."""
    reasoning_tokens: int = 0
    """Of the output."""
    echo: dict[str, Any] | None = None
    """What the server at `echo["to"]` wants back with this turn, such as its signed reasoning."""
    logprobs: Tokens | None = None


def for_server(request: Request) -> Request:
    return (
        {name: part for name, part in request.items() if name != ROWS_PER_CALL} if ROWS_PER_CALL in request else request
    )


def tokens_of(given: Sequence[Mapping[str, Any]] | None) -> Tokens | None:
    """From the records that servers give. A character that takes several tokens stands in the last of them."""
    decode = codecs.getincrementaldecoder("utf-8")("replace").decode
    texts = (decode(bytes(each["bytes"])) if each.get("bytes") else each["token"] for each in given or ())
    return [[text, round(each["logprob"] or 0, 6)] for text, each in zip(texts, given or (), strict=True)] or None


def tokens_within(tokens: Tokens, start: int, end: int) -> Tokens:
    """Those that have a share in a stretch of their text, cut to it."""
    found, at = [], 0
    for text, logprob in tokens:
        if at < end and (at + len(text) > start or (not text and at >= start)):
            found.append([text[max(start - at, 0) : end - at], logprob])
        at += len(text)
    return found


class Turn(Message):
    """A message with what only a backend needs, which is no part of the request's key."""

    reply: Reply | None = None
    """What this message repeats."""
    corrects = False
    """Whether it asks for an invalid answer again."""

    @classmethod
    def of(cls, message: Message, reply: Reply | None = None, *, corrects: bool = False) -> Turn:
        turn = cls(message)
        turn.reply, turn.corrects = reply, corrects
        return turn

    def __or__(self, other: Message) -> Turn:  # type: ignore[override]
        return self.of({**self, **other}, self.reply, corrects=self.corrects)


def asks_for_schema(request: Request, with_tools: bool) -> bool:
    """Many servers refuse a schema beside tools, or then never call one. The prompt tells the shape too."""
    if "response_format" not in request:
        return False
    return with_tools or "tools" not in request or getattr(request["messages"][-1], "corrects", False)


class Backend(Protocol):
    """Used only on the engine's loop."""

    async def complete(self, request: Request, on_text: OnText | None) -> Reply:
        """Make one attempt, streaming to `on_text` if given. Raises `NodeError`, or one of those in `faults`."""
        ...


class Batch(NamedTuple):
    id: str
    state: str
    """In the provider's words."""
    ended: bool
    handle: Any = None
    """JSON data that the backend needs to ask about it again."""


class Encoded(NamedTuple):
    """One request, ready for a batch."""

    group: str
    """Only those of one group can share a batch."""
    size: int
    data: Any


class BatchApi(Protocol):
    """A provider's batches. Each method raises as `Backend.complete` does."""

    most_requests: int
    most_bytes: int

    async def encode(self, id: str, request: Request) -> Encoded: ...

    async def submit(self, requests: list[Encoded], label: str) -> Batch: ...

    async def search(self, label: str, group: str, count: int, since: float) -> list[Batch]:
        """The batches that may be one whose submission was never answered."""

    async def poll(self, batch: Batch) -> Batch: ...

    async def results(self, batch: Batch) -> Mapping[str, Any]:
        """JSON data for `decode`, by id. A request that the provider never ran may be missing."""

    def decode(self, result: Any, request: Request) -> Reply: ...

    async def cancel(self, batch: Batch) -> None: ...


def total(replies: Iterable[Reply]) -> Reply:
    """The usage of several replies. It is unknown if any one's is."""
    fields = ("input_tokens", "output_tokens", "cached_tokens", "written_tokens", "reasoning_tokens")
    counts = zip(*([getattr(reply, name) for name in fields] for reply in replies), strict=True)
    sums: dict[str, Any] = {n: None if None in each else sum(each) for n, each in zip(fields, counts, strict=True)}
    return Reply("", **sums)
