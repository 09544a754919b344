"""The picture and the debugger in real JupyterLab. Each test checks what is on screen, and the `Run` behind it."""

import csv
import json
import re
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.lab import lab  # noqa: F401
from tests.support.machine import until
from tests.support.server import Status
from tests.support.services import MailServer

pytestmark = pytest.mark.slow

GRAPH, SHOW, OTHER = range(3)
SUPPORT = """
import os
import pandas as pd
from agentnb import LLM, Approval, Graph, Model, Python, Subgraph, Template

os.environ["AGENTNB_HOME"] = {home!r}
graph = Graph("support", model=Model("scripted", base_url={url!r}, price=(1000, 2000), concurrency=1))
graph.add(
    Python(name="tickets", function=lambda: pd.DataFrame({{"text": {texts!r}}})),
    LLM(name="triage", for_each="tickets", prompt="{{{{ item.text }}}}", outputs="topic: a|b, stars: int"),
    Template(name="report", template="{{{{ triage.stars | sum }}}} stars"),
)
"""
# After each action the kernel waits for a file.
STALLING = """
import time

def stall(name):
    for _ in range(6000):
        os.path.exists(os.path.join({folder!r}, name)) or time.sleep(0.01)

debugger._canvas.on_msg(lambda *_: stall("canvas"))
debugger._inspector.pane.grid.on_msg(lambda *_: stall("grid"))
"""
MAILING = """
from agentnb import Agent, Tool

people = pd.DataFrame({{"name": [f"p{{n:03}}" for n in range(500)]}}, index=range(1000, 1000 - 500, -1))
people["team"] = [["north", "south"][n % 2] for n in range(500)]
letter = {{"to": "kim@example.org", "subject": "{{{{ item.name }}}}", "body": "{{{{ item.sure }}}}"}}
graph.remove("report").remove("triage").add(
    Agent("mailer").install("email", **{settings!r}),
    Python(name="tickets", function=lambda: people),
    Approval(name="sure", for_each="tickets", question="Send this?", text="Dear {{{{ item.name }}}}"),
    Tool(name="sent", for_each="sure", tool="email.send", arguments=letter),
);
"""
LETTERS = """
table = pd.DataFrame({"text": ["one", "two", "three", "four"]}, index=[9, 8, 7, 6])
inner = Graph().add(LLM(name="draft", prompt="Hi {{ item.text }}"), LLM(name="end", prompt="End {{ draft }}"))
graph.remove("report").remove("triage").add(
    Python(name="tickets", function=lambda: table),
    Subgraph(name="each", graph=inner, for_each="tickets"),
);
"""
HOSTILE = '<img src="http://127.0.0.1:9/x" onerror="window.pwned = 1">'


@pytest.fixture(scope="module")
def notebook(lab):  # noqa: F811
    return lab.open("", "", "", width=900)


class Screen:
    def __init__(self, notebook, server, home):
        self.notebook, self.server, self._home = notebook, server, str(home)
        self.cell = notebook.cell(SHOW)
        self.status = self.cell.locator(".toolbar .status")
        server.script = lambda request: {"topic": "a", "stars": 1}

    def open(self, more="", show="debugger = graph.debug(); debugger", texts=("one", "two", "three", "four")):
        self.notebook.run(GRAPH, SUPPORT.format(home=self._home, url=self.server.url, texts=list(texts)) + more)
        self.notebook.run(SHOW, show)
        expect(self.node("tickets")).to_be_visible()

    def hold(self, prompt):
        """Keep the reply to `prompt` back until the event is set."""
        release, script = threading.Event(), self.server.script
        self.server.script = lambda request: (request.prompt != prompt or release.wait(120)) and script(request)
        return release

    def button(self, name):
        return self.cell.get_by_role("button", name=name, exact=True)

    def node(self, path):
        return self.cell.locator(f'g.node[data-node="{path}"]')

    def select(self, path):
        self.node(path).locator(".name").click()
        expect(self.cell.locator(".title b")).to_have_text(path)

    def value(self, text):
        return self.cell.get_by_role("gridcell", name=text, exact=True)

    def column(self, number):
        return self.cell.locator(f".agentnb-grid tbody td:nth-of-type({number + 1})")

    def shows(self, **statuses):
        for path, status in statuses.items():
            expect(self.node(path)).to_have_class(re.compile(rf"\b{status}\b"))

    def rests(self, status, **statuses):
        """The screen and the run agree on these."""
        self.shows(**statuses)
        expect(self.status).to_contain_text(status)
        assert self.run("status") == status
        assert self.run("statuses").items() >= statuses.items()

    def run(self, expression):
        return self.notebook.evaluate(f"debugger.run{'.' * expression[0].isalpha()}{expression}")

    def download(self, button):
        with self.notebook.page.expect_download() as download:
            self.button(button).click()
        return download.value.suggested_filename, Path(download.value.path()).read_text("utf-8-sig")


