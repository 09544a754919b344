"""Labels are lasting data: they follow their rows, and nothing loses them."""

import subprocess
import sys

import pandas as pd
import pytest

from agentnb import LLM, AgentnbWarning, Graph, GraphError, Python, Subgraph
from agentnb.evaluation.cases import Cases
from agentnb.evaluation.labelling.key import AnswerKey
from agentnb.evaluation.labelling.label import part_of
from agentnb.evaluation.labelling.stored import Labelled

pytestmark = pytest.mark.filterwarnings("error::agentnb.AgentnbWarning")


def labelled(run, node="triage"):
    """By the index of the row, its label."""
    key = AnswerKey(Cases(run.view, node), Labelled.in_run(run, node).all())
    return {key.cases.each[row].label: label.outputs for row, label in key.by_row.items()}


def truth(tickets, **columns):
    return tickets.rename(columns={"category": "topic"}).assign(**columns)


def test_a_label_corrects_or_confirms_and_changes_no_run(graph, tickets, server):
    run = graph.run({"tickets": tickets})
    before = run["triage"]
    run.label("triage", "delivery", row=0).label("triage", index=113).label("triage", {"topic": " Other"}, row=2)
    table = graph.labels("triage")
    assert list(table.columns) == ["text", "topic", "_part", "_drawn"]
    assert table[["text", "topic", "_drawn"]].values.tolist() == [
        ["ticket 00", "delivery", "picked"],
        ["ticket 13", "refund", "picked"],
        ["ticket 02", "other", "picked"],
    ]
    assert graph.run({"tickets": tickets})["triage"].equals(before) and len(server.requests) == 30
    run.unlabel("triage", index=100)
    assert list(labelled(run)) == [102, 113]
    with pytest.raises(GraphError, match="Row 0 of 'triage' has no label"):
        run.unlabel("triage", row=0)


@pytest.mark.parametrize(
    ("value", "row", "message"),
    [
        ("refnd", 0, "'refnd' is not among the choices of 'topic'. Did you mean 'refund'"),
        ({"topics": "refund"}, 0, "no output 'topics'. Did you mean 'topic'"),
        ("refund", None, "Say which, with row= or index="),
        ("refund", 30, "has no row 30"),
        ("", 0, "'topic' needs a value"),
    ],
)
def test_a_wrong_label_is_refused_by_its_cause(graph, tickets, value, row, message):
    with pytest.raises(GraphError, match=message):
        graph.run({"tickets": tickets}).label("triage", value, row=row)
    assert list(graph.labels("triage").columns) == ["text", "topic", "_part", "_drawn"] and graph.labels("triage").empty


def test_labels_follow_rows_through_a_sort_an_edit_and_other_columns(graph, tickets, edit):
    graph.run({"tickets": tickets}).label("triage", "other", index=104)
    edit(prompt="With care, for {{ item.team }}, sort {{ item.text }}")
    moved = tickets.sample(frac=1, random_state=0).drop(columns="category").assign(team="north")
    run, part = graph.run({"tickets": moved}), graph.labels("triage")["_part"][0]
    assert labelled(run) == {104: {"topic": "other"}}
    run.label("triage", "refund", index=104)
    assert graph.labels("triage").values.tolist() == [["north", "ticket 04", "refund", part, "picked"]]


def test_labels_follow_a_renamed_column(graph, tickets, edit):
    graph.run({"tickets": tickets}).label("triage", "other", index=104)
    edit(prompt="Sort {{ item.message }}")
    assert list(labelled(graph.run({"tickets": tickets.rename(columns={"text": "message"})}))) == [104]


def test_a_label_is_stale_while_what_was_read_differs(graph, tickets, edit):
    edit(key="id").run({"tickets": tickets}).label("triage", "other", row=4).label("triage", row=5)
    run = graph.run({"tickets": tickets.replace("ticket 04", "ticket 04, again").drop(index=105)})
    stale, gone = AnswerKey(Cases(run.view, "triage"), Labelled.of(graph, "triage").all()).strays()
    assert "1 label went stale" in stale and "{'id': 4}" in stale and "no longer there" in gone and not labelled(run)
    assert list(labelled(graph.run({"tickets": tickets}))) == [104, 105]


