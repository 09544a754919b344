import json
from pathlib import Path

import pytest

import agentnb

OURS = {"nodes": [{"kind": "template", "name": "a", "template": "x"}]}
TASKS = {"goal": "g", "tasks": [{"name": "a", "description": "d", "prompt": "p"}]}
NODES = {"goal": "g", "nodes": [{"name": "a", "description": "d", "inputs": []}]}
OXY = {"name": "w", "tasks": [{"name": "a", "type": "formatter", "template": "x"}]}


@pytest.mark.parametrize(
    ("data", "dialect"), [(OURS, "template"), (TASKS, "evoagentx"), (NODES, "evoagentx"), (OXY, "oxy")]
)
def test_the_format_is_known_from_the_content(data, dialect):
    Path("flow.txt").write_text(json.dumps(data))
    assert agentnb.load("flow.txt").nodes["a"].kind.partition(".")[0] == dialect


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "It is empty"),
        ('{"a": 1}', "This is not a workflow"),
        ("just words", "This is not a workflow"),
        ('{"cells": [], "nbformat": 4}', "This is a notebook"),
        ('{"nodes": [{"name": "a", "template": "x"}]}', r"nodes\[0\]: 'kind' is required"),
        ('{"goal": "g", "nodes": [{"name": "a", "template": "x"}]}', r"nodes\[0\]: 'kind' is required"),
        ('{\n"nodes": [\n}', "[Ll]ine 3"),
    ],
)
def test_a_wrong_file_is_named_with_the_cause(text, message):
    Path("flow.json").write_text(text)
    with pytest.raises(agentnb.GraphError, match=f"^flow.json: .*{message}"):
        agentnb.load("flow.json")


def test_a_missing_file_suggests_its_neighbour():
    Path("triage.json").write_text("{}")
    with pytest.raises(agentnb.GraphError, match=r"no file triag\.json. Did you mean 'triage\.json'"):
        agentnb.load("triag.json")
    with pytest.raises(agentnb.GraphError, match="is a folder"):
        agentnb.load(".")


def test_tools_for_a_file_that_takes_none_are_refused():
    Path("flow.json").write_text(json.dumps(OURS))
    with pytest.raises(agentnb.GraphError, match="tools= is for EvoAgentX files"):
        agentnb.load("flow.json", tools={"search": [len]})
