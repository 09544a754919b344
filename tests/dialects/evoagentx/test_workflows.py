import asyncio
import copy
import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import agentnb
from agentnb.dialects.evoagentx import (
    ActionGraph,
    ActionOutput,
    AgentManager,
    AnswerGenerate,
    Custom,
    CustomizeAgent,
    OpenAILLM,
    Operator,
    QAActionGraph,
    ScEnsemble,
    SequentialWorkFlowGraph,
    WorkFlow,
    WorkFlowEdge,
    WorkFlowGraph,
    WorkFlowNodeState,
)
from tests.support.evoagentx import KEY, config, node, parameters, task
from tests.support.machine import until
from tests.support.notebook import Notebook
from tests.support.server import Status


def flow(*nodes, edges=(), manager=None, **options):
    graph = WorkFlowGraph(goal="Do it", nodes=nodes, edges=edges, **options)
    return WorkFlow(graph=graph, llm=OpenAILLM(config()), agent_manager=manager)


def test_agents_by_name_as_dicts_and_as_objects(server):
    named, given = (CustomizeAgent(**task(*each, llm_config=config())) for each in [("A", "x", "y"), ("C", "z", "out")])
    nodes = [node("one", "x", "y", agents=["A"]), node("two", "y goal", "z"), node("three", "z", "out", agents=[given])]
    workflow = flow(*nodes, manager=(manager := AgentManager(agents=[named])))
    manager.add_agents_from_workflow(workflow.graph, llm_config=config(model="other"))
    result = workflow.execute(inputs={"x": "hi", "unused": 1})
    assert (result.status, result.result) == ("success", {"out": "echo: C echo: two echo: A hi Do it"})
    assert str(result) == result.run["out"]
    assert result.run.calls().model.tolist() == ["scripted", "other", "scripted"]
    assert workflow.environment.task_execution_history == ["one", "two", "three"]
    assert list(workflow.environment.execution_data) == ["goal", "x", "unused", "y", "z", "out"]
    assert asyncio.run(workflow.async_execute({"x": "hi"})) == result
    assert len(server.requests) == 3


def test_the_graph_answers_questions_about_itself():
    a, b, c = node("a", "x", "y"), node("b", "y", "z"), node("c", "w?", "v")
    graph = WorkFlowGraph(goal="g", nodes=[b, a], owner="me")
    graph.add_node(c)
    graph.add_edge(WorkFlowEdge(("a", "c", 2)))
    assert isinstance(graph, agentnb.Graph)
    assert (graph.list_nodes(), graph.owner, graph.nodes[1], graph.get_node("a").kind) == (
        ["b", "a", "c"],
        "me",
        a,
        "evoagentx.agent",
    )
    assert graph.edges == [WorkFlowEdge(source="a", target="b"), WorkFlowEdge(source="a", target="c", priority=2)]
    assert graph.edge_exists(("a", "c")) and not graph.edge_exists(WorkFlowEdge(("a", "c")))
    assert (graph.find_initial_nodes(), graph.find_end_nodes()) == (["a"], ["b", "c"])
    assert (graph.get_node_children("a"), graph.get_node_predecessors(b)) == (["b", "c"], ["a"])
    assert [each.name for each in graph.workflow_inputs + graph.workflow_outputs] == ["x", "w", "z", "v"]
    assert "input y (string): The y" in graph.get_workflow_description()
    assert (c.get_input_names(), c.get_input_names(required=True), c.get_agents()) == (["w"], [], ["c"])
    assert graph.next() == [a]
    graph.completed("a")
    assert a.is_complete and graph.next() == [c, b]
    b.set_status("completed")
    c.status = WorkFlowNodeState.COMPLETED
    assert graph.is_complete
    graph.reset_graph()
    assert a.get_status() is WorkFlowNodeState.PENDING


