"""Figures from labels rest on the randomly drawn rows alone, and say what they leave out."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn.metrics import precision_recall_fscore_support

from agentnb import LLM, AgentnbWarning, Graph, GraphError, Python
from agentnb.evaluation.labelling.stored import Labelled

pytestmark = pytest.mark.filterwarnings("error::agentnb.AgentnbWarning", "ignore:Too few labels for a firm")


@pytest.fixture
def truth(tickets):
    return tickets.rename(columns={"category": "topic"}).assign(_drawn="random")


@pytest.fixture
def run(graph, tickets):
    return graph.run({"tickets": tickets})


def test_picked_rows_are_reported_apart(graph, run, truth):
    graph.add_labels("triage", truth[10:])
    for row in range(4):
        run.label("triage", truth.topic.iloc[row], row=row)
    evaluation = run.evaluate("triage")
    scores = evaluation.scores
    assert (scores["accuracy"], scores["rows"], scores["picked"]) == (0.9, 20, 4)
    assert scores["interval"] == pytest.approx(tuple(binomtest(18, 20).proportion_ci(method="wilsoncc")))
    assert list(evaluation.wrong.index) == [110, 111] and list(evaluation.picked.wrong.index) == [100, 101, 102, 103]
    for shown in (repr(evaluation), evaluation._repr_html_()):
        assert f"{scores['to_halve']} more labels would halve the interval" in shown and "icked row" in shown


@pytest.mark.parametrize("named", [False, True])
def test_examples_never_count(graph, tickets, truth, edit, named):
    examples = graph.add_labels("triage", truth).labels("triage", "dev")
    edit(examples="shown" if named else examples)
    scores = graph.run({"tickets": tickets} | ({"shown": examples} if named else {})).evaluate("triage").scores
    assert (scores["rows"], scores["examples"]) == (len(graph.labels("triage", "test")), len(examples))


def test_one_label_counts_once_however_many_rows_are_equal(graph, tickets, truth):
    graph.add_labels("triage", truth.iloc[[0, 20, 20]])
    assert graph.run({"tickets": pd.concat([tickets] * 5)}).evaluate("triage").scores["rows"] == 3
    assert len(graph.add_labels("triage", graph.labels("triage")).labels("triage")) == 3


def test_after_improve_the_headline_is_test_alone_and_counts_its_looks(graph, run, truth):
    assert graph.add_labels("triage", truth).last_run.evaluate("triage").scores["rows"] == 30
    Labelled.of(graph, "triage").note_improved()
    assert "test only, looked at 1 time;" in repr(run.evaluate("triage"))
    with pytest.warns(AgentnbWarning, match="they flatter it"):
        assert set(run.evaluate("triage", part="dev").rows["_part"]) == {"dev"}
    graph.name = "renamed"
    evaluation = run.evaluate("triage")
    assert set(evaluation.rows["_part"]) == {"test"} and "looked at 2 times" in evaluation._repr_html_()


def test_too_few_labels_are_named_with_their_cause(graph, run, tickets, truth, edit):
    for figure in (run.evaluate, run.shares):
        with pytest.raises(GraphError, match=r"has no labels. Make some with run.review"):
            figure("triage")
    run.label("triage", row=20)
    with pytest.raises(GraphError, match=r"Too few.*Picked.*1 label, of which 100% .*column _drawn"):
        run.evaluate("triage")
    graph.add_labels("triage", truth[15:])
    with pytest.warns(AgentnbWarning, match="Too few labels for a firm figure: it rests on 15"):
        run.evaluate("triage")
    with pytest.raises(GraphError, match=r"No row of 'triage' fits 15 labels"):
        graph.run({"tickets": tickets[:5]}).evaluate("triage")
    with pytest.raises(GraphError, match=r"as examples: 15 labelled rows.*part='dev'"):
        edit(examples=graph.labels("triage")).run({"tickets": tickets}).evaluate("triage")
    graph.add(graph.nodes["triage"].replace(name="sort")).remove("triage")
    with pytest.raises(GraphError, match=r"graph.add_labels\('sort', graph.labels\('triage'\)\)"):
        graph.run({"tickets": tickets}).evaluate("sort")


def test_a_renamed_output_is_told_how_to_bring_its_labels(graph, tickets, truth, edit, server):
    graph.add_labels("triage", truth)
    server.script = lambda request: {"theme": "refund"}
    run = edit(outputs="theme: delivery|refund|other").run({"tickets": tickets})
    with pytest.raises(GraphError, match=r"no longer gives 'topic'.*rename\(columns=\{'topic': 'theme'\}\)"):
        run.evaluate("triage")
    graph.add_labels("triage", graph.labels("triage").rename(columns={"topic": "theme"}))
    assert run.evaluate("triage").scores["accuracy"] == pytest.approx(1 / 3)


def test_a_stale_label_is_not_scored(graph, tickets, truth, edit):
    edit(key="id").add_labels("triage", truth)
    run = graph.run({"tickets": tickets.replace("ticket 00", "ticket 00!")})
    with pytest.warns(AgentnbWarning, match="1 label went stale"):
        assert run.evaluate("triage").scores["rows"] == 29


def test_none_is_an_answer_of_an_optional_output(server):
    server.script = lambda request: {"code": {"a": None, "b": "X", "c": None, "d": "X"}[request.prompt]}
    graph = Graph().add(LLM(name="find", for_each="texts", prompt="{{ item }}", outputs="code: str?"))
    run = graph.run({"texts": list("abcd")})
    graph.add_labels("find", pd.DataFrame({"item": list("abcd"), "code": [None, None, "X", "X"], "_drawn": "random"}))
    assert run.evaluate("find").rows["score"].tolist() == [1, 0, 0, 1]
    assert run.shares("find")["share"].to_dict() == {"(none)": 0.5, "X": 0.5}


def test_a_table_of_labels_needs_no_store_and_takes_a_scorer(graph, run, truth):
    assert run.evaluate("triage", labels=truth).scores["accuracy"] == 0.6 and graph.labels("triage").empty
    assert run.evaluate("triage", labels=truth, scorer=lambda actual, expected: 0.5).scores["accuracy"] == 0.5
    with pytest.raises(GraphError, match="Give one of them"):
        run.evaluate("triage", "category", labels=truth)
    with pytest.warns(AgentnbWarning, match="were picked"):
        run.evaluate("triage", truth.assign(_drawn="picked"))


@pytest.fixture
def biased():
    """2,000 rows, of which 300 are labelled. The node calls half of the b's a, and knows no d."""
    rng = np.random.default_rng(0)
    true = rng.choice(list("abcd"), 2000, p=[0.5, 0.3, 0.18, 0.02])
    said = np.where((true == "d") | ((true == "b") & (rng.random(2000) < 0.5)), "a", true)
    table = pd.DataFrame({"text": [f"{label}{n}" for n, label in enumerate(said)]})
    graph = Graph().add(Python(name="kind", for_each="rows", function=lambda item: item["text"][0]))
    run = graph.run({"rows": table})
    graph.add_labels("kind", table.assign(kind=true, _drawn="random").sample(300, random_state=0))
    return run, true, said


