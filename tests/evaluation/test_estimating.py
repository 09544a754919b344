from pathlib import Path

import pandas as pd
import pytest

import agentnb
from agentnb import LLM, Agent, Approval, Graph, GraphError, Subgraph, Template, Tool
from agentnb.evaluation.estimate import caption


def estimated(graph, inputs=None, **options):
    return graph.estimate(inputs, **options).set_index("node")


def assert_exact(graph, server, inputs, calls, **options):
    """The estimate asks nothing of the server, and the run then asks just what it said."""
    seen = len(server.requests)
    assert estimated(graph, inputs, **options)["calls"].to_dict() == calls
    assert len(server.requests) == seen
    graph.run(inputs, **options)
    assert len(server.requests) - seen == sum(calls.values())


@pytest.fixture
def chain(graph):
    """`triage`, a reply to each row, and one summary of all."""
    graph.add(LLM(name="reply", for_each="triage", prompt="Answer {{ item.topic }}: {{ item.text }}"))
    graph.task(lambda reply: len(reply), name="count")
    return graph.add(LLM(name="summary", prompt="{{ count }} of ticket 00"))


def test_the_count_is_what_the_server_then_sees(chain, tickets, server, edit):
    inputs = {"tickets": tickets.iloc[:20]}
    assert_exact(chain, server, inputs, {"triage": 5, "reply": 5, "count": 0, "summary": 1}, sample=5)
    assert_exact(chain, server, inputs, {"triage": 15, "reply": 15, "count": 0, "summary": 1})
    assert_exact(chain, server, inputs, {"triage": 0, "reply": 0, "count": 0, "summary": 0})
    assert estimated(chain, {"tickets": tickets})["cached"].tolist() == [20, 20, 0, 0]
    assert_exact(chain, server, {"tickets": tickets}, {"triage": 10, "reply": 10, "count": 0, "summary": 1})
    edit("reply", prompt="Reply to {{ item.text }}")
    assert_exact(chain, server, inputs, {"triage": 0, "reply": 20, "count": 0, "summary": 0}, targets=["reply"])
    assert_exact(chain, server, inputs, {"triage": 20, "reply": 20, "count": 0, "summary": 1}, cache=False)


def test_repeated_skipped_pinned_and_faulty_rows_are_counted_as_they_run(graph, server, edit):
    edit(when="item.text != 'ticket 03'", on_error="continue", requests_per_minute=60_000)
    graph.add(LLM(name="reply", for_each="triage", prompt="Answer {{ item.text }}"))
    inputs = {"tickets": pd.DataFrame({"text": ["ticket 01", "ticket 01", "ticket 02", "ticket 03", None]})}
    graph.start(inputs, paused=True)
    graph.pin("triage", "other", row=2)

    assert "it leaves gaps: 'text' is missing" in estimated(graph, inputs).loc["triage", "basis"]
    assert_exact(graph, server, inputs, {"triage": 2, "reply": 3})


def test_nodes_in_subgraphs_and_branches_are_counted(server):
    child = Graph().add(LLM(name="draft", prompt="{{ item }}"), LLM(name="polish", prompt="{{ draft }}!"))
    graph = Graph().add(
        Subgraph(name="each", graph=child, for_each="items", when="item > 0"),
        LLM(name="taken", prompt="yes", when="items"),
        LLM(name="after", prompt="{{ taken }}"),
        LLM(name="passed", prompt="no", when="not items"),
        LLM(name="never", prompt="{{ passed }}"),
    )
    calls = {"each": 0, "each.draft": 2, "each.polish": 2, "taken": 1, "after": 1, "passed": 0, "never": 0}

    assert_exact(graph, server, {"items": [0, 1, 2]}, calls)
    assert_exact(graph, server, {"items": [0, 1, 2, 3, 4]}, calls | {"taken": 0, "after": 0})


def test_tokens_and_cost_are_unknown_until_a_sample_has_run(graph, tickets, edit):
    first = estimated(graph, {"tickets": tickets}).loc["triage"]
    graph.run({"tickets": tickets}, sample=5)
    second = estimated(graph, {"tickets": tickets}).loc["triage"]
    edit(prompt="Sort {{ item.text }}" + " at length" * 200)
    longer = estimated(graph, {"tickets": tickets}).loc["triage"]

    assert first["calls"] == 30 and pd.isna(first["tokens"]) and pd.isna(first["cost"])
    assert "run a sample" in first["basis"]
    assert second.tolist() == [25, 5, 25 * 15, pytest.approx(0.5), "counted"]
    assert longer["tokens"] > 5 * 30 * 15


