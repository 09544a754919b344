"""The approvals desk: every question of a node with its verdict, and a card for the one in hand.

The browser names a question by the key of its answer, which holds the content that the person saw. So a click that
was under way while the table changed cannot answer another.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from agentnb.base.errors import GraphError, brief
from agentnb.base.markup import plain
from agentnb.base.secrets import MASK
from agentnb.engine.rows.addresses import Position, place
from agentnb.engine.rows.questions import Asked, answer_in, verdict_in
from agentnb.engine.state.approvals import answer_key
from agentnb.record.results import Address, NodeStatus, Result
from agentnb.spec.node import ITEM
from agentnb.views import previews
from agentnb.views.paging import whole_text
from agentnb.views.run import RunView
from agentnb.widgets.debugger import parts
from agentnb.widgets.debugger.drafts import Draft, Drafts
from agentnb.widgets.debugger.driver import Driver
from agentnb.widgets.debugger.grid import PAGE_ROWS, Download, Grid, Sheet
from agentnb.widgets.debugger.selection import Selection

_LONGEST_FIELD = 5000


class Desk(Grid):
    _esm = parts.asset("grid.js") + parts.asset("desk.js")

    def __init__(self, driver: Driver, download: Download) -> None:
        super().__init__(download, lambda: None)
        self._driver, self._drafts = driver, Drafts(driver.graph)
        self._selection: Selection | None = None
        self._asked: list[tuple[Address, Result]] = []
        self._shown: dict[str, Address] = {}
        self.heard = self._heard_by_table = 0
        """The number of the last verdict that was carried out or refused."""
        self._onward: tuple[int, Address] | None = None
        self._cursor: tuple[int, int] | None = None

    def lay_out(self, selection: Selection, asked: Asked, sheet: Sheet, heard: int) -> None:
        """`heard` is as it was before `asked` was read."""
        with self._lock:
            self._selection, self._asked, self._heard_by_table = selection, list(asked.items()), heard
            self.show(sheet)

    # The page.

    def _send_page(self, sheet: Sheet) -> None:
        if self._onward and self._onward[0] <= self._heard_by_table:
            self._turn_to_next_waiting(*self._onward)
            self._onward = None
        super()._send_page(sheet)

    def _turn_to_next_waiting(self, number: int, after: Address) -> None:
        found = self.found()
        start = next((at for at, each in enumerate(found) if self._asked[each][0] == after), self._first)
        for at in (*range(start, len(found)), *range(start)):
            if self._asked[found[at]][1].status is NodeStatus.WAITING:
                self._first, self._cursor = at // PAGE_ROWS * PAGE_ROWS, (number, found[at])
                return

    def _beside(self, positions: Sequence[int]) -> dict[str, Any]:
        assert self._selection is not None
        view, shown = self._selection.view, [self._asked[at] for at in positions]
        items = view.items_at([address for address, _ in shown])
        verdicts = [verdict_in(result) for _, result in self._asked]
        return {
            "cards": [self._card(view, *each, item) for each, item in zip(shown, items, strict=True)],
            "counts": {verdict: verdicts.count(verdict) for verdict in ("waiting", "approved", "rejected")},
            "waiting": sum(verdicts[at] == "waiting" for at in self._positions),
            "heard": self._heard_by_table,
            "cursor": self._cursor,
        }

    def _card(self, view: RunView, address: Address, asked: Result, item: Any) -> dict[str, Any]:
        self._shown[key := answer_key(view.record, address, asked)] = address
        answer, original = answer_in(asked), _editable(asked)
        draft = self._drafts.find(view, key) or Draft(_as_shown(original), "")
        if answer:
            draft = Draft(answer.get("text", original) if answer["approved"] else draft.text, answer.get("reason", ""))
        fields = (item if isinstance(item, dict) else {ITEM: item}) if address.rows else {}
        where = place(view.record.positions(address), view.labels(address), address.passes)
        has_problem = asked.status is NodeStatus.WAITING and not asked.reason.startswith("waiting for an answer")
        return {
            "key": key,
            "name": plain(" · ".join([address.node, *where])),
            "question": plain(
                asked.detail("question").removesuffix(original).strip()
                if asked.detail("text") is None
                else asked.detail("question")
            ),
            "original": _as_shown(original),
            "text": _as_shown(draft.text),
            "reason": plain(draft.reason),
            "verdict": verdict_in(asked),
            "final": asked.status is NodeStatus.COMPLETED,
            "bare": asked.detail("text") is None and not asked.detail("tool"),
            "problem": plain(asked.reason) if has_problem else "",
            "fields": [[plain(name), _in_full(value)] for name, value in fields.items()],
            "pictures": list(filter(None, map(previews.url_of, fields.values()))),
        }

    # What the person does.

    def hear(self, message: dict[str, Any]) -> None:
        if message["action"] not in ("type", "approved", "rejected", "waiting"):
            return super().hear(message)
        with self._lock:
            if (selection := self._selection) is None:
                return
            if "text" in message:
                self._drafts.keep(selection.view, message["keys"][0], Draft(message["text"], message["reason"]))
            if message["action"] == "type":
                return
            meant = self._meant(selection.view, message)
            drafts = {key: draft for key in meant or () if (draft := self._drafts.find(selection.view, key))}
            if message.get("onward") and meant:
                self._onward = message["number"], next(iter(meant.values()))
        self._driver.do(partial(self._carry_out, selection, message, meant, drafts))

    def _meant(self, view: RunView, message: dict[str, Any]) -> dict[str, Address] | None:
        if "keys" in message:
            return {key: self._shown[key] for key in message["keys"]}
        if (message["edition"], message["query"]) != (self._edition, asdict(self._query)):
            return None
        return {answer_key(view.record, *self._asked[at]): self._asked[at][0] for at in self.found()}

    def _carry_out(
        self, selection: Selection, message: dict[str, Any], meant: dict[str, Address] | None, drafts: dict[str, Draft]
    ) -> None:
        try:
            if meant is None:
                raise GraphError("The table changed just then, so nothing was answered. Look at it again.")
            found = _still_open(selection, meant, only_waiting="text" not in message)
            _judge(selection, message, found, drafts)
            if message["action"] == "approved":
                self._drafts.approved(selection.view, found)
        finally:
            self.heard = message["number"]


def _still_open(
    selection: Selection, meant: dict[str, Address], only_waiting: bool
) -> dict[str, tuple[Address, Result]]:
    """A verdict for many rows leaves those that have one."""
    record = selection.view.record
    found = {}
    for key, address in meant.items():
        now = record.at(address) if record.positions(address) is not None else None
        if now and now.status is NodeStatus.WAITING if only_waiting else True:
            if not now or answer_key(record, address, now) != key:
                raise GraphError("That question has changed since it was shown, so nothing was answered.")
            if now.status is NodeStatus.COMPLETED:
                raise GraphError("The run has already gone on with that verdict.")
            found[key] = address, now
    return found


def _judge(
    selection: Selection, message: dict[str, Any], found: dict[str, tuple[Address, Result]], drafts: dict[str, Draft]
) -> None:
    """With one call for all the rows that get the same answer."""
    verdict = message["action"]
    alike: dict[tuple[str, str | None, str], list[Position]] = defaultdict(list)
    for key, (address, asked) in found.items():
        draft = drafts.get(key)
        edit = _edit_of(asked, draft.text) if draft and verdict == "approved" else None
        reason = (draft.reason.strip() if draft else "") or message.get("reason", "").strip()
        if verdict != "waiting" or answer_in(asked):
            alike[address.node, edit, reason].append(selection.position(address))
    for (node, edit, reason), rows in alike.items():
        row: Any = rows if len(rows) > 1 else rows[0]
        if verdict == "waiting":
            selection.doing.unanswer(node, row=row)
        else:
            answer = verdict == "approved" if edit is None else {"approved": True, "text": edit}
            selection.doing.answer(node, answer, row=row, reason=reason or None)


def _editable(asked: Result) -> str:
    if asked.detail("tool"):
        return json.dumps(asked.detail("arguments", {}), ensure_ascii=False, indent=2)
    return str(asked.detail("text", asked.detail("question")))


def _as_shown(text: str) -> str:
    """A text box has only one kind of line end."""
    return plain(text).replace("\r\n", "\n").replace("\r", "\n")


def _edit_of(asked: Result, typed: str) -> str | None:
    if typed == _as_shown(original := _editable(asked)):
        return None
    if MASK in typed and MASK not in original:
        raise GraphError(f"This text shows {MASK} for a secret, and an edit would send it so. Edit it with run.answer.")
    return typed


def _in_full(value: Any) -> str:
    text = whole_text(value)
    return text if len(text) <= _LONGEST_FIELD else brief(text, _LONGEST_FIELD)
