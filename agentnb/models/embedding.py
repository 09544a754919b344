"""Texts as unit vectors, from the embedded model or a server."""

from __future__ import annotations

import json
import threading
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from agentnb.base import threads
from agentnb.base.errors import FatalError
from agentnb.models import local
from agentnb.models.attempts import Attempts, Line, Unwatched
from agentnb.models.backend import Reply
from agentnb.models.model import Model
from agentnb.models.pacing import Limits

Vectors = NDArray[np.float32]
Asking = Callable[[], Awaitable[Reply]]
"""One attempt at one request, which gives its usage."""

_MOST_TEXTS = 100
"""In one request. Gemini takes no more."""
_MOST_KEPT, _LONGEST_KEPT = 20_000, 5_000

_kept: OrderedDict[tuple[str, str], Vectors] = OrderedDict()
_keeping = threading.Lock()


def embedding_name(model: Model) -> str:
    """Vectors can be compared exactly when this is the same, whichever server made them."""
    return (model.name.partition(":")[2] or local.EMBEDDINGS) if model.is_local else model.name


def embed(model: Model, texts: list[str]) -> Vectors:
    """A row for each text, outside any run. It blocks."""
    if model.is_local:
        return _locally(embedding_name(model), texts)

    async def send(part: list[str], ask: Asking) -> None:
        await Line(model, Limits.strictest([model])).send(ask, Unwatched(), Attempts(time.time()))

    return threads.submit(from_server(model, texts, send)).result()


def _locally(name: str, texts: list[str]) -> Vectors:
    """An estimate, a run and a rerun embed the same rows, so the latest vectors stay in memory."""
    with _keeping:
        found = {text: _kept[name, text] for text in texts if (name, text) in _kept}
    if new := [text for text in dict.fromkeys(texts) if text not in found]:
        found |= zip(new, _units(local.load_encoder(name).embed(new)), strict=True)
        with _keeping:
            _kept.update(((name, text), found[text].copy()) for text in new if len(text) <= _LONGEST_KEPT)
            while len(_kept) > _MOST_KEPT:
                _kept.popitem(last=False)
    return np.array([found[text] for text in texts])


async def from_server(model: Model, texts: list[str], send: Callable[[list[str], Asking], Awaitable[None]]) -> Vectors:
    """`send` sees each request through."""
    fetch = await threads.in_thread(_fetcher, model)
    parts: list[Vectors] = []

    async def ask(part: list[str]) -> Reply:
        answer = await fetch({"model": model.name, "input": part} | model.settings)
        vectors, tokens = await threads.in_thread(_read, model, answer, len(part))
        parts.append(vectors)
        return Reply("", tokens, 0)

    for start in range(0, len(texts), _MOST_TEXTS):
        await send(part := texts[start : start + _MOST_TEXTS], partial(ask, part))
    return _units(np.concatenate(parts))


def _fetcher(model: Model) -> Callable[[object], Awaitable[bytes]]:
    from agentnb.models.chat import connect

    if model.via == "anthropic":
        raise FatalError(f"Anthropic has no embedding model, so {model.name!r} cannot embed. Name another.")
    path = "v1beta/openai/embeddings" if model.via == "google" else "embeddings"
    return partial(connect(model).connection.fetch, path)


def _read(model: Model, answer: bytes, count: int) -> tuple[Vectors, int | None]:
    try:
        data = json.loads(answer)
        by_index = {each.get("index", at): each["embedding"] for at, each in enumerate(data["data"])}
        vectors = np.array([by_index[index] for index in range(count)], np.float32)
        if vectors.ndim == 2 and np.isfinite(vectors).all():
            return vectors, (data.get("usage") or {}).get("prompt_tokens")
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise FatalError(
        f"The server for {model.label} did not answer with embeddings. "
        "Check that it is an embedding model, and that base_url ends in /v1."
    )


def _units(vectors: Vectors) -> Vectors:
    units: Vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return units
