"""An answer that is right is scored right, however either side spells it."""

import datetime as dt
import random
from decimal import Decimal
from enum import Enum
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from pydantic import create_model
from sklearn.metrics import precision_score, recall_score
from sklearn.preprocessing import MultiLabelBinarizer

from agentnb import LLM, AgentnbWarning, Graph, compare

TAGS = "answer: list[late|broken|lost]"
DAY, NOON = dt.date(2024, 3, 1), dt.datetime(2024, 3, 1, 12)
Size = Enum("Size", {"BIG": "big"})


def typed(kind):
    return create_model("Reply", answer=(kind, ...))


def answering(server, outputs, answers, expected=None):
    """A graph whose model gives `answers`, and its run."""
    server.script = lambda request: {"answer": answers[int(request.prompt)]}
    rows = pd.DataFrame({"n": range(len(answers))} | ({} if expected is None else {"right": expected}))
    graph = Graph().add(LLM(name="ask", for_each="rows", prompt="{{ item.n }}", outputs=outputs))
    return graph.run({"rows": rows}, cache=False)


@pytest.mark.parametrize(
    ("kind", "right", "wrong", "expected"),
    [
        (dt.date, "2024-03-01", "2024-03-02", pd.to_datetime([DAY] * 2)),
        (dt.date, "2024-03-01", "2024-02-29", pd.to_datetime([DAY] * 2).tz_localize("Asia/Tokyo")),
        (dt.date, "2024-03-01", "2024-03-02", [DAY] * 2),
        (dt.date, "2024-03-01", "2024-03-02", ["2024-03-01 00:00:00"] * 2),
        (dt.datetime, "2024-03-01T12:00:00", "2024-03-01T00:00:00", [NOON] * 2),
        (dt.datetime, "2024-03-01T13:00:00+01:00", "2024-03-01T12:00:00+01:00", pd.to_datetime([NOON] * 2, utc=True)),
        (dt.time, "09:30:00", "09:31:00", [dt.time(9, 30)] * 2),
        (float, 0.1, 0.2, np.array([0.1] * 2, "float32")),
        (float, 19.9, 19.8, [Decimal("19.90")] * 2),
        (Decimal, "19.90", "19.80", [19.9] * 2),
        (str, "big", "small", [Size.BIG] * 2),
        (UUID, str(UUID(int=1)), str(UUID(int=2)), [UUID(int=1)] * 2),
        (list[int], [1, 2], [1], [np.array([1.0, 2.0])] * 2),
        (list[dt.date], ["2024-03-01"], [], [(pd.Timestamp(DAY),)] * 2),
        (list[str], ["a", "b"], ["a"], ['["a", "b"]'] * 2),
        (list[str], ["a", "b"], ["a"], ["['a', 'b']"] * 2),
        (list[str], ["b", "a"], ["a"], [{"a", "b"}] * 2),
        (list[str], [], ["a"], [set()] * 2),
        (set[str], list("abcdefgh"), ["a"], [list("hdaebfcg")] * 2),
        (dict[str, list[str]], {"to": ["b", "a"]}, {"to": ["b"]}, [{"to": {"a", "b"}}] * 2),
    ],
)
@pytest.mark.filterwarnings("ignore:.*holds a Size")
def test_the_type_of_a_value_does_not_decide_its_score(server, kind, right, wrong, expected):
    run = answering(server, typed(kind), [right, wrong], expected)

    assert run.evaluate("ask", "right").rows["score"].tolist() == [1, 0]


def test_a_table_of_answers_is_joined_on_dates_of_any_type():
    graph = Graph()
    graph.task(lambda item: "a", name="guess", for_each="rows")
    run = graph.run({"rows": pd.DataFrame({"day": [DAY]})})

    assert run.evaluate("guess", pd.DataFrame({"day": pd.to_datetime([DAY]), "guess": "a"})).scores["accuracy"] == 1


