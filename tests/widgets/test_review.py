"""`run.review` as the kernel sees it: which rows it draws, and what it stores."""

import itertools

import pandas as pd
import pytest
from PIL import Image

from agentnb import LLM, AgentnbWarning, File, Files, Graph, GraphError, Python
from agentnb.widgets.review.panel import ReviewPanel
from tests.support.screen import debug  # noqa: F401

pytestmark = pytest.mark.filterwarnings("error::agentnb.AgentnbWarning", "ignore:Too few labels for a firm")

CONFIRM, SKIP = {"changes": {}}, {"skipped": True}
_numbers = itertools.count(1)


@pytest.fixture
def tickets():
    return pd.DataFrame({"text": [f"ticket {n:02}" for n in range(40)]})


@pytest.fixture
def graph(server):
    server.script = lambda request: {"topic": "b" if "care" in request.prompt and "7" in request.prompt else "a"}
    choices = {"topic": {"a": "The first", "b": "The second"}}
    return Graph("support").add(LLM(name="triage", for_each="tickets", prompt="{{ item.text }}", choices=choices))


@pytest.fixture
def review():
    opened = []

    def review(run, node="triage", **options):
        opened.append(run.review(node, static=False, **options))
        return opened[-1]

    yield review
    for panel in opened:
        panel.close()


def say(panel, at, mark=CONFIRM, number=None, **changes):
    card, mark = panel.deck["cards"][at]["id"], {"changes": changes} if changes else mark
    panel.hear({"action": "mark", "view": "v", "number": number or next(_numbers), "card": card, "mark": mark})


def texts(panel):
    return [card["texts"][0][1] for card in panel.deck["cards"]]


def test_each_answer_is_stored_at_once_and_the_score_comes_only_at_the_end(graph, tickets, review):
    panel = review(run := graph.run({"tickets": tickets}), rows=4)
    assert panel.deck["forms"][0][0]["options"][1] == {"value": "b", "definition": "The second"}
    for done, mark in enumerate([CONFIRM, {"changes": {"topic": "b"}}, CONFIRM]):
        say(panel, done, mark)
        assert len(graph.labels("triage")) == done + 1 and not panel.state["outcome"]
    say(panel, 3, SKIP)
    assert graph.labels("triage")[["text", "topic", "_drawn"]].values.tolist() == [
        [text, topic, "random"] for text, topic in zip(texts(panel), "aba", strict=False)
    ]
    assert all(part in panel.state["outcome"] for part in ("66.7%", "95% interval", "its accuracy is 50.0%"))
    assert run.evaluate("triage").scores["skipped"] == 1
    panel.hear({"action": "more"})
    assert panel.state["marks"] == [CONFIRM] * 3 + [SKIP] + [None] * 4 and not panel.state["outcome"]


def test_the_same_call_goes_on_whatever_the_order_and_the_other_columns(graph, tickets, review):
    first = review(graph.run({"tickets": tickets}), rows=10)
    say(first, 0), say(first, 1, SKIP)
    moved = graph.run({"tickets": tickets[::-1].assign(team="north")})
    second = review(moved, rows=10)
    assert texts(second) == texts(first) != list(tickets.text[:10]) and "2 of 10 rows done" in repr(second)
    assert texts(review(moved, rows=20))[:10] == texts(first)


def test_a_picked_row_has_its_chance_in_the_draw_and_undo_gives_its_label_back(graph, tickets, review):
    run = graph.run({"tickets": tickets})
    drawn = texts(review(run, rows=3))
    panel = review(run.label("triage", "b", row=list(tickets.text).index(drawn[0])), rows=3)
    assert texts(panel) == drawn and panel.deck["cards"][0]["offered"] == {"topic": "b"}
    for mark, stored in [(CONFIRM, "random"), (None, "picked"), (SKIP, "picked")]:
        say(panel, 0, mark)
        assert graph.labels("triage")[["topic", "_drawn"]].values.tolist() == [["b", stored]]
    say(panel, 1), say(panel, 1, None)
    assert len(graph.labels("triage")) == 1


def test_equal_rows_are_asked_about_once_and_count_as_often_as_drawn(graph, review):
    run = graph.run({"tickets": pd.DataFrame({"text": ["common"] * 90 + [f"rare {n}" for n in range(10)]})})
    panel = review(run, rows=30)
    common = panel.deck["cards"][texts(panel).index("common")]["weight"]
    for at, text in enumerate(texts(panel)):
        say(panel, at, topic="a" if text == "common" else "b")
    scores = run.evaluate("triage").scores
    assert common > 22 and (scores["rows"], scores["accuracy"]) == (30, common / 30)
    assert "30 of 30" in repr(review(run, rows=30))


