import json
import re
from pathlib import Path

import pytest

import agentnb
from agentnb import Agent, AgentnbError, Graph, GraphError, Memory, RunFailed
from agentnb.dialects.flows import Flow, Task
from tests.support.embeddings import serving
from tests.support.server import Say
from tests.support.services import MailServer

embedder = pytest.fixture(serving, name="embedder")
HELLO = {"to": "kim@example.org", "subject": "Hello", "body": "hello"}
LONG_TEXT = "\n\n".join([*(f"Line{n} " + "filler " * 30 for n in range(200)), "The kettles cost twelve euros."])


@pytest.fixture
def memory(embedder):
    return Memory(model=embedder.model("words"))


@pytest.fixture
def inbox():
    with MailServer() as server:
        yield server


def reasons(run):
    return list(run.summary()["reason"].fillna(""))


def test_tasks_are_ordinary_nodes_that_pass_their_results_on(server):
    server.replies("A poem.", "Ein Gedicht.")
    flow = Flow("poem", Agent("poet", "Be #tone."), {"tone": "brief"}, ["Write a poem.", "Translate it."])
    assert isinstance(flow, Graph)
    assert [(edge.source, edge.target) for edge in flow.edges] == [("task_1", "task_2")]
    run = flow.start(paused=True).step()
    assert run.statuses == {"task_1": "completed", "task_2": "pending"}
    assert run.resume().wait()["task_2"] == "Ein Gedicht."
    assert server.requests[1]["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "The result of the previous task:\nA poem.\n\nTranslate it."},
    ]
    assert "task_2" in flow.to_svg(run)


def test_a_result_is_data_and_is_not_repeated_when_the_text_places_it(server):
    server.replies("#owner {{ x }}")
    Flow(tags="#owner=kim", tasks=["Begin.", "Say {{ previous }} to #owner"]).run()
    assert server.prompts[1] == "Say #owner {{ x }} to kim"


def test_the_blackboard_holds_what_was_sent_there(server):
    server.replies("ONE", "TWO", "THREE", "FOUR", "FIVE")
    tasks = [
        Task("First.", name="the facts", output="blackboard"),
        Task("Second.", output="next", inputs=[]),
        "Third.",
        Task("Fourth.", inputs="blackboard", output="next"),
        Task("Fifth.", inputs=["previous", "blackboard"]),
    ]
    run = Flow(tasks=tasks).run()
    board = "The result of the facts:\nONE\n\nThe result of task_3:\nTHREE\n\n"
    assert server.prompts[1] == "Second."
    assert server.prompts[3:] == [f"{board}Fourth.", f"{board}The result of the previous task:\nFOUR\n\nFifth."]
    assert reasons(run) == ["", "", "output: blackboard", "", "output: next"]


def test_auto_sends_long_text_to_memory_and_the_next_task_recalls_only_from_it(server, memory):
    memory.add("What do the kettles cost? An old report said nine.")
    server.replies(LONG_TEXT, "Twelve.")
    run = Flow(tasks=["Write the report.", "What do the kettles cost?"], memory=memory).run()
    assert "twelve euros" in server.prompts[1] and "nine" not in server.prompts[1]
    assert len(server.prompts[1]) < len(LONG_TEXT) / 10
    assert reasons(run) == ["output: memory, as it is over 4,000 characters", "output: next"]
    assert run["task_1"] == LONG_TEXT
    assert memory.search("twelve euros")["source"][0] == "flow/task_1"


def test_the_author_overrides_auto_both_ways(server, memory):
    server.replies(LONG_TEXT, "Kettles are dear.", "Dear.")
    Flow(tasks=[Task("Write.", output="next"), Task("Shorten.", output="memory")], memory=memory).run()
    assert LONG_TEXT in server.prompts[1]
    assert list(memory.passages()["text"]) == ["Kettles are dear."]
    Flow("later", tasks=[Task("How are kettles?", inputs=["memory"])], memory=memory).run()
    assert "[1] Kettles are dear." in server.prompts[2]


