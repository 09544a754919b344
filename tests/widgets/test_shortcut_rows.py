"""How the debugger shows a row that a shortcut answered."""

# ruff: noqa: F811

from tests.shortcuts.conftest import embedder, taken, tickets, triage  # noqa: F401
from tests.shortcuts.test_cheaper_model import cascade  # noqa: F401
from tests.support.screen import debug  # noqa: F401


def prompt_of_a_taken_row(debug, graph, rows):
    screen = debug(run := graph.run({"tickets": tickets(rows)}))
    row = int(taken(run).index[0])
    screen.open("triage", "Output")
    screen.grid.hear({"action": "turn", "first": row})
    assert screen.grid.page["rows"][0]["tag"] == "shortcut"
    screen.pick(row)
    screen.shows("Answered by the shortcut")
    screen.open("triage", "Prompt")
    screen.shows(f"for row {row}", f"#{row} ")
    return screen


def test_a_row_that_was_learnt_says_that_nothing_was_sent(debug, triage):
    prompt_of_a_taken_row(debug, triage(), 300).shows("Nothing was sent", "since the shortcut answered it")


def test_a_row_of_a_cheaper_model_names_that_model(debug, cascade):
    screen = prompt_of_a_taken_row(debug, cascade(), 400)
    screen.shows("What this node sent", "The shortcut, small, answered it.")
    screen.open("triage", "Calls")
    assert "small" in screen.column("model")
