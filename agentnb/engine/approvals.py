"""Questions for a person, and their answers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from agentnb.engine.signals import Waiting
from agentnb.spec.codec import digest
from agentnb.spec.errors import GraphError, brief
from agentnb.spec.record import Address, Record
from agentnb.store.reuse import Memos

if TYPE_CHECKING:
    from agentnb.engine.context import Context

_VERDICTS = frozenset(
    {"yes", "y", "true", "ok", "approve", "approved", "no", "n", "false", "reject", "rejected", "deny", "skip"}
)


def _keys(record: Record, address: Address, question: str) -> tuple[str, str]:
    """One key for this very row, and one for the same question from any row."""
    anywhere = digest([record.graph, address.node, address.passes, question])
    return anywhere + str(address.rows), anywhere


def answer_to(context: Context, question: str, lasting: bool = True) -> dict[str, Any]:
    """The person's answer, given in this run or, if `lasting`, in any. Until there is one, raises `Waiting`."""
    record, since = context.drive.record, context.since
    context.note(question=question)
    keys = _keys(record, context.address, question)
    given = record.answers.get(keys[0])
    if given and given["time"] >= since:
        return dict(given["answer"])
    for key in keys if lasting else ():
        # Within one run each row is asked, even if its question is the same as another's.
        if (memo := context.drive.memos.find("answer", key, since)) and memo.created < record.created:
            context.result.origin = "cached"
            return dict(memo.value)
    raise Waiting(f"waiting for an answer: {brief(question)}")


def permission(context: Context, question: str, lasting: bool) -> dict[str, Any]:
    """`answer_to`, for a question that comes up in the middle of a node and is no part of its value."""
    origin, open_question = context.result.origin, context.result.detail("question")
    answer = answer_to(context, question, lasting)
    context.result.origin = origin
    context.note(question=open_question)
    return answer


def read_answer(value: Any) -> dict[str, Any]:
    """`True` or `False`; text, which approves with that edit; or a dict of `approved` and `text`."""
    if isinstance(value, str):
        if value.strip(" .!\n").casefold() in _VERDICTS:
            raise GraphError(
                f"Text is an edit, so {value!r} would approve and replace the text. Answer True or False. "
                f"If the edit is meant, answer {{'approved': True, 'text': {value!r}}}."
            )
        return {"approved": True, "text": value}
    if isinstance(value, dict) and "approved" in value and value.keys() <= {"approved", "text"}:
        edited = {"text": str(value["text"])} if value.get("text") is not None else {}
        if not isinstance(value["approved"], str | dict):
            return read_answer(value["approved"]) | edited
    elif type(value).__name__ == "bool":  # NumPy's too.
        return {"approved": bool(value)}
    advice = " To change a tool's arguments, give them as JSON text." if isinstance(value, dict) else ""
    raise GraphError(
        "An answer is True, False, the edited text, or {'approved': ..., 'text': ...}, "
        f"not {brief(repr(value))}.{advice}"
    )


def remember(record: Record, memos: Memos, questions: dict[Address, str], answer: dict[str, Any], now: float) -> None:
    answers = {}
    for address, question in questions.items():
        keys = _keys(record, address, question)
        answers[keys[0]] = {"answer": answer, "time": now}
        for key in keys:
            memos.put("answer", key, answer)
    record.change(answers=answers)
