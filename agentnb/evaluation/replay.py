"""A run's model and tool calls as a readable file, and the stand-in that answers from one."""

from __future__ import annotations

import difflib
import json
from collections import Counter, defaultdict
from os import PathLike
from pathlib import Path
from typing import Any, Generic, TypeVar

from agentnb.engine.context import Context
from agentnb.engine.operations import ToolError
from agentnb.evaluation.cases import still_counts
from agentnb.models.backend import Reply, Request
from agentnb.models.model import Model, default_model, named_model
from agentnb.spec import codec
from agentnb.spec.definition import Definition
from agentnb.spec.errors import FatalError, GraphError, NodeError, brief, listing, warn
from agentnb.spec.record import Address, Call, Lost, Record, RunStatus, ToolCall
from agentnb.spec.secrets import protect_environment, redact
from agentnb.tables.writing import write_text

FORMAT = "agentnb-recording/1"
_DIFF_LINES = 40


class _Exchange(Definition):
    """One request and what came of it."""

    node: str
    row: tuple[int, ...] = ()
    iteration: tuple[int, ...] = ()
    request: dict[str, Any]
    error: str = ""

    @property
    def address(self) -> Address:
        return Address(self.node, self.row, self.iteration)


class _ModelExchange(_Exchange):
    model: str
    reply: str = ""
    tool_calls: list[dict[str, Any]] | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None


class _ToolExchange(_Exchange):
    edited: Any = None
    result: Any = None


class _Recording(Definition):
    format: str
    graph: str
    calls: list[_ModelExchange]
    tool_calls: list[_ToolExchange]


def write_recording(record: Record, path: str | PathLike[str]) -> None:
    """The file holds no times or ids and is in row order, so recording again gives a small diff."""
    if record.status is RunStatus.RUNNING:
        raise GraphError("The run is still going. Call wait() before record().")
    for origin, advice in (("reused", "Record a plain graph.run(), which pays for nothing twice"), ("set", "Pin it")):
        if nodes := sorted({address.node for address, _, result in record.everything() if result.origin == origin}):
            message = f"A value of {listing(nodes)} was {origin}, so any call behind it is not recorded. {advice}."
            warn(message)
    recording = _Recording(
        format=FORMAT,
        graph=record.graph,
        calls=[_of_call(call) for call in _in_order(record, record.calls)],
        tool_calls=[_of_tool_call(call) for call in _in_order(record, record.tool_calls)],
    )
    protect_environment()
    write_text(redact(json.dumps(recording.dump(), indent=2, ensure_ascii=False)) + "\n", Path(path).expanduser())


C = TypeVar("C", Call, ToolCall)


def _in_order(record: Record, calls: list[C]) -> list[C]:
    return sorted((call for call in calls if still_counts(record, call)), key=lambda call: call.address)


def _place(address: Address) -> dict[str, Any]:
    return {"node": address.node, "row": address.rows, "iteration": address.passes}


def _of_call(call: Call) -> _ModelExchange:
    # An invalid reply is replayed as a reply, so that the same correction follows it.
    failed = not call.error.startswith("invalid: ")
    return _ModelExchange(
        **_place(call.address),
        model=call.model,
        request={"messages": call.messages} | (call.settings or {}),
        error=call.error if failed else "",
        reply=call.reply,
        tool_calls=call.tool_calls,
        input_tokens=call.input_tokens,
        output_tokens=call.output_tokens,
    )


def _of_tool_call(call: ToolCall) -> _ToolExchange:
    try:
        if isinstance(call.result, Lost):
            raise codec.Unstorable(call.result.kind)
        asked, edited = (call.arguments, None) if call.asked is None else (call.asked, codec.encode(call.arguments))
        request, result = _tool_request(call.tool, asked), codec.encode(call.result)
    except codec.Unstorable as error:
        raise GraphError(
            f"A call of {call.tool!r} in {call.address.node!r} holds a {error}, which JSON cannot."
        ) from None
    return _ToolExchange(**_place(call.address), request=request, edited=edited, result=result, error=call.error)


