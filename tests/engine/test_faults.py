"""Servers that fail, functions that hang or raise, and the limits on a model."""

import asyncio
import random
import socket
import threading
import time

import pandas as pd
import pytest

from agentnb import LLM, Graph, Model, Python, RunFailed, Subgraph
from tests.support.machine import until
from tests.support.server import DROP, Raw, Say, Status


def asking(rows=None, **options):
    if rows is None:
        return Graph().add(LLM(name="ask", prompt="hi", **options))
    return Graph(variables={"rows": list(range(rows))}).add(
        LLM(name="ask", prompt="{{ item }}", for_each="rows", **options)
    )


@pytest.mark.parametrize("fault", [Status(408), Status(429), Status(500), Status(503), DROP])
def test_a_passing_fault_is_retried(server, fault):
    server.replies(fault, "fine")
    run = asking().run()
    assert run["ask"] == "fine"
    assert list(run.calls().retries) == [1]


@pytest.mark.slow
def test_1000_rows_complete_when_30_percent_of_requests_fail(server):
    rng = random.Random(1)
    faults = [Status(429, headers={"retry-after-ms": 5}), Status(500), DROP]
    server.script = lambda request: rng.choice(faults) if rng.random() < 0.3 else f"got {request.prompt}"

    run = asking(1000, concurrency=64).run()

    assert run["ask"] == [f"got {n}" for n in range(1000)]
    assert run.calls().retries.sum() == len(server.requests) - 1000 > 300


def test_retry_after_is_obeyed_and_shown_and_a_stop_ends_the_wait(server):
    server.replies(Status(429, "slow down", {"retry-after": 300}))
    run = asking().start()

    reason = until(lambda: run.summary().reason[0])

    assert reason.startswith("retrying in 3") and "slow down" in reason
    assert (run.stop().status, len(server.requests)) == ("stopped", 1)


def test_a_400_is_not_retried(server):
    server.replies(Status(400, "maximum context length exceeded"))
    with pytest.raises(RunFailed, match="maximum context length"):
        asking().run()
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        (Status(401), "Check the API key"),
        (Status(404), "Check the model's name"),
        (Status(429, error_code="insufficient_quota"), "add credit"),
        (Raw("<html>Sign in</html>"), "Check base_url"),
    ],
)
def test_a_fault_that_dooms_every_row_stops_at_once(server, fault, advice):
    server.replies(fault)
    with pytest.raises(RunFailed, match=advice):
        asking(500, concurrency=4, on_error="continue").run()
    assert len(server.requests) <= 4


def test_a_dead_server_is_named():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}/v1"
        with pytest.raises(RunFailed, match=f"'ask' failed: Cannot connect to 'm' at {url}. Check"):
            asking(50, model=Model("m", base_url=url, max_retries=1)).run()


def test_a_missing_key_names_its_variable(server):
    with pytest.raises(RunFailed, match="Set the environment variable NO_SUCH_KEY"):
        asking(model=server.model(api_key_env="NO_SUCH_KEY")).run()