def test_a_wrong_graph_is_refused_and_left_as_it_was():
    graph = WorkFlowGraph(goal="g", nodes=[node("a"), node("b")], edges=[("a", "b")])
    with pytest.raises(ValueError, match="two nodes"):
        graph.add_nodes(node("c"), node("a"))
    with pytest.raises(ValueError, match="'x', which is not a node"):
        graph.add_edge(("a", "x"))
    with pytest.raises(ValueError, match="there already"):
        graph.add_edge(("a", "b"))
    with pytest.raises(KeyError):
        graph.get_node("c")
    with pytest.raises(ValueError, match="No task can start"):
        WorkFlowGraph(goal="g", nodes=[node("a", "y", "x"), node("b", "x", "y")])


def test_priority_orders_ready_nodes(server):
    workflow = flow(node("a"), node("b"), node("c"), node("d"), edges=[("a", "b"), ("a", "c", 9), ("a", "d", 1)])
    workflow.execute()
    assert server.prompts == ["a", "c", "d", "b"]


def test_statuses_follow_the_run_and_a_failure_is_in_the_result(server):
    release = threading.Event()
    server.script = lambda request: release.wait() and (Status(400, "too long") if request.prompt[0] == "b" else "ok")
    nodes = [node("a", "", "x"), node("b", "x", "y"), node("c", "y", "z")]
    workflow = flow(*nodes)
    run = workflow.graph.start()
    until(lambda: nodes[0].status == "running")
    release.set()
    until(lambda: run.status == "failed")
    result = workflow.execute()
    assert [each.status for each in nodes] == ["completed", "failed", "pending"]
    assert (result.status, result.result, "too long" in str(result)) == ("failed", None, True)
    server.replies("ok")
    result.run.resume().wait()
    assert workflow.graph.is_complete


@pytest.mark.parametrize(
    ("made", "message"),
    [
        (node("a", "topic"), "'topic', which nothing provides"),
        (node("a", agents=["Nobody"]), "'Nobody', which nobody supplied"),
        (node("a", agents=None), "neither agents nor an action_graph"),
        (node("a", "", "x", agents=[task("b", "", "y")]), "must give 'x'"),
    ],
)
def test_what_is_missing_fails_before_any_call(server, made, message):
    result = flow(node("first"), made).execute()
    assert (result.status, message in result.error_msg, server.requests) == ("failed", True, [])


def test_extract_output_writes_one_text(server):
    server.replies("part", "The whole answer.")
    assert flow(node("a", "", "x")).execute(extract_output=True).result == "The whole answer."


def loop(server, decisions, *more, **options):
    choices = iter(decisions)
    server.script = lambda r: (
        {"task_name": next(choices)} if "response_format" in r else f"{r.prompt[0]}{len(r.prompt)}"
    )
    workflow = flow(node("review", "text", "feedback"), node("draft", "feedback?", "text"), *more, **options)
    return workflow.execute(), workflow.environment.task_execution_history


@pytest.mark.parametrize("edges", [[], [("draft", "review"), ("review", "draft")], [("review", "draft")]])
def test_the_model_decides_when_to_leave_a_cycle(server, edges):
    result, history = loop(server, ["draft", "publish"], node("publish", "text feedback", "page"), edges=edges)
    assert history == ["draft", "review", "draft", "review", "publish"]
    assert [prompt for prompt in server.prompts if prompt.startswith("draft")] == ["draft ", "draft r9"]
    assert list(result.result) == ["page"]


def test_a_cycle_is_bounded_also_without_an_exit(server):
    result, history = loop(server, ["draft"] * 9)
    assert (history, list(result.result)) == (["draft", "review"] * 4, ["feedback"])
    assert "bound of 4" in result.run.summary().to_string()


def test_a_name_that_several_tasks_write_flows_along_the_edges(server):
    nodes = [node("c", "text", "text"), node("b", "text", "text"), node("a", "text", "text")]
    result = flow(*nodes, edges=[("a", "b"), ("b", "c")]).execute({"text": "x"})
    assert result.result == {"text": "echo: c echo: b echo: a x"}
    assert flow(node("p", "", "x"), node("q", "", "x"), node("r", "x", "y")).execute().run["y"] == "echo: r echo: q"


