"""Declaring a graph, and the checks before a run."""

import asyncio
import os
import sys

import pandas as pd
import pytest

from agentnb import LLM, Graph, GraphError, Python, Subgraph, Template


def pairs(graph):
    return {(edge.source, edge.target) for edge in graph.edges}


def problems_of(graph, inputs=None):
    with pytest.raises(GraphError) as caught:
        graph.validate(inputs)
    return caught.value.problems


def test_names_make_edges():
    graph = Graph().add(Template(name="a", template="x"), LLM(name="b", prompt="{{ a }}"))

    @graph.task
    def c(a, b): ...

    assert pairs(graph) == {("a", "b"), ("a", "c"), ("b", "c")}
    assert set(graph.to_networkx().edges) == pairs(graph)
    assert [node.name for node in graph.nodes] == ["a", "b", "c"]
    assert graph.nodes[1] is graph.nodes["b"]


def test_adding_a_name_again_replaces_the_node_and_its_inferred_edges():
    graph = Graph().add(*(Template(name=name, template="x") for name in "ab"), Template(name="c", template="{{ a }}"))
    graph.add(Template(name="d", template="x")).connect("d", "c")

    graph.add(Template(name="c", template="{{ b }}"))

    assert pairs(graph) == {("b", "c"), ("d", "c")}
    assert len(graph.nodes) == 4


def test_removing_a_node_drops_its_edges():
    graph = Graph().add(Template(name="a", template="x"), Template(name="b", template="y")).connect("a", "b")
    assert graph.remove("a").edges == []
    with pytest.raises(GraphError, match="no node 'a'"):
        graph.remove("a")


def test_validation_lists_every_problem_before_any_call(server):
    graph = Graph().add(
        LLM(name="category", prompt="Hello"),
        Template(name="reply", template="{{ catgory }}"),
        Template(name="x", template="{{ y }}"),
        Template(name="y", template="{{ x }}"),
        Template(name="z", template="{{ item }}"),
    )

    with pytest.raises(GraphError) as caught:
        graph.run({"unused": 1})

    text = str(caught.value)
    assert "Node 'reply' reads 'catgory', which nothing provides. Did you mean 'category'?" in text
    assert "x → y → x" in text
    assert "only with for_each" in text
    assert "Nothing reads the input 'unused'" in text
    assert server.requests == []


def test_a_misspelt_output_is_found_before_the_run():
    graph = Graph().add(LLM(name="a", prompt="?", outputs="topic: str"), Template(name="b", template="{{ a.topik }}"))
    assert "Did you mean 'topic'?" in problems_of(graph)[0]


def test_a_misspelt_option_names_the_right_one():
    with pytest.raises(GraphError, match="for_each"):
        Template(name="a", template="x", foreach="y")


def test_an_input_comes_from_the_call_and_else_from_the_variables():
    graph = Graph(variables={"n": 1}).add(Template(name="a", template="{{ n }}"))
    assert graph.run()["a"] == "1"
    assert graph.run({"n": 2})["a"] == "2"


def test_a_variable_with_a_schema_checks_its_input():
    graph = Graph(variables={"n": {"type": "integer", "minimum": 1}}).add(Template(name="a", template="{{ n }}"))
    assert "has no default" in problems_of(graph)[0]
    assert "does not fit its schema" in problems_of(graph, {"n": 0})[0]
    assert graph.run({"n": 3})["a"] == "3"


def test_a_parameter_with_a_default_is_an_optional_input():
    graph = Graph()

    @graph.task
    def scaled(n, factor=2):
        return n * factor

    assert graph.run({"n": 3})["scaled"] == 6
    assert graph.run({"n": 3, "factor": 5})["scaled"] == 15


def test_inputs_are_captured_at_the_start():
    table = pd.DataFrame({"n": [1, 2]})
    run = (
        Graph()
        .add(Python(name="total", function=lambda table: int(table.n.sum())))
        .start({"table": table}, paused=True)
    )
    table.loc[0, "n"] = 100
    assert run.resume().wait()["total"] == 3


def test_a_change_to_a_table_is_not_seen_by_other_nodes():
    graph = Graph()

    @graph.task
    def spoil(table):
        table["n"] = 0
        table.tags[0].append("spoilt")

    @graph.task(after="spoil")
    def look(table):
        return table.to_dict("records")

    assert graph.run({"table": pd.DataFrame({"n": [1], "tags": [["a"]]})})["look"] == [{"n": 1, "tags": ["a"]}]


def test_two_writers_with_no_path_between_them_are_an_error():
    graph = Graph().add(*(Template(name=name, template=name, output_mapping={name: "text"}) for name in "ab"))
    assert "both write 'text'" in problems_of(graph)[0]
    assert graph.connect("a", "b").run()["text"] == "b"


def test_a_graph_that_includes_itself_is_refused():
    outer, inner = Graph("outer"), Graph("inner")
    outer.add(Subgraph(name="child", graph=inner))
    inner.add(Subgraph(name="parent", graph=outer))
    assert any("outer → inner → outer" in problem for problem in problems_of(outer))


def test_the_same_call_works_in_a_script_and_under_a_running_loop():
    graph = Graph().add(Template(name="a", template="x"))

    async def main():
        return graph.run()["a"], (await graph.arun())["a"]

    assert graph.run()["a"] == "x"
    assert asyncio.run(main()) == ("x", "x")


def test_store_false_writes_nothing(tmp_path, server):
    assert Graph().add(LLM(name="a", prompt="hi")).run(store=False)["a"] == "echo: hi"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("option", "advice"), [("sampel", "Did you mean 'sample'"), ("n", "Inputs go in a dict")])
def test_a_wrong_option_of_run_says_what_was_meant(option, advice):
    with pytest.raises(GraphError, match=advice):
        Graph().add(Template(name="a", template="{{ n }}")).run(**{option: 1})


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_gets_an_error_rather_than_a_hang():
    graph = Graph().add(Template(name="a", template="x"))
    graph.run()
    if not (child := os.fork()):
        try:
            graph.run()
        finally:
            os._exit(7 if "'spawn'" in str(sys.exception()) else 1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def test_changes_to_the_variables_reach_the_graph():
    graph = Graph(variables={"a": 1, "b": 2})
    graph.variables["c"] = 3
    graph.variables.update(a=0)
    assert graph.variables.pop("b") == 2
    assert graph.variables == {"a": 0, "c": 3}
