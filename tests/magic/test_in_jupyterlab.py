import pytest

from tests.support.lab import lab  # noqa: F401


@pytest.mark.slow
def test_jupyterlab_names_the_graph_and_tells_a_renamed_cell(lab):  # noqa: F811
    notebook = lab.open("%load_ext agentnb", "%%workflow template old\nHello")
    notebook.run(0)
    notebook.run(1)
    cell = notebook.run(1, source="%%workflow template new --run\n**Hello** again")
    assert cell.locator(".jp-OutputArea strong").inner_text() == "Hello"
    assert notebook.evaluate("[node.name for node in graph.nodes] == ['new']")
    assert notebook.evaluate("__session__.endswith(graph.name + '.ipynb')")