def test_by_label_is_scikit_learns(biased):
    evaluation = biased[0].evaluate("kind")
    ours, rows = evaluation.by_label, evaluation.rows
    assert list(ours.index) == list("abcd") and list(ours.columns) == ["precision", "recall", "f1", "rows"]
    assert np.allclose(ours.T, precision_recall_fscore_support(rows.expected, rows.actual, zero_division=0))


def test_by_label_says_whose_label_it_is_among_several_outputs(server):
    server.script = lambda request: {"topic": "a", "late": True, "note": "Fine."}
    node = LLM(name="sort", for_each="rows", prompt="{{ item.text }}", outputs="topic: a|b, late: bool, note")
    run = Graph().add(node).run({"rows": pd.DataFrame({"text": ["x", "y"], "t": ["a", "b"], "l": True})})
    table = run.evaluate("sort", {"topic": "t", "late": "l"}).by_label
    assert (
        table["output"].to_dict() == {"a": "topic", "b": "topic", True: "late"} and table.loc["a", "precision"] == 0.5
    )


def test_shares_remove_the_bias_and_ignore_picked_rows(biased):
    run, true, said = biased
    table, real = run.shares("kind", "kind"), pd.Series(true).value_counts(normalize=True).sort_index()
    assert list(table.columns) == ["share", "corrected", "low", "high"]
    assert table["share"].tolist() == [(said == label).mean() for label in "abcd"]
    assert real.between(table.low, table.high).all() and table.share["a"] > table.high["a"]
    free = run["kind"].drop(run.evaluate("kind").rows.index)
    run.graph.add_labels("kind", free[:50].assign(kind="d"))
    assert run.shares("kind").equals(table)
    with pytest.raises(GraphError, match="has no output 'kinds'"):
        run.shares("kind", "kinds")


def test_examples_that_thin_out_the_scored_part_are_warned_of(graph, tickets, truth, edit):
    run = edit(examples=graph.add_labels("triage", truth).labels("triage", "dev")[:2]).run({"tickets": tickets})
    with pytest.warns(AgentnbWarning, match="the rest flatter the node"):
        assert run.evaluate("triage").scores["rows"] == 28
    assert "examples" not in run.evaluate("triage", part="test").scores
