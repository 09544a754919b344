import contextlib
import json
import math

import pandas as pd
import pytest

import agentnb
from agentnb import LLM, Graph, GraphError, Model, RunFailed
from tests.support.server import Say, Status
from tests.support.vendors import Vendor

ROWS = {"rows": pd.DataFrame({"text": ["I want my money back"]})}
TOKENS = [
    *[('{"', -3), ("topic", -3), ('":', -3), (' "', -3), ("re", math.log(0.8)), ("fund", math.log(0.5)), ('",', -3)],
    *[(' "why": "', -3), ("topic", -3), ('", "urgent":', -3), (" true", math.log(0.9)), ("}", -3)],
]


def sorter(**fields):
    fields = {"outputs": "topic: refund|card, why, urgent: bool", "confidence": True} | fields
    return Graph().add(LLM(name="sort", for_each="rows", prompt="Topic? {{ item.text }}", **fields))


@pytest.mark.parametrize("stream", [False, True])
def test_confidence_is_the_probability_of_the_value_alone(server, stream):
    server.replies(Say(logprobs=TOKENS))
    graph = sorter(model=server.model(stream=stream))
    run = graph.run(ROWS)
    run.record("calls.json")
    for table in (run["sort"], graph.run(ROWS)["sort"], graph.run(ROWS, replay="calls.json", store=False)["sort"]):
        assert table.filter(like="_confidence").iloc[0].to_dict() == pytest.approx(
            {"topic_confidence": 0.4, "urgent_confidence": 0.9}, abs=1e-5
        )
    assert [request["logprobs"] for request in server.requests] == [True]


@pytest.mark.parametrize(
    "reply", [{"topic": "card", "why": "", "urgent": True}, Status(400, "logprobs is unsupported")]
)
def test_a_model_without_log_probabilities_is_an_error_that_names_the_way_out(server, reply):
    server.replies(reply)
    with pytest.raises(RunFailed, match="confidence=5"):
        sorter().run(ROWS)


@pytest.mark.parametrize("name", ["chat", "openai", "google", "anthropic"])
def test_each_provider_is_asked_for_log_probabilities_in_its_own_words(name):
    vendor = Vendor(name)
    vendor.script = lambda heard: Say(logprobs=TOKENS if "logprobs" in json.dumps(heard.body).lower() else None)
    graph = sorter(model=vendor.model())
    with contextlib.closing(vendor):
        if name == "anthropic":
            with pytest.raises(RunFailed, match="confidence=5"):
                graph.run(ROWS)
        else:
            assert graph.run(ROWS)["sort"].topic_confidence[0] == pytest.approx(0.4, abs=1e-5)


def test_samples_vote_on_each_label_and_are_paid_once(server):
    votes = [("card", True), ("refund", False), ("refund", True), ("refund", True), ("card", True)]
    server.replies(*({"topic": topic, "why": f"{topic} {urgent}", "urgent": urgent} for topic, urgent in votes))
    graph = sorter(confidence=5)
    assert graph.estimate(ROWS).calls.sum() == 5
    for _ in range(2):
        assert graph.run(ROWS)["sort"].iloc[0].tolist()[1:] == ["refund", "refund True", True, 0.6, 0.8]
    assert len(server.requests) == 5


def test_a_pin_is_sure(server):
    server.replies(Say(logprobs=TOKENS))
    graph = sorter()
    graph.run(ROWS)
    graph.pin("sort", {"topic": "card"}, row=0)
    assert graph.run(ROWS)["sort"].loc[0, ["topic", "topic_confidence"]].tolist() == ["card", 1]


def test_confidence_needs_a_label():
    with pytest.raises(GraphError, match="labels and booleans"):
        sorter(outputs="summary")


def test_samples_at_temperature_0_are_doubted(server):
    server.replies({"topic": "card", "why": "", "urgent": True})
    with pytest.warns(agentnb.AgentnbWarning, match="temperature 0"):
        sorter(confidence=2, model=server.model(temperature=0)).run(ROWS)


@pytest.mark.slow
def test_the_embedded_model_says_how_sure_it_is():
    table = sorter(outputs="topic: refund|card", model=Model("local:135m"), rows_per_call=2)
    table = table.run({"rows": pd.DataFrame({"text": ["I want my money back", "Où est ma carte ?"]})})["sort"]
    assert table.topic_confidence.between(0.05, 0.99999).all()


def test_a_label_that_won_the_vote_keeps_its_quotation(server):
    votes = [("a", "x"), ("a", "y"), ("b", "z"), ("c", "z")]
    server.replies(*({"p": p, "q": q, "p_quote": "want", "q_quote": "money"} for p, q in votes))
    run = sorter(outputs="p: a|b|c, q: x|y|z", confidence=4, cite="item.text").run(ROWS)
    assert sorted(run.evidence("sort").value) == ["a", "z"]


def test_a_vote_never_gives_what_a_check_forbids(server):
    votes = [("a", "x"), ("a", "y"), ("b", "z"), ("c", "z")]
    server.replies(*({"p": p, "q": q} for p, q in votes))
    run = sorter(outputs="p: a|b|c, q: x|y|z", confidence=4, check="p != 'a' or q != 'z'").run(ROWS)
    _, p, q, *sure = run["sort"].iloc[0]
    assert (p, q) in votes
    assert sorted(sure) == [0.25, 0.5]
