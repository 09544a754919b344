"""`shortcut` and `agreement` as part of a definition."""

import sys

import pytest

import agentnb
from agentnb import LLM, Agent, Graph, GraphError, Model
from tests.support.notebook import Notebook

USUAL = {"name": "triage", "for_each": "rows", "prompt": "{{ item }}", "outputs": "topic: a|b", "shortcut": "learn"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": None}, "not free text"),
        ({"outputs": "topic: a|b, why: str, tags: list[a|b]"}, "unlike 'why', 'tags'"),
        ({"for_each": None}, "needs for_each"),
        ({"cite": "item"}, "cannot go with cite"),
        ({"shortcut": "lern"}, "expected 'learn', or a cheaper model"),
        ({"shortcut": True}, "expected 'learn', or a cheaper model"),
        *(({"agreement": each}, "a share above 0 and up to 1") for each in (0, -1, 95, float("nan"), True, "most")),
    ],
)
def test_what_cannot_work_is_refused_at_once(options, message):
    with pytest.raises(GraphError, match=message):
        LLM(**USUAL | options)


def test_tools_and_a_missing_extra_are_refused_before_anything_is_spent(server, monkeypatch):
    def look_up(word: str) -> str:
        """Find a word."""

    with pytest.raises(GraphError, match="has shortcut, which cannot go with an agent's tools"):
        Graph().add(LLM(**USUAL, agent=Agent("clerk", tools=[look_up]))).run({"rows": ["x"]})
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(GraphError, match="the extra 'shortcut'"):
        Graph().add(LLM(**USUAL)).run({"rows": ["x"]})
    assert not server.requests


def test_an_agreement_alone_warns_and_has_no_audit(server):
    server.replies({"topic": "a"})
    node = LLM(name="triage", for_each="rows", prompt="{{ item }}", outputs="topic: a|b", agreement=0.9)
    with pytest.warns(agentnb.AgentnbWarning, match="an agreement and no shortcut"):
        run = Graph().add(node).run({"rows": ["x"]})
    with pytest.raises(GraphError, match="has no shortcut"):
        run.audit("triage")


@pytest.mark.parametrize("shortcut", ["learn", "gpt-4o-mini", Model("small", temperature=0)])
def test_they_travel_in_the_export(shortcut):
    node = LLM(**USUAL | {"shortcut": shortcut, "agreement": 0.98})
    Graph().add(node).save("graph.json")
    loaded = agentnb.load("graph.json").nodes["triage"]
    assert (loaded.shortcut, loaded.agreement) == (node.shortcut, 0.98)


def test_they_are_options_of_a_cell():
    with Notebook() as notebook:
        for shortcut, expected in (("learn", "learn"), ("small", Model("small"))):
            options = f"--for-each rows --outputs 'topic: a|b' --shortcut {shortcut} --agreement 0.98"
            notebook(f"%%workflow llm triage {options}\n{{{{ item }}}}")
            node = notebook.graph.nodes["triage"]
            assert (node.shortcut, node.agreement) == (expected, 0.98)


def test_the_address_of_a_cheaper_model_needs_trust_and_its_key_is_not_exported(server, tmp_path):
    Graph().add(LLM(**USUAL | {"shortcut": server.model("small", api_key="sk-not-for-export")})).save("graph.json")
    assert "sk-not" not in (tmp_path / "graph.json").read_text()
    with pytest.raises(GraphError, match=f"sends data to {server.url}"):
        agentnb.load("graph.json").run({"rows": ["x"]})
    assert not server.requests
