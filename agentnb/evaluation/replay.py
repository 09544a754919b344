"""A run's model and tool calls as a readable file, and the stand-in that answers from one."""

from __future__ import annotations

import difflib
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from agentnb.base.errors import GraphError, NodeError, brief, listing, warn
from agentnb.base.secrets import protect_environment, redact, without_credentials
from agentnb.engine.llm.old_requests import earlier_spellings
from agentnb.engine.state.execution import Execution
from agentnb.engine.state.options import Caller, NotRecorded
from agentnb.evaluation.recorded_stages import Recorded, Staged, staged_in
from agentnb.models.backend import Reply, Request
from agentnb.models.model import Model
from agentnb.record.events import JUDGE, Call, ToolCall
from agentnb.record.record import Record
from agentnb.record.results import Address, Lost, RunStatus
from agentnb.spec.operations import ToolError
from agentnb.tables.writing import check_replaceable, write_text
from agentnb.values import codec
from agentnb.values.definition import Definition
from agentnb.views.run import RunView

FORMAT, NEWER_FORMAT = FORMATS = "agentnb-recording/1", "agentnb-recording/2"
"""A recording has the newer only if it holds log-probabilities, or a map that ran in stages."""
_DIFF_LINES = 40


class _Place(NamedTuple):
    """An address as a recording has it, with rows by position."""

    node: str
    row: tuple[int, ...]
    iteration: tuple[int, ...]

    @classmethod
    def of(cls, record: Record, address: Address) -> _Place:
        return cls(address.node, record.positions(address) or (), address.passes)


class _Exchange(Definition):
    """One request and what came of it."""

    node: str
    row: tuple[int, ...] = ()
    iteration: tuple[int, ...] = ()
    request: dict[str, Any]
    error: str = ""

    @property
    def place(self) -> _Place:
        return _Place(self.node, self.row, self.iteration)


class _ModelExchange(_Exchange):
    model: str
    reply: str = ""
    tool_calls: list[dict[str, Any]] | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    logprobs: list[Any] | None = None


class _ToolExchange(_Exchange):
    edited: Any = None
    result: Any = None


class _Recording(Definition):
    format: str
    graph: str
    calls: list[_ModelExchange]
    tool_calls: list[_ToolExchange]
    stages: list[Staged] = []


def check_target(path: Path) -> None:
    check_replaceable(
        path, lambda old: json.loads(old)["format"].split("/")[0] == FORMAT.split("/")[0], "a recording", "delete it"
    )


def write_recording(view: RunView, path: str | PathLike[str]) -> None:
    """The file holds no times or ids and is in row order, so recording again gives a small diff."""
    record = view.record
    if view.status is RunStatus.RUNNING:
        raise GraphError("The run is still going. Call wait() before record().")
    check_target(Path(path).expanduser())
    origins = {(result.origin, address.node) for address, result in view.results()}
    for origin, advice in (("reused", "Record a plain graph.run(), which pays for nothing twice"), ("set", "Pin it")):
        if nodes := sorted(node for each, node in origins if each == origin):
            message = f"A value of {listing(nodes)} was {origin}, so any call behind it is not recorded. {advice}."
            warn(message)
    # A replay asks each row alone, so what went wrong with a pack is no part of it.
    calls = [
        _of_call(place, call)
        for place, call in _in_order(record, tools=False)
        if call.messages and not (call.packed and call.error)
    ]
    stages = list(staged_in(view))
    recording = _Recording(
        format=NEWER_FORMAT if stages or any(each.logprobs for each in calls) else FORMAT,
        stages=stages,
        graph=record.graph,
        calls=calls,
        tool_calls=[_of_tool_call(*each) for each in _in_order(record, tools=True)],
    )
    protect_environment()
    write_text(
        json.dumps(without_credentials(recording.dump()), indent=2, ensure_ascii=False) + "\n", Path(path).expanduser()
    )


def _in_order(record: Record, *, tools: bool) -> list[tuple[_Place, Any]]:
    calls = record.read(filter(record.stands, record.listed(tools=tools)))
    return sorted(((_Place.of(record, call.address), call) for call in calls), key=lambda each: each[0])


def _of_call(place: _Place, call: Call) -> _ModelExchange:
    # An invalid reply is replayed as a reply, so that the same correction follows it.
    failed = not call.error.startswith("invalid: ")
    return _ModelExchange(
        **place._asdict(),
        model=call.model,
        request={"messages": list(call.messages), **(call.settings or {})},
        error=call.error if failed else "",
        reply=call.reply,
        tool_calls=list(call.tool_calls) if call.tool_calls else None,
        input_tokens=call.input_tokens,
        output_tokens=call.output_tokens,
        logprobs=list(call.logprobs) if call.logprobs else None,
    )


def _of_tool_call(place: _Place, call: ToolCall) -> _ToolExchange:
    try:
        if isinstance(call.result, Lost):
            raise codec.Unstorable(call.result.kind)
        asked, edited = (call.arguments, None) if call.asked is None else (call.asked, codec.encode(call.arguments))
        request, result = _tool_request(call.tool, asked), codec.encode(call.result)
    except codec.Unstorable as error:
        raise GraphError(
            f"A call of {call.tool!r} in {call.address.node!r} holds a {error}, which JSON cannot."
        ) from None
    return _ToolExchange(**place._asdict(), request=request, edited=edited, result=result, error=call.error)


