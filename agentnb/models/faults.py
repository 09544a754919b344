"""What a server's refusal means: for one attempt, for one row, or for every row."""

from __future__ import annotations

import email.utils
import json
import re
import time
from collections.abc import Mapping
from typing import Any, Literal

from agentnb.base.errors import FatalError, NodeError, brief
from agentnb.models.backend import Reply
from agentnb.models.model import Model

LONGEST_WAIT = 600
WITHOUT_LOGPROBS = "For a model without log-probabilities, use confidence=5, which takes five samples."
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance|insufficient (credits|balance)", re.I)
_DAILY = re.compile(r"per.?day|daily (quota|limit)", re.I)
_BAD_KEY = re.compile(r"API_KEY_INVALID|API key (not valid|expired)|invalid.api.key|invalid x-api-key", re.I)
_SETTING = re.compile(
    r"\b(temperature|top_[pk]|seed|max_(completion_|output_)?tokens|reasoning(.effort)?|thinking|\w+_penalty|logprobs)\b"
)
_REFUSED = re.compile(
    r"(un|not )support|n.t support|unrecogni[sz]ed|unknown (param|field|name)|extra.(inputs|forbidden)|deprecated"
    r"|invalid value|must be|too large",
    re.I,
)
_TOO_LONG = re.compile(r"context|too long|too many tokens", re.I)

Cause = Literal["limited", "overloaded", "broken", "slow", "unreachable", "adapted"]
"""`adapted`: the backend has learnt what the server takes, and will ask otherwise."""


class Fault(NodeError):
    usage: Reply | None = None
    """What the server billed for the attempt all the same."""

    def billed(self, usage: Reply) -> Fault:
        self.usage = usage
        return self


class TransientError(Fault):
    """A failure that the same request may not meet again."""

    def __init__(self, message: str, cause: Cause, wait: float | None = None) -> None:
        super().__init__(message)
        self.cause, self.wait = cause, wait


class Unavailable(FatalError):
    """The model is unreachable, overloaded or out of quota, so that a fallback may stand in."""


def of_status(model: Model, status: int, body: Any, headers: Mapping[str, str], answered: bool = True) -> NodeError:
    """`answered` says whether this server has ever given a reply."""
    whole = body if isinstance(body, str) else json.dumps(body, default=str)
    said = f"{model.label} answered {status}: {brief(message_of(body), 300).rstrip('.')}"
    wait = _wait(headers, whole)
    if status == 402 or (status in (400, 403, 429) and _NO_CREDIT.search(whole)):
        return Unavailable(f"{said}. The quota is used up: add credit, then resume.")
    if status == 429 and _DAILY.search(whole):
        return Unavailable(f"{said}. The quota for today is used up: resume once it is renewed.")
    if wait is not None and wait > LONGEST_WAIT:
        return Unavailable(f"{said}. It asks for a wait of {wait / 60:.0f} minutes: resume after that.")
    if status == 429 and "request too large" not in whole.lower():
        return TransientError(said, "limited", wait)
    if status in (408, 409) or status >= 500:
        return TransientError(said, "overloaded" if status in (503, 529) else "broken", wait)
    if status == 401 or (status == 403 and not answered and "logprobs" not in whole) or _BAD_KEY.search(whole):
        return FatalError(f"{said}. Check the API key (api_key, api_key_env or {model.key_variable}).")
    if status == 404 or 300 <= status < 400:
        address = "base_url" if model.via else "that base_url ends in /v1"
        return FatalError(f"{said}. Check the model's name, and {address}.")
    if "/responses" in whole:
        return FatalError(f"{said}. Use the Responses API: Model({model.name!r}, provider='openai').")
    if re.search(r"log.?probs", whole, re.I) and "logprobs" not in model.settings:
        return FatalError(f"{said}. {WITHOUT_LOGPROBS}")
    is_setting = _SETTING.search(whole) or any(name in whole for name in model.settings)
    if is_setting and _REFUSED.search(whole) and not _TOO_LONG.search(whole):
        return FatalError(f"{said}. Change that setting of the Model, then resume.")
    return NodeError(f"{said}.")


def is_about_length(error: NodeError) -> bool:
    """Whether a shorter request, or one with a shorter reply, might succeed."""
    return bool(_TOO_LONG.search(said := str(error)) or re.search(r"too large|answered 413|in time|model holds", said))


def message_of(body: Any) -> Any:
    """Servers wrap their words in an `error`, a list, or both."""
    while True:
        if isinstance(body, list) and len(body) == 1:
            body = body[0]
        elif isinstance(body, dict) and (inner := body.get("error") or body.get("message") or body.get("detail")):
            body = inner
        else:
            return body


def unreachable(model: Model) -> TransientError:
    advice = "Check that the server is running and that base_url is right"
    return TransientError(f"Cannot connect to {model.label}. {advice}", "unreachable")


def too_slow(model: Model) -> TransientError:
    return TransientError(f"{model.label} gave no reply in time. For a slow one, raise Model(timeout=)", "slow")


def broke(model: Model) -> TransientError:
    return TransientError(f"The connection to {model.label} broke", "broken")


def refused(reason: object, usage: Reply) -> Fault:
    return Fault(f"The model refused: {brief(reason or 'its content filter stopped the reply')}").billed(usage)


def half_a_character(error: UnicodeEncodeError) -> NodeError:
    return NodeError(f"The prompt holds {error.object[error.start]!a}, which is half of a character. Clean the text.")


def _wait(headers: Mapping[str, str], body: str) -> float | None:
    try:
        if "retry-after-ms" in headers:
            return float(headers["retry-after-ms"]) / 1000
        written = headers.get("retry-after") or "".join(re.findall(r'"retryDelay": ?"([\d.]+)s"', body)[:1])
        if ":" in written:
            return max(0.0, email.utils.parsedate_to_datetime(written).timestamp() - time.time())
        return float(written)
    except ValueError:
        return None