def test_a_model_with_no_price_has_an_unknown_cost_and_the_embedded_one_is_free(graph, tickets, server):
    graph.model = server.model()
    graph.run({"tickets": tickets}, sample=5)

    unpriced = estimated(graph, {"tickets": tickets}).loc["triage"]

    assert unpriced["tokens"] == 375 and pd.isna(unpriced["cost"]) and "has no price" in unpriced["basis"]
    assert estimated(graph, {"tickets": tickets}, model="local").loc["triage", "cost"] == 0


def test_what_depends_on_answers_is_unknown_and_then_projected_from_a_sample(graph, tickets):
    child = Graph().add(
        LLM(name="draft", prompt="{{ item.text }} {{ check }}"), Template(name="check", template="{{ draft }}")
    )
    child.connect("check", "draft", max_iterations=2)
    graph.add(Subgraph(name="replies", graph=child, for_each="triage", when="item.topic == 'refund'"))
    assert pd.isna(estimated(graph, {"tickets": tickets}).loc["replies.draft", "calls"])

    graph.run({"tickets": tickets}, sample=6)

    # A third of the 24 rows to come, for two passes each.
    draft = estimated(graph, {"tickets": tickets}).loc["replies.draft"]
    assert (draft["calls"], draft["cached"], draft["basis"]) == (16, 4, "projected")


def test_a_sample_does_not_say_how_many_rows_a_function_will_give(graph, tickets, edit):
    graph.task(lambda triage: triage.iloc[:2], name="few")
    graph.add(LLM(name="reply", for_each="few", prompt="{{ item.text }}"))
    graph.run({"tickets": tickets}, sample=5)
    assert pd.isna(estimated(graph, {"tickets": tickets}).loc["reply", "calls"])

    graph.run({"tickets": tickets})
    edit(prompt="Again {{ item.text }}")

    assert estimated(graph, {"tickets": tickets}).loc["reply", "calls"] == 2


def test_a_function_that_asks_is_unknown_until_it_has_run(server):
    graph = Graph()
    graph.task(lambda item: agentnb.ask(agentnb.ask(f"{item}")), name="twice", for_each="items")
    assert "at least 4 calls" in estimated(graph, {"items": [1, 2, 3, 4]}).loc["twice", "basis"]

    graph.run({"items": [1]})

    assert_exact(graph, server, {"items": [1, 2, 3, 4]}, {"twice": 6})


def test_an_estimate_changes_nothing(server):
    done = []

    def send(text: str) -> str:
        """Send it."""
        done.append(text)
        return "sent"

    child = Graph().add(LLM(name="draft", prompt="Hi", save_to="draft.txt"))
    child.task(lambda draft: done.append(draft), name="post")
    graph = Graph().add(Agent("mailer", tools=[send]), Subgraph(name="inner", graph=child))
    graph.add(Tool(name="mail", tool="send", arguments={"text": "x"}), LLM(name="after", prompt="{{ mail }}"))
    assert graph.estimate()["calls"].sum() == 2
    assert not Path(".agentnb").exists()
    run = graph.run()
    done.clear()
    Path("draft.txt").unlink()

    graph.estimate()

    assert (done, Path("draft.txt").exists(), graph.last_run, len(graph.runs())) == ([], False, run, 1)


def test_an_approval_is_taken_to_be_given(graph, tickets):
    graph.add(Approval(name="checked", for_each="triage", question="{{ item.text }}?"))
    graph.add(LLM(name="reply", for_each="checked", prompt="{{ item.text }}"))

    assert estimated(graph, {"tickets": tickets}).loc["reply", "calls"] == 30


def test_a_graph_that_cannot_run_has_no_estimate(graph):
    with pytest.raises(GraphError, match="tickets"):
        graph.estimate()


def test_the_caption_prices_an_edit_without_running_any_code(graph, server, edit):
    ran = []
    graph.task(
        lambda: ran.append(1) or pd.DataFrame({"text": [f"ticket 00 {n:03}" for n in range(150)]}), name="tickets"
    )
    graph.task(lambda triage: ran.append(2), name="counts")
    assert caption(graph) == ""
    graph.run()
    assert caption(graph) == ""

    edit(prompt="Rank {{ item.text }}")
    assert caption(graph) == "2 nodes stale, 150 calls, about $3"
    edit(prompt="Sort {{ item.text }}")
    graph.pin("triage", "other", row=0)
    assert caption(graph) == "2 nodes stale, no model calls"
    graph.task(lambda: ran.append(3), name="tickets")
    assert caption(graph) == "3 nodes stale, 150 calls, about $3"
    edit(prompt="{{ nothing }}")
    assert caption(graph) == "3 nodes stale"
    assert (ran, len(server.requests), graph.last_run.status) == ([1, 2], 150, "completed")


def test_the_caption_says_when_it_is_about_a_sample_or_has_no_price(graph, tickets, edit, server):
    graph.run({"tickets": tickets}, sample=5)
    graph.model = server.model("unpriced")

    assert caption(graph) == "1 node stale, 5 calls for the sample of 5, cost unknown"
