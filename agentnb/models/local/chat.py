"""Chat completions from the embedded model."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable
from typing import Any

from llguidance import LLTokenizer
from tokenizers import Tokenizer

from agentnb.base.errors import FatalError, NodeError
from agentnb.models.backend import Reply, Request, tokens_of
from agentnb.models.local import chat_template
from agentnb.models.local.chat_template import Turn
from agentnb.models.local.conversion import Shape, converted
from agentnb.models.local.network import Network
from agentnb.models.local.runtime import model_file
from agentnb.models.local.sampling import Sampler
from agentnb.models.local.worker import Worker
from agentnb.values.schemas import Schema

DEFAULT_MAX_TOKENS = 512
_PIECE = 64
"""A prompt is read, and reused, in pieces of at most this many tokens."""

OnText = Callable[[str], None] | None


class Chat:
    """One loaded model. It answers one request at a time, on a thread of its own."""

    def __init__(self, source: str) -> None:
        self._shape = Shape.read(model_file(source, "config.json"))
        vocabulary = model_file(source, "tokenizer.json").read_text(encoding="utf-8")
        self._tokenizer = Tokenizer.from_str(vocabulary)
        self._tokenizer.encode_special_tokens = True  # A marker inside a message stays text.
        start, end = map(self._tokenizer.token_to_id, ("<|im_start|>", "<|im_end|>"))
        if start is None or end is None:
            raise FatalError(f"The embedded runtime needs a model that chats in ChatML, and {source} does not.")
        self._start, self._end = start, end
        self._vocabulary = LLTokenizer(vocabulary, eos_token=self._end)
        self.network = Network(converted(model_file(source, "model.safetensors"), self._shape), self._shape)
        self._worker = Worker()

    async def complete(self, request: Request, on_text: OnText) -> Reply:
        loop = asyncio.get_running_loop()

        def reply(run: Any) -> Reply:
            def show(text: str) -> None:
                loop.call_soon_threadsafe(lambda: on_text(text) if on_text and not run.terminate else None)

            return self._reply(request, on_text and show, run)

        return await self._worker.do(reply)

    def _reply(self, request: Request, on_text: OnText, run: Any) -> Reply:
        turns = chat_template.turns(request["messages"])
        if not (functions := chat_template.offered_tools(request)):
            return self._generate(turns, chat_template.reply_schema(request), request, on_text, run)
        turns = chat_template.with_tools(turns, functions)
        reply = self._generate(turns, chat_template.call_schema(functions), request, None, run)
        if reply.cut_off:
            raise NodeError("The embedded model's tool call was cut off at its token limit. Raise Model(max_tokens=).")
        call = json.loads(reply.text)
        function = {"name": call["name"], "arguments": json.dumps(call["arguments"], ensure_ascii=False)}
        return reply._replace(
            text="", tool_calls=[{"id": f"call_{len(turns)}", "type": "function", "function": function}]
        )

    def _generate(self, turns: list[Turn], schema: Schema | None, request: Request, on_text: OnText, run: Any) -> Reply:
        pieces = self._pieces(turns)
        prompt_size = sum(map(len, pieces))
        sampler = Sampler(self._vocabulary, request, schema)
        pieces[-1] += sampler.forced()
        if prompt_size + len(sampler.tokens) >= self._shape.context:
            raise NodeError(
                f"The prompt has {prompt_size:,} tokens, and the embedded model holds {self._shape.context:,} with "
                "its reply. Shorten the prompt, save long text to memory and use recall, or choose a larger model."
            )
        wanted = request.get("max_completion_tokens") or request.get("max_tokens") or DEFAULT_MAX_TOKENS
        most = min(wanted, self._shape.context - prompt_size)
        stops = [stop] if isinstance(stop := request.get("stop") or [], str) else stop
        new: list[int] = []
        while not sampler.finished and len(sampler.tokens) < most:
            new = sampler.choose(self.network.extend(new, run) if new else self.network.read(pieces, run))
            text = self._tokenizer.decode(sampler.tokens[:most])
            if ends := [text.index(stop) for stop in stops if stop in text]:
                return Reply(text[: min(ends)], prompt_size, len(sampler.tokens[:most]))
            if on_text and new:
                on_text(text.rstrip("\N{REPLACEMENT CHARACTER}"))  # A character may take several tokens.
        kept = sampler.tokens[:most]
        cut_off = not sampler.finished or kept != sampler.tokens
        reply = Reply(self._tokenizer.decode(kept), prompt_size, len(kept), cut_off=cut_off)
        if (logprobs := sampler.logprobs) is None:
            return reply
        spelt = [self._vocabulary.decode_bytes([token]) for token in kept]
        told = [{"token": "", "bytes": each, "logprob": logprobs.get(at)} for at, each in enumerate(spelt)]
        return reply._replace(logprobs=tokens_of(told))

    def _pieces(self, turns: list[Turn]) -> list[list[int]]:
        """The prompt in ChatML. Each turn starts a piece, so that rows which share their examples share pieces."""

        def encode(text: str) -> list[int]:
            return list(self._tokenizer.encode(text.encode(errors="replace").decode(), add_special_tokens=False).ids)

        encoded = [[self._start, *encode(f"{role}\n{text}"), self._end, *encode("\n")] for role, text in turns]
        encoded[-1] += [self._start, *encode("assistant\n")]
        return [turn[start : start + _PIECE] for turn in encoded for start in range(0, len(turn), _PIECE)]
