import asyncio

import pytest

import agentnb
from agentnb import Budget, Graph, GraphError, NodeError, ask
from tests.support.server import Status


def test_calls_in_a_node_are_recorded_separate_samples_and_reused(server):
    server.replies("one", "two")

    def twice():
        return [ask("Same {{ text }}", system="Be brief.") for _ in range(2)]

    runs = [Graph().add(twice).run() for _ in range(2)]
    assert [run["twice"] for run in runs] == [["one", "two"]] * 2
    assert runs[1].calls("twice").cached.tolist() == [True, True]
    assert [message["content"] for message in server.requests[0]["messages"]] == ["Be brief.", "Same {{ text }}"]


def test_an_async_node_awaits_it_with_outputs(server):
    server.replies({"n": "many"}, {"n": 2})

    async def count():
        return await ask("How many?", outputs="n: int")

    assert Graph().add(count).run()["count"] == {"n": 2}


def test_each_row_has_its_own_calls(server):
    graph = Graph()
    graph.task(lambda item: ask(item), name="each", for_each="words")
    run = graph.run({"words": ["a", "b"]})
    assert run["each"] == ["echo: a", "echo: b"]
    assert sorted(run.calls().row) == [0, 1]


def test_a_budget_pauses_the_node_and_what_it_paid_for_is_kept(server):
    def three():
        try:
            return [ask(str(number)) for number in range(3)]
        except Exception:
            return "swallowed"

    run = Graph().add(three).run(budget=Budget(calls=2))
    assert (run.status, len(server.requests)) == ("paused", 2)
    assert run.resume(budget=Budget(calls=3)).wait()["three"] == ["echo: 0", "echo: 1", "echo: 2"]
    assert len(server.requests) == 3


def test_outside_a_node_it_is_a_run_of_its_own_also_in_a_running_loop(server):
    async def cell():
        return ask("hi")

    assert [ask("hi"), asyncio.run(cell())] == ["echo: hi"] * 2
    assert (len(server.requests), agentnb.runs().graph.tolist()) == (1, ["ask", "ask"])


def test_a_failure_is_raised_as_it_is(server):
    server.replies(Status(400, "too long"))
    with pytest.raises(NodeError, match=r"^'scripted' at .* too long\.$"):
        ask("hi")
    with pytest.raises(GraphError, match="text, not a list"):
        ask(["hi"])
