"""What an estimate says of packs, shortcuts and batches."""

# ruff: noqa: F811
import json

import pandas as pd
import pytest

from agentnb import LLM, Graph, Model
from tests.models.test_batches import only, vendor  # noqa: F401
from tests.shortcuts.conftest import embedder, tickets, triage  # noqa: F401
from tests.support.packs import answering
from tests.support.server import Say

LABELS = [f"topic number {number}" for number in range(40)]


def counting(request):
    """Bills a token for every four characters, of the schema too."""
    text = json.dumps(answering(lambda text: {"topic": LABELS[0]})(request))
    return Say(text, usage=(len(json.dumps([request["messages"], request["response_format"]])) // 4, len(text) // 4))


def sorting(server, **options):
    server.script = counting
    usual = {"for_each": "tickets", "prompt": "Sort this ticket: {{ item.text }}", "outputs": {"topic": LABELS}}
    return Graph(model=server.model(price=(1, 4))).add(LLM(name="triage", **usual | options))


def test_each_lever_has_a_range_and_none_is_turned_on(server):
    graph, inputs = sorting(server), {"tickets": tickets(2000)}
    graph.run(inputs, sample=5)
    before, estimate = graph.nodes["triage"], graph.estimate(inputs)
    advice = estimate.advice.set_index("lever")
    assert list(advice.index) == ["rows_per_call", "shortcut", "batch"] and (advice["low"] <= advice["high"]).all()
    assert isinstance(estimate, pd.DataFrame) and type(estimate[["cost"]]) is pd.DataFrame
    assert estimate["calls"][0] == 1995 and graph.nodes["triage"] is before and len(server.requests) == 5
    for shown in (repr(estimate), estimate._repr_html_()):
        assert "rows_per_call=5 to 25 might save" in shown and "batch=True might save 50% ($" in shown
    spent = sorting(server, rows_per_call=10).run(inputs, sample=100).summary()["spent"][0] * 19.95
    assert advice["low"]["rows_per_call"] < 1 - spent / estimate["cost"][0] < advice["high"]["rows_per_call"]


def test_only_the_levers_that_apply_are_named(server):
    def levers(count=1000, model=None, batch=False, **options):
        estimate = sorting(server, **options).estimate({"tickets": tickets(count)}, model=model, batch=batch)
        return list(estimate.advice["lever"])

    assert levers(5) == levers(model=Model("local")) == []
    assert levers(100) == ["rows_per_call", "batch"]
    assert levers(outputs=None, prompt="{{ item.text }}") == ["rows_per_call", "batch"]
    assert "little to share" in repr(
        sorting(server, outputs=None, prompt="{{ item }}").estimate({"tickets": range(50)})
    )
    assert levers(rows_per_call=20, batch=True) == ["shortcut"]
    assert levers(model=server.model()) == ["rows_per_call", "shortcut"]


@pytest.mark.parametrize("sampled", [1, 5, 20])
def test_packed_rows_are_priced_as_packs_from_a_sample_of_any_packing(server, sampled):
    inputs = {"tickets": tickets(210)}
    sorting(server, rows_per_call=sampled).run(inputs, sample=sampled)
    graph = sorting(server, rows_per_call=20)
    estimate, summary = graph.estimate(inputs).iloc[0], graph.run(inputs).summary().iloc[0]
    assert (estimate["calls"], estimate["basis"]) == (summary["calls"], "projected")
    assert estimate["cost"] == pytest.approx(summary["spent"], rel=0.1)


def test_stored_replies_of_packs_count_as_packs_in_an_estimate_and_a_sweep(server):
    graph, inputs = sorting(server, rows_per_call=20), {"tickets": tickets(200)}
    for reused in (0, 3):
        sweep = graph.sweep({"triage.rows_per_call": [20]}, inputs, sample=60, expected={"topic": [LABELS[0]] * 60})
        assert sweep.table[["calls", "cached"]].values.tolist() == [[3, reused]]
    assert graph.estimate(inputs)["cost"][0] == pytest.approx(graph.run(inputs).summary()["spent"][0], rel=0.1)


def test_a_shortcut_is_priced_at_its_most_until_it_has_decided(triage, server, embedder):
    graph, inputs = triage(), {"tickets": tickets(400)}
    graph.run(inputs, sample=10)
    estimate = graph.estimate(inputs)
    assert (estimate["calls"][0], estimate["basis"][0]) == (390, "counted; at most, before its shortcut")
    assert "its shortcut might save 0% to" in repr(estimate) and not embedder.requests
    with_model = triage(shortcut=server.model("small", price=(10, 20))).estimate(inputs).iloc[0]
    assert (with_model["calls"], with_model["cost"]) == (790, pytest.approx(390 * 0.002 + 400 * 0.0002, rel=0.02))
    graph.run(inputs)
    assert graph.estimate(inputs)["calls"][0] == 0
    assert graph.estimate({"tickets": tickets(403)})[["calls", "basis"]].values.tolist() == [[3, "counted"]]


@only("chat")
@pytest.mark.parametrize("packed", [1, 2])
def test_requests_in_an_open_batch_are_not_to_pay_for_again(vendor, packed):
    graph = Graph(model=vendor.model()).add(LLM(name="n", for_each="rows", prompt="{{ item }}", rows_per_call=packed))
    graph.run({"rows": list("abab")}, batch=True)
    estimate = graph.estimate({"rows": list("ababa")}, batch=True).iloc[0]
    assert estimate["calls"] == 1 and estimate["basis"].endswith("4 more are in an open batch")
    assert graph.estimate({"rows": list("abab")})["calls"][0] == 0
    assert graph.estimate({"rows": list("abab")}, cache=False)["calls"][0] == 4 / packed
