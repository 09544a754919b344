"""The approvals desk as the kernel sees it. test_browser.py has the keyboard and the mailbox."""

# ruff: noqa: F811

import itertools

import pandas as pd
import pytest

from agentnb import Agent, Approval, Graph, Subgraph, Template, Tool
from agentnb.store.memos import Memos
from agentnb.widgets.debugger.desk import Desk
from tests.support.machine import until
from tests.support.screen import debug  # noqa: F401

PEOPLE = pd.DataFrame({"name": ["Ann", "Bob", "Cy"], "team": ["red", "blue", "blue"]}, index=[119, 0, 7])
_numbers = itertools.count(1)


class Clerk:
    """Sends what desk.js sends."""

    def __init__(self, screen):
        self.screen, self.desk = screen, until(lambda: screen._all(Desk))[0]

    @property
    def cards(self):
        return self.desk.page["cards"]

    @property
    def verdicts(self):
        return [card["verdict"] for card in self.cards]

    def type(self, at, text):
        self.desk.hear({"action": "type", "keys": [self.cards[at]["key"]], "text": text, "reason": ""})

    def decide(self, card, verdict, **typed):
        card = self.cards[card] if isinstance(card, int) else card
        self.send(verdict, keys=[card["key"]], **{"text": card["text"], "reason": card["reason"]} | typed)

    def decide_all(self, verdict, page=None, reason=""):
        page = page or self.desk.page
        self.send(verdict, edition=page["edition"], query=page["query"], reason=reason)

    def send(self, action, **message):
        self.desk.hear({"action": action, "number": (number := next(_numbers)), **message})
        until(lambda: self.desk.page["heard"] == number)


def letters(people=PEOPLE):
    sure = Approval(name="sure", for_each="people", question="Send?", text="Dear {{ item.name }}")
    return Graph("letters", variables={"people": people}).add(sure)


def finished(screen, node="sure"):
    screen.press("Run")
    screen.finishes()
    return screen.run[node]


@pytest.mark.parametrize("text", ["Hello", "no"])
def test_one_question_can_be_approved_with_an_edit(debug, text):
    screen = debug(Graph().add(Approval(name="ok", question="Helo"), Template(name="sent", template="{{ ok.text }}")))
    screen.press("Run")
    (clerk := Clerk(screen)).decide(0, "approved", text=text)
    assert (clerk.verdicts, clerk.cards[0]["text"]) == (["approved"], text)
    assert finished(screen, "sent") == text


def test_a_card_has_its_row_and_a_verdict_stays_in_sight_and_can_be_changed(debug):
    clerk = Clerk(screen := debug(letters().run()))
    assert (clerk.cards[2]["name"], clerk.cards[2]["fields"]) == (
        "sure · row 2 (index 7)",
        [["name", "Cy"], ["team", "blue"]],
    )
    clerk.decide(0, "approved", text="Dearest Ann")
    clerk.decide(0, "rejected")
    clerk.decide(1, "rejected", reason="Wrong team")
    clerk.decide(2, "rejected")
    clerk.decide(2, "waiting")
    assert clerk.verdicts == ["rejected", "rejected", "waiting"]
    clerk.decide(0, "approved")
    clerk.decide_all("approved")
    table = finished(screen)
    assert list(table.sure.fillna("")) == ["Dearest Ann", "", "Dear Cy"] and table.reason.iloc[1] == "Wrong team"
    screen.open("sure", "Approve")
    clerk.decide(1, "approved")
    screen.shows("The run has already gone on with that verdict.")


def test_all_means_the_rows_that_the_filter_leaves_each_with_its_own_edit(debug):
    clerk = Clerk(screen := debug(letters().run()))
    clerk.type(2, "Hi Cy")
    unfiltered = clerk.desk.page
    clerk.desk.hear({"action": "query", "query": {"text": "blue"}})
    clerk.decide_all("approved", unfiltered)
    screen.shows("nothing was answered")
    clerk.decide_all("approved")
    assert list(screen.run.questions().name) == ["Ann"]
    screen.press("Run")
    until(lambda: [card["final"] for card in clerk.cards] == [True, True])
    assert list(screen.run["sure"].sure.fillna("")) == ["", "Dear Bob", "Hi Cy"]