def _tool_request(tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
    return {"tool": tool, "arguments": codec.encode(arguments)}


class Replay:
    """Answers every model and tool call from a recording, and fails on a request that is not in it."""

    reuses = False

    def __init__(self, path: str | PathLike[str]) -> None:
        self._file = Path(path).expanduser()
        self.file = str(self._file.absolute())
        recording = _read(self._file)
        self._calls, self._tool_calls = _Answers(recording.calls), _Answers(recording.tool_calls)
        self.staged = Recorded(recording.stages).of
        self.has_judges = any(each.node.endswith(f":{JUDGE}") for each in recording.calls)

    def reply(self, caller: Caller, model: Model, request: Request, by_default: bool) -> Reply:
        asked = next(filter(self._calls.has, _spellings(caller, model, request)), _without_model(request))
        found = self._answer(self._calls, caller, asked)
        # The default model follows the keys in the environment, and a replay is meant to run without them.
        if all(found.model != each.name for each in (model, *model.fallback)) and not by_default:
            raise self._mismatch(
                _Place.of(caller.record, caller.address), {"model": found.model}, {"model": model.name}
            )
        return Reply(found.reply, found.input_tokens, found.output_tokens, found.tool_calls, logprobs=found.logprobs)

    def tool_result(self, caller: Caller, tool: str, arguments: dict[str, Any]) -> tuple[Any, Any]:
        found = self._answer(self._tool_calls, caller, _tool_request(tool, arguments))
        return codec.decode(found.result), codec.decode(found.edited)

    def _answer(self, answers: _Answers[E], caller: Caller, request: dict[str, Any]) -> E:
        if not (found := answers.take(caller, request)):
            nearest = answers.nearest(place := _Place.of(caller.record, caller.address), request)
            raise self._mismatch(place, nearest.request if nearest else None, request)
        if found.error:
            raise (ToolError if answers is self._tool_calls else NodeError)(found.error)
        return found

    def _mismatch(self, place: _Place, recorded: dict[str, Any] | None, request: dict[str, Any]) -> NotRecorded:
        where = repr(place.node) + (f", row {', '.join(map(str, place.row))}," if place.row else "")
        advice = "If the change is meant, run without replay and record again."
        if recorded is None:
            return NotRecorded(f"{where} made a call, and {self._file.name} has none of that node. {advice}")
        diff = list(difflib.unified_diff(_lines(recorded), _lines(request), "recorded", "now", n=2, lineterm=""))
        if not diff:
            return NotRecorded(f"{where} made the same request more often than {self._file.name} has it. {advice}")
        shown = "\n".join(diff[:_DIFF_LINES] + ["..."] * (len(diff) > _DIFF_LINES))
        return NotRecorded(f"The request of {where} is not in {self._file.name}. {advice}\n{shown}")


def _spellings(caller: Caller, model: Model, request: Request) -> Iterator[Request]:
    """The ways in which a recording may have the request: as it is, as a fallback was asked, or in earlier words."""
    yield (asked := _without_model(request))
    parts = {name: part for name, part in request.items() if name not in model.request()}
    yield from (_without_model(each.request() | parts) for each in model.fallback)
    if isinstance(caller, Execution):
        yield from (asked | {"messages": each} for each in earlier_spellings(caller, asked["messages"]))


def _without_model(request: Request) -> Request:
    return {name: part for name, part in request.items() if name != "model"}


E = TypeVar("E", bound=_Exchange)


class _Answers(Generic[E]):
    """Exchanges found by their request, so that rows may be reordered and nodes renamed."""

    def __init__(self, exchanges: list[E]) -> None:
        self._all = exchanges
        self._found: dict[tuple[object, str], list[E]] = defaultdict(list)
        self._taken: Counter[tuple[Address, float, str]] = Counter()
        self._keys: set[str] = set()
        for exchange in exchanges:
            self._keys.add(key := _key(exchange.request))
            for scope in _scopes(exchange.place):
                self._found[scope, key].append(exchange)

    def has(self, request: dict[str, Any]) -> bool:
        return _key(request) in self._keys

    def take(self, caller: Caller, request: dict[str, Any]) -> E | None:
        """The answer to a request. One that a row makes several times gets each of its samples in turn."""
        key = _key(request)
        fitting = next(
            filter(
                None, (self._found.get((scope, key)) for scope in _scopes(_Place.of(caller.record, caller.address)))
            ),
            [],
        )
        turn = self._taken[execution := (caller.address, caller.started, key)]
        self._taken[execution] += 1
        return fitting[turn] if turn < len(fitting) else None

    def nearest(self, place: _Place, request: dict[str, Any]) -> E | None:
        """The recorded exchange that `request` most likely used to be."""
        lines = set(_lines(request))
        return min(
            (each for each in self._all if each.node == place.node),
            key=lambda each: (len(lines ^ set(_lines(each.request))), each.place != place),
            default=None,
        )


def _scopes(place: _Place) -> tuple[object, ...]:
    """Where to look for an answer, the narrowest first."""
    return place, (place.node, place.iteration), place.iteration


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
    if version not in FORMATS:
        if version.startswith("agentnb-recording/"):
            raise GraphError(
                f"{file} has the format {version!r}, and this agentnb reads up to {NEWER_FORMAT!r}. Upgrade agentnb."
            )
        raise GraphError(f"{file} is not a recording. {advice}")
    try:
        return _Recording(**data)
    except GraphError as error:
        raise GraphError(f"The recording {file} is damaged ({brief(error, 300)}) {advice}") from None
