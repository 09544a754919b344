from typing import Literal

import pandas as pd
import pytest
from pydantic import BaseModel

import agentnb
from agentnb import LLM, Graph, GraphError, RunFailed

MEANINGS = {"refund": "Money back", "delivery": "Where a parcel is"}


def sorter(**fields):
    return LLM(**{"name": "sort", "for_each": "rows", "prompt": "Topic? {{ item.text }}", "outputs": "topic"} | fields)


def rows(*texts):
    return {"rows": pd.DataFrame({"text": texts})}


def asked(request):
    return request["response_format"]["json_schema"]["schema"]["properties"]


@pytest.mark.parametrize(
    "given",
    [MEANINGS, pd.DataFrame({"a": list(MEANINGS), "b": list(MEANINGS.values()), "c": 1}), [*MEANINGS.items()]],
    ids=["dict", "table", "pairs"],
)
@pytest.mark.parametrize("in_the_run", [False, True])
def test_the_model_is_told_the_labels_and_their_definitions(server, given, in_the_run):
    server.replies({"topic": "other"}, {"topic": "refund"})
    graph = Graph().add(sorter(choices={"topic": "themes" if in_the_run else given}))
    run = graph.run(rows("a") | ({"themes": given} if in_the_run else {}))
    assert run["sort"].topic.tolist() == ["refund"]
    assert asked(server.requests[0])["topic"]["enum"] == ["refund", "delivery"]
    assert '"delivery": Where a parcel is' in server.requests[0]["messages"][0]["content"]
    assert len(server.requests) == 2


def test_a_list_of_choices_makes_the_request_that_the_short_form_does(server):
    server.replies({"topic": "a"})
    graph = Graph().add(sorter(outputs="topic: a|b"))
    graph.run(rows("x"))
    graph.add(sorter(outputs=None, choices={"topic": pd.Series(["a", "b", "a"])})).run(rows("x"))
    assert server.requests[1:] == []


def test_one_graph_discovers_themes_and_sorts_into_them(server):
    found = {"themes": [{"name": "price", "meaning": "Too dear"}, {"name": "taste", "meaning": "Too sweet"}]}
    server.script = lambda request: found if "themes" in asked(request) else {"topic": "taste"}
    themes = LLM(name="themes", prompt="Themes?", outputs="themes: list[{name: str, meaning: str}]")
    run = Graph().add(sorter(choices={"topic": "themes"}), themes).run(rows("sweet"))
    assert run["sort"].topic.tolist() == ["taste"]
    assert '"price": Too dear' in server.requests[1]["messages"][0]["content"]


def test_each_row_may_have_its_own_choices_and_one_without_fails_alone(server):
    server.script = lambda request: {"topic": asked(request)["topic"]["enum"][-1]}
    table = pd.DataFrame({"text": ["x", "y", "z"], "among": [["a", "b"], [], ["c"]]})
    run = Graph().add(sorter(choices={"topic": "item.among"}, on_error="continue")).run({"rows": table})
    assert run["sort"].topic.dropna().tolist() == ["b", "c"]


class Tagged(BaseModel):
    topics: list[str]
    mood: Literal["good", "bad"] | None


@pytest.mark.parametrize("outputs", ["topics: list[str], mood: str?", Tagged])
def test_choices_limit_lists_and_optional_outputs(server, outputs):
    server.replies({"topics": ["a", "z"], "mood": None}, {"topics": ["a"], "mood": None})
    run = Graph().add(sorter(outputs=outputs, choices={"topics": ["a", "b"], "mood": ["good"]})).run(rows("x"))
    assert run["sort"].topics.tolist() == [["a"]]


def test_choices_travel_in_the_export_with_their_types(server, tmp_path):
    server.replies({"topic": 2})
    Graph().add(sorter(choices={"topic": {1: "poor", 2: "fine"}})).save(tmp_path / "g.json")
    assert agentnb.load(tmp_path / "g.json").run(rows("x"))["sort"].topic.tolist() == [2]
    assert '"agentnb/2"' in (tmp_path / "g.json").read_text()


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"topik": ["a"]}, "'topik', which is no output. Did you mean 'topic'.$"),
        ({"topic": []}, "no label to choose"),
        ({"topic": ["a", None]}, "None is no label"),
        ({"topic": [("a", "one"), ("a", "two")]}, "two definitions"),
        ({"topic": "a b"}, "not an expression"),
    ],
)
def test_wrong_choices_are_refused(choices, message):
    with pytest.raises(GraphError, match=message):
        sorter(choices=choices)


def test_choices_that_the_run_cannot_use_cost_nothing(server):
    with pytest.raises(RunFailed, match=r"choices of 'topic'.*no label"):
        Graph().add(sorter(choices={"topic": "themes"})).run(rows("a") | {"themes": []})
    assert not server.requests


@pytest.mark.parametrize("given", [pd.Series({"late": "A parcel is late"}), pd.Series(["a", "a"]).value_counts()])
def test_labels_in_an_index_are_not_passed_over(given):
    for each in (given, given.to_frame()):
        with pytest.raises(GraphError, match="its index or its values"):
            sorter(choices={"topic": each})