@pytest.fixture
def screen(notebook, server, tmp_path):
    yield Screen(notebook, server, tmp_path)
    assert notebook.refused == []


@pytest.fixture
def mail():
    with MailServer() as server:
        yield server


def mailed(mail):
    bodies = {each["Subject"]: each.get_content().strip() for each in mail.messages}
    assert len(bodies) == len(mail.messages)
    return bodies


def test_the_picture_follows_a_blocking_run_and_is_saved_as_a_snapshot(screen, notebook):
    screen.open(show="graph.display()")
    screen.shows(triage="pending")
    release = screen.hold("three")
    notebook.run(OTHER, "run = graph.run()", wait=False)
    screen.shows(tickets="completed", triage="running", report="pending")
    expect(screen.node("triage")).to_contain_text("2/4")
    release.set()
    screen.shows(triage="completed", report="completed")
    expect(screen.cell.locator("img")).to_be_hidden()
    until(lambda: 'node completed" data-node="report"' in notebook.outputs(SHOW)[1]["data"]["image/svg+xml"])
    assert len(json.dumps(notebook.outputs(SHOW))) < 20_000

    notebook.run(OTHER, "graph.add(graph.nodes['triage'].replace(prompt='On {{ item.text }}'));")
    screen.shows(tickets="completed", triage="stale", report="stale")
    expect(screen.cell.locator(".caption")).to_contain_text("2 nodes stale, 4 calls, about $0.08")


def test_step_runs_one_node_even_on_a_double_click(screen):
    screen.open()
    expect(screen.node("tickets").get_by_text("next")).to_be_visible()
    expect(screen.button("Pause")).to_be_disabled()
    box, mouse = screen.button("Step").bounding_box(), screen.notebook.page.mouse
    mouse.click(box["x"] + 9, box["y"] + 9)
    expect(screen.node("triage").get_by_text("next")).to_be_visible()
    expect(screen.button("Step")).to_be_enabled()
    # The second half of a slow double click, after the node has finished.
    mouse.down(click_count=2)
    mouse.up(click_count=2)
    expect(screen.column(0)).to_have_text(["one", "two", "three", "four"])
    screen.select("triage")
    expect(screen.cell.locator(".turn", has_text="user")).to_contain_text("one")
    screen.rests("paused", tickets="completed", triage="pending")
    assert screen.server.requests == []

    screen.button("Step").click()
    screen.rests("paused", triage="completed", report="pending")
    expect(screen.status).to_contain_text("60 tokens · $0.08")


def test_a_breakpoint_pauses_before_its_node(screen):
    screen.open()
    screen.select("report")
    screen.button("Breakpoint").click()
    screen.shows(report="breakpoint")
    screen.button("Run").click()
    expect(screen.cell.locator(".notices")).to_have_text("At the breakpoint before 'report'.")
    screen.rests("paused", triage="completed", report="pending")
    screen.button("Run").click()
    screen.rests("completed", report="completed")
    expect(screen.value("4 stars")).to_be_visible()


