import itertools
import json

import pytest

from agentnb import AgentnbWarning, GraphError
from agentnb.dialects.oxy import run_tests
from tests.support.server import Say, Status

ASK = "tasks: [{name: t, type: agent, agent_ref: agents/a.agent.yml, prompt: How many?, %s}]"
ANALYST = """
    model: small
    system_instructions: Use SQL.
    tools:
      - {name: run_sql, type: execute_sql, database: local}
      - {name: check, type: validate_sql, database: local}
"""


def test_instructions_see_context_but_not_the_workflow(project, server):
    project.write("data/a.sql", "select '{{ a }}'")
    project.write(".databases/local/main.sql", "DDL")
    project.write("data/b.sql", "select 2")
    project.write("data/m.sem.yml", "table: stock.csv\ndatabase: local\nentities: [{name: part}]")
    project.write(
        "agents/a.agent.yml",
        """
        model: small
        variables: {tone: {type: string, default: dry}, size: {default: short}}
        context:
          - {name: queries, type: file, src: [data/*.sql]}
          - {name: m, type: semantic_model, src: data/m.sem.yml}
        system_instructions: >
          {{ context.queries }} {{ context.m.table }}{{ context.m.database.type }} {{ entities }}
          {{ databases.local.dialect }} {{ databases.local.datasets.main.ddl }} {{ tone }} {{ size }}{{ city }}
        """,
    )
    project.run("variables: {city: Porto}\n" + ASK % "variables: {tone: 'like {{ city }}'}")
    system = """["select '{{ a }}'", "select 2"] stock.csv [{"name": "part"}] duckdb DDL like Porto short"""
    assert server.requests[0]["model"] == "gpt-4o-mini"
    assert [each["content"] for each in server.requests[0]["messages"]] == [system, "How many?"]


@pytest.mark.parametrize(
    ("form", "text"), [("csv", "n\n40\n"), ("sql", "-- How many?\nselect sum(qty) n from stock;\n"), ("txt", "Forty.")]
)
def test_an_agent_runs_sql_and_its_queries_are_exported(project, server, form, text):
    project.write("agents/a.agent.yml", ANALYST)
    server.replies(
        Say(
            tools=[("check", {"sql": "select qt from stock"}), ("run_sql", {"sql": "from read_text('../config.yml')"})]
        ),
        Say(tools=[("run_sql", {"sql": "select sum(qty) n from stock"})]),
        "Forty.",
    )
    assert project.run(ASK % f"export: {{path: out, format: {form}}}")["t"] == "Forty."
    told = [each["content"] for each in server.requests[-1]["messages"] if each["role"] == "tool"]
    assert "Did you mean 'qty'" in told[0]
    assert "may not read" in told[1]
    assert json.loads(told[2]) == [{"n": 40}]
    assert project.read("out") == text


def test_an_agent_as_a_tool_and_a_tool_that_is_left_out(project, server):
    tools = "[{name: ask, type: agent, agent_ref: plain}, {name: chart, type: visualize}]"
    project.write("agents/a.agent.yml", f"model: small\nsystem_instructions: Lead.\ntools: {tools}")
    server.replies(Say(tools=[("ask", {"prompt": "Count"})]), "Two", "It is two.")
    with pytest.warns(AgentnbWarning, match="without 'chart'"):
        assert project.run(ASK % "")["t"] == "It is two."
    assert [each["content"] for each in server.requests[1]["messages"]] == ["Be brief.", "Count"]
    assert server.requests[2].prompt == "Two"


def test_a_semantic_tool_is_refused_by_name(project):
    project.write("agents/a.agent.yml", "model: small\nsystem_instructions: x\ntools: [{type: semantic_query}]")
    with pytest.raises(GraphError, match="semantic_query tool and its semantic layer"):
        project.run(ASK % "")


def test_the_answer_with_most_agreements_wins_and_is_not_paid_for_twice(project, server):
    project.write("agents/a.agent.yml", "model: small\nsystem_instructions: x")
    answers = iter(["forty", "nine", "40", "40"])
    server.script = lambda request: (
        next(answers) if request.prompt == "How many?" else {"agree": "nine" not in request.prompt}
    )
    for _ in range(2):
        assert project.run(ASK % "consistency_run: 4")["t"] == {"value": "40", "score": 2 / 3}
        assert len(server.requests) == 4 + 3


def test_one_successful_run_scores_one(project, server):
    project.write("agents/a.agent.yml", "model: small\nsystem_instructions: x")
    server.replies(Status(400), "forty")
    with pytest.warns(AgentnbWarning, match="goes on without"):
        assert project.run(ASK % "consistency_run: 2")["t"] == {"value": "forty", "score": 1.0}


def test_another_server_takes_trust_and_its_key_is_never_exported(project, server):
    model = f"{{name: small, vendor: ollama, model_ref: llama, api_url: '{server.url}/', api_key: literal-marker-1}}"
    project.write("config.yml", f"databases: []\nmodels: [{model}]")
    project.write("agents/a.agent.yml", "model: small\nsystem_instructions: x")
    with pytest.raises(GraphError, match="sends data to"):
        project.load(ASK % "", trust=False).run()
    graph = project.load(ASK % "")
    graph.run()
    assert server.requests[0].headers["authorization"] == "Bearer literal-marker-1"
    assert "marker" not in graph.to_json()


def test_a_workflows_tests_measure_consistency_and_write_nothing(project, server):
    project.write("agents/a.agent.yml", "model: small\nsystem_instructions: x")
    project.load(ASK % "export: {path: out, format: txt}" + "\ntests: [{type: consistency, n: 3, task_ref: t}]")
    answers = itertools.cycle(["forty", "forty", "nine"])
    server.script = lambda request: (
        next(answers) if request.prompt == "How many?" else {"reason": "No.", "passed": False}
    )
    (result,) = run_tests(project.root / "workflows/w.workflow.yml", trust=True)
    assert result.scores["consistency"] == pytest.approx(1 / 3)
    assert not (project.root / "out").exists()
