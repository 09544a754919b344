"""The graph is what the cells say. A shell stands in for the kernel here; test_in_jupyterlab.py has the real one."""

import os
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import nbformat
import pytest

from agentnb import AgentnbWarning

ASK = "%%workflow llm ask\nAsk"
KEPT = "%%workflow llm kept\nKept"
_numbers = count(1)


@pytest.fixture
def send(notebook):
    """Run a cell as a request from a front end."""

    def send(cell, id=None, deleted=(), sent=None):
        request = {"header": {"msg_id": str(next(_numbers)), "date": sent}, "metadata": {"deletedCells": deleted}}
        notebook.shell.get_parent = lambda: request
        return notebook(cell, id)

    return send


def save(notebook, *cells):
    nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))), "work.ipynb")
    os.utime("work.ipynb", (moment := next(_numbers), moment))
    notebook.shell.user_ns["__session__"] = str(Path("work.ipynb").absolute())


def test_a_deleted_cells_node_is_not_paid_for(notebook, send, server):
    send(ASK, "1"), send(KEPT, "2")
    send("graph.run()", "3", deleted=["1"])
    assert server.prompts == ["Kept"]
    assert notebook.output.stdout.startswith("Removed the node 'ask': its cell was deleted.")


@pytest.mark.parametrize("now", ["# %%workflow llm ask\n# Ask", "n = 1"])
def test_nor_is_that_of_a_cell_that_no_longer_declares_it(notebook, send, now):
    send(ASK, "1"), send(KEPT, "2"), send(now, "1")
    assert notebook.names == ["kept"]


def test_a_moved_cell_survives_the_requests_that_were_queued_with_it(notebook, send):
    send(ASK, "1"), send(KEPT, "2")
    for cell, id in [(KEPT, "2"), (ASK, "1"), ("pass", "3")]:
        send(cell, id, deleted=["1"])
    assert notebook.names == ["kept", "ask"]


def test_a_moved_cell_can_still_be_deleted_later(notebook, send, monkeypatch):
    monkeypatch.setattr("agentnb.magic.front_end._IN_TRANSIT", 0)
    send(KEPT, "2"), send(ASK, "1", deleted=["1"])
    send("pass", "3", deleted=["1"], sent=datetime.now(UTC))
    assert notebook.names == ["kept"]


def test_deleting_a_copy_brings_back_the_original(notebook, send):
    send(ASK, "1"), send(ASK + " again", "2")
    send("pass", "3", deleted=["2"])
    assert (notebook.graph.nodes["ask"].prompt, notebook.output.stdout) == ("Ask", "")


def test_what_python_put_in_its_place_stays(notebook, send):
    send(ASK, "1"), send("graph.add(graph.nodes['ask'].replace(prompt='Mine'));", "2")
    send("pass", "3", deleted=["1"])
    assert notebook.graph.nodes["ask"].prompt == "Mine"


def test_a_deleted_gate_stops_the_run_and_comes_back_with_its_edge(notebook, send, server):
    gate = "%%workflow approval sure\nGo on?"
    send(gate, "1"), send(ASK, "2"), send("%workflow connect sure ask", "3")
    send("pass", "4", deleted=["1"])
    assert "names 'sure', which is not a node" in notebook.error("graph.run()")
    send(gate, "1")
    assert send("graph.run()").status == "paused" and not server.requests


def test_lines_taken_out_of_a_cell_are_gone_before_it_runs_the_graph(notebook, send, server):
    send(ASK, "1"), send(KEPT, "2")
    lines = ["connect ask kept --when false", "set model dear", "set goal Win", "tag tone warm", "llm more --prompt M"]
    send("\n".join(f"%workflow {line}" for line in lines), "3")
    send("%workflow tag tone cold\n# %workflow set model dear\ngraph.run()", "3")
    assert {(each.prompt, each["model"]) for each in server.requests} == {("Ask", "scripted"), ("Kept", "scripted")}
    assert (notebook.graph.goal, list(notebook.graph.workflow.tags)) == ("", ["tone"])
    assert "Removed the edge ask → kept: its cell no longer says so." in notebook.output.stdout


def test_an_edge_follows_a_renamed_line_and_still_goes_with_its_own(notebook, send):
    send("%workflow template a --template x", "1"), send(KEPT, "2"), send("%workflow connect a kept", "3")
    send("%workflow template b --template x", "1")
    assert [(edge.source, edge.target) for edge in notebook.graph.edges] == [("b", "kept")]
    send("pass", "3")
    assert (notebook.names, notebook.graph.edges) == (["b", "kept"], [])


def test_to_remove_by_hand_what_has_just_gone_is_no_error(notebook, send):
    send(ASK, "1"), send(KEPT, "2"), send("%workflow connect ask kept", "3")
    send("%workflow disconnect ask kept\n%workflow remove ask", "3", deleted=["1"])
    assert (notebook.names, notebook.graph.edges) == (["kept"], [])


def test_running_all_again_on_a_new_graph_says_nothing(notebook, send):
    for _ in range(2):
        send("import agentnb; graph = agentnb.Graph()", "0"), send(ASK, "1")
        assert (notebook.names, notebook.output.stdout) == (["ask"], "")


def test_code_that_a_cell_runs_takes_nothing_back(notebook, send):
    for _ in range(2):
        send("%%capture\n" + ASK, "1")
        send("%workflow llm b --prompt B\nget_ipython().run_cell('pass')", "2")
    assert notebook.names == ["ask", "b"]
    send("pass", "3", deleted=["1"])
    assert notebook.names == ["b"]


@pytest.mark.parametrize(("deleted", "fate"), [((), "was renamed to 'few'"), (["1"], "its cell was deleted")])
def test_readers_do_not_fall_to_a_variable_of_the_old_name(notebook, send, server, deleted, fate):
    send("tickets = ['all', 'of', 'them']", "0")
    send("%%workflow python tickets\ndef first(): return ['one']", "1")
    send("%%workflow llm ask --for-each tickets\n{{ item }}", "2")
    send("%%workflow python few\ndef first(): return ['one']", "3" if deleted else "1", deleted)
    assert deleted or "The old name is still read by 'ask'" in notebook.output.stdout
    assert fate in notebook.error("graph.run()") and not server.requests
    send("tickets = ['meant']\ngraph.run()", "4")
    assert server.prompts == ["meant"]


def test_a_node_whose_cell_is_not_in_the_saved_notebook_is_marked_and_warned_of(notebook, send, server):
    save(notebook)
    send(ASK), send(KEPT)
    assert "doubtful" not in notebook.shown("image/svg+xml")[0].partition("</style>")[2]
    save(notebook, KEPT)
    send("graph.display()")
    assert 'doubtful" data-node="ask"' in (svg := notebook.shown("image/svg+xml")[0])
    assert 'doubtful" data-node="kept"' not in svg
    with pytest.warns(
        AgentnbWarning, match="'ask' is still in the graph, though its cell was changed or deleted"
    ) as told:
        send("graph.run()")
    assert "ipython-input" in told[0].filename
    send(ASK), send("graph.display()")
    assert 'doubtful" data-node' not in notebook.shown("image/svg+xml")[0]


def test_without_cell_ids_or_a_file_a_likely_rename_is_marked(notebook, send):
    send(ASK), send(KEPT), send(ASK.replace("ask", "query"))
    svg = notebook.shown("image/svg+xml")[0]
    assert svg.count('doubtful" data-node') == 1 and "ask: its cell may have been renamed to" in svg