def test_typed_text_follows_its_row_through_a_sort_a_restart_and_a_new_debugger(debug):
    Clerk(debug((graph := letters()).run())).type(0, "Hi Ann")
    graph.variables["people"] = PEOPLE[::-1]
    clerk = Clerk(debug(graph.run()))
    assert [card["text"] for card in clerk.cards] == ["Dear Cy", "Dear Bob", "Hi Ann"]


@pytest.mark.parametrize(("store", "text"), [(True, "Hi Ann"), (False, "Dear Ann")])
def test_typed_text_outlasts_the_kernel_and_is_what_all_approves(debug, store, text):
    Clerk(screen := debug(letters().run(store=store))).type(0, "Hi Ann")
    screen.run.view.store.writer.flush().result()
    clerk = Clerk(screen := debug(letters().run()))  # Another graph, as after a restart.
    assert clerk.cards[0]["text"] == text
    clerk.decide_all("approved")
    assert list(finished(screen)["sure"]) == [text, "Dear Bob", "Dear Cy"]
    screen.run.view.store.writer.flush().result()
    assert not Memos(screen.run.view.store, "draft").are_any()


def test_a_click_on_a_question_that_has_since_changed_answers_nothing(debug):
    clerk = Clerk(screen := debug(run := (graph := letters()).run()))
    seen = clerk.cards[0]
    graph.add(graph.nodes["sure"].replace(text="Hey {{ item.name }}"))
    run.resume().wait()
    clerk.decide(seen, "approved")
    screen.shows("has changed since it was shown")
    assert clerk.verdicts == ["waiting"] * 3


def test_questions_inside_a_subgraph_are_answered_from_the_subgraph(debug):
    inner = Graph().add(Approval(name="sure", question="Send?", text="Dear {{ item.name }}"))
    screen = debug(Graph().add(Subgraph(name="each", graph=inner, for_each="people")).run({"people": PEOPLE}))
    screen.open("each", "Approve")
    (clerk := Clerk(screen)).decide(1, "approved", text="Hi Bob")
    clerk.decide_all("rejected")
    assert clerk.verdicts == ["rejected", "approved", "rejected"]
    assert [each["text"] for each in finished(screen, "each.sure")] == [None, "Hi Bob", None]


def test_the_arguments_of_a_tool_are_the_text_and_a_wrong_edit_is_kept_to_mend(debug):
    paid = []

    def refund(euros: int) -> None:
        paid.append(euros)

    tool = Tool(name="paid", tool="refund", arguments={"euros": 120})
    screen = debug(Graph().add(Agent("cashier", tools=[refund], approve=[refund]), tool).run())
    clerk = Clerk(screen)
    assert clerk.cards[0]["question"] == "Call refund with these arguments?"
    clerk.decide(0, "approved", text='{"euros": 12')
    screen.press("Run")
    until(lambda: "must be the arguments as JSON" in clerk.cards[0]["problem"])
    clerk.decide(0, "approved", text=clerk.cards[0]["text"] + "}")
    finished(screen, "paid")
    assert paid == [12]


def test_a_masked_secret_is_never_sent_as_its_mask(debug, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", secret := "marker-shop-0123456789")
    screen = debug(letters(pd.DataFrame({"name": [f"{secret}\r\n"]})).run(store=False))
    clerk = Clerk(screen)
    assert secret not in str(clerk.desk.page)
    seen = clerk.cards[0]
    clerk.decide(seen, "approved", text="Hi [secret]")
    screen.shows("an edit would send it so")
    clerk.decide(seen, "approved")
    assert secret in finished(screen).sure[0]
