"""`run.review` in real JupyterLab, by keyboard alone."""

import pytest
from playwright.sync_api import expect

from tests.support.lab import lab  # noqa: F401

pytestmark = pytest.mark.slow

THINGS = ["card", "cash", "transfer", "topup", "refund", "account", "exchange"]
FAULTS = ["late", "lost", "declined", "fee", "limit", "pending", "reverted", "wrong", "twice", "blocked", "unknown"]
TOPICS = {f"{thing}_{fault}": f"A {thing} that is {fault}" for thing in THINGS for fault in FAULTS}
HOSTILE = '<img src="http://127.0.0.1:9/x" onerror="window.pwned = 1">'
GRAPH, SHOW, OTHER = range(3)
SETUP = """
import pandas as pd
from agentnb import LLM, Graph, Model

graph = Graph({name!r}, model=Model("scripted", base_url={url!r}))
graph.add(LLM(name="triage", for_each="tickets", prompt="{{{{ item.text }}}}", {options}))
run = graph.run({{"tickets": pd.DataFrame({{"text": {texts!r}}})}})
"""


@pytest.fixture(scope="module")
def notebook(lab):  # noqa: F811
    return lab.open("", "", "", width=1000)


def truth(text):
    return list(TOPICS)[int(text.split()[1]) * 5 % 77]


def guess(text):
    return "card_late" if int(text.split()[1]) % 3 == 0 else truth(text)


def test_thirty_rows_by_keyboard_alone_across_a_restart(notebook, server):
    server.script = lambda request: {"topic": guess(request.prompt)}
    texts = [f"ticket {n} {HOSTILE}" for n in range(60)]
    setup = SETUP.format(name="one", url=server.url, options=f"choices={ {'topic': TOPICS} }", texts=texts)
    keyboard, cell = notebook.page.keyboard, notebook.cell(SHOW)

    def start():
        notebook.run(GRAPH, setup)
        notebook.run(SHOW, "review = run.review('triage', rows=30); review")
        expect(cell.get_by_role("combobox")).to_be_focused()

    def keys(some):
        return "".join("\n" if guess(text) == truth(text) else truth(text).replace("_", " ") + "\n" for text in some)

    def shows(number):
        expect(cell.locator(".sheet .text")).to_have_text(drawn[number])

    start()
    drawn = notebook.evaluate("review.rows.text.tolist()")
    shows(0)
    expect(cell.locator(".definition")).to_have_text(TOPICS[guess(drawn[0])])
    expect(cell.get_by_role("option")).to_have_count(77)

    keyboard.type("zzz\n\n")  # What finds no label answers nothing, however often Enter follows.
    expect(cell.locator(".complaint")).to_contain_text("No label matches")
    keyboard.press("Escape")
    keyboard.type("exch unk\n")
    keyboard.press("ArrowRight")
    shows(2)
    keyboard.press("ArrowLeft"), keyboard.press("Control+z")
    shows(0)
    keyboard.type(keys(drawn[:12]))
    expect(cell.locator(".agentnb-review")).to_have_attribute("data-pending", "0")
    assert notebook.evaluate("graph.labels('triage').text.tolist()") == drawn[:12]

    # These keys meet a kernel that hears nothing, and is then restarted.
    notebook.evaluate("setattr(review, 'hear', lambda message: None)")
    keyboard.type(keys(drawn[12:18]))
    expect(cell.locator(".notice.warning")).to_contain_text("6 not stored yet")
    notebook.page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    notebook.wait_for_kernel()
    start()
    shows(18)
    keyboard.type(keys(drawn[18:]) + "dd")  # In a notebook, "dd" deletes the cell.
    right = sum(guess(text) == truth(text) for text in drawn)
    expect(cell.locator(".end")).to_contain_text(f"{right / 30:.1%}95% interval")
    stored = notebook.evaluate("graph.labels('triage')[['text', 'topic', '_drawn']].values.tolist()")
    assert stored == [[text, truth(text), "random"] for text in drawn]
    assert notebook.page.locator(".jp-CodeCell").count() == 3 and not notebook.page.evaluate("window.pwned")


def test_booleans_numbers_text_and_lists_are_typed_while_the_kernel_is_busy(notebook, server, tmp_path):
    server.script = lambda request: {"late": True, "days": 2, "reply": "Sorry", "tags": ["a"], "code": "X"}
    options = "outputs='late: bool, days: int, reply: str, tags: list[a|b], code: str?'"
    notebook.run(GRAPH, SETUP.format(name="two", url=server.url, options=options, texts=["one", "two"]))
    cell, keyboard = notebook.run(SHOW, "run.review('triage')"), notebook.page.keyboard
    expect(box := cell.get_by_role("combobox")).to_be_focused()
    free = tmp_path / "free"
    notebook.run(OTHER, f"import os, time\nwhile not os.path.exists({str(free)!r}): time.sleep(0.05)", wait=False)
    box.focus()
    keyboard.type("n\n2.5\n")
    expect(cell.locator(".complaint")).to_have_text("That is not a whole number.")
    keyboard.press("Escape")
    keyboard.type("3\n")
    keyboard.press("ArrowUp")
    keyboard.type(", truly\nb\n")
    keyboard.press("Tab"), keyboard.press("ArrowDown")
    keyboard.type("\n\n\n")
    expect(cell.locator(".tally")).to_have_text("2 of 2")
    free.touch()
    expect(cell.locator(".end")).to_contain_text("50.0%")
    assert notebook.evaluate("graph.labels('triage').iloc[:, 1:6].fillna('none').values.tolist()") == [
        [False, 3, "Sorry, truly", ["a", "b"], "none"],
        [True, 2, "Sorry", ["a"], "X"],
    ]
