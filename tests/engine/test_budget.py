import itertools
import json
import threading

import pytest

import agentnb
from agentnb import LLM, Budget, Graph, GraphError, RunFailed, Subgraph
from tests.support.machine import until
from tests.support.server import Raw, Status


def mapping(model=None, **options):
    return Graph(model=model).add(LLM(name="echo", for_each="rows", prompt="{{ item }}", **options))


def rows(count):
    return {"rows": list(range(count))}


@pytest.mark.parametrize("concurrency", [1, 7, 64, 500])
def test_a_budget_of_100_calls_never_lets_the_101st_out(server, concurrency):
    run = mapping(concurrency=concurrency).run(rows(130), budget=Budget(calls=100))

    assert (run.status, len(server.requests)) == ("paused", 100)
    assert run.rows("echo")["_status"].value_counts().to_dict() == {"completed": 100, "pending": 30}
    assert "budget of 100 calls" in run.reason


def test_one_budget_holds_across_nodes_subgraphs_functions_and_retries(server):
    count = itertools.count()
    server.script = lambda request: Status(500, headers={"retry-after": 0}) if next(count) % 5 == 0 else "fine"
    graph = mapping(concurrency=16)
    graph.add(Subgraph(name="each", for_each="rows", graph=Graph().add(LLM(name="inner", prompt="in {{ item }}"))))
    graph.task(lambda item: agentnb.ask(f"ask {item}"), name="asks", for_each="rows")

    run = graph.run(rows(40), budget=Budget(calls=50))
    assert (run.status, len(server.requests)) == ("paused", 50)
    run.resume(budget=Budget(calls=80)).wait()
    assert (run.status, len(server.requests)) == ("paused", 80)


def test_a_resume_counts_what_was_spent_also_after_a_restart(server):
    id = mapping().run(rows(10), budget=Budget(calls=4)).id
    run = mapping().open_run(id)

    assert (run.resume().wait().status, len(server.requests)) == ("paused", 4)
    assert (run.resume(budget=Budget(calls=10)).wait().status, len(server.requests)) == ("completed", 10)


def test_reused_replies_are_free(server):
    mapping().run(rows(5))

    assert mapping().run(rows(5), budget=Budget(calls=0)).status == "completed"


def test_calls_in_flight_count_at_their_most(server):
    """Each call may cost $1.00 and does cost $0.05, so the last can start at $2.00 spent."""
    lock, state = threading.Lock(), {"now": 0, "most": 0}

    def reply(request):
        with lock:
            state["now"] += 1
            state["most"] = max(state.values())
        until(lambda: len(server.requests) >= 3)
        with lock:
            state["now"] -= 1
        return "fine"

    server.script = reply
    run = mapping(server.model(price=(0, 10_000), max_tokens=100), concurrency=32).run(rows(80), budget=3.01)

    assert (run.status, state["most"], len(server.requests)) == ("paused", 3, 41)
    assert "$2.0500 is spent, and the next call could cost $1.0000" in run.reason


def test_a_budget_of_tokens_gives_max_tokens_a_default_that_does_not_hide_the_reply(server):
    mapping().run(rows(1), budget=Budget(tokens=5000))
    mapping().run(rows(1))

    assert [request["max_completion_tokens"] for request in server.requests] == [1024]


def test_a_budget_too_small_for_one_call_says_so(server):
    run = mapping().run(rows(1), budget=Budget(tokens=500))

    assert "0 are used, and the next call could take 1,0" in run.reason and "max_tokens" in run.reason


def test_a_server_that_reports_no_usage_is_charged_the_most_also_on_resume(server):
    server.replies(Raw(json.dumps({"choices": [{"message": {"content": "fine"}}]}), "application/json"))
    run = mapping(server.model(price=(0, 10_000), max_tokens=100)).run(rows(10), budget=3.5)
    assert len(server.requests) == 3

    run.resume(budget=5.5).wait()

    assert len(server.requests) == 5


def test_calls_that_timed_out_still_count_on_resume(server):
    release = threading.Event()
    graph = mapping(timeout=0.3)
    mapping().run({"rows": ["warm"]})  # The first call imports the SDK, which would use up the timeout.
    server.script = lambda request: release.wait() and "late"
    with pytest.raises(RunFailed) as failure:
        graph.run(rows(3), budget=Budget(calls=4))
    release.set()

    failure.value.run.resume().wait()

    assert len(server.requests) - 1 <= 4


def test_dollars_need_a_price(server):
    asking = Graph()
    asking.task(lambda: agentnb.ask("Hi"), name="asks")

    with pytest.raises(GraphError, match="needs a price for the model 'scripted'"):
        mapping().run(rows(1), budget=2.0)
    with pytest.raises(RunFailed, match="needs a price"):
        asking.run(budget=2.0)
    assert server.requests == []


@pytest.mark.parametrize("budget", [-1, float("nan"), "$2", True, {"calls": 1}])
def test_what_is_no_budget_is_refused(server, budget):
    with pytest.raises(GraphError, match="udget"):
        mapping().run(rows(1), budget=budget)
