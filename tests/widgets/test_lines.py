"""What the buttons did, as Python: run in another notebook, the lines do the same again."""

# ruff: noqa: F811

import datetime

import pytest

from agentnb import Graph, Python
from agentnb.widgets.debugger.lines import call_of
from tests.support.machine import until
from tests.support.notebook import Notebook
from tests.support.screen import Screen, debug  # noqa: F401
from tests.widgets.test_desk import Clerk

GRAPH = """
import pandas as pd
from agentnb import LLM, Approval, Budget, Graph, Python, Subgraph

inner = Graph().add(LLM(name="draft", prompt="Hi {{ item.name }} {{ mood }}"), LLM(name="end", prompt="{{ draft }}!"))
graph = Graph("letters").add(
    Python(name="people", function=lambda table: table),
    Subgraph(name="each", graph=inner, for_each="people"),
    Approval(name="sure", for_each="each", question="Send?", text="{{ item.end }}"),
)
def opened(**options):
    table = pd.DataFrame({"name": ["Ann", "Bob", "Cy"]}, index=[119, 0, 7])
    return graph.debug({"table": table, "mood": "kindly"}, budget=Budget(calls=99), **options)
"""


def press(screen, *names):
    for name in names:
        done = len(screen.debugger.lines)
        screen.press(name)
        until(lambda: len(screen.debugger.lines) > done and not screen.debugger._driver.is_busy)  # noqa: B023
        screen.rests()


def edit(screen, node, row, field, text, button):
    screen.open(node, "Output")
    screen.pick(row)
    screen.press("Edit")
    screen.type(field, text)
    press(screen, button)


@pytest.mark.slow
@pytest.mark.parametrize("holder", ["debugger", "_unnamed"])
def test_the_lines_do_again_what_the_buttons_did(server, monkeypatch, holder):
    with Notebook() as notebook:
        notebook(f"{GRAPH}\n{holder} = opened(static=False)")
        screen = Screen(notebook[holder])
        press(screen, "Step")
        first = screen.run
        screen.open("each.end", "Output")
        press(screen, "Breakpoint", "Restart")
        until(lambda: screen.run is not first)
        press(screen, "Step")
        edit(screen, "people", 1, "name", 'Bo "b"\n', "Save")
        press(screen, "Step in", "Step", "Run")
        edit(screen, "each.draft", 0, "draft", "By hand", "Save and pin")
        screen.open("each.end", "Output")
        press(screen, "Breakpoint", "Run")
        screen.open("each.end", "Output")
        screen.pick(2)
        press(screen, "Run row again", "Export JSON")
        screen.open("sure", "Approve")
        (clerk := Clerk(screen)).decide(0, "approved", text="no")
        clerk.decide(1, "approved")
        clerk.decide(1, "waiting")
        clerk.decide_all("rejected", reason="Later")
        press(screen, "Run")
        screen.finishes()
        lines, table, prompts = screen.debugger.lines, screen.run["sure"], sorted(server.prompts)
        screen.debugger.close()
    assert table.draft.iloc[0] == "By hand" and list(table.approved) == [True, False, False]
    assert lines[0] == ("debugger.run.step()" if holder == "debugger" else "graph.last_run.step()")

    server.requests.clear()
    monkeypatch.setenv("AGENTNB_HOME", "another")
    with Notebook() as notebook:
        notebook(f"{GRAPH}\n{holder} = opened()")
        notebook("\n".join(lines))
        assert notebook.graph.last_run["sure"].equals(table)
        assert len(notebook.graph.pins("each.draft")) == 1
    assert sorted(server.prompts) == prompts


def test_a_refused_action_leaves_no_line_and_a_password_is_never_written(debug):
    graph = Graph(variables={"n": {"type": "integer", "minimum": 1}})
    screen = debug(graph.add(Python(name="a", function=lambda n, password: n)))
    screen.type("password", "letmein")
    for n in "01":
        screen.type("n", n)
        screen.press("Start")
        screen.rests()
    assert screen.debugger.lines == [
        'import getpass; graph.start({"n": 1, "password": getpass.getpass("password: ")}, paused=True)'
    ]


def test_a_value_is_written_so_that_it_reads_back_or_else_as_a_comment():
    value, got = {"day": datetime.date(2025, 3, 4), "rows": [(1,), float("inf"), "a\\b\u2028'\""]}, []
    exec(call_of("keep", value), {"keep": got.append})
    assert got == [value]
    assert call_of("keep", object()) == "# keep(<object>)"