def test_names_that_the_engine_reserves_or_that_clash_still_work(server):
    nodes = [node("1. pick", "topic", "item"), node("topic", "item", "sum"), node("sum", "sum topic", "the.end")]
    workflow = flow(*nodes, edges=[("1. pick", "topic")])
    assert workflow.execute({"topic": "t"}).result == {"the.end": "echo: sum echo: topic echo: 1. pick t t"}
    assert workflow.environment.task_execution_history == workflow.graph.list_nodes() == ["1. pick", "topic", "sum"]


def test_the_model_picks_among_several_agents_until_the_outputs_exist(server):
    agents = [task("writer", "notes", "text"), task("reader", "topic", "notes")]
    server.replies({"agent": "reader"}, "some notes", {"agent": "writer"}, "the text")
    result = flow(node("both", "topic", "text", agents=agents)).execute({"topic": "t"})
    assert (result.result, server.prompts[3]) == ({"text": "the text"}, "writer some notes")
    server.script = lambda request: {"agent": "reader"} if "response_format" in request else "notes"
    assert "After 5 steps" in str(flow(node("both", "topic", "text", agents=agents)).execute({"topic": "u"}))


def test_an_input_that_only_the_agent_has_is_derived(server):
    server.replies({"city": "Oslo"}, "Cold.")
    result = flow(node("a", "trip", "x", agents=[task("b", "city", "x")])).execute({"trip": "Off to Oslo"})
    assert (result.result, server.prompts[1]) == ({"x": "Cold."}, "b Oslo")


def test_a_sequential_graph_names_its_agents_and_takes_whole_replies(server):
    server.replies("## topic\nall of it")
    graph = SequentialWorkFlowGraph(goal="g", tasks=[task("pick_topic", "", "topic"), task("WriteIt", "topic", "text")])
    manager = AgentManager()
    manager.add_agents_from_workflow(graph, llm_config=config())
    assert manager.list_agents() == ["PickTopicAgent", "WriteitAgent"]
    assert WorkFlow(graph=graph, agent_manager=manager, llm=config()).execute().run["topic"] == "## topic\nall of it"


class Count(ActionOutput):
    count: int


class Counter(Operator):
    def __init__(self, llm, **fields):
        super().__init__(name="Counter", description="Counts", llm=llm, outputs_format=Count, prompt="Count {input}")

    async def async_execute(self, input):
        reply = await self.llm.async_generate(prompt=self.prompt.format(input=input), parser=Count, parse_mode="xml")
        return reply.get_structured_data()


class Plain(ActionGraph):
    def __init__(self, llm_config, **fields):
        super().__init__(**{"name": "Plain", "description": "Counts twice"} | fields, llm_config=llm_config)
        self.say, self.count = Custom(self._llm), Counter(self._llm)

    def execute(self, text):
        return {"count": self.count(input=self.say(input=text, instruction="Say ")["response"])["count"], "more": 1}


class Awaiting(Plain):
    async def async_execute(self, text):
        said, _ = await asyncio.gather(self.say(input=text, instruction="Say "), asyncio.sleep(0))
        return Count(**await self.count.async_execute(said["response"]))


def counting(request):
    return f"<count>{len(request.prompt)}</count>" if request.prompt.startswith("Count") else "said"


@pytest.mark.parametrize("kind", [Plain, Awaiting])
def test_an_action_graph_wins_over_agents_and_its_calls_are_recorded_and_reused(server, kind):
    server.script = counting
    workflow = flow(node("n", "text other", "count:int", action_graph=kind(config())))
    results = [workflow.execute({"text": "hi", "other": 0}) for _ in range(2)]
    assert (results[0].result, server.prompts) == ({"count": 10}, ["Say hi", "Count said"])
    assert results[1].run.calls("n").cached.tolist() == [True, True]


