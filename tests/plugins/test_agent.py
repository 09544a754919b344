import datetime as dt
import json
import threading
from typing import Literal

import jsonschema
import pandas as pd
import pytest

import agentnb
from agentnb import LLM, Agent, Graph, GraphError, Model, RunFailed
from agentnb.formats.schema import json_schema
from tests.support.server import Say, Status


def stock(item: Literal["tea", "jam"], day: dt.date | None = None) -> dict:
    """How many are left."""
    return {"item": item, "left": 3, "weekday": day and day.strftime("%A")}


def asking(*tools, **options):
    return Graph().add(
        Agent("clerk", "Be brief.", tools=tools, **options), LLM(name="reply", prompt="Go", agent="clerk")
    )


def heard(server):
    return [message["content"] for message in server.requests[-1]["messages"] if message["role"] == "tool"]


def test_a_typed_function_is_described_called_and_recorded(server):
    server.replies(Say(tools=[("stock", {"item": "tea", "day": "2026-03-02"})]), "Three.")
    run = asking(stock).run()
    first = server.requests[0]
    assert first["messages"][0] == {"role": "system", "content": "Be brief."}
    function = first["tools"][0]["function"]
    assert (function["description"], function["parameters"]["required"]) == ("How many are left.", ["item"])
    assert function["parameters"]["properties"]["item"]["enum"] == ["tea", "jam"]
    assert (run["reply"], heard(server)) == ("Three.", ['{"item": "tea", "left": 3, "weekday": "Monday"}'])
    (made,) = run.tool_calls("reply").itertuples()
    assert (made.tool, made.arguments["item"], made.result["left"]) == ("stock", "tea", 3)


def test_several_calls_run_at_once_and_answer_in_order(server):
    both = threading.Barrier(2, timeout=60)

    def meet(name: str):
        both.wait()
        return name

    async def table(schema: str):
        return pd.DataFrame({schema: [1, None]})

    server.replies(Say(tools=[("meet", {"name": "a"}), ("table", {"schema": "n"}), ("meet", {"name": "b"})]), "Met.")
    asking(meet, table).run()
    assert heard(server) == ["a", '[{"n": 1}, {"n": null}]', "b"]


def test_errors_go_back_to_the_model(server):
    def divide(a: int, b: int):
        return a / b

    calls = [("divide", {"a": 1, "b": 0}), ("divide", {"a": "x", "c": 1}), ("divide", "1 / 2"), ("delete_all", {})]
    server.replies(Say(tools=calls), "Sorry.")
    assert asking(divide).run()["reply"] == "Sorry."
    raised, wrong, unreadable, unknown = heard(server)
    assert "ZeroDivisionError" in raised and "a JSON object" in unreadable and "no tool 'delete_all'" in unknown
    assert all(part in wrong for part in ("a: Input should be a valid integer", "b: Field required", "c: Extra"))


def test_the_loop_is_bounded(server):
    server.replies(Say(tools=[("stock", {"item": "tea"})]))
    with pytest.raises(RunFailed, match=r"still calling tools after 3 steps.*max_steps") as caught:
        asking(stock, max_steps=3).run()
    assert (len(server.requests), len(caught.value.run.tool_calls())) == (3, 2)


def test_outputs_are_read_from_the_last_reply(server):
    server.replies(Say(tools=[("stock", {"item": "jam"})]), {"left": 3})
    graph = asking(stock).add(LLM(name="reply", prompt="Jam?", agent="clerk", outputs="left: int"))
    assert graph.run()["reply"] == {"left": 3}


def test_a_resume_repeats_no_finished_call_but_a_new_run_reads_again(server):
    calls = []

    def look(n: int):
        calls.append(n)
        return 1 / n

    server.replies(Say(tools=[("look", {"n": 1}), ("look", {"n": 2})]), Status(400), "Seen.")
    graph = asking(look)
    with pytest.raises(RunFailed) as caught:
        graph.run()
    run = asking(look).open_run(caught.value.run.id).resume().wait()
    assert (run["reply"], sorted(calls)) == ("Seen.", [1, 2])
    assert run.tool_calls().origin.tolist() == ["", "", "reused", "reused"]
    graph.run()
    assert (len(calls), len(server.requests)) == (4, 3)


def test_a_hung_or_oversized_tool_fails_only_its_own_node(server):
    release = threading.Event()

    def hang():
        release.wait(60)

    def flood():
        return "x" * 300_000

    server.script = lambda request: Say(tools=[(request.prompt, {})]) if request.prompt != "fine" else "Fine."
    graph = Graph().add(Agent("slow", tools=[hang], timeout=0.1), Agent("loud", tools=[flood]))
    graph.add(*(LLM(name=n, prompt=n, agent=a) for n, a in {"hang": "slow", "flood": "loud", "fine": "loud"}.items()))
    with pytest.raises(RunFailed) as caught:
        graph.run()
    release.set()
    assert "hang timed out" in str(caught.value) and "too large for a model" in str(caught.value)
    assert caught.value.run.statuses == {"hang": "failed", "flood": "failed", "fine": "completed"}