def test_labels_outlive_the_process_the_node_the_name_and_pruning(graph, tickets):
    node = graph.nodes["triage"]
    graph.run({"tickets": tickets}, store=False).label("triage", "other", row=4)
    graph.name = "helpdesk"
    graph.remove("triage").add(node.replace(name="sort"))
    graph.add_labels("sort", graph.labels("triage"))
    subprocess.run([sys.executable, "-m", "agentnb", "prune", "--keep", "0", "--replies"], check=True)
    code = "import agentnb; print(agentnb.Graph('helpdesk').labels('sort').topic.tolist())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['other']\n"


def test_parts_are_about_half_each_and_apart_from_samples(graph):
    table = pd.DataFrame({"text": [f"ticket 01 {n}" for n in range(2000)], "topic": "other"})
    graph.add_labels("triage", table)
    dev, test = (set(graph.labels("triage", part).text) for part in ("dev", "test"))
    assert 930 < len(dev) < 1070 and len(dev | test) == 2000
    assert all(part_of({"any name": text}) == "dev" for text in dev)
    assert 18 < len(dev & set(graph.run({"tickets": table[["text"]]}, sample=60, seed=1)["triage"].text)) < 42
    with pytest.raises(GraphError, match="part is 'dev' or 'test'"):
        graph.labels("triage", "train")


def test_equal_inputs_share_a_part_whatever_their_key(graph, edit):
    edit(key="id").add_labels("triage", pd.DataFrame({"id": range(20), "text": "same", "topic": "other"}))
    assert len(table := graph.labels("triage")) == 20 and table["_part"].nunique() == 1


def test_labels_come_back_from_a_csv_file_with_their_types(server, tmp_path):
    server.script = lambda request: {"late": True, "days": 2, "code": None, "tags": ["a"]}
    node = LLM(
        name="read",
        for_each="rows",
        prompt="{{ item.text }} {{ item.day }} {{ item.size | default('') }} {{ item.parts }}",
        outputs="late: bool, days: int, code: str?, tags: list[a|b]",
    )
    rows = pd.DataFrame(
        {
            "text": ["one,\r\n two ", "7"],
            "day": pd.to_datetime(["2024-01-02 00:00", "2024-01-03 10:30"]),
            "size": [1, None],
            "parts": [["x"], []],
        }
    )
    ours, theirs = Graph("ours").add(node), Graph("theirs").add(node)
    run = ours.run({"rows": rows}).label("read", row=0).label("read", {"late": False, "code": "12"}, row=1)
    ours.labels("read").to_csv(tmp_path / "labels.csv", index=False)
    theirs.add_labels("read", tmp_path / "labels.csv")
    assert labelled(theirs.run({"rows": rows}), "read") == labelled(run, "read")
    assert labelled(run, "read")[1] == {"late": False, "days": 2, "code": "12", "tags": ["a"]}


def test_a_colleague_who_disagrees_is_named_and_overwrites_nothing(graph, tickets):
    run = graph.run({"tickets": tickets}).label("triage", "other", row=0)
    with pytest.warns(AgentnbWarning, match="disagrees .* on 1 row.*'ticket 00'}: ours 'other', theirs 'delivery'"):
        graph.add_labels("triage", truth(tickets))
    assert len(labelled(run)) == 30 and labelled(run)[100] == {"topic": "other"}
    graph.add_labels("triage", truth(tickets), overwrite=True).add_labels("triage", truth(tickets))
    assert len(graph.labels("triage")) == 30 and labelled(run)[100] == {"topic": "delivery"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.replace("refund", "refunds"), r"Row 1: 'refunds' is not among.*\n- and 5 more"),
        (lambda table: table.drop(columns="topic"), "needs a column named after an output"),
        (lambda table: table.rename(columns={"text": "texts"}), "no column 'text'. Did you mean 'texts'"),
        (lambda table: table.assign(text="same"), "Row 1: it gives another answer than row 0"),
        (lambda table: table.assign(_drawn="yes"), "_drawn is 'random' or 'picked', not 'yes'"),
        (lambda table: 3, "not an int"),
    ],
)
def test_a_table_with_a_fault_adds_nothing(graph, tickets, change, message):
    with pytest.raises(GraphError, match=f"(?s){message}"):
        graph.add_labels("triage", change(truth(tickets)))
    assert graph.labels("triage").empty