def test_the_items_of_a_list_are_equal_whatever_their_case_unless_they_are_declared_apart(server):
    with pytest.warns(AgentnbWarning, match="only in case or spaces"):
        assert answering(server, TAGS, [["late"]], [["Late "]]).evaluate("ask", "right").scores["accuracy"] == 1
    run = answering(server, "answer: list[m|M]", [["m"], ["M"]], [["M"], ["M"]])
    assert run.evaluate("ask", "right").scores["accuracy"] == 0.5


def test_order_counts_with_a_warning_unless_it_is_said_not_to(server):
    answers = [["broken", "late"], ["late", "broken"], ["late", "late", "broken"], ["lost"]]
    run = answering(server, TAGS, answers, [["late", "broken"]] * 4)

    with pytest.warns(AgentnbWarning, match="In 1 of 4 rows, 'answer' differs only in its order.*ordered=False"):
        ranked = run.evaluate("ask", "right")
    loose = run.evaluate("ask", "right", ordered=False)

    assert (ranked.rows["score"].tolist(), loose.rows["score"].tolist()) == ([0, 1, 0, 0], [1, 1, 0, 0])
    assert all("precision 75.0%, recall 75.0%" in repr(each) for each in (ranked, loose))
    assert "precision of the items" in loose._repr_html_()


@pytest.mark.parametrize("seed", range(3))
def test_precision_and_recall_are_those_of_scikit_learn(server, seed):
    chance, labels = random.Random(seed), ["late", "broken", "lost"]
    actual, expected = ([chance.sample(labels, chance.randint(0, 3)) for _ in range(12)] for _ in range(2))

    scores = answering(server, TAGS, actual, expected).evaluate("ask", "right", ordered=False).scores

    true, given = map(MultiLabelBinarizer().fit([labels]).transform, (expected, actual))
    assert scores["precision"] == pytest.approx(precision_score(true, given, average="micro"))
    assert scores["recall"] == pytest.approx(recall_score(true, given, average="micro"))


def test_records_count_as_items_only_when_all_of_their_fields_are_right(server):
    line = create_model("Line", name=(str, ...), amount=(float, ...))
    tea, jam = {"name": "Tea", "amount": 2}, {"name": "Jam", "amount": 3.5}
    answers = [[jam, {"amount": 2.0, "name": "Tea"}], [tea, jam | {"amount": 35}, tea]]
    run = answering(server, typed(list[line]), answers, [[tea, jam]] * 2)

    with pytest.warns(AgentnbWarning, match="In 1 of 2 rows.*only in its order"):
        assert run.evaluate("ask", "right").scores["accuracy"] == 0
    scores = run.evaluate("ask", "right", ordered=False).scores

    assert [scores[name] for name in ("accuracy", "precision", "recall")] == [1 / 2, 3 / 5, 3 / 4]


def test_a_comparison_can_ignore_order(server):
    tags = ["late", "broken"]
    before = answering(server, TAGS, [tags] * 8, [tags] * 8)
    after = answering(server, TAGS, [tags[::-1]] * 7 + [["late"]], [tags] * 8)

    with pytest.warns(AgentnbWarning, match="After: In 7 of 8 rows.*only in its order"):
        assert len(compare(before, after, "ask", "right").broken) == 8
    for loose in (compare(before, after, "ask", "right", ordered=False), compare(before, after, "ask", [{*tags}] * 8)):
        assert loose.broken["n"].tolist() == loose.changed["n"].tolist() == [7]
        assert loose.summary["recall"].tolist() == [1, 15 / 16] and "Recall" in loose._repr_html_()
    assert len(compare(before, after, "ask", ordered=False).changed) == 1


def test_a_sweep_and_consistency_can_ignore_order(server):
    tags = ["late", "broken"]
    run = answering(server, TAGS, [tags], [tags])
    given, graph = run.view.record.inputs, run.graph
    server.script = lambda request: {"answer": tags[:: (-1) ** len(server.requests)]}

    sweep = graph.sweep({"ask.temperature": [0, 1]}, given, expected="right", ordered=False)

    assert sweep.table[["accuracy", "precision", "recall"]].values.tolist() == [[1, 1, 1]] * 2
    found = [graph.consistency("ask", given, n=2, concurrency=1, ordered=each).scores for each in (True, False)]
    assert [each["consistency"] for each in found] == [0, 1]
