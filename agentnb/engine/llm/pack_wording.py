"""Several rows' requests as one, and each row's share of the reply."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, count, pairwise
from typing import Any

from agentnb.models.backend import ROWS_PER_CALL, Message, Reply, Request, tokens_within
from agentnb.models.structured import members, response_format, with_latex_escaped
from agentnb.spec.context import Packing

_OF_OUTPUT = ("output_tokens", "reasoning_tokens")
_COUNTS = ("input_tokens", "cached_tokens", "written_tokens", *_OF_OUTPUT)
_WORTH_SHARING = 40
"""Characters. Fewer read better beside each row."""


def what_is_shared(parts: Request) -> str:
    """Requests can go in one pack when this is equal. Their examples may differ."""
    system = [each["content"] for each in parts["messages"] if each["role"] == "system"]
    # A map's rows share one schema, and writing out 77 labels for each row would be slow.
    rest = {name: id(part) if name == "response_format" else part for name, part in parts.items() if name != "messages"}
    return json.dumps([system, rest], default=str)


def names_for(requests: Sequence[Request]) -> list[str]:
    """A name for each row that occurs in no message, so that no text can pass for the start of another row."""
    texts = {message["content"].casefold() for parts in requests for message in parts["messages"]}
    stems = (f"row{'x' * length}_" for length in count())
    stem = next(stem for stem in stems if not any(stem in text for text in texts))
    return _numbered(stem, len(requests))


def _numbered(stem: str, rows: int) -> list[str]:
    return [f"{stem}{number:0{len(str(rows))}}" for number in range(1, rows + 1)]


def packed(requests: Sequence[Request], names: Sequence[str], packing: Packing) -> Request:
    """`requests` hold messages, a schema and settings, as `Question.parts` does."""
    first, prompts = requests[0], [parts["messages"][-1]["content"] for parts in requests]
    one = first["response_format"]["json_schema"]["schema"] if "response_format" in first else None
    messages = [each for each in first["messages"] if each["role"] == "system"]
    if examples := _examples(requests, prompts):
        shown = _numbered(f"{names[0].partition('_')[0]}_e", len(examples))
        answers = {name: json.loads(text) if one else text for name, (_, text) in zip(shown, examples, strict=True)}
        messages.append(_asking([question for question, _ in examples], shown, packing, bool(one)))
        messages.append({"role": "assistant", "content": json.dumps(answers, ensure_ascii=False)})
    messages.append(_asking(prompts, names, packing, bool(one)))
    settings = {name: part for name, part in first.items() if name != ROWS_PER_CALL}
    return settings | {"messages": messages, "response_format": response_format(_schema(one, names))}


def _examples(requests: Sequence[Request], prompts: Sequence[str]) -> list[tuple[str, str]]:
    """Those of all the rows, but for any that would give a row its own answer when it was not to have it."""
    each_rows = []
    for parts in requests:
        turns = [each["content"] for each in parts["messages"][:-1] if each["role"] != "system"]
        each_rows.append(dict.fromkeys(zip(turns[::2], turns[1::2], strict=True)))
    rows = zip(prompts, each_rows, strict=True)
    withheld = {_bare(prompt) for prompt, own in rows if all(question != prompt for question, _ in own)}
    examples = dict.fromkeys(example for own in each_rows for example in own)
    common = set(examples).intersection(*each_rows)
    return [example for example in examples if example in common or _bare(example[0]) not in withheld]


def _bare(text: str) -> str:
    return " ".join(text.casefold().split())


def _asking(prompts: Sequence[str], names: Sequence[str], packing: Packing, has_outputs: bool) -> Message:
    stem = names[0].partition("_")[0]
    before = _common_start([packing.before, *prompts])
    after = _common_start([packing.after[::-1], *(each[len(before) :][::-1] for each in prompts)])[::-1]
    if len(before) + len(after) < _WORTH_SHARING:
        opening, before, after = "Answer each of the following by itself.", "", ""
    else:
        opening = f"Do this for each row by itself, with the row in place of <{stem}_>:\n\n{before}<{stem}_>{after}"
    rows = (
        f"[{name}]\n{text[len(before) : len(text) - len(after)]}" for name, text in zip(names, prompts, strict=True)
    )
    answer = "that row's JSON object" if has_outputs else "the answer for that row, as text"
    closing = f"[{stem}_end]\nReply with one JSON object. Under the name of each row, put {answer}."
    return {"role": "user", "content": "\n\n".join([opening, *rows, closing])}


def _common_start(texts: list[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071 (characters are what is meant)


def _schema(one: dict[str, Any] | None, names: Sequence[str]) -> dict[str, Any]:
    whole = {"type": "object", "required": list(names), "additionalProperties": False}
    if one is None:
        return whole | {"properties": {name: {"type": "string"} for name in names}}
    # By reference: a schema is paid for like text, and servers limit the labels in one.
    shared = one.get("$defs", {})
    key = next(key for length in count() if (key := "row" + "_" * length) not in shared)
    row = {keyword: part for keyword, part in one.items() if keyword != "$defs"}
    return whole | {"properties": {name: {"$ref": f"#/$defs/{key}"} for name in names}, "$defs": shared | {key: row}}


def shares(reply: Reply, requests: Sequence[Request], names: Sequence[str]) -> Iterator[tuple[Reply, bool]]:
    """For each row its answer with its part of the tokens, and whether it was answered. The parts add up."""
    text = with_latex_escaped(reply.text)
    found = members(text, names)
    spelt = members("".join(token for token, _ in reply.logprobs), names) if reply.logprobs else {}
    answers: list[str | None] = []
    for name, parts in zip(names, requests, strict=True):
        if (member := found.get(name)) and "response_format" in parts:
            answers.append(text[member.start : member.end])
        else:
            is_text = member and isinstance(member.value, str)
            answers.append(member.value.encode(errors="replace").decode() if member and is_text else None)
    sent = [sum(len(each["content"]) for each in parts["messages"]) for parts in requests]
    received = [len(answer or "") for answer in answers]
    usage = [_divided(getattr(reply, name), received if name in _OF_OUTPUT else sent) for name in _COUNTS]
    for name, answer, *counts in zip(names, answers, *usage, strict=True):
        member = spelt.get(name)
        logprobs = tokens_within(reply.logprobs or (), member.start, member.end) if member else None
        yield Reply(answer or "", **dict(zip(_COUNTS, counts, strict=True)), logprobs=logprobs), answer is not None


def _divided(total: int | None, sizes: Iterable[int]) -> list[Any]:
    edges = [0, *accumulate(size + 1 for size in sizes)]
    if total is None:
        return [None] * (len(edges) - 1)
    return [total * end // edges[-1] - total * start // edges[-1] for start, end in pairwise(edges)]