def _tool_request(tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
    return {"tool": tool, "arguments": codec.encode(arguments)}


class Replay:
    """Answers every model and tool call from a recording, and fails on a request that is not in it."""

    reuses = False

    def __init__(self, path: str | PathLike[str]) -> None:
        self._file = Path(path).expanduser()
        recording = _read(self._file)
        self._calls, self._tool_calls = _Answers(recording.calls), _Answers(recording.tool_calls)

    def reply(self, context: Context, model: Model, request: Request, rank: int) -> Reply:
        asked = {name: part for name, part in request.items() if name != "model"}
        found = self._answer(self._calls, context, asked)
        # The default model follows the keys in the environment, and a replay is meant to run without them.
        if found.model != model.name and not _is_default(context, model):
            raise self._mismatch(context.address, {"model": found.model}, {"model": model.name})
        return Reply(found.reply, found.input_tokens, found.output_tokens, found.tool_calls)

    def tool_result(self, context: Context, tool: str, arguments: dict[str, Any]) -> tuple[Any, Any]:
        found = self._answer(self._tool_calls, context, _tool_request(tool, arguments))
        return codec.decode(found.result), codec.decode(found.edited)

    def _answer(self, answers: _Answers[E], context: Context, request: dict[str, Any]) -> E:
        if not (found := answers.take(context, request)):
            nearest = answers.nearest(context.address, request)
            raise self._mismatch(context.address, nearest.request if nearest else None, request)
        if found.error:
            raise (ToolError if answers is self._tool_calls else NodeError)(found.error)
        return found

    def _mismatch(self, address: Address, recorded: dict[str, Any] | None, request: dict[str, Any]) -> FatalError:
        where = repr(address.node) + (f", row {', '.join(map(str, address.rows))}," if address.rows else "")
        advice = "If the change is meant, run without replay and record again."
        if recorded is None:
            return FatalError(f"{where} made a call, and {self._file.name} has none of that node. {advice}")
        diff = list(difflib.unified_diff(_lines(recorded), _lines(request), "recorded", "now", n=2, lineterm=""))
        if not diff:
            return FatalError(f"{where} made the same request more often than {self._file.name} has it. {advice}")
        shown = "\n".join(diff[:_DIFF_LINES] + ["..."] * (len(diff) > _DIFF_LINES))
        return FatalError(f"The request of {where} is not in {self._file.name}. {advice}\n{shown}")


def _is_default(context: Context, model: Model) -> bool:
    named = context.node.named_model(context.workflow)
    unnamed = not (context.drive.options.model or named or context.frame.plan.model)
    return unnamed and model == (default_model() or named_model("local"))


E = TypeVar("E", bound=_Exchange)


class _Answers(Generic[E]):
    """Exchanges found by their request, so that rows may be reordered and nodes renamed."""

    def __init__(self, exchanges: list[E]) -> None:
        self._all = exchanges
        self._found: dict[tuple[object, str], list[E]] = defaultdict(list)
        self._taken: Counter[tuple[Address, float, str]] = Counter()
        for exchange in exchanges:
            key = _key(exchange.request)
            for scope in _scopes(exchange.address):
                self._found[scope, key].append(exchange)

    def take(self, context: Context, request: dict[str, Any]) -> E | None:
        """The answer to a request. One that a row makes several times gets each of its samples in turn."""
        key = _key(request)
        fitting = next(filter(None, (self._found.get((scope, key)) for scope in _scopes(context.address))), [])
        turn = self._taken[execution := (context.address, context.result.started, key)]
        self._taken[execution] += 1
        return fitting[turn] if turn < len(fitting) else None

    def nearest(self, address: Address, request: dict[str, Any]) -> E | None:
        """The recorded exchange that `request` most likely used to be."""
        lines = set(_lines(request))
        return min(
            (each for each in self._all if each.node == address.node),
            key=lambda each: (len(lines ^ set(_lines(each.request))), each.address != address),
            default=None,
        )


def _scopes(address: Address) -> tuple[object, ...]:
    """Where to look for an answer, the narrowest first."""
    return address, (address.node, address.passes), address.passes


def _key(request: dict[str, Any]) -> str:
    return codec.digest_text(redact(json.dumps(request, sort_keys=True, ensure_ascii=False, default=str)))


def _lines(request: dict[str, Any]) -> list[str]:
    """A request as a person reads it, with the lines of its messages apart."""
    lines = []
    for message in request.get("messages", ()):
        others = {name: part for name, part in message.items() if name not in ("role", "content")}
        lines += [f"{message.get('role')}:", *(f"  {line}" for line in str(message.get("content") or "").split("\n"))]
        lines += [f"  {json.dumps(others, ensure_ascii=False)}"] * bool(others)
    rest = {name: part for name, part in request.items() if name != "messages"}
    written = json.dumps(rest, indent=2, sort_keys=True, ensure_ascii=False, default=str).splitlines()[1:-1]
    return [*lines, *["settings:"] * bool(lines and written), *written]


def _read(file: Path) -> _Recording:
    advice = "Make one with run.record(path)."
    try:
        data = json.loads(file.read_bytes())
    except OSError as error:
        raise GraphError(f"The recording {file} cannot be read: {error.strerror}. {advice}") from None
    except ValueError as error:
        raise GraphError(f"The recording {file} is not valid JSON: {error}. {advice}") from None
    version = str(data.get("format")) if isinstance(data, dict) else ""
    if version != FORMAT:
        if version.startswith("agentnb-recording/"):
            raise GraphError(f"{file} has the format {version!r}, and this agentnb reads {FORMAT!r}. Upgrade agentnb.")
        raise GraphError(f"{file} is not a recording. {advice}")
    try:
        return _Recording(**data)
    except GraphError as error:
        raise GraphError(f"The recording {file} is damaged ({brief(error, 300)}) {advice}") from None
