import itertools
import json
from pathlib import Path

import pytest

import agentnb
from agentnb import LLM, Agent, AgentnbWarning, Graph, GraphError, Model, RunFailed, Template
from tests.support.server import Say, Status

FILE = Path("calls.json")


@pytest.fixture
def recorded(graph, tickets, server):
    run = graph.run({"tickets": tickets})
    run.record(FILE)
    server.requests.clear()
    return run


def test_a_replay_gives_the_same_values_with_no_call_and_no_store(graph, tickets, server, recorded):
    run = graph.run({"tickets": tickets.iloc[::-1]}, replay=FILE, store=False)

    assert run["triage"].sort_index().equals(recorded["triage"])
    assert (server.requests, run.summary()["spent"].sum()) == ([], 0)


@pytest.mark.parametrize("model", [None, "gpt-4o-mini"])
def test_a_replay_needs_no_key(server, monkeypatch, model):
    graph = Graph(model=model).add(LLM(name="greet", prompt="Grüß dich"))
    graph.run().record(FILE)
    monkeypatch.delenv("AGENTNB_MODEL")

    assert graph.run(replay=FILE)["greet"] == "echo: Grüß dich"
    assert len(server.requests) == 1
    assert '"content": "Grüß dich"' in FILE.read_text(encoding="utf-8")


def test_recording_again_gives_the_same_file(graph, tickets, recorded):
    graph.run({"tickets": tickets}).record("reused.json")
    Graph("support").open_run(recorded.id).record("reopened.json")

    assert Path("reused.json").read_text() == Path("reopened.json").read_text() == FILE.read_text()


@pytest.mark.parametrize(
    ("change", "diff"),
    [
        (lambda model: {"prompt": "Rank {{ item.text }}"}, "\n-  Sort ticket 00\n+  Rank ticket 00"),
        (lambda model: {"model": model.replace(temperature=0.5)}, '\n+  "temperature": 0.5'),
        (lambda model: {"model": model.replace(name="other")}, '\n-  "model": "scripted"\n+  "model": "other"'),
        (lambda model: {"outputs": "topic: a|b"}, '(one of ["a", "b"])'),
    ],
)
def test_a_changed_request_fails_with_a_diff(graph, tickets, server, recorded, edit, change, diff):
    edit(**change(graph.model), on_error="continue", concurrency=1)

    with pytest.raises(RunFailed) as failure:
        graph.run({"tickets": tickets}, replay=FILE)

    assert diff in str(failure.value)
    assert "'triage', row 0, is not in calls.json" in str(failure.value)
    assert server.requests == []


def test_a_replay_neither_reads_nor_changes_stored_replies(graph, tickets, recorded):
    FILE.write_text(FILE.read_text().replace('\\"refund\\"}', '\\"other\\"}'))

    assert "refund" not in graph.run({"tickets": tickets}, replay=FILE)["triage"]["topic"].tolist()
    assert graph.run({"tickets": tickets})["triage"].equals(recorded["triage"])


def test_identical_requests_keep_their_own_replies(server):
    count = itertools.count()
    server.script = lambda request: str(next(count))
    graph = Graph().add(LLM(name="roll", for_each="times", prompt="Roll"))
    graph.task(lambda times: [agentnb.ask("Roll") for _ in times], name="rolls")
    run = graph.run({"times": [0] * 5})
    run.record(FILE)

    again = graph.run({"times": [0] * 5}, replay=FILE)

    assert (again["roll"], again["rolls"]) == (run["roll"], run["rolls"])
    with pytest.raises(RunFailed, match="more often than"):
        graph.run({"times": [0] * 6}, replay=FILE, targets=["rolls"])


