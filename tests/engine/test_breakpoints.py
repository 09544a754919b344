"""Where a run stops, what it says of that, and what a step does from there."""

import asyncio

import pandas as pd
import pytest

from agentnb import LLM, Graph, GraphError, Python, Subgraph

PEOPLE = {"people": pd.DataFrame({"name": ["Ann", "Bob", "Cy"]}, index=[119, 0, 7])}


def pair(first=1):
    return Graph("pair").add(Python(name="a", function=lambda: first), Python(name="b", function=lambda a: a + 1))


def letters(server, **options):
    async def greeting(item):
        await asyncio.sleep(0.05 if item.name == "Ann" else 0)  # The first row is the last to arrive.
        return f"Hi {item.name}"

    inner = Graph().add(greeting, LLM(name="draft", prompt="{{ greeting }}"), LLM(name="end", prompt="End {{ draft }}"))
    return Graph().add(Subgraph(name="letters", graph=inner, for_each="people", **options))


def test_rows_stop_in_order_and_each_stop_names_its_row(server):
    run = letters(server).start(PEOPLE, breakpoints=["letters.draft"]).wait()
    for done, row in enumerate(["row 0 (index 119)", "row 1 (index 0)", "row 2 (index 7)"]):
        assert run.reason == f"At the breakpoint before 'letters.draft', {row}."
        assert len(server.requests) == 2 * done
        run.resume().wait()
    assert run.status == "completed"


def test_a_step_from_a_breakpoint_in_a_subgraph_runs_that_node_for_that_row(server):
    run = letters(server).start(PEOPLE, breakpoints=["letters.draft"]).wait().resume().wait()
    assert run.next == "letters.draft"
    assert run.step().next == "letters.end" and server.prompts[2:] == ["Hi Bob"]
    assert run.step(out=True).status == "completed"


@pytest.mark.filterwarnings("ignore:.*went on with gaps")
def test_a_row_that_failed_does_not_hold_the_later_stops_up(server):
    inner = Graph().add(
        Python(name="one", function=lambda item: item), Python(name="two", function=lambda one: 1 / one)
    )
    graph = Graph().add(Subgraph(name="each", graph=inner, for_each="[0, 1, 2]", on_error="continue"))
    run = graph.start(breakpoints=["each.two"]).wait().resume().wait()
    assert run.reason.endswith("row 1.")
    assert list(run.step().rows("each")._status) == ["failed", "completed", "pending"]


def test_a_stop_in_a_loop_names_its_pass_whose_inputs_can_be_read():
    graph = Graph().add(Python(name="grow", function=lambda grow=1: grow * 2)).connect("grow", "grow", max_iterations=3)
    run = graph.start(breakpoints=["grow"]).wait().resume().wait().resume().wait()
    assert run.reason == "At the breakpoint before 'grow', pass 3."
    assert [run.inputs("grow", iteration=each).value[0] for each in (2, 3)] == [2, 4]
    with pytest.raises(GraphError, match="has no pass 4"):
        run.inputs("grow", iteration=4)


@pytest.mark.parametrize("node", ["a", "b"])
def test_a_breakpoint_is_met_again_after_an_edit(node):
    run = (graph := pair()).start(breakpoints=[node]).wait().resume().wait()
    assert run.status == "completed"
    graph.add(Python(name="a", function=lambda: 10))
    assert run.resume().wait().reason == f"At the breakpoint before {node!r}."
    assert run.resume().wait()["b"] == 11


def test_a_change_made_at_a_breakpoint_does_not_stop_there_twice():
    run = (graph := pair()).start(breakpoints=["b"]).wait().set("a", 5)
    graph.add(Python(name="b", function=lambda a: -a))
    assert run.resume().wait()["b"] == -5


def test_the_breakpoint_of_a_removed_node_goes_with_it():
    run = (graph := pair()).start(breakpoints=["b"]).wait()
    graph.remove("b")
    assert (run.resume().wait().status, run.breakpoints) == ("completed", set())
