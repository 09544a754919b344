"""Cells under real hands. What counts is what reached the model's server, and what the saved notebook shows."""

# ruff: noqa: F811

import threading

import nbconvert
import nbformat
import pytest
from playwright.sync_api import expect

from tests.support.lab import lab  # noqa: F401
from tests.support.machine import until

pytestmark = pytest.mark.slow

_WIDGET = "jupyterapp.shell.currentWidget"


def start(server):
    return f"%load_ext agentnb\n%workflow set model scripted --base-url {server.url}"


def on_cell(notebook, index, *commands):
    notebook.page.evaluate(f"index => {{ {_WIDGET}.content.activeCellIndex = index }}", index)
    for command in commands:
        notebook.command(f"notebook:{command}")


def test_only_what_the_cells_say_is_paid_for(lab, server):
    asks = [f"%%workflow llm {name}\n{name.title()}" for name in ("moved", "deleted", "silenced", "old", "emptied")]
    notebook = lab.open(start(server), *asks, "graph.run(cache=False);")

    def paid(last):
        server.requests.clear()
        notebook.run(last)
        return sorted(server.prompts)

    notebook.command("notebook:run-all-cells")
    assert sorted(server.prompts) == ["Deleted", "Emptied", "Moved", "Old", "Silenced"]
    assert notebook.evaluate("__session__.endswith(graph.name + '.ipynb')")

    on_cell(notebook, 2, "delete-cell")
    assert paid(5) == ["Emptied", "Moved", "Old", "Silenced"]
    expect(notebook.cell(5)).to_contain_text("Removed the node 'deleted': its cell was deleted.")

    notebook.run(2, "# %%workflow llm silenced\n# Silenced")
    cell = notebook.run(3, "%%workflow llm new --run\n**New** for $5 or $10")
    assert cell.locator(".jp-OutputArea strong").inner_text() == "New"
    assert paid(5) == ["**New** for $5 or $10", "Emptied", "Moved"]

    # Every request of this Run All names the moved cell as deleted.
    on_cell(notebook, 1, "cut-cell", "paste-cell-below")
    server.requests.clear()
    notebook.command("notebook:run-all-cells")
    assert sorted(server.prompts) == ["**New** for $5 or $10", "Emptied", "Moved"]

    # The kernel hears nothing of an empty cell, but the saved file shows it.
    notebook.run(4, "")
    notebook.command("docmanager:save")
    picture = notebook.run(5, "graph")
    expect(picture.locator("g.node.doubtful")).to_have_attribute("data-node", "emptied")

    notebook.run(5, "import pandas as pd\nrows = pd.DataFrame({'review': ['Good'], 'Customer Name': ['Kim']})")
    notebook.cell(4).locator(".cm-content").click()
    notebook.page.keyboard.insert_text("%%workflow llm greet --for-each rows --run\nDear {{ item.")
    notebook.page.keyboard.press("Tab")
    notebook.page.locator(".jp-Completer-item", has_text="Customer Name").click()
    notebook.page.keyboard.insert_text(" }}, $5 or $10?")
    assert paid(4) == ["Dear Kim, $5 or $10?"]
    expect(notebook.cell(4).locator(".mathjax_ignore td").last).to_have_text("echo: Dear Kim, $5 or $10?")
    notebook.page.close()


def test_a_saved_picture_is_whole_gives_its_age_and_shows_in_a_copy_and_an_export(lab, server):
    chain = (
        "from agentnb import LLM, Template\ngraph.add(LLM(name='n0', prompt='Go'))\n"
        "graph.add(*(Template(name=f'n{n + 1}', template='{{ n%d }}' % n) for n in range(11)))"
    )
    notebook = lab.open(start(server), chain, "graph.run();")
    release = threading.Event()
    server.script = lambda request: release.wait(120) and "Done"
    notebook.run(0)
    live = notebook.run(1).locator(".stage")
    expect(live.locator("g.node")).to_have_count(12)
    assert live.evaluate("stage => stage.scrollHeight <= stage.clientHeight")

    notebook.run(2, wait=False)
    expect(notebook.cell(2)).to_contain_text("0/12 nodes")
    release.set()
    expect(notebook.cell(2)).to_contain_text("12/12 nodes")
    assert [list(output["data"]) for output in notebook.outputs(2)] == [["text/plain"]]

    until(lambda: 'completed" data-node="n11"' in notebook.outputs(1)[1]["data"]["image/svg+xml"])
    notebook.command("docmanager:save")
    saved = nbformat.read(notebook.path, as_version=4)
    saved.cells[0].source += "\n# An edit elsewhere, after which it is not trusted."
    nbformat.write(saved, lab.folder / "copy.ipynb")
    notebook.command("docmanager:open", path="copy.ipynb", options={"mode": "split-right"})
    original, copy = (notebook.page.locator(".jp-Notebook").nth(n).locator(".agentnb-snapshot") for n in (0, 1))
    expect(copy.locator("img")).to_be_visible()
    expect(copy).to_contain_text("perhaps out of date")
    expect(original).to_be_hidden()

    notebook.page.emulate_media(color_scheme="dark")
    notebook.page.goto("about:blank")
    notebook.page.set_content(nbconvert.HTMLExporter().from_notebook_node(saved)[0])
    expect(notebook.page.locator(".agentnb-picture img")).to_have_css("color-scheme", "light")
    notebook.page.close()