def test_pause_in_the_middle_of_a_map(screen):
    screen.open()
    release = screen.hold("two")
    screen.button("Run").click()
    until(lambda: "two" in screen.server.prompts)
    screen.button("Pause").click()
    expect(screen.status).to_contain_text("pausing")
    release.set()
    expect(screen.node("triage")).to_contain_text("2/4")
    screen.rests("paused", triage="pending")
    expect(screen.column(3)).to_have_text(["completed", "completed", "pending", "pending"])
    assert screen.server.prompts == ["one", "two"]
    screen.button("Run").click()
    screen.rests("completed", report="completed")
    assert screen.server.prompts == ["one", "two", "three", "four"]


def test_edit_a_row_and_continue(screen):
    screen.open(show="debugger = graph.run().debug(); debugger")
    screen.select("triage")
    screen.value("two").click()
    screen.button("Edit").click()
    stars = screen.cell.get_by_label("stars", exact=True)
    stars.fill("lots")
    screen.button("Save and continue").click()
    expect(screen.cell.locator(".inspector .form").get_by_role("alert")).to_contain_text("must be a whole number")
    assert screen.run("['report']") == "4 stars"
    stars.fill("10")
    screen.button("Save and continue").click()
    expect(screen.column(2)).to_have_text(["1", "10", "1", "1"])
    screen.select("report")
    expect(screen.value("13 stars")).to_be_visible()
    screen.rests("completed", report="completed")
    assert screen.run("['report']") == "13 stars"
    assert len(screen.server.requests) == 4


def test_retry_failed_rows(screen):
    screen.open()
    working = screen.server.script
    screen.server.script = lambda request: Status(400, "too long") if request.prompt == "three" else working(request)
    screen.button("Run").click()
    screen.rests("failed", triage="failed")
    expect(screen.node("triage")).to_contain_text("3/4, 1 failed")
    screen.cell.get_by_label("Failed rows only").check()
    expect(screen.column(0)).to_have_text(["three"])
    expect(screen.column(4)).to_contain_text("too long")
    screen.server.script = working
    screen.button("Retry failed rows").click()
    screen.rests("completed", triage="completed", report="completed")
    assert screen.server.prompts == ["one", "two", "three", "four", "three"]


def test_what_is_typed_and_approved_at_the_desk_is_what_is_mailed(screen, mail):
    screen.open(MAILING.format(settings=mail.settings), "debugger = graph.run().debug(); debugger")
    press, write = screen.notebook.page.keyboard.press, screen.notebook.page.keyboard.type
    text, summary = screen.cell.get_by_label("Text", exact=True), screen.cell.locator(".summary")
    heading, filter = screen.cell.locator(".card .facts"), screen.cell.locator(".agentnb-desk").get_by_label("Filter")
    expect(heading).to_contain_text("sure · row 0 (index 1000) · waiting")
    expect(screen.cell.locator(".card dd")).to_have_text(["p000", "north"])

    # Typed text outlasts a click, a page, a sort, a filter, another tab and another node.
    text.fill("Edited 0")
    screen.value("p001").click()
    text.fill("Edited 1")
    screen.button("Last page").click()
    expect(text).to_have_value("Dear p490")
    screen.button("team").click()
    filter.fill("p00")
    expect(screen.cell.locator(".agentnb-desk .range")).to_have_text("10 rows, filtered from 500")
    screen.button("Inputs").click()
    screen.select("tickets")
    screen.select("sure")
    screen.button("Approve").first.click()
    screen.cell.get_by_role("row", name="p000").get_by_role("button", name="Approve").click()
    expect(summary).to_contain_text("499 waiting · 1 approved")

    screen.value("p002").click()
    press("a")
    expect(heading).to_contain_text("row 4 ")  # Sorted by team.
    press("r")
    press("e")
    press("Control+a")
    write("a ruder text")
    press("Control+Enter")
    expect(summary).to_contain_text("496 waiting · 3 approved · 1 rejected")
    # A verdict is for the text as it was, so typing takes it back.
    screen.value("p002").click()
    text.fill("Edited 2")
    expect(summary).to_contain_text("497 waiting · 2 approved")
    screen.value("p004").click()
    press("u")
    screen.button("Approve all 8").click()
    expect(summary).to_contain_text("490 waiting · 10 approved · 0 rejected")
    screen.value("p009").click()
    press("r")

    filter.fill("")
    screen.cell.get_by_label("Reason for these").fill("Not today")
    screen.button("Reject all 490").click()
    assert mail.messages == []
    screen.button("Run").click()
    screen.rests("completed", sent="completed")
    edits = {0: "Edited 0", 1: "Edited 1", 2: "Edited 2", 6: "a ruder text"}
    assert mailed(mail) == {f"p{n:03}": edits.get(n, f"Dear p{n:03}") for n in range(9)}
    assert screen.run("['sure'].reason.dropna().tolist()") == ["Not today"] * 490
    expect(screen.cell.get_by_role("log")).to_contain_text('{"approved": True, "text": "a ruder text"}, row=6)')