def test_each_call_that_needs_approval_waits_for_its_own_answer(server):
    paid = []

    def refund(euros: int):
        paid.append(euros)
        return "paid"

    server.replies(Say(tools=[("refund", {"euros": n}) for n in (10, 20, 30)]), "Done.")
    graph = asking(refund, approve=[refund])
    run = graph.run()
    for euros, answer in (
        (10, True),
        (20, {"approved": False, "text": "Too much."}),
        (30, "make it 5"),
        (30, '{"euros": 5}'),
    ):
        assert (run.status, paid) == ("paused", [])
        assert f'"euros": {euros}' in run.questions().question[0]
        run.answer("reply", answer).resume().wait()
    assert (run["reply"], sorted(paid)) == ("Done.", [5, 10])
    assert "did not approve" in heard(server)[1] and "Too much." in heard(server)[1]
    assert heard(server)[::2] == ["paid", 'A person changed the arguments to {"euros": 5}. The result: paid']
    assert (graph.run().status, len(paid), len(server.requests)) == ("completed", 2, 2)


def test_an_agent_can_use_only_what_it_has_installed(server):
    graph = asking("files.read")
    with pytest.raises(GraphError, match=r"has not installed 'files'. Call agent.install\('files', folder=...\)"):
        graph.run()
    graph.workflow.agents["clerk"].install("files", folder=".")
    server.replies(Say(tools=[("files_write", {"path": "a.txt", "text": ""})]), "Could not.")
    graph.run()
    assert [tool["function"]["name"] for tool in server.requests[0]["tools"]] == ["files_read"]
    assert "no tool 'files_write'" in heard(server)[0]


def test_mistakes_in_the_declaration_are_named():
    with pytest.raises(GraphError, match="Did you mean 'clerk'"):
        asking().add(LLM(name="other", prompt="Hi", agent="clark")).validate()
    with pytest.raises(GraphError, match="Did you mean 'stock'"):
        asking(stock, approve="stok").validate()
    with pytest.raises(GraphError, match="a name of its own"):
        Agent("clerk", tools=[lambda: 1])
    with pytest.raises(GraphError, match="cannot read 'customer'"):
        Agent("clerk", "Serve {{ customer }}")


def test_editing_an_agent_makes_its_nodes_stale(server):
    graph = asking(stock)
    graph.run()
    assert not graph.stale
    graph.workflow.agents["clerk"].install("files", folder=".")
    assert graph.stale == {"reply"}


def test_an_export_carries_the_source_and_obeys_trust(server):
    graph = asking(stock, approve="files.write")
    graph.workflow.agents["clerk"].install("files", folder="notes")
    graph.save("graph.json")
    jsonschema.validate(json.loads(graph.to_json()), json_schema())
    assert agentnb.load("graph.json").to_json() == graph.to_json()
    with pytest.raises(GraphError, match=r"(?s)runs the Python function 'stock'.*reads and writes files in 'notes'"):
        agentnb.load("graph.json").run()
    server.replies(Say(tools=[("stock", {"item": "tea", "day": "2026-03-03"})]), "Three.")
    agentnb.load("graph.json", trust=True).run()
    assert "Tuesday" in heard(server)[0]


def test_an_untrusted_file_may_have_instructions_but_not_the_users_tools(server):
    asking().save("graph.json")
    graph = agentnb.load("graph.json")
    assert graph.run()["reply"] == "echo: Go"
    with pytest.raises(GraphError, match="calls the tools of the agent 'clerk'"):
        graph.add(Agent("clerk", tools=[stock])).run()


def test_a_replay_calls_no_tool_and_needs_no_credential(server, web, monkeypatch):
    monkeypatch.setenv("SITE_KEY", "the-key-value")
    server.replies(Say(tools=[("http_get", {"url": web.url}), ("http_get", {"url": "nowhere"})]), "Fetched.")
    graph = asking()
    graph.workflow.agents["clerk"].install("http", hosts=web.host, auth=agentnb.ApiKey("SITE_KEY"))
    graph.run().record("calls.json")
    monkeypatch.delenv("SITE_KEY")
    assert graph.run(replay="calls.json")["reply"] == "Fetched."
    assert (len(web.seen), len(server.requests)) == (1, 2)


@pytest.mark.slow
def test_the_embedded_model_calls_a_tool():
    run = (
        asking(stock, model=Model("local:135m", max_tokens=48))
        .add(LLM(name="reply", prompt="Is tea in stock?", agent="clerk"))
        .run()
    )
    assert run.tool_calls().result[0]["left"] == 3
    assert run["reply"]
