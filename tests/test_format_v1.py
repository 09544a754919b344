"""A file and a store as version 1 wrote them. The fixtures never change: every later version must open them."""

import json
import shutil

import pytest

import agentnb
from tests.support.machine import ROOT

FIXTURES = ROOT / "tests" / "fixtures" / "v1"


@pytest.fixture(autouse=True)
def copied(tmp_path, monkeypatch):
    """No server listens at the default address, so every reply has to come from the store."""
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("AGENTNB_HOME", "store")
    monkeypatch.setenv("AGENTNB_MODEL", "scripted")


def test_the_file_loads_whole():
    graph = agentnb.load("support.json", trust=True)
    assert json.loads(graph.to_json()) == json.loads((FIXTURES / "support.json").read_text("utf-8"))


def test_the_file_runs_on_the_stored_replies_and_answers():
    run = agentnb.load("support.json", trust=True).run({"n": 2})
    assert run["report"] == "The Kettle Shop: 20 points, 1 sent, 3 cups"
    assert run.calls().cached.all()


def test_a_completed_run_opens_whole():
    run = agentnb.open_run(agentnb.runs().id[1])
    assert (run.status, run["n"], run["advice"]) == ("completed", 2, "echo: 6")
    assert run["triage"].to_numpy().tolist() == [
        [1, "Where is my parcel?", "delivery"],
        [2, "I want my money back", "refund"],
    ]
    assert list(run.rows("replies")._status) == ["skipped", "completed"]
    assert list(run.passes("replies.draft").iteration) == [1, 2]
    assert (len(run.calls()), run.summary().tokens.sum()) == (8, 120)
    assert list(run.tool_calls().result) == [6, 3]


def test_a_paused_run_resumes():
    run = agentnb.load("support.json", trust=True).last_run
    assert (run.status, list(run.questions().row)) == ("paused", [2])
    assert run.rows("triage")._origin[2] == "pinned"
    assert run.answer("checked", True).resume().wait()["report"] == "The Kettle Shop: 30 points, 2 sent, 3 cups"