def test_keys_at_the_desk_answer_only_rows_that_were_seen_while_the_kernel_is_behind(screen, mail, tmp_path):
    more = MAILING.format(settings=mail.settings).replace("500", "13")
    screen.open(more, "debugger = graph.run().debug(); debugger")
    keyboard, heading = screen.notebook.page.keyboard, screen.cell.locator(".card .facts")
    screen.value("p000").click()
    screen.notebook.run(OTHER, STALLING.format(folder=str(tmp_path)).replace(".grid.", "._own.children[0]."))
    screen.cell.locator(".agentnb-desk").get_by_role("grid").focus()
    keyboard.type("are!")
    keyboard.press("Control+Enter")
    keyboard.type("rrrrrra" + "rrr")  # The last three are for a page that has not come.
    (tmp_path / "grid").touch()
    expect(heading).to_contain_text("row 10 (index 990) · waiting")
    keyboard.type("rra")
    screen.button("Run").click()
    screen.rests("completed", sent="completed")
    assert mailed(mail) == {"p000": "Dear p000", "p002": "Dear p002!", "p009": "Dear p009", "p012": "Dear p012"}


def test_each_stop_shows_the_prompt_that_is_then_sent_and_the_lines_do_it_again(screen):
    screen.server.script = lambda request: request.prompt
    screen.open(LETTERS)
    notice, prompt = screen.cell.locator(".notices"), screen.cell.locator(".turn pre")
    screen.button("Step").click()
    screen.shows(tickets="completed")
    screen.button("Step in").click()
    expect(notice).to_have_text("Next is 'each.draft', row 0 (index 9).")
    screen.select("each.end")
    screen.button("Breakpoint").click()
    for row, text in enumerate(["one", "two"]):
        screen.button("Run").click()
        expect(notice).to_have_text(f"At the breakpoint before 'each.end', row {row} (index {9 - row}).")
        expect(prompt).to_have_text(f"End Hi {text}")
        assert f"End Hi {text}" not in screen.server.prompts
    screen.button("Step").click()
    expect(notice).to_contain_text("Next is 'each.")
    assert screen.server.prompts[-1] == "End Hi two"
    screen.button("Step out").click()
    screen.rests("completed", each="completed")

    lines, sent = screen.cell.get_by_role("log").inner_text(), sorted(screen.server.prompts)
    screen.server.requests.clear()
    screen.notebook.run(SHOW, "debugger = graph.debug(cache=False); debugger")
    screen.notebook.run(OTHER, lines + ";")
    screen.rests("completed", each="completed")
    assert sorted(screen.server.prompts) == sent and len(sent) == 8


def test_stop_during_a_step_and_restart(screen):
    screen.open(show="debugger = graph.start(paused=True).step().debug(); debugger")
    release = screen.hold("two")
    screen.button("Step").click()
    until(lambda: "two" in screen.server.prompts)
    screen.button("Stop").click()
    screen.rests("stopped", tickets="completed", triage="pending")
    expect(screen.button("Stop")).to_be_disabled()
    assert screen.run("rows('triage')['_status'].tolist()") == ["completed", "pending", "pending", "pending"]
    release.set()
    first = screen.run("id")
    screen.button("Restart").click()
    screen.rests("paused", tickets="pending")
    assert screen.run("id") != first


