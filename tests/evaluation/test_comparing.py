import pandas as pd
import pytest
from scipy.stats import binomtest

from agentnb import LLM, Graph, GraphError, Template, compare
from agentnb.evaluation.comparing import previous_run
from agentnb.evaluation.statistics import sign_test
from tests.support.server import Status

TOPIC = {"topic": "category"}
CAREFUL = "Sort with care {{ item.text }}"


@pytest.fixture
def before(graph, tickets, edit):
    """A run, after which the prompt was improved."""
    run = graph.run({"tickets": tickets})
    edit(prompt=CAREFUL)
    return run


@pytest.mark.parametrize(("better", "worse"), [(1, 0), (3, 3), (2, 9), (12, 1), (0, 40), (1300, 1200)])
def test_the_paired_test_is_scipys(better, worse):
    assert sign_test(better, worse) == pytest.approx(binomtest(better, better + worse).pvalue)


def test_rows_are_fixed_or_broken(graph, tickets, before):
    comparison = compare(before, graph.run({"tickets": tickets}), "triage", expected=TOPIC)

    assert comparison.changed["id"].tolist() == [*range(12), 20]
    assert comparison.fixed["id"].tolist() == list(range(12))
    assert comparison.broken.to_dict("index") == {
        120: {"id": 20, "text": "ticket 20", "expected": "other", "topic_before": "other", "topic_after": "delivery"}
        | {"score_before": 1, "score_after": 0}
    }
    assert comparison.p_value == pytest.approx(binomtest(12, 13).pvalue)
    assert str(comparison).endswith("60.0% → 96.7%, 12 fixed, 1 broken, p = 0.0034 (better, beyond noise)")


def test_equal_runs_differ_in_nothing_and_cost_the_same(graph, tickets):
    comparison = compare(graph.run({"tickets": tickets}), graph.run({"tickets": tickets}), "triage", TOPIC)

    assert (len(comparison.changed), comparison.p_value) == (0, 1)
    assert comparison.summary["cost"].tolist() == pytest.approx([0.6, 0.6])
    assert comparison.summary["cached"].tolist() == [0, 30]


def test_without_expected_values_there_are_only_changes(graph, tickets, before):
    comparison = compare(before, graph.run({"tickets": tickets}), "triage")

    assert list(comparison.changed.columns) == ["id", "text", "category", "topic_before", "topic_after"]
    with pytest.raises(GraphError, match="needs expected="):
        _ = comparison.fixed


def test_rows_pair_by_their_input_whatever_the_order_the_dtypes_or_a_new_column(graph, tickets, before):
    shuffled = tickets.sample(frac=1).reset_index(drop=True).astype({"id": float}).assign(note="new")

    comparison = compare(before, graph.run({"tickets": shuffled}), "triage", TOPIC)

    assert (len(comparison.fixed), comparison.broken["id"].tolist()) == (12, [20])


def test_a_corrected_label_holds_for_both_runs(graph, tickets, before):
    tickets.loc[120, "category"] = "delivery"

    comparison = compare(before, graph.run({"tickets": tickets}), "triage", TOPIC)

    assert (len(comparison.fixed), len(comparison.broken)) == (13, 0)


@pytest.mark.parametrize("items", [["a", "b"], pd.DataFrame({"text": ["a", "b"]})])
def test_rows_still_pair_when_an_earlier_node_changed_them(items):
    def run(mark):
        first = Template(name="first", for_each="items", template="{{ item }}" + mark)
        return Graph().add(first, Template(name="last", for_each="first", template="{{ item }}")).run({"items": items})

    comparison = compare(run("?"), run("!"), "last")

    assert len(comparison.changed) == 2
    assert "first.template" in comparison._repr_html_()


def test_a_row_that_now_fails_is_broken(graph, tickets, before, server, edit):
    sort = server.script
    server.script = lambda request: Status(400, "too long") if "29" in request.prompt else sort(request)
    edit(on_error="continue")

    broken = compare(before, graph.run({"tickets": tickets}), "triage", TOPIC).broken

    assert broken["id"].tolist() == [20, 29]
    assert "too long" in broken.loc[129, "_error_after"]


def test_runs_over_different_rows_are_refused_with_the_cause(graph, tickets, before):
    sample = graph.run({"tickets": tickets}, sample=5)
    edited = graph.run({"tickets": tickets.replace("ticket 07", "ticket 07!")})

    with pytest.raises(GraphError, match=r"different rows.*30 in the first and 5 in the second.*sample.*overlap=True"):
        compare(before, sample, "triage")
    with pytest.raises(GraphError, match=r"29 of them in common.*ticket 07!"):
        compare(before, edited, "triage", TOPIC)
    shared = compare(before, sample, "triage", TOPIC, overlap=True)
    assert (len(shared.fixed), shared.summary["calls"].tolist()) == (5, [5, 5])


def test_a_run_is_not_compared_with_itself_or_with_an_id(before):
    with pytest.raises(GraphError, match="same run"):
        compare(before, before.resume().wait(), "triage")
    with pytest.raises(GraphError, match="open_run"):
        compare(before.id, before, "triage")


def test_one_judge_scores_both_runs_when_the_model_is_the_edit(server):
    server.script = lambda request: (
        {"reason": "", "passed": "two" in request.prompt} if "rubric" in request.prompt else request["model"]
    )
    runs = [Graph().add(LLM(name="say", prompt="Hi", model=model)).run() for model in ("one", "two")]

    comparison = compare(*runs, "say", rubric="It is good.")

    assert len(comparison.fixed) == 1
    assert [request["model"] for request in server.requests[2:]] == ["one", "one"]


def test_the_previous_run_is_the_last_in_which_the_node_ran(graph, tickets, before):
    graph.add(Template(name="note", template="hello"))
    graph.run({"tickets": tickets}, targets=["note"])
    latest = graph.run({"tickets": tickets})

    assert previous_run(before, "triage") is None
    assert len(compare(previous_run(latest, "triage"), latest, "triage").changed) == 13


def test_a_function_that_labels_a_whole_table_is_scored_row_by_row(tickets):
    def run(label):
        graph = Graph()
        graph.task(lambda tickets: tickets.assign(topic=label), name="rule")
        return graph.run({"tickets": tickets})

    comparison = compare(run("refund"), run(tickets["category"]), "rule", TOPIC)

    assert (len(comparison.fixed), comparison.after.scores["accuracy"]) == (20, 1)