@pytest.mark.parametrize(("seed", "drawn"), [(None, "picked"), (1, "random")])
def test_only_a_seeded_sample_gives_random_labels(graph, tickets, review, seed, drawn):
    panel = review(graph.run({"tickets": tickets}, sample=1, seed=seed))
    say(panel, 0)
    assert graph.labels("triage")["_drawn"].tolist() == [drawn]
    assert ("interval" in panel.state["outcome"]) == (not panel.deck["caveat"]) == bool(seed)


def test_labels_from_a_smaller_table_say_so(graph, tickets, review):
    say(review(graph.run({"tickets": tickets[:20]}, sample=5, seed=1)), 0)
    graph.run({"tickets": tickets[:20]}).evaluate("triage")
    with pytest.warns(AgentnbWarning, match="has grown to 40 rows"):
        graph.run({"tickets": tickets}).evaluate("triage")


def test_unsure_rows_come_first_and_confidence_is_never_asked_for_or_scored(graph, tickets, review, server):
    with pytest.raises(GraphError, match="confidence=True"):
        review(graph.run({"tickets": tickets[:1]}), order="unsure")
    wavering = itertools.cycle("aab")
    server.script = lambda request: {"topic": next(wavering) if "03" in request.prompt else "a"}
    run = graph.add(graph.nodes["triage"].replace(confidence=3)).run({"tickets": tickets[:5]})
    panel = review(run, order="unsure", rows=2)
    assert texts(panel)[0] == "ticket 03" and panel.deck["cards"][0]["sure"] == {"topic": pytest.approx(2 / 3)}
    say(panel, 0), say(review(run.label("triage", row=1), rows=1), 0)
    assert list(graph.labels("triage").columns) == ["text", "topic", "_part", "_drawn"]
    assert run.evaluate("triage").scores["accuracy"] == 1 and list(run.shares("triage").index) == ["a", "b"]


def test_changed_rows_show_the_earlier_answer_also_after_running_again(graph, tickets, review):
    with pytest.raises(GraphError, match="needs an earlier run"):
        review(graph.run({"tickets": tickets}), order="changed")
    assert "nothing to review" in review(graph.run({"tickets": tickets}), order="changed").state["outcome"]
    graph.add(graph.nodes["triage"].replace(prompt="With care: {{ item.text }}"))
    for run in (graph.last_run.resume().wait(), graph.run({"tickets": tickets[::-1]})):
        panel = review(run, order="changed")
        assert sorted(texts(panel)) == ["ticket 07", "ticket 17", "ticket 27", "ticket 37"]
        assert panel.deck["cards"][0]["before"] == {"topic": "a"}
    say(panel, 0)
    assert graph.labels("triage")["_drawn"].tolist() == ["picked"]


def test_choices_that_the_run_made_are_offered_and_held_to(graph, tickets, review):
    graph.add(
        Python(name="themes", function=lambda: {"a": "Found first", "c": "Found later"}),
        graph.nodes["triage"].replace(choices={"topic": "themes"}),
    )
    run = graph.run({"tickets": tickets[:3]})
    assert [each["definition"] for each in review(run).deck["forms"][0][0]["options"]] == ["Found first", "Found later"]
    for give in (lambda: run.label("triage", "b", 0), lambda: graph.add_labels("triage", tickets.assign(topic="b"))):
        with pytest.raises(GraphError, match="'b' is not among the choices"):
            give()
    graph.add_labels("triage", tickets[:3].assign(topic="a", _drawn="random"))
    assert list(run.shares("triage").index) == ["a", "c"]


def test_each_row_is_offered_its_own_choices(graph, review):
    graph.add(graph.nodes["triage"].replace(choices={"topic": "item.allowed"}))
    run = graph.run({"tickets": pd.DataFrame({"text": ["x", "y"], "allowed": [["a", "x"], ["a", "y"]]})})
    deck = review(run).deck
    offered = {card["texts"][0][1]: deck["forms"][card["form"]][0]["options"][1]["value"] for card in deck["cards"]}
    assert offered == {"x": "x", "y": "y"}
    with pytest.raises(GraphError, match="'y' is not among the choices"):
        run.label("triage", "y", row=0)


def test_a_label_that_left_the_choices_is_named_and_asked_for_again(graph, tickets, review):
    panel = review(graph.run({"tickets": tickets}), rows=2)
    say(panel, 0, topic="b"), say(panel, 1)
    run = graph.add(graph.nodes["triage"].replace(choices={"topic": ["a", "c"]})).run({"tickets": tickets})
    with pytest.warns(AgentnbWarning, match="include 'b', which 'topic' can never be"):
        run.evaluate("triage")
    assert review(run, rows=2).state["marks"] == [None, CONFIRM] and len(graph.labels("triage")) == 2