def test_a_form_asks_for_a_missing_input(screen):
    screen.open("graph.variables['n'] = {'type': 'integer'}; graph.add(Template(name='next', template='{{ n + 1 }}'));")
    expect(screen.button("Step")).to_be_disabled()
    screen.cell.get_by_label("n", exact=True).fill("41")
    screen.button("Start").click()
    screen.button("Run").click()
    screen.rests("completed", next="completed")
    assert screen.run("['next']") == "42"


def test_a_table_is_paged_sorted_and_filtered(screen):
    screen.open(texts=[f"t{n:02}" for n in range(25)])
    screen.button("Step").click()
    screen.button("Last page").click()
    expect(screen.cell.locator(".range")).to_have_text("21–25 of 25 rows")
    screen.cell.get_by_label("Filter").fill("T2")
    expect(screen.cell.locator(".range")).to_have_text("5 rows, filtered from 25")
    screen.button("text").click()
    screen.cell.locator('th[aria-sort="ascending"] button').click()
    expect(screen.column(0)).to_have_text(shown := ["t24", "t23", "t22", "t21", "t20"])
    assert screen.notebook.evaluate(f"{screen.cell.locator('.code').inner_text()}['text'].tolist()") == shown


def test_the_wheel_zooms_with_ctrl_and_dragging_pans(screen):
    screen.open()
    page, place = screen.notebook.page, screen.node("triage").bounding_box
    stage, fitted = screen.cell.get_by_role("listbox", name="Graph").bounding_box(), place()
    page.mouse.move(stage["x"] + 8, stage["y"] + 8)
    page.keyboard.down("Control")
    page.mouse.wheel(0, -2000)
    page.keyboard.up("Control")
    until(lambda: place()["width"] > fitted["width"] * 2)

    zoomed = place()
    page.mouse.move(stage["x"] + 48, stage["y"] + 8)
    page.mouse.down()
    page.mouse.move(stage["x"] + 8, stage["y"] + 8, steps=4)
    page.mouse.up()
    assert place()["x"] == pytest.approx(zoomed["x"] - 40, abs=1)


def test_the_keyboard_does_what_the_mouse_does(screen):
    inner = "Graph().add(Template(name='inner', template='{{ report }}'))"
    screen.open(f"graph.add(Subgraph(name='group', graph={inner}));")
    press, stage = screen.notebook.page.keyboard.press, screen.cell.get_by_role("listbox", name="Graph")
    stage.focus()
    for path in ("triage", "report"):
        press("ArrowRight")
        expect(screen.node(path)).to_have_attribute("aria-selected", "true")
    press("b")
    screen.shows(report="breakpoint")
    press("ArrowRight")
    expect(screen.node("group")).to_have_attribute("aria-selected", "true")
    press("o")
    expect(screen.node("group.inner")).to_have_count(0)
    press("o")
    expect(screen.node("group.inner")).to_be_visible()

    fitted = screen.node("report").bounding_box()["width"]
    press("+")
    assert screen.node("report").bounding_box()["width"] == pytest.approx(fitted * 1.25, rel=0.02)
    press("0")
    assert screen.node("report").bounding_box()["width"] == pytest.approx(fitted, rel=0.02)

    press("s")
    screen.rests("paused", tickets="completed", triage="pending")
    screen.cell.get_by_role("grid").focus()
    press("ArrowDown")
    expect(screen.cell.locator(".turn pre")).to_have_text("one")
    screen.button("Run").press("Enter")
    screen.rests("paused", triage="completed", report="pending")
    # Jupyter did not take B for "insert a cell below".
    expect(screen.notebook.page.locator(".jp-Notebook .jp-Cell")).to_have_count(3)


def test_keys_add_up_while_the_kernel_is_behind(screen, tmp_path):
    screen.open(show="debugger = graph.run().debug(); debugger.select('tickets'); debugger")
    screen.notebook.run(OTHER, STALLING.format(folder=str(tmp_path)))
    press = screen.notebook.page.keyboard.press

    screen.cell.get_by_role("grid").focus()
    for _ in range(3):
        press("ArrowDown")
    (tmp_path / "grid").touch()
    expect(screen.cell.locator(".turn pre")).to_have_text("three")

    screen.cell.get_by_role("listbox", name="Graph").focus()
    press("ArrowRight")
    press("ArrowRight")
    expect(screen.cell.locator(".title b")).to_have_text("triage")  # The answer to the first of the two.
    press("b")
    (tmp_path / "canvas").touch()
    screen.shows(report="breakpoint")