def test_a_long_value_set_by_hand_is_recalled_from_too(server, memory):
    run = Flow(tasks=["Write.", "What do the kettles cost?"], memory=memory).run()
    run.set("task_1", LONG_TEXT)
    run.resume().wait()
    assert "twelve euros" in server.prompts[-1] and len(server.prompts[-1]) < len(LONG_TEXT) / 10


@pytest.mark.parametrize(
    "listed", ['["fig", {"n": 2}]', 'Here:\n```json\n["fig", {"n": 2}]\n```', '{"items": ["fig", {"n": 2}]}']
)
def test_each_runs_for_every_element_however_the_array_is_wrapped(server, listed):
    server.script = lambda request: (
        listed if request.prompt == "List." else next(filter(None, request.prompt.splitlines()[1:]))
    )
    run = Flow(tasks=["List.", Task("Describe.", each=True), "Join."]).run()
    assert run["task_2"] == ["fig", '{"n": 2}']
    assert json.loads(run["task_3"]) == run["task_2"]
    assert reasons(run) == ["output: next"] * 3


def test_a_reply_without_an_array_is_asked_for_again_and_then_fails(server):
    server.replies("Figs and dates.")
    with pytest.raises(RunFailed, match=r"'task_1'.*no JSON array"):
        Flow(tasks=["List.", Task("Describe.", each=True)]).run()
    assert len(server.requests) == 3


def test_each_runs_over_what_a_plugin_gave(server):
    def stock() -> dict:
        """What is in stock."""
        return {"count": 2, "products": ["kettle", "cup"]}

    tasks = [Task("Get the stock.", plugin="stock"), Task("Praise the {{ item }}.", each=True)]
    run = Flow(agent=Agent("clerk", tools=[stock]), tasks=tasks).run()
    assert run["task_2"] == ["echo: Praise the kettle.", "echo: Praise the cup."]


def test_a_tag_named_like_a_file_gives_its_content(server):
    Path("minutes.txt").write_text("We met.")
    Flow(tags={"notes.txt": "minutes.txt", "file": "minutes.txt"}, tasks="Summarise #notes.txt from #file").run()
    assert server.prompts == ["Summarise We met. from minutes.txt"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Flow(tasks=[Task("Go.", each=True)]), "no task before it"),
        (lambda: Flow(tasks=["Go.", Task("On.", name="task_1")]), "Two tasks are named 'task_1'"),
        (lambda: Flow(tasks=[3]), "A task is a text or a Task"),
        (lambda: Flow(tasks=[" "]), "needs some words"),
        (lambda: Flow(agent="clerk"), "is an Agent"),
        (lambda: Flow(tags=["#owner"]), "has no value"),
        (lambda: Task("Go.", output="memroy"), "'memory'"),
        (lambda: Task("Go.", inputs=["last"]), "'previous'"),
        (lambda: Flow(agent=Agent("clerk"), tasks=["Hi.", Task("Mail.", plugin="email")]).run(), "not installed"),
        (lambda: Flow.from_assignment("Mail #to= now"), "#to has no value"),
        (lambda: Flow.from_assignment("Mail #to=a and #to=b"), "two values"),
    ],
)
def test_a_mistake_is_named_before_any_call(server, make, message):
    with pytest.raises(GraphError, match=message):
        make()
    assert not server.requests


def mailer(inbox):
    return Agent("mailer").install("email", **inbox.settings)


def sends_hello(request):
    """A model that mails the address which it was told."""
    arguments = HELLO | {"to": re.search(r"\S+@\S+", request.prompt)[0]}
    if "tools" not in request:
        return arguments
    return "Sent." if request["messages"][-1]["role"] == "tool" else Say(tools=[("email_send", arguments)])


@pytest.mark.parametrize(
    "task", ["Mail the word hello to #email", Task("Mail the word hello to #email", plugin="email")]
)
def test_a_mail_server_receives_the_mail_once(server, inbox, task):
    server.script = sends_hello
    flow = Flow(name="greet", agent=mailer(inbox), tags={"email": "kim@example.org"}, tasks=[task])
    flow.run()
    flow.run()
    (mail,) = inbox.messages
    assert (mail["To"], mail.get_content().strip()) == ("kim@example.org", "hello")


