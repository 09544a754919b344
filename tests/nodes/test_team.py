import pytest

import agentnb
from agentnb import Agent, Graph, GraphError, RunFailed, Team
from tests.support.server import Say, Status


def search(query: str) -> str:
    return f"{query}: 1773"


def team(**fields):
    agents = [Agent("finder", "Find facts.", "fast", [search]), Agent("writer", "Write well.", description="Writes.")]
    return Graph().add(Team(name="essay", prompt="Write on {{ topic }}", agents=agents, **fields))


TURNS = (
    {"next": "finder", "instruction": "Find the year."},
    Say(tools=[("search", {"query": "tea party"})]),
    "It was 1773.",
    {"next": "writer", "instruction": "One line."},
    "Tea sank in 1773.",
    {"next": "done", "instruction": ""},
)


def test_the_model_picks_who_acts_from_the_task_and_the_history(server):
    server.replies(*TURNS)
    graph = team()
    graph.model = "lead"
    graph.save("graph.json")
    run = agentnb.load("graph.json", trust=True).run({"topic": "tea"})
    assert (run["essay"], run.tool_calls().result.tolist()) == ("Tea sank in 1773.", ["tea party: 1773"])
    assert [request["model"] for request in server.requests] == ["lead", "fast", "fast", "lead", "lead", "lead"]
    assert "finder: Find facts. Tools: search.\n- writer: Writes." in server.requests[0]["messages"][0]["content"]
    assert all(part in server.prompts[4] for part in ("Write on tea", "It was 1773.", "One line."))
    assert "tools" not in server.requests[4]


def test_outputs_are_drawn_from_the_work_and_a_resume_pays_only_for_the_rest(server):
    server.replies(*TURNS, Status(400), {"year": "soon"}, {"year": 1773})
    with pytest.raises(RunFailed) as caught:
        team(outputs="year: int").run({"topic": "tea"})
    assert caught.value.run.resume().wait()["essay"] == {"year": 1773}
    assert len(server.requests) == 9


def test_it_is_not_done_before_anyone_acted_and_its_turns_are_bounded(server):
    server.replies({"next": "done", "instruction": ""}, {"next": "writer", "instruction": "More."})
    with pytest.raises(RunFailed, match="not done after 2 turns"):
        team(max_steps=2).run({"topic": "tea"})
    assert "'done' is not one of" in server.prompts[1]
    assert sum("Your part" in prompt for prompt in server.prompts) == 2


def test_its_agents_must_exist():
    with pytest.raises(GraphError, match="Did you mean 'writer'"):
        team().add(Team(name="essay", prompt="Write", agents="finder, writter")).validate()