def test_operators_are_called_plainly_in_a_running_loop(server):
    server.script = counting

    async def cell():
        return Plain(config()).execute("hi"), await Plain(config()).async_execute("hi")

    assert asyncio.run(cell()) == ({"count": 10, "more": 1},) * 2


def test_a_wrong_action_graph_says_what_is_wrong(server):
    server.script = counting
    with pytest.raises(ValueError, match="takes 'text'"):
        node("n", "text?", action_graph=Plain(config()))
    assert "gave no 'total'" in str(
        flow(node("n", "text", "total", action_graph=Plain(config()))).execute({"text": ""})
    )


@pytest.mark.parametrize("in_workflow", [True, False])
def test_self_consistency_takes_three_separate_samples(server, in_workflow):
    answers = [f"<thought>t</thought><answer>{answer}</answer>" for answer in ("4", "5", "5")]
    server.replies(*answers, "<solution_letter>Z</solution_letter>", "<solution_letter> b </solution_letter>")
    graph = QAActionGraph(llm_config=config())
    workflow = flow(node("qa", "problem", "answer", action_graph=graph))
    assert (workflow.execute({"problem": "2+3"}).result if in_workflow else graph.execute("2+3")) == {"answer": "5"}
    assert "A: 4\n\nB: 5\n\nC: 5" in server.prompts[3]


def test_an_operators_prompt_can_be_replaced(server):
    server.replies("<answer>1</answer><solution_letter>A</solution_letter>")
    llm = OpenAILLM(config())
    assert AnswerGenerate(llm, prompt="Q: {input}")("q") == {"thought": "", "answer": "1"}
    vote = ScEnsemble(llm)
    vote.set_prompt("{problem}? {solutions}")
    assert vote(solutions=["x"], problem="p") == {"response": "x"}
    assert server.prompts == ["Q: q", "p? A: x"]


def shouted(content):
    return {"text": content.upper()}


def test_a_workflow_is_stepped_exported_and_gives_the_same_values_in_a_new_process(server):
    server.script = lambda r: {"task_name": "n"} if "response_format" in r else counting(r)
    writer = CustomizeAgent(**task("W", "topic count?", "text", parse_mode="custom", parse_func=shouted))
    check = task("check", "text", "count:int", prompt="Count {text}", parse_mode="xml", output_parser=Count)
    graph = flow(
        node("write", "topic count?", "text", agents=["W"]),
        node("check", "text", "count:int", agents=[check]),
        node("n", "text", "more:int", action_graph=Plain(config())),
        edges=[("check", "n")],
        manager=AgentManager([writer]),
    ).graph
    run = graph.start({"topic": "t"}, paused=True)
    assert [run.step().statuses["check"] for _ in range(3)] == ["pending", "completed", "completed"]
    graph.save("ours.json")
    assert KEY not in Path("ours.json").read_text()
    code = (
        "import agentnb, json; run = agentnb.load('ours.json', True).run({'topic': 't'}, cache=False);"
        "print(json.dumps([run[name] for name in run.statuses]))"
    )
    assert json.loads(subprocess.check_output([sys.executable, "-c", code])) == [run[name] for name in run.statuses]
    assert run["text"] == "SAID"
    with pytest.raises(agentnb.GraphError, match=r"(?s)not trusted.*'shouted'.*'Count'.*'Plain'"):
        agentnb.load("ours.json").run({"topic": "t"})


def test_a_value_can_be_set_and_a_node_edited(server):
    workflow = flow(node("a", "", "x"), node("b", "x", "y"))
    graph, run = workflow.graph, workflow.execute().run
    assert run.set("a", "mine").resume().wait()["y"] == "echo: b mine"
    graph.add(graph.nodes["b"].replace(prompt="Edited {x}"))
    assert workflow.execute().result == {"y": "echo: Edited echo: a"}
    graph.nodes["a"].agents[0]["prompt"] = "changed"
    assert workflow.execute().result == {"y": "echo: Edited echo: changed"}


