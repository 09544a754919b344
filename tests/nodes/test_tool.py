import pandas as pd
import pytest

import agentnb
from agentnb import Agent, Graph, GraphError, RunFailed, Template, Tool
from tests.support.services import MailServer


@pytest.fixture
def mail():
    with MailServer() as server:
        yield server


def total(table: pd.DataFrame, column: str, factor: int = 1) -> int:
    """Sum a column."""
    return int(table[column].sum()) * factor


def greet(name: str, shout: bool = False) -> str:
    """Greet someone."""
    return f"HELLO {name}" if shout else f"hello {name}"


def with_tools(*nodes, **options):
    return Graph().add(Agent("helper", tools=[total, greet], **options), *nodes)


def test_arguments_are_templates_that_keep_their_type_and_need_no_model(server):
    graph = with_tools(
        Tool(name="sum", tool=total, arguments={"table": "{{ sales }}", "column": "n", "factor": "{{ k }}"})
    )
    assert graph.run({"sales": pd.DataFrame({"n": [1, 2]}), "k": 10})["sum"] == 30
    assert not server.requests


def test_a_row_each_with_tags_in_the_arguments(mail):
    arguments = {"to": "#boss", "subject": "On {{ item.name }}", "body": "{{ item.note }}"}
    graph = Graph().add(Agent("helper").install("email", **mail.settings)).tag("boss", "kim@example.org")
    graph.add(Tool(name="sent", tool="email.send", arguments=arguments, for_each="people", concurrency=1)).save(
        "g.json"
    )
    people = pd.DataFrame({"name": ["Ana", "Bo"], "note": ["#boss {{ x }}", 7]})
    assert (
        agentnb.load("g.json", trust=True).run({"people": people})["sent"].sent_to.tolist() == [["kim@example.org"]] * 2
    )
    assert [(each["Subject"], each.get_content().strip()) for each in mail.messages] == [
        ("On Ana", "#boss {{ x }}"),
        ("On Bo", "7"),
    ]


def test_a_model_fills_in_only_what_is_not_given_and_is_asked_again_if_wrong(server, mail):
    server.replies({"to": "kim", "body": "hello"}, {"to": "kim@example.org", "subject": "Mine", "body": "hello"})
    graph = Graph().add(Agent("helper").install("email", **mail.settings)).tag("email", "kim@example.org")
    graph.add(Tool(name="sent", tool="email", instruction="Mail the word hello to #email", arguments={"subject": "Hi"}))
    graph.run(), graph.run()
    assert server.prompts[0] == "Mail the word hello to kim@example.org"
    assert "not an e-mail address" in server.prompts[1] and len(server.requests) == 2
    assert [(each["To"], each["Subject"]) for each in mail.messages] == [("kim@example.org", "Hi")]


def test_a_model_chooses_the_tool_and_may_leave_out_what_is_optional(server):
    server.replies({"tool": "greet"}, {"name": "Kim", "shout": None})
    assert with_tools(Tool(name="said", instruction="Say hello to Kim")).run()["said"] == "hello Kim"


def test_a_rejection_skips_what_follows_for_that_row():
    graph = with_tools(
        Tool(name="said", tool="greet", arguments={"name": "{{ item }}"}, for_each="names"), approve="greet"
    )
    run = graph.add(Template(name="shown", for_each="said", template="{{ item }}!")).run({"names": ["Ana", "Bo"]})
    run.answer("said", False, row=0).answer("said", True, row=1).resume().wait()
    assert (run["shown"], run.rows("said")._status.tolist()) == ([None, "hello Bo!"], ["skipped", "completed"])


def test_a_rejection_skips_what_follows_the_node():
    graph = with_tools(Tool(name="said", tool="greet", arguments={"name": "Ana"}), approve="greet")
    run = graph.add(Template(name="shown", template="{{ said }}!")).run().answer("said", False).resume().wait()
    assert run.statuses == {"said": "skipped", "shown": "skipped"}


def test_with_repeat_each_run_asks_again():
    graph = with_tools(Tool(name="said", tool="greet", arguments={"name": "Ana"}, repeat=True), approve="greet")
    assert graph.run().answer("said", True).resume().wait().status == "completed"
    assert graph.run().status == "paused"


def test_an_error_fails_the_node_with_its_traceback_and_a_resume_tries_again():
    answers = [0, 2]

    def share():
        return 10 // answers.pop(0)

    with pytest.raises(RunFailed, match="share: ZeroDivisionError") as caught:
        Graph().add(Agent("helper", tools=[share]), Tool(name="each", tool="share")).run()
    assert "10 // answers" in caught.value.run.log("each")
    assert caught.value.run.resume().wait()["each"] == 5


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"tool": "email.send"}, r"Call agent.install\('email', host=..., sender=...\)"),
        ({"tool": "files.read", "agent": "helper"}, "the agent 'helper' has not installed 'files'"),
        ({"tool": "gret"}, "Did you mean 'greet'"),
        ({"tool": "files.raed"}, "Did you mean 'read'"),
        ({"tool": "files"}, "names a whole plugin"),
        ({"tool": "greet", "arguments": {"nam": "Kim"}}, "Did you mean 'name'"),
        ({"tool": "files.write", "arguments": {"path": "a"}}, "lacks 'text'"),
        ({"instruction": "Do it"}, "Choose with agent="),
    ],
)
def test_validation_says_what_is_missing(fields, problem):
    with pytest.raises(GraphError, match=problem):
        with_tools(Agent("other").install("files", folder="."), Tool(name="call", **fields)).validate()


def test_an_oversized_result_fails_its_node():
    def flood():
        return "x" * 20_000_001

    with pytest.raises(RunFailed, match="flood passed the limit of 20 MB"):
        Graph().add(Agent("helper", tools=[flood]), Tool(name="text", tool="flood")).run()