def test_typed_text_becomes_each_outputs_type_or_leaves_its_row_open(server, review):
    server.script = lambda request: {"late": True, "days": 2, "cost": 1.5, "code": "X", "tags": ["a"], "to": ["x"]}
    outputs = "late: bool, days: int, cost: float, code: str?, tags: list[a|b], to: list[str]"
    graph = Graph().add(LLM(name="read", for_each="texts", prompt="{{ item }}", outputs=outputs))
    panel = review(run := graph.run({"texts": ["one", "two"]}), "read")
    say(panel, 0, late="false", days="3", cost="2", code=None, tags=["b", "a"], to='["y"]')
    assert graph.labels("read").iloc[0, 1:7].tolist() == [False, 3, 2.0, None, ["b", "a"], ["y"]]
    say(panel, 1, to="{}")
    assert panel.state["marks"][1] is None and "array" in panel.state["refused"][panel.deck["cards"][1]["id"]]
    say(review(run, "read", outputs="late"), 1)
    assert graph.labels("read")["days"].isna().tolist() == [False, True]


def test_a_function_is_reviewed_in_the_type_that_it_gave_and_a_failed_row_needs_an_answer(review):
    graph = Graph().add(Python(name="half", for_each="numbers", function=lambda item: 6 // item, on_error="continue"))
    with pytest.warns(AgentnbWarning, match="gaps"):
        run = graph.run({"numbers": [0, 2]})
    panel = review(run, "half")
    say(panel, failed := texts(panel).index("0"))
    assert panel.state["marks"] == [None, None]
    say(panel, failed, half="0"), say(panel, 1 - failed)
    assert graph.labels("half")["half"].tolist() == [0, 3] and run.evaluate("half").scores["accuracy"] == 0.5


def test_a_message_that_was_overtaken_changes_nothing(graph, tickets, review):
    panel = review(graph.run({"tickets": tickets}))
    say(panel, 0, topic="b", number=2), say(panel, 0, None, number=1)
    assert graph.labels("triage")["topic"].tolist() == ["b"] and panel.state["heard"] == {"v": 2}


def test_without_a_widget_the_drawn_rows_can_be_filled_in(graph, tickets):
    run = graph.run({"tickets": tickets})
    rows = run.review("triage", rows=5).rows
    assert list(rows.columns) == ["text", "actual", "topic", "_drawn"] and rows["topic"].isna().all()
    graph.add_labels("triage", rows.assign(topic="a"))
    assert run.evaluate("triage").scores["rows"] == 5 and "5 of 5" in run.review("triage", rows=5)._repr_html_()


def test_a_file_is_shown_and_its_label_is_stale_once_its_content_differs(review, tmp_path):
    for colour in ("red", "blue"):
        Image.new("RGB", (20, 20), colour).save(tmp_path / f"{colour}.png")
    graph = Graph().add(Python(name="kind", for_each="rows", function=lambda item: "plain"))
    rows = {"rows": pd.DataFrame({"file": [File("red.png"), File("blue.png")]})}
    panel, sent = review(graph.run(rows), "kind"), []
    panel.send = sent.append
    panel.hear({"action": "show", "card": panel.deck["cards"][0]["id"]})
    say(panel, 0), say(panel, 1)
    assert "<img" in sent[0]["pictures"] and graph.labels("kind")["file"][0].read_bytes().startswith(b"\x89PNG")
    graph.labels("kind").to_csv("labels.csv", index=False)
    assert graph.add_labels("kind", "labels.csv").last_run.evaluate("kind", labels="labels.csv").scores["rows"] == 2
    Image.new("RGB", (20, 20), "green").save(tmp_path / "red.png")
    with pytest.warns(AgentnbWarning, match="stale"):
        assert graph.run(rows).evaluate("kind").scores["rows"] == 1


def test_the_rows_of_a_folder_are_known_by_their_path(graph, tmp_path):
    (tmp_path / "one.txt").write_text("A letter")
    graph.add(Files(name="tickets", pattern="*.txt")).run().label("triage", row=0)
    assert graph.labels("triage")["path"].tolist() == ["one.txt"]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"order": "unsur"}, "mean 'unsure'"), ({"rows": 0}, "such as 100"), ({"outputs": ["topics"]}, "mean 'topic'")],
)
def test_a_wrong_option_is_named(graph, tickets, options, message):
    with pytest.raises(GraphError, match=message):
        graph.run({"tickets": tickets[:1]}).review("triage", **options)


def test_it_is_a_tab_of_the_debugger(graph, tickets, debug):  # noqa: F811
    screen = debug(graph.run({"tickets": tickets[:3]}))
    screen.open("triage", "Review")
    screen.shows(".review(")
    say(screen._all(ReviewPanel)[0], 0)
    assert graph.labels("triage")["_drawn"].tolist() == ["random"]