def test_the_openai_key_goes_to_no_other_server(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-meant-for-another")
    asking(model=server.model()).run()
    assert "sk-meant" not in server.requests[0].headers["authorization"]


def test_a_reply_cut_off_warns(server):
    server.replies(Say("half a sent", finish="length"))
    with pytest.warns(match="cut off"):
        asking().run()


def test_one_concurrency_limit_holds_across_nodes(server):
    together, lock, running, most = threading.Barrier(3, timeout=30), threading.Lock(), [], []

    def script(request):
        with lock:
            running.append(1)
            most.append(len(running))
        together.wait()
        with lock:
            running.pop()
        return "ok"

    server.script = script
    graph = Graph(variables={"rows": list(range(9))})
    for name, model in (("a", server.model(concurrency=3)), ("b", server.model(temperature=0))):
        graph.add(LLM(name=name, prompt=name + "{{ item }}", for_each="rows", model=model, concurrency=9))
    graph.run()
    assert max(most) == 3


def test_a_rate_limit_holds_back_the_next_request(server):
    run = asking(3, model=server.model(requests_per_minute=0.01)).start()
    until(lambda: len(run.calls()))
    assert (run.pause().wait(30).status, len(server.requests)) == ("paused", 1)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_timeout_abandons_the_function(is_async):
    release = threading.Event()

    async def sleeps():
        await asyncio.sleep(300)

    node = Python(name="slow", function=sleeps if is_async else lambda: release.wait(300), timeout=0.05)
    with pytest.raises(RunFailed, match=r"timeout of 0\.05 s"):
        Graph().add(node).run()
    release.set()


def test_a_timeout_ends_the_wait_for_a_model(server):
    release = threading.Event()
    server.script = lambda request: release.wait(300) and "late"
    with pytest.raises(RunFailed, match="timed out"):
        asking(timeout=0.3).run()
    release.set()


def test_a_slow_server_is_tried_again_and_then_named(server):
    release = threading.Event()
    server.script = lambda request: release.wait(300) and "late"
    with pytest.raises(RunFailed, match=r"no reply in time.*tried 2 times"):
        asking(model=server.model(timeout=0.4, max_retries=1)).run()
    release.set()


def test_retries_try_a_function_again():
    tries = []

    def flaky():
        tries.append(1)
        return 1 / (len(tries) > 2)

    assert Graph().add(Python(function=flaky, retries=2)).run()["flaky"] == 1
    assert len(tries) == 3


def test_a_failure_shows_the_users_line_and_none_of_ours():
    graph = Graph()

    @graph.task
    def broken():
        return {}["absent"]

    with pytest.raises(RunFailed) as caught:
        graph.run()

    assert 'return {}["absent"]' in str(caught.value)
    assert "KeyError: 'absent'" in str(caught.value)
    assert "engine" not in str(caught.value).replace(__file__, "")


def test_a_failure_leaves_other_branches_running():
    graph = Graph().add(
        Python(name="bad", function=lambda: 1 / 0), Python(name="slow", function=lambda: time.sleep(0.05))
    )
    graph.add(Python(name="next", function=lambda slow: 1), Python(name="never", function=lambda bad: 1))
    with pytest.raises(RunFailed) as caught:
        graph.run()
    assert caught.value.run.statuses == {"bad": "failed", "slow": "completed", "next": "completed", "never": "pending"}


def test_exit_in_a_function_fails_only_its_node():
    def leaves():
        raise SystemExit(3)

    with pytest.raises(RunFailed, match="SystemExit: 3"):
        Graph().add(leaves).run()


def test_a_cancellation_inside_a_function_fails_its_node():
    async def cancels():
        raise asyncio.CancelledError

    with pytest.raises(RunFailed, match="CancelledError"):
        Graph().add(cancels).start().wait(30)


def test_prints_stay_with_their_node_and_row(capsys):
    async def second():
        print("from second")

    graph = Graph().add(Python(name="first", function=lambda item: print("row", item), for_each="rows"), second)
    run = graph.run({"rows": [0, 1]})

    assert (run.log("first"), run.log("first", row=1)) == ("row 0\nrow 1\n", "row 1\n")
    assert run.log("second") == "from second\n"
    assert capsys.readouterr().out == ""


def test_a_subgraph_that_timed_out_starts_nothing_more():
    release, returned, ran = threading.Event(), threading.Event(), []

    def slow(item):
        ran.append(item)
        release.wait(60)
        returned.set()

    child = Graph("child", variables={"rows": [0, 1]}).add(Python(function=slow, for_each="rows", concurrency=1))
    with pytest.raises(RunFailed, match="timed out") as caught:
        Graph().add(Subgraph(name="inner", graph=child, timeout=0.5)).run()
    release.set()
    returned.wait(60)

    assert list(caught.value.run.summary().status) == ["failed", "pending"]
    assert (list(caught.value.run.rows("inner.slow")._status), ran) == (["pending", "pending"], [0])


def test_half_a_character_costs_no_more_than_its_row(server):
    server.replies("a\ud83d")
    graph = Graph().add(LLM(name="ask", prompt="{{ item.text }}", for_each="table", on_error="continue"))
    rows = graph.run({"table": pd.DataFrame({"text": pd.Series(["fine", "b\ud83d"], dtype=object)})}).rows("ask")
    assert rows.ask[0] == "a\ud83d"
    assert "half of a character" in rows._error[1]
