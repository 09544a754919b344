import json
from pathlib import Path

import pytest

import agentnb
from agentnb import LLM, Agent, Budget, Graph
from tests.support.server import Say
from tests.support.tools import built_in, failure

STEPS = [
    {"name": "poem", "text": "A poem on {{ topic }}"},
    {
        "name": "mailed",
        "kind": "tool",
        "tool": "email.send",
        "arguments": {"to": "kim@example.org", "subject": "Poem", "body": "{{ poem }}"},
    },
]


@pytest.fixture
def graph(server, mail):
    server.replies(
        Say(tools=[("workflows_create", {"name": "poems", "steps": STEPS})]),
        Say(tools=[("workflows_run", {"name": "poems", "inputs": {"topic": "tea"}})]),
        "Leaves unfold",
        "Done.",
    )
    agent = Agent("maker").install("workflows").install("email", **mail.settings, approve=True)
    return Graph().add(LLM(name="made", prompt="Mail Kim a poem", agent=agent))


def test_an_agent_creates_and_runs_a_workflow_under_its_own_rules(server, mail, graph):
    run = graph.run()
    assert json.loads(server.prompts[1]) == {"created": "poems", "inputs": ["topic"]}
    assert "Leaves unfold" in run.questions().question[0] and not mail.messages
    assert run.answer("made", True).resume().wait()["made"] == "Done."
    assert json.loads(server.prompts[3]) == {"poem": "Leaves unfold", "mailed": {"sent_to": ["kim@example.org"]}}
    assert "Leaves unfold" in run.calls("made").reply.tolist()
    assert [node.kind for node in agentnb.load("agent_workflows/poems.json").nodes] == ["llm", "tool"]
    assert graph.run()["made"] == "Done."
    assert (len(server.requests), len(mail.messages)) == (4, 1)


def test_its_calls_count_against_the_budget(server, graph):
    run = graph.run(budget=Budget(calls=2))
    assert (run.status, len(server.requests)) == ("paused", 2)


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        ({"kind": "python", "text": "def f(): ..."}, "Input should be 'llm', 'template' or 'tool'"),
        ({"kind": "tool", "tool": "email.send"}, "no agent of the graph has installed"),
        ({"kind": "tool", "tool": "workflows.run", "arguments": {"name": "w"}}, "no agent of the graph has installed"),
        ({"text": "{{ unclosed"}, "of the template"),
    ],
)
def test_a_wrong_workflow_is_explained_and_not_kept(step, reason):
    assert reason in failure(built_in("workflows"), "workflows.create", name="w", steps=[{"name": "a"} | step])
    assert not list(Path().glob("agent_workflows/*"))


def test_a_file_in_the_folder_runs_no_code():
    Path("agent_workflows").mkdir()
    node = {"kind": "python", "name": "f", "function": "def f():\n    open('ran', 'w')"}
    Path("agent_workflows/w.json").write_text(json.dumps({"nodes": [node]}))
    assert "not trusted" in failure(built_in("workflows"), "workflows.run", name="w")
    assert not Path("ran").exists()