def test_only_a_table_that_says_so_is_random_and_a_correction_keeps_that(graph, tickets):
    graph.add_labels("triage", truth(tickets[:2], _drawn="random", _part="test")).add_labels(
        "triage", truth(tickets[:3])
    )
    graph.run({"tickets": tickets}).label("triage", "other", row=0)
    table = graph.labels("triage").sort_values("text")
    assert table["_drawn"].tolist() == ["random", "random", "picked"] and table["_part"].tolist()[:2] == ["test"] * 2


def test_labels_for_rows_that_are_gone_or_blank_are_counted(graph, tickets):
    graph.run({"tickets": tickets[:20]})
    with pytest.warns(AgentnbWarning) as caught:
        graph.add_labels("triage", truth(tickets).replace("other", None))
    blank, gone = (str(each.message) for each in caught)
    assert "10 of the table's 30 rows had no answer" in blank and "fits 6 labels" in gone
    assert len(graph.labels("triage")) == 20


def test_a_table_of_keys_takes_the_rest_from_the_run(graph, tickets, edit):
    edit(key="id").run({"tickets": tickets})
    graph.add_labels("triage", [{"id": 3, "topic": "other"}])
    assert graph.labels("triage")[["id", "text", "topic"]].values.tolist() == [[3, "ticket 03", "other"]]


def test_any_node_can_be_labelled(server, tickets):
    server.script = lambda request: "a reply"
    inner = Graph().add(LLM(name="draft", prompt="Answer {{ item.text }}"))
    graph = Graph("all").add(
        Subgraph(name="replies", graph=inner, for_each="tickets"),
        LLM(name="digest", for_each="tickets", group_by="category", prompt="{{ item.rows }}"),
        LLM(name="title", prompt="Name {{ subject }}"),
        Python(name="size", for_each="words", function=lambda item: len(item)),
    )
    inputs = {"tickets": tickets[:4], "subject": "cats", "words": ["to", "be"]}
    run = graph.run(inputs).label("replies.draft", "Sorry", row=1).label("digest", row=0)
    run.label("title", "Cats").label("size", 3, row=1)
    assert graph.labels("replies.draft").iloc[0, :2].to_dict() == {"text": "ticket 01", "draft": "Sorry"}
    assert graph.labels("title").iloc[0, :2].to_dict() == {"subject": "cats", "title": "Cats"}
    assert labelled(run, "size") == {1: {"size": 3}} and labelled(run, "digest") == {0: {"digest": "a reply"}}
    assert not labelled(graph.run(inputs | {"tickets": tickets[:3]}), "digest")


def test_the_case_of_a_header_does_not_count(graph, tickets):
    graph.add_labels("triage", truth(tickets, _drawn="Random").rename(columns=str.upper))
    assert graph.labels("triage")["_drawn"].tolist() == ["random"] * 30


def test_labels_come_with_the_pins_of_a_renamed_node(graph, tickets):
    graph.run({"tickets": tickets}).label("triage", row=0).graph.pin("triage", "other", row=1)
    graph.add(graph.nodes["triage"].replace(name="sort")).remove("triage").restore_pins(renamed={"triage": "sort"})
    assert graph.labels("sort")["text"].tolist() == ["ticket 00"]