def test_data_names_and_replies_stay_text_on_screen_and_in_a_download(screen):
    name = "<img src=x onerror=pwned=1>"
    screen.server.script = lambda request: f"{HOSTILE} for $5 or $6"
    more = (
        f"graph.remove('report').add(LLM(name='triage', for_each='tickets', prompt='{{{{ item.text }}}}'),"
        f" Python(name={name!r}, description={HOSTILE!r}, function=lambda: print({HOSTILE!r}) or {{{HOSTILE!r}: 1}}));"
    )
    screen.open(more, "debugger = graph.run().debug(); debugger", texts=[HOSTILE, "=1+1"])
    screen.select(name)
    expect(screen.cell.locator(".inspector .notice")).to_have_text(HOSTILE)
    screen.button("Edit").click()
    expect(screen.cell.get_by_label(HOSTILE, exact=True)).to_have_value("1")
    for tab, shown in {"Log": ".turn pre", "Timeline": "[data-bar]"}.items():
        screen.button(tab).click()
        expect(screen.cell.locator(shown, has_text="<img src=")).to_be_visible()
    screen.button("Output").click()
    screen.select("triage")
    screen.value(HOSTILE).click()
    expect(screen.cell.locator(".turn.reply pre")).to_have_text(f"{HOSTILE} for $5 or $6")
    expect(screen.notebook.page.locator(".jp-OutputArea img:not([src^='data:'])")).to_have_count(0)
    assert screen.notebook.page.evaluate("window.pwned") is None

    file, text = screen.download("Download CSV")
    assert (file, [row["text"] for row in csv.DictReader(text.splitlines())]) == ("triage.csv", [HOSTILE, "'=1+1"])


def test_a_replaced_debugger_stops_listening_and_spending(screen, notebook):
    screen.open()
    release = screen.hold("two")
    screen.button("Run").click()
    until(lambda: "two" in screen.server.prompts)
    notebook.run(OTHER, "old = debugger")
    notebook.run(SHOW)
    release.set()
    assert notebook.evaluate("[old.comm, old.run.wait().status]") == [None, "paused"]
    assert notebook.evaluate("[each for each in old.run._record.listeners if 'Follower' in repr(each)]") == []
    assert screen.server.prompts == ["one", "two"]


def test_after_a_restart_the_snapshot_stands_in_for_the_widget(screen, notebook):
    screen.open()
    screen.button("Run").click()
    until(lambda: "completed" in notebook.outputs(SHOW)[-1]["data"]["text/plain"])
    notebook.command("docmanager:save")
    notebook.page.evaluate("async () => { await window.jupyterapp.shell.currentWidget.sessionContext.restartKernel() }")
    notebook.page.reload()
    notebook.wait_for_kernel()
    expect(screen.cell.locator("img")).to_be_visible()
    expect(screen.cell.get_by_text("model not found")).to_be_hidden()
    expect(screen.cell).to_contain_text("support · completed")


def test_text_that_was_only_typed_is_mailed_after_a_restart_of_the_kernel(screen, notebook, mail):
    cells = MAILING.format(settings=mail.settings) + "people = people[:2]", "debugger = graph.run().debug(); debugger"
    screen.open(*cells)
    (text := screen.cell.get_by_label("Text", exact=True)).fill("Half written")
    until(lambda: notebook.evaluate("len(debugger.run.view.store.read(\"select 1 from memos where kind='draft'\"))"))
    notebook.page.evaluate("async () => { await window.jupyterapp.shell.currentWidget.sessionContext.restartKernel() }")
    notebook.wait_for_kernel()

    screen.open(*cells)
    expect(text).to_have_value("Half written")
    screen.button("Approve all 2").click()
    screen.button("Run").click()
    screen.rests("completed", sent="completed")
    assert mailed(mail) == {"p000": "Half written", "p001": "Dear p001"}