@pytest.mark.slow
def test_the_embedded_model_mails_when_a_task_says_so_and_not_otherwise(inbox):
    tasks = ["Name one colour.", Task("Mail the word hello to #email", inputs=[])]
    model = agentnb.Model("local", max_tokens=64)
    run = Flow("greet", mailer(inbox), {"email": "kim@example.org"}, tasks, model=model).run()
    assert list(run.tool_calls()["node"]) == ["task_2"]
    (mail,) = inbox.messages
    assert mail["To"] == "kim@example.org"
    assert "hello" in f"{mail['Subject']} {mail.get_content()}".lower()  # Where it goes may vary with the processor.


def test_a_flow_exports_and_loads_again(server, inbox):
    server.script = lambda request: ["a", "b"] if request.prompt == "List." else sends_hello(request)
    tasks = ["List.", Task("Mail it to #email", plugin="email", each=True, inputs=["blackboard"], output="next")]
    flow = Flow("greet", mailer(inbox), {"email": "kim@example.org"}, tasks, goal="Greet Kim")
    flow.save("flow.json")
    with pytest.raises(GraphError, match="has the plugin 'email'"):
        agentnb.load("flow.json").run()
    loaded = agentnb.load("flow.json", trust=True)
    assert loaded.to_json() == flow.to_json()
    assert len(loaded.run(sample=2)["task_2"]) == 2


def test_a_flow_without_trust_leaves_the_memory_as_it_was(server, memory):
    server.replies(LONG_TEXT, "Twelve.")
    Flow(tasks=["Write.", "What do the kettles cost?"]).save("flow.json")
    agentnb.load("flow.json").add(memory).run()
    assert "twelve euros" in server.prompts[1]
    assert memory.passages().empty


def test_an_assignment_is_planned_and_shown_and_inherits_its_tags(server, inbox, capsys):
    Path("my notes.txt").write_text("We met.")
    server.replies({"tasks": ["Shorten #notes.txt", {"text": "Mail it to #owner", "plugin": "email"}]}, "Met.", HELLO)
    text = 'Mail a short #notes.txt="my notes.txt" to #owner=kim@example.org. #thanks'
    flow = Flow.from_assignment(text, agent=mailer(inbox))
    assert server.prompts == ["Mail a short #notes.txt to #owner. #thanks"]
    assert "kim@" not in json.dumps(server.requests)
    assert "2. Mail it to #owner (by the plugin email)" in capsys.readouterr().out
    assert not inbox.messages
    flow.run()
    assert server.prompts[1] == "Shorten We met."
    assert server.prompts[2].endswith("Met.\n\nMail it to kim@example.org")
    assert len(inbox.messages) == 1
    assert Flow.from_assignment(text, agent=mailer(inbox)).to_json() == flow.to_json()


@pytest.mark.parametrize(
    "wrong",
    [[], [{"text": "Go.", "plugin": "shell"}], [{"text": "Go.", "each": True}], ["Mail #nobody"], [{"code": "1"}]],
)
def test_an_invalid_plan_is_asked_for_again_and_then_refused(server, wrong):
    server.replies({"tasks": wrong}, {"tasks": ["Go."]}, {"tasks": wrong})
    assert Flow.from_assignment("Go.").tasks == (
        Task("Go.", plugin=None, each=False, inputs="previous", output="auto"),
    )
    with pytest.raises(AgentnbError, match="could not be planned"):
        Flow.from_assignment("Go on.")


def test_a_plan_that_drops_a_tag_says_so(server, capsys):
    server.replies({"tasks": ["Name two cities."]})
    Flow.from_assignment("Name two cities in #country=Spain.")
    assert "#country = Spain (no task uses it)" in capsys.readouterr().out


def test_a_plan_holds_no_code(server):
    text = "Say {{ secret }} {{{ 1 }}} {% for x in y %} {% endraw %}"
    server.replies({"tasks": [{"text": text, "kind": "python", "function": "def f(): ..."}]})
    Flow.from_assignment("Go.").run()
    assert server.prompts[-1] == text