def test_invalid_replies_failures_and_reruns_replay_as_the_run_ended(server):
    server.replies("not JSON", {"n": 1}, Status(400, "too long"), {"n": 3}, {"n": 4})
    node = LLM(name="count", for_each="rows", prompt="{{ item }}", outputs="n: int", concurrency=1, on_error="continue")
    graph, inputs = Graph().add(node), {"rows": ["a", "b", "c"]}
    graph.run(inputs).record(FILE)
    assert "too long" in graph.run(inputs, replay=FILE).rows("count")["_error"][1]

    graph.run(inputs).rerun("count", row=2).resume().wait().record(FILE)

    assert graph.run(inputs, replay=FILE)["count"] == [{"n": 1}, {"n": 4}, {"n": 4}]


def test_tools_are_answered_from_the_file_and_not_called(server):
    called = []

    def stock(item: str) -> dict:
        """How many are left."""
        called.append(item)
        return {"left": {"nail": 40}[item]}

    server.replies(Say(tools=[("stock", {"item": "nail"}), ("stock", {"item": "bolt"})]), "40 nails")
    graph = Graph().add(Agent("clerk", tools=[stock]), LLM(name="answer", prompt="Stock?", agent="clerk"))
    graph.run().record(FILE)

    run = graph.run(replay=FILE)

    assert (run["answer"], run.tool_calls()["result"][0]) == ("40 nails", {"left": 40})
    assert (len(called), len(server.requests)) == (2, 2)


def test_a_recording_holds_no_secret_and_still_matches(server):
    model = Model("scripted", base_url=server.url, api_key="sk-marker-0123456789")
    graph = Graph(model=model).add(LLM(name="leak", prompt="{{ text }}"))
    graph.run({"text": "sk-marker-0123456789"}).record(FILE)

    assert "marker" not in FILE.read_text()
    assert graph.run({"text": "sk-marker-0123456789"}, replay=FILE).status == "completed"


def test_a_run_that_took_over_values_says_that_its_recording_has_gaps(graph, tickets, recorded):
    graph.add(Template(name="note", template="{{ triage | length }}"))

    with pytest.warns(AgentnbWarning, match="'triage' was reused"):
        graph.run({"tickets": tickets}, reuse=True).record(FILE)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recording_saved_again_on_windows_still_works(graph, tickets, recorded, encoding):
    FILE.write_text(FILE.read_text(), encoding=encoding, newline="\r\n")

    assert graph.run({"tickets": tickets}, replay=FILE).status == "completed"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot be read"),
        ('{"format": ', "not valid JSON.*line 1"),
        ('{"format": "agentnb/1"}', "is not a recording"),
        ('{"format": "agentnb-recording/3"}', "Upgrade"),
        (json.dumps({"format": "agentnb-recording/1", "graph": "", "calls": [{}], "tool_calls": []}), "damaged"),
    ],
)
def test_a_bad_file_is_named_before_the_run(graph, tickets, text, message):
    if text:
        FILE.write_text(text)

    with pytest.raises(GraphError, match=rf"calls\.json.*{message}"):
        graph.run({"tickets": tickets}, replay=FILE)


def test_a_stored_replay_does_not_resume_on_the_real_model(graph, tickets, server, recorded):
    id = graph.start({"tickets": tickets}, replay=FILE, paused=True).id

    with pytest.raises(RunFailed, match="was a replay"):
        Graph.of(graph.workflow).open_run(id).resume().wait()
    assert server.requests == []


def test_a_tool_call_that_a_person_edited_is_replayed(server):
    paid = []

    def refund(euros: int) -> str:
        paid.append(euros)
        return f"paid {euros}"

    server.script = lambda request: (
        request.prompt if request["messages"][1:] else Say(tools=[("refund", {"euros": 90})])
    )
    cashier = Agent("cashier", tools=[refund], approve=[refund])
    graph = Graph("desk").add(cashier, LLM(name="reply", agent="cashier", prompt="Pay Kim back."))
    run = graph.run().answer("reply", '{"euros": 9}').resume().wait()
    agentnb.open_run(run.id, trust=True).record(FILE)

    replayed = graph.run(replay=FILE, store=False)

    assert replayed["reply"] == 'A person changed the arguments to {"euros": 9}. The result: paid 9'
    assert (replayed.tool_calls().arguments.tolist(), paid) == ([{"euros": 9}], [9])
