"""Pins come back by themselves, but only to the notebook where they were made."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest
from jupyter_client.manager import start_new_kernel

from tests.support.notebook import Notebook

CELL = "%%workflow llm {} --for-each words\nSay {{{{ item }}}}"
SAY = CELL.format("say")
PIN = "graph.run(); graph.pin('say', 'pinned', row=0);"


@contextmanager
def opened(path="one.ipynb"):
    with Notebook() as notebook:
        notebook(f"__session__ = {str(Path(path).absolute())!r}; words = ['a', 'b']")
        yield notebook


@pytest.fixture
def pinned(server):
    with opened() as notebook:
        notebook(SAY)
        notebook(PIN)


def pins_after_restart(*cells, path="one.ipynb", node="say"):
    with opened(path) as notebook:
        for cell in cells:
            notebook(cell)
        return notebook.graph.pins(node).values.tolist()


@pytest.mark.slow
def test_they_come_back_to_a_real_kernel_after_a_restart(server):
    manager, client = start_new_kernel(env=os.environ | {"JPY_SESSION_NAME": str(Path("one.ipynb").absolute())})

    def run_all(*cells):
        printed = []
        for cell in ("%load_ext agentnb\nwords = ['a', 'b']", SAY, *cells):
            reply = client.execute_interactive(
                cell, timeout=240, output_hook=lambda message: printed.append(message["content"].get("text", ""))
            )
            assert reply["content"]["status"] == "ok", reply["content"]
        return "".join(printed)

    try:
        run_all(PIN)
        manager.restart_kernel()
        client.wait_for_ready(240)
        printed = run_all("print(graph.run()['say'])")
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)

    assert "Restored 1 pin of 'say'" in printed and "['pinned', 'echo: Say b']" in printed
    assert len(server.requests) == 2


def test_another_notebook_or_python_code_gets_them_only_by_asking(pinned):
    namesake, built = "other/one.ipynb", "from agentnb import *; graph = Graph('one').add(LLM(name='say', prompt='Hi'))"

    assert pins_after_restart(SAY, path=namesake) == pins_after_restart(built) == []
    assert pins_after_restart(SAY, "graph.restore_pins();", path=namesake) == [["a", "pinned"]]
    assert pins_after_restart(SAY, path=namesake) == [["a", "pinned"]]
    pins_after_restart(SAY, "graph.unpin('say');", path=namesake)
    assert pins_after_restart(SAY) == [["a", "pinned"]]


def test_a_dropped_pin_stays_dropped(pinned):
    assert pins_after_restart(SAY, "graph.unpin('say');", SAY) == pins_after_restart(SAY) == []


@pytest.mark.parametrize("removal", ["%workflow remove say", "%workflow reset"])
def test_they_come_back_with_a_node_that_was_removed(pinned, removal):
    assert pins_after_restart(SAY, removal, SAY) == [["a", "pinned"]]


def test_they_follow_a_renamed_node(pinned):
    with opened() as notebook:
        notebook(SAY, id="cell")
        notebook(CELL.format("tell"), id="cell")

    assert pins_after_restart(CELL.format("tell"), node="tell") == [["a", "pinned"]]
    assert pins_after_restart(SAY) == []


@pytest.mark.parametrize("renaming", ["%workflow set name support", "graph.name = 'support'"])
def test_they_follow_a_renamed_graph(pinned, renaming):
    pins_after_restart(SAY, renaming)

    assert pins_after_restart(SAY, renaming) == [["a", "pinned"]]
    assert pins_after_restart("%workflow set name support", SAY) == [["a", "pinned"]]


def test_they_come_back_to_a_cell_of_several_nodes_and_stay_when_it_runs_again(pinned):
    with opened() as notebook:
        for _ in range(2):
            notebook("%%workflow\n- {kind: llm, name: say, for_each: words, prompt: 'Say {{ item }}'}", id="cell")
            assert len(notebook.graph.pins("say")) == 1


def test_a_correction_made_since_an_export_holds_when_that_is_loaded_again(pinned):
    pins_after_restart(SAY, "%workflow export one.json", "graph.pin('say', 'newer', row=0);")

    assert pins_after_restart("%workflow load one.json") == [["a", "newer"]]
