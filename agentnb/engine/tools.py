"""A tool call from start to end: its checks, its approval, doing it once, and the record of it."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import Sequence
from typing import Any

from agentnb.engine import approvals, threads
from agentnb.engine.calls import GRACE_SECONDS
from agentnb.engine.capture import describe
from agentnb.engine.context import Context
from agentnb.engine.effects import Effect, Entry
from agentnb.engine.operations import RESULT_BYTES, Operation, ToolError, as_json, oversized
from agentnb.engine.signals import Skipped, Waiting
from agentnb.spec import codec
from agentnb.spec.errors import FatalError, NodeError, brief
from agentnb.spec.pins import identity
from agentnb.spec.record import ToolCall
from agentnb.spec.secrets import redact
from agentnb.spec.values import is_table

REJECTED = "A person did not approve this call, so it was not made."

_in_flight: dict[tuple[object, str], asyncio.Task[None]] = {}


async def _let_effects_land() -> None:
    if _in_flight:
        await asyncio.wait(_in_flight.values(), timeout=GRACE_SECONDS)


threads.at_exit(_let_effects_land)


async def call_tools(
    context: Context, wanted: Sequence[tuple[Operation, Any]], *, repeat: bool = False
) -> list[ToolCall]:
    """Make these calls, all at once. Each is committed to the store before this returns.

    A tool's own error, wrong arguments and a rejection come back as `ToolCall.error`. A tool that hangs, breaks
    down or gives too much raises `NodeError`, once the others have ended.
    """
    context = context.drive.host or context
    context.checkpoint()
    calls = [_Call(context, operation, arguments, repeat) for operation, arguments in wanted]
    for call in calls:  # In turn, so that a person has one question at a time and nothing runs meanwhile.
        call.admit()
    for failure in await asyncio.gather(*(call.finish() for call in calls), return_exceptions=True):
        if failure:
            raise failure
    return [call.record for call in calls]


async def call_tool(context: Context, operation: Operation, arguments: Any, *, repeat: bool = False) -> ToolCall:
    """One call, whose error is raised. A rejection skips the node."""
    (call,) = await call_tools(context, [(operation, arguments)], repeat=repeat)
    if call.error.startswith(REJECTED):
        raise Skipped(f"its call of {call.tool} was rejected")
    if call.error:
        forget_errors(context)
        again = f"\n{_not_again(context)}" if call.origin == "already done" else ""
        raise ToolError(f"{call.tool}: {call.error}{again}")
    return call


def forget_errors(context: Context) -> None:
    """The node is failing, so its next try calls the tools that gave errors again."""
    for key in context.tool_errors:
        context.drive.memos.remove("tool", key)


class _Call:
    def __init__(self, context: Context, operation: Operation, arguments: Any, repeat: bool) -> None:
        self._context, self._operation, self._repeat = context, operation, repeat
        shown = _storable(arguments) if isinstance(arguments, dict) else {"": arguments}
        self.record = ToolCall(context.address, operation.name, shown, started=time.time())
        self._given, self._settled = arguments, False
        self._arguments: dict[str, Any] = {}
        self._edited: dict[str, Any] | None = None
        self._effect: Effect | None = None
        request = self._request()
        turn = context.turns[request] = context.turns.get(request, -1) + 1
        place = codec.digest([request, operation.version, list(context.address), turn])
        self._key = f"{context.drive.record.id}:{place}"

    def _request(self) -> str:
        operation = self._operation
        arguments = identity(as_json(self.record.arguments))  # A column that turns from 8 into 8.0 asks nothing new.
        return codec.digest([self._context.drive.record.graph, operation.name, operation.target, arguments])

    def _settle(self, result: Any = None, error: str = "", origin: str = "") -> None:
        self.record.result, self.record.error, self.record.origin = result, error, origin
        if self._edited is not None and self.record.asked is None:
            self.record.asked, self.record.arguments = self.record.arguments, self._edited
        self._settled = True

    def admit(self) -> None:
        """Settle the call if the tool is not needed for that. Raises `Waiting` for an approval."""
        context, operation = self._context, self._operation
        options = context.drive.options
        try:
            self._arguments = operation.checked(self._given)
        except ValueError as error:
            return self._settle(error=f"Wrong arguments: {error}.")
        if options.stand_in and not options.stand_in.reuses:
            return self._stand_in()
        if self._reuse():
            return None
        self._effect = self._its_effect()
        entry = self._effect and self._effect.entry()
        if entry and entry.ended:
            return self._already_done(entry)
        if options.stand_in:
            return self._stand_in()
        if operation.effects and options.preview:
            return self._settle({"preview": operation.name, "arguments": self.record.arguments}, origin="preview")
        if operation.approve and not entry:
            self._seek_approval()

    def _reuse(self) -> bool:
        if memo := self._context.drive.memos.find("tool", self._key, self._context.since):
            self._edited = memo.value["edited"]
            self._settle(memo.value["result"], memo.value["error"], "reused")
        return memo is not None

    def _its_effect(self) -> Effect | None:
        context, operation = self._context, self._operation
        if not operation.effects:
            return None
        key = self._key if self._repeat else self._request()
        return Effect(context.drive.store, key, context.rerun_at, operation.version)

    def _stand_in(self) -> None:
        stand_in = self._context.drive.options.stand_in
        assert stand_in is not None
        try:
            result, self._edited = stand_in.tool_result(self._context, self.record.tool, self.record.arguments)
            self._settle(result)
        except FatalError:
            raise
        except NodeError as error:
            self._settle(error=str(error))

    def _already_done(self, entry: Entry) -> None:
        context = self._context
        if entry.error:
            context.warn(f"{self.record.tool} failed earlier. {_not_again(context)}")
        elif entry.run == context.drive.record.id and not self._repeat:
            context.warn(
                f"Node {context.address.node!r} asked for {self.record.tool} with arguments that this run had "
                "already used, and it was done once. To do it each time, give the node repeat=True."
            )
        self._edited = entry.edited
        self._settle(entry.result, entry.error, "already done")

    def _seek_approval(self) -> None:
        arguments = json.dumps(as_json(self.record.arguments), ensure_ascii=False, indent=2)
        question = f"Call {self.record.tool} with these arguments?\n{arguments}"
        if self._repeat and (turn := self._context.turns[self._request()]):
            question = f"Once more ({turn + 1}): {question}"
        answer = approvals.permission(self._context, question, lasting=not self._repeat)
        if not answer["approved"]:
            return self._settle(error=f"{REJECTED} {answer.get('text', '')}".strip(), origin="rejected")
        if "text" in answer:
            try:
                edited = json.loads(answer["text"].removeprefix(question.partition("\n")[0]))
                self._arguments = self._operation.checked(edited)
            except ValueError as error:
                self._context.note(question=question)
                raise Waiting(f"an edit must be the arguments as JSON ({brief(error)}). Answer again") from None
            self._edited = _storable(edited)

    async def finish(self) -> None:
        try:
            if not self._settled:
                await (self._once(self._effect) if self._effect else self._perform())
        except NodeError as error:
            self._settle(error=str(error))
            raise
        finally:
            if self._settled:
                if self.record.error:
                    self._context.tool_errors += (self._key,)
                self.record.seconds = round(time.time() - self.record.started, 4)
                self._context.drive.record.emit(self.record)

    async def _once(self, effect: Effect) -> None:
        drive = self._context.drive
        flight = (drive.store, effect.key)
        while flight in _in_flight:  # Left by a stop, or made by another row.
            await asyncio.wait([_in_flight[flight]])
        if self._reuse():
            return None
        if entry := effect.claim(drive.record.id):
            return self._already_done(entry) if entry.ended else self._doubt(effect)
        # A stop or the node's timeout leaves the call running, so that its outcome is still learnt.
        task = _in_flight[flight] = asyncio.create_task(self._perform())
        task.add_done_callback(lambda task: (_in_flight.pop(flight), task.cancelled() or task.exception()))
        self._context.note(in_doubt=[*self._in_doubt, effect.key])
        await asyncio.shield(task)
        self._context.note(in_doubt=[key for key in self._in_doubt if key != effect.key])

    @property
    def _in_doubt(self) -> list[str]:
        return list(self._context.result.detail("in_doubt", ()))

    def _doubt(self, effect: Effect) -> None:
        context = self._context
        advice = (
            f"{self.record.tool} was under way when it was cut off, so it may or may not have happened. Find out, "
            f"then {_remedy(context, 'rerun')} to do it again, or {_remedy(context, 'set', ', value')} to go on without"
        )
        if effect.key in self._in_doubt:  # This is one of the node's own retries.
            raise NodeError(f"{advice}.")
        context.note(in_doubt=[*self._in_doubt, effect.key])
        raise Waiting(advice)

    async def _perform(self) -> None:
        effect = self._effect
        try:
            result, error, untouched = await self._result(), "", False
        except ToolError as failure:
            result, error, untouched = None, str(failure), failure.untouched
        except FatalError:
            if effect:
                effect.withdraw()
            raise
        try:
            self._commit(result, error, untouched)
        except codec.Unstorable:  # A table with cells that the store has no form for.
            self._commit(as_json(result), error, untouched)

    def _commit(self, result: Any, error: str, untouched: bool) -> None:
        drive, effect = self._context.drive, self._effect
        if effect and untouched:
            effect.withdraw()
        elif effect:
            effect.end(drive.record.id, result, error, self._edited)
        drive.memos.put("tool", self._key, {"result": result, "error": error, "edited": self._edited})
        self._settle(result, error)

    async def _result(self) -> Any:
        operation = self._operation
        seconds = self._context.node.timeout or operation.timeout
        try:
            async with asyncio.timeout(seconds) as limit:
                result = await operation.call(self._arguments)
        except (Exception, SystemExit) as error:
            if limit.expired():
                raise NodeError(
                    f"{operation.name} timed out: no result within {seconds:g} s. For a slow tool, raise timeout=."
                ) from None
            if isinstance(error, NodeError):
                raise
            reason, traceback = describe(error)
            if traceback:
                self._context.note(traceback=traceback)
            raise ToolError(reason) from error
        return await self._context.blocking(_storable, result, operation.name)


def _remedy(context: Context, method: str, more: str = "") -> str:
    node, rows, _ = context.address
    row = f", row={rows[0] if len(rows) == 1 else rows}" if rows else ""
    return f"run.{method}({node!r}{more}{row})"


def _not_again(context: Context) -> str:
    return f"It may still have taken effect, so it is called again only after {_remedy(context, 'rerun')}."


def _storable(value: Any, result_of: str | None = None) -> Any:
    """`value` as it will come back from the store, so that a resumed run sees what the first one saw."""
    if is_table(value):
        if result_of and value.memory_usage(deep=True).sum() > RESULT_BYTES:
            raise oversized(result_of)
        return value
    try:
        text = json.dumps(codec.encode(value))
    except codec.Unstorable:
        return _storable(as_json(value), result_of)
    if result_of and len(text) > RESULT_BYTES:
        raise oversized(result_of)
    return value if (masked := redact(text)) == text else codec.decode(json.loads(masked))