@pytest.mark.parametrize(
    "graph",
    [
        lambda: WorkFlowGraph(goal="g", nodes=[node("a", "", "x")]),
        lambda: SequentialWorkFlowGraph(goal="g", tasks=[task("a", "", "x")]),
    ],
)
def test_a_cell_extends_either_graph_class(server, graph):
    with Notebook() as notebook:
        notebook.shell.user_ns["mine"] = mine = graph()
        notebook("%%workflow template page --into mine\n# {{ x }}")
        assert notebook.shell.user_ns["mine"] is mine
    assert WorkFlow(graph=mine, llm=config()).execute().result == {"x": "echo: a", "page": "# echo: a"}
    assert mine.get_node_status("page") == "completed"
    with pytest.raises(ValueError, match="no place for 'page'"):
        mine.save_module("theirs.json")


def test_an_action_graph_is_saved_and_loaded_with_its_operators_texts(server):
    graph = Plain(config())
    graph.count.set_prompt("Count again {input}")
    assert graph.save_module("new/folder/plain.json") == "new/folder/plain.json"
    saved = json.loads(Path("new/folder/plain.json").read_text())
    assert saved == graph.get_graph_info()
    assert list(saved) == ["class_name", "name", "description", "operators"]
    assert list(saved["operators"]["say"]) == ["class_name", "name", "description", "interface", "prompt"]
    loaded = ActionGraph.from_file("new/folder/plain.json", llm_config=config())
    assert (type(loaded), loaded.count.prompt) == (Plain, "Count again {input}")
    with pytest.raises(agentnb.GraphError, match=r"plain.json: .*ActionGraph.from_file"):
        agentnb.load("new/folder/plain.json")


def test_declared_outputs_are_the_result(server):
    workflow = flow(node("a", "", "x"), node("b", "x", "y"), workflow_outputs=parameters("x y"))
    assert str(workflow.execute()) == "## x\necho: a\n\n## y\necho: b echo: a"


def test_executions_that_overlap_keep_their_own_results(server):
    workflow = flow(node("a", "x", "y"))

    async def both():
        return await asyncio.gather(workflow.async_execute({"x": 1}), workflow.async_execute({"x": 2}))

    assert list(map(str, asyncio.run(both()))) == ["echo: a 1", "echo: a 2"]


def test_to_json_and_from_json_are_a_round_trip(server):
    graph = flow(node("b", "text", "text"), node("a", "text", "text"), edges=[("a", "b")]).graph
    again = WorkFlowGraph.from_json(graph.to_json())
    assert str(WorkFlow(graph=again, llm=config()).execute({"text": "x"})) == "echo: b echo: a x"


def test_a_copy_of_a_graph_that_has_run_is_edited_apart(server):
    workflow = flow(node("a", "", "x"))
    workflow.execute()
    other = copy.deepcopy(workflow.graph)
    other.nodes[0].agents[0]["prompt"] = "changed"
    assert (other.nodes[0].status, workflow.graph.nodes[0].status) == ("pending", "completed")
    assert [str(each.execute()) for each in (WorkFlow(graph=other), workflow)] == ["echo: changed", "echo: a"]


def test_one_task_can_send_the_work_back_to_either_of_two(server):
    choices = iter(["write", "plan", "finish"])
    server.script = lambda r: {"task_name": next(choices)} if "response_format" in r else "## rethink\na\n## fix\nb"
    nodes = [node("plan", "rethink?", "idea"), node("write", "idea fix?", "text"), node("judge", "text", "rethink fix")]
    workflow = flow(*nodes)
    workflow.execute()
    assert " ".join(workflow.environment.task_execution_history) == "plan write judge write judge plan write judge"


def test_an_output_called_next_task_is_data_outside_a_cycle(server):
    server.replies("rest")
    workflow = WorkFlow(graph=WorkFlowGraph(goal="g", nodes=[node("plan", "goal", "next_task")]))
    workflow.execute()
    assert workflow.environment.execution_data["next_task"] == "rest"
    assert "inputs is a dict" in workflow.execute("rest").error_msg
