"""Model calls, tool calls and recalled passages as HTML."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from markupsafe import Markup

from agentnb.base.markup import NOTHING, image, joined, plain, tag
from agentnb.record.events import Call, ToolCall
from agentnb.record.record import Record
from agentnb.record.results import Address, Result
from agentnb.values.files import File
from agentnb.values.types import as_picture
from agentnb.views import previews
from agentnb.views.paging import whole_text
from agentnb.views.wording import count, dollars, duration

MOST_CALLS = 20
NOTES = {"query": "query, as sent", "prints": "printed", "remark": "remark", "saved": "saved to"}
"""The details of a result that its log shows, and their labels."""
_MOST_OPEN = 3


def block(label: str, content: Any, kind: str = "") -> Markup:
    """Anything, in full, under a label."""
    if picture := as_picture(content):
        body = image(picture.png, "image/png", label)
    elif isinstance(content, File):
        body = previews.of_file(content)
    elif previews.holds_files(content):
        parts = previews.of_message(content)
        body = joined(each if isinstance(each, Markup) else tag("pre", whole_text(each)) for each in parts)
    else:
        body = tag("pre", plain(whole_text(content)), tabindex=0) + previews.of_files_in(content)
    return tag("div", tag("div", label, kind="who"), body, kind=f"turn {kind}")


def messages(turns: Sequence[Mapping[str, Any]]) -> Markup:
    """Examples and earlier turns are folded, so that the last message is in sight."""
    blocks = [
        block(str(turn.get("role")), turn.get("content") or "") * bool(turn.get("content") or "tool_calls" not in turn)
        + _requested(turn.get("tool_calls"))
        for turn in turns
    ]
    if len(blocks) <= _MOST_OPEN:
        return joined(blocks)
    return tag("details", tag("summary", count(len(blocks) - 1, "earlier message")), *blocks[:-1]) + blocks[-1]


def _requested(tool_calls: Iterable[Mapping[str, Any]] | None) -> Markup:
    functions = (each.get("function", each) for each in tool_calls or ())
    return joined(block(f"asks for {each.get('name')}", each.get("arguments"), "reply") for each in functions)


def model_call(call: Call) -> Markup:
    known = call.input_tokens is not None and call.output_tokens is not None
    tokens = f"{call.input_tokens:,} in, {call.output_tokens:,} out" if known else "tokens unknown"
    facts = [call.model, tokens, *(["reused"] if call.cached else [dollars(call.price), duration(call.seconds)])]
    facts += [f"its share of a request for {call.packed} rows"] * (call.packed > 1)
    parts = [heading(facts), messages(call.messages)]
    parts += (block(f"retry {number}", reason, "bad") for number, reason in enumerate(call.retries, 1))
    parts += [block("reply", call.reply, "reply")] * bool(call.reply) + [_requested(call.tool_calls)]
    parts += [block("error", call.error, "bad")] * bool(call.error)
    return joined(parts)


def tool_call(call: ToolCall) -> Markup:
    outcome = block("error", call.error, "bad") if call.error else block("result", call.result, "reply")
    facts = [f"tool {call.tool}", call.origin or duration(call.seconds)]
    return heading(facts) + block("arguments", call.arguments) + outcome


def passages(result: Result) -> Markup:
    found = result.detail("recalled") or ()
    blocks = (
        block(" · ".join(filter(None, [f"score {each['score']:.2f}", each.get("source")])), each["text"])
        for each in found
    )
    return heading([f"{count(len(found), 'passage')} recalled"]) + joined(blocks) if found else NOTHING


def quotations(result: Result) -> Markup:
    return joined(
        block(
            f"quoted for {each['field']}" + ", and not found" * (not each["found"]),
            each["quote"] or "",
            "" if each["found"] else "bad",
        )
        for each in result.detail("evidence") or ()
    )


def log(result: Result, told: str = "") -> Markup:
    """What it printed and what went wrong, apart from an error that was `told` already."""
    parts = [block(label, note) for name, label in NOTES.items() if (note := result.detail(name))]
    parts += (block(f"retry {number}", why, "bad") for number, why in enumerate(result.detail("retries", ()), 1))
    if traceback := result.detail("traceback"):
        parts.append(block("traceback", traceback, "bad"))
    elif result.reason and result.reason != told:
        parts.append(block(result.status.value, result.reason, "bad" if result.status == "failed" else ""))
    return joined(parts)


def stream(result: Result) -> Markup:
    return block("reply, so far", text, "reply") if (text := result.detail("stream")) else NOTHING


def story(record: Record, address: Address) -> Markup:
    """Everything that happened at one address, in order."""
    return joined(_story(record, address))


def _story(record: Record, address: Address) -> Iterator[Markup]:
    result = record.at(address)
    if result:
        yield passages(result) + heading(["Answered by the shortcut"]) * (result.origin == "shortcut")
    listed = sorted([*record.listed(address), *record.listed(address, tools=True)], key=lambda each: each.started)
    if len(listed) > MOST_CALLS:
        yield heading([f"The last {MOST_CALLS} of {len(listed):,} calls"])
    own = record.read(listed[-MOST_CALLS:])
    yield from (model_call(each) if isinstance(each, Call) else tool_call(each) for each in own)
    if result:
        yield quotations(result) + stream(result) + log(result, own[-1].error if own else "")


def heading(facts: list[str]) -> Markup:
    return tag("div", " · ".join(facts), kind="facts")
