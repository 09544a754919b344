import subprocess
import sys
import threading
import warnings

import pytest

import agentnb
from agentnb import LLM, Agent, AgentnbWarning, Graph, RunFailed, Tool
from tests.support.machine import until
from tests.support.server import Say
from tests.support.services import DROP, Answer, WebServer


@pytest.fixture
def web():
    with WebServer() as server:
        yield server


def posting(web, name="shop", body="tea", **options):
    agent = Agent("clerk").install("http", hosts=web.host)
    return Graph(name).add(
        agent, Tool(name="order", tool="http.post", arguments={"url": web.url, "body": body}, **options)
    )


def bodies(web):
    return [seen.body.decode() for seen in web.seen]


def test_run_all_shows_it_as_already_done(web):
    posting(web).run()
    for options in ({}, {"cache": False}, {"sample": 1}):
        run = posting(web).run(**options)
        assert (run["order"], run.tool_calls().origin[0]) == ({"ok": True}, "already done")
    assert "already done" in run.summary().to_string()
    assert bodies(web) == ["tea"]


def test_other_arguments_or_another_graph_do_it(web):
    posting(web).run(), posting(web, body="jam").run(), posting(web, name="other").run()
    assert bodies(web) == ["tea", "jam", "tea"]


def test_rerun_does_it_once_more(web):
    posting(web).run().rerun("order").resume().wait()
    posting(web).run()
    assert bodies(web) == ["tea", "tea"]


def test_repeat_does_it_for_each_row_of_each_run(web):
    graph = posting(web, body="{{ item }}", for_each="items", repeat=True)
    graph.run({"items": ["tea", "tea"]}), graph.run({"items": ["tea"]})
    assert bodies(web) == ["tea"] * 3


def test_rows_with_the_same_arguments_do_it_once_and_say_so(web):
    graph = posting(web, body="{{ item }}", for_each="items")
    with pytest.warns(AgentnbWarning, match="repeat=True"):
        graph.run({"items": ["tea", "tea", "jam"]})
    graph.run({"items": ["oil", "jam", "tea"]})
    assert sorted(bodies(web)) == ["jam", "oil", "tea"]


def test_a_sample_and_a_sweep_only_preview(web):
    graph = posting(web, body="{{ item }}", for_each="items", cache=True)
    run = graph.run({"items": ["tea", "jam"]}, sample=1)
    assert run["order"] == [{"preview": "http.post", "arguments": {"url": web.url, "body": "tea"}}]
    graph.sweep({"items": [["oil"], ["salt"]]})
    assert not web.seen
    assert graph.run({"items": ["tea"]})["order"] == [{"ok": True}]


def test_an_agents_side_effect_is_previewed_and_then_done_once(server, web):
    post = Say(tools=[("http_post", {"url": web.url, "body": "tea"})])
    server.script = lambda request: post if request.prompt == "Order tea" else "Ordered."
    graph = Graph().add(LLM(name="order", prompt="Order tea", agent=Agent("clerk").install("http", hosts=web.host)))
    origins = [graph.run(**options).tool_calls().origin[0] for options in ({"sample": 1}, {}, {}, {"cache": False})]
    assert (origins, bodies(web)) == (["preview", "", "already done", "already done"], ["tea"])


def test_a_refusal_may_be_retried(web):
    web.script = lambda seen: Answer(429) if len(web.seen) == 1 else "thanks"
    assert posting(web, retries=1).run()["order"] == "thanks"


def test_a_server_error_is_not_retried_until_a_rerun(web):
    web.script = lambda seen: Answer(500, "oops")
    with warnings.catch_warnings(action="ignore", category=AgentnbWarning):
        for _ in range(2):
            with pytest.raises(RunFailed, match=r"(?s)500: oops.*run.rerun\('order'\)") as caught:
                posting(web, retries=2).run()
        assert len(web.seen) == 1
        web.script = lambda seen: "thanks"
        assert caught.value.run.rerun("order").resume().wait()["order"] == "thanks"


def test_a_broken_connection_fails_the_node_and_then_waits_for_a_person(web):
    web.script = lambda seen: DROP
    with pytest.raises(RunFailed, match="may or may not have happened"):
        posting(web, retries=1).run()
    run = posting(web).run()
    assert (run.status, run.statuses["order"]) == ("paused", "waiting")
    assert "run.set('order', value)" in run.reason
    assert run.set("order", "it arrived").resume().wait().status == "completed"
    assert (posting(web).run()["order"], len(web.seen)) == ("it arrived", 1)


@pytest.mark.filterwarnings("error::agentnb.AgentnbWarning")
def test_a_stop_lets_the_call_land(web):
    release = threading.Event()
    web.script = lambda seen: release.wait(60) and "thanks"
    run = posting(web).start()
    until(lambda: web.seen)
    run.stop().resume()
    release.set()
    assert (run.wait()["order"], len(web.seen)) == ("thanks", 1)


@pytest.mark.slow
def test_a_call_in_flight_at_a_crash_waits_for_rerun_and_the_finished_one_is_kept(web):
    killed = threading.Event()
    web.script = lambda seen: (seen.body == b"tea" or killed.wait(120)) and "thanks"
    posting(web, body="{{ item }}", for_each="['tea', 'jam']", concurrency=1).save("graph.json")
    program = "import agentnb; agentnb.load('graph.json', trust=True).run()"
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.DEVNULL) as process:
        until(lambda: len(web.seen) == 2, 120)
        process.kill()
    killed.set()
    run = agentnb.load("graph.json", trust=True).last_run.resume().wait()
    assert (run.status, bodies(web)) == ("paused", ["tea", "jam"])
    assert "run.rerun('order', row=1)" in run.reason
    assert run.rerun("order", row=1).resume().wait()["order"] == ["thanks", "thanks"]
    assert bodies(web) == ["tea", "jam", "jam"]


def test_a_number_that_turns_into_a_float_is_the_same_call():
    paid = []

    def refund(number: int) -> None:
        paid.append(number)

    node = Tool(name="paid", tool="refund", arguments={"number": "{{ number }}"})
    graph = Graph().add(Agent("cashier", tools=[refund], effects=[refund]), node)
    for number in (7, 7.0, 8.0):
        graph.run({"number": number})
    assert paid == [7, 8]
