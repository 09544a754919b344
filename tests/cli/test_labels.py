"""`agentnb eval` takes labels from a file, so that CI needs no store."""

import pandas as pd
import pytest

from agentnb import LLM, Graph

EVAL = "eval", "support.json", "triage", "--input", "tickets=@tickets.csv"


@pytest.fixture
def graph(server):
    """Right on 30 of 40 rows. `labels.csv` has them all, and 32 as random."""
    server.script = lambda request: {"topic": "refund"}
    graph = Graph("support").add(
        LLM(name="triage", for_each="tickets", prompt="{{ item.text }}", outputs="topic: delivery|refund")
    )
    graph.save("support.json")
    tickets = pd.DataFrame({"text": [f"ticket {n}" for n in range(40)]})
    tickets.to_csv("tickets.csv", index=False)
    labels = tickets.assign(topic=["refund"] * 30 + ["delivery"] * 10, _drawn=["random"] * 32 + ["picked"] * 8)
    labels.to_csv("labels.csv", index=False)
    return graph


def test_labels_in_a_file_gate_a_job_and_are_not_stored(cli, graph):
    scores = cli(*EVAL, "--labels", "labels.csv", "--json").json
    assert (scores["accuracy"], scores["rows"], scores["picked"]) == (30 / 32, 32, 8) and graph.labels("triage").empty
    done = cli(*EVAL, "--labels", "labels.csv", "--min-accuracy", "0.95")
    assert done.status == 1 and "0.0% on 8 picked rows" in done.out


def test_without_a_file_the_labels_are_the_stores(cli, graph, server):
    done = cli(*EVAL)
    assert done.status == 2 and "--labels FILE" in done.err and not server.requests
    graph.add_labels("triage", "labels.csv")
    test = graph.labels("triage", "test")
    assert cli(*EVAL, "--part", "test", "--json").json["rows"] == (test["_drawn"] == "random").sum()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("text,topic\nticket 1,refunds\n", "Did you mean 'refund'"),
        ("words,topic\nticket 1,refund\n", "no column 'text'"),
    ],
)
def test_a_bad_file_is_refused_before_anything_is_spent(cli, graph, server, tmp_path, text, message):
    (tmp_path / "bad.csv").write_text(text)
    done = cli(*EVAL, "--labels", "bad.csv")
    assert done.status == 2 and message in done.err and not server.requests
