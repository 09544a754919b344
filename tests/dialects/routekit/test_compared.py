"""The same programs on the routekitai package and on the dialect."""

import asyncio
import json
import random
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
from pydantic import BaseModel

from agentnb.dialects import routekit as ours

MODULES = ("", ".graphs", ".core.policies", ".core.policy_adapter", ".core.tools", ".providers.local")


@pytest.fixture(scope="module")
def theirs():
    modules = [import_module(f"routekitai{name}") for name in MODULES]
    return SimpleNamespace(**{name: value for module in reversed(modules) for name, value in vars(module).items()})


def runtime(rk, graphs=(), **options):
    class Pair(BaseModel):
        a: int
        b: int

    class Sum(BaseModel):
        result: int

    class Total(BaseModel):
        total: int

    class Add(rk.Tool):
        async def run(self, input):
            return Sum(result=input.a + input.b) if self.name == "add" else Total(total=input.a + input.b)

    class Reverser(rk.Model):
        async def chat(self, messages, tools=None, stream=False, **options):
            return rk.ModelResponse(content=messages[-1].content[::-1])

    tools = [rk.EchoTool(), *(Add(name=name, description="Adds", input_model=Pair) for name in ("add", "total"))]
    made = rk.Runtime(config={"graph_registry": {graph.name: graph for graph in graphs}}, **options)
    shout = rk.FakeModel(response_fn=lambda messages, tools: messages[-1].content.upper())
    made.register_agent(rk.Agent(name="shout", model=shout, tools=tools))
    made.register_agent(rk.Agent(name="reverse", model=Reverser()))
    made.register_agent(rk.Agent(name="keyed", model=rk.FakeModel(responses={"TIDE": "moon", "sun": "heat"})))
    return made


def graph(rk, nodes, edges=(), name="g", **fields):
    made = [rk.GraphNode(id=id, **node) for id, node in nodes.items()]
    links = [rk.GraphEdge(**dict(zip(("source", "target", "condition"), edge, strict=False))) for edge in edges]
    return rk.Graph(name=name, entry_node=made[0].id, nodes=made, edges=links, **fields)


def model(agent="shout", takes=None, gives=None):
    return {"type": "model", "agent_name": agent, "input_mapping": takes or {}, "output_mapping": gives or {}}


def tool(name, takes=None, gives=None):
    return {"type": "tool", "tool_name": name, "input_mapping": takes or {}, "output_mapping": gives or {}}


def gate(condition, **fields):
    return {"type": "condition", "condition": condition, **fields}


def without_ids(data):
    if isinstance(data, dict):
        return {key: "id" if key == "trace_id" else without_ids(part) for key, part in data.items()}
    return data


def execute(rk, nodes, edges, state, child=None, max_iterations=100, **fields):
    children = [graph(rk, *child, name="child")] if child else []
    executor = rk.GraphExecutor(
        runtime=runtime(rk, children), graph=graph(rk, nodes, edges, **fields), max_iterations=max_iterations
    )
    result = asyncio.run(executor.execute(input_data=dict(state)))
    return without_ids(dict(result, visited_nodes=sorted(result["visited_nodes"])))


BY_LENGTH = (
    {
        "gate": gate(lambda state: "long" if len(state["prompt"]) > 5 else "short"),
        "cut": model("reverse", gives={"output": "prompt"}),
        "keep": tool("echo", {"prompt": "message"}),
        "end": model(),
    },
    [("gate", "cut", "long"), ("gate", "keep", "short"), ("cut", "end"), ("keep", "end")],
)
CHILD = ({"inner": model("reverse")}, [])
PROGRAMS = {
    "one model": ({"a": model()}, [], {"prompt": "hi"}),
    "no state": ({"a": model()}, [], {}),
    "no prompt key": ({"a": model()}, [], {"topic": "tides", "_hidden": 1}),
    "prompt, input, text": ({"a": model()}, [], {"prompt": "", "text": "c", "input": "b"}),
    "keyed replies": ({"a": model("keyed")}, [], {"prompt": "the tides"}),
    "both see the prompt": ({"a": model(), "b": model("reverse")}, [("a", "b")], {"prompt": "hi"}),
    "mapped pipeline": (
        {
            "a": model(gives={"output": "loud"}),
            "b": tool("echo", {"loud": "message"}, {"result": "echoed"}),
            "c": model("reverse", {"echoed": "prompt"}, {"output": "final"}),
        },
        [("a", "b"), ("b", "c")],
        {"prompt": "hi"},
    ),
    "absent keys": ({"a": model(takes={"x": "text", "y": "z"}, gives={"no": "k", "output": "o"})}, [], {"x": "a"}),
    "private keys": ({"a": model(gives={"output": "_kept", "trace_id": "trace_id"})}, [], {"_kept": 1}),
    "echo of the output": ({"a": model(), "b": tool("echo")}, [("a", "b")], {"prompt": "hi"}),
    "echo of the first value": ({"a": tool("echo")}, [], {"n": 3, "m": 4}),
    "arguments": ({"a": tool("add")}, [], {"arguments": {"a": 1, "b": 2}, "a": 9}),
    "matching fields": ({"a": tool("add")}, [], {"a": 1, "b": 2, "c": 3}),
    "long branch": (*BY_LENGTH, {"prompt": "a long one"}),
    "short branch": (*BY_LENGTH, {"prompt": "ab"}),
    "condition's view": ({"a": gate(lambda s: "".join(s), input_mapping={"x": "y"})}, [], {"x": 1, "z": 2}),
    "no fan-out": ({"a": model(), "b": model(), "c": model()}, [("a", "b"), ("a", "c")], {"prompt": "x"}),
    "unreachable node": ({"a": model(), "b": model("nobody")}, [("b", "a")], {"prompt": "x"}),
    "awkward ids": (
        {"1. start": gate(lambda s: "y"), "item": model(), "output": model(), "a-b": model(), "in": model()},
        [("1. start", "item", "x"), ("1. start", "output", "y"), ("output", "a-b"), ("a-b", "in"), ("item", "in")],
        {"prompt": "x", "output": "given", "in": 2, "item": 3},
    ),
    "subgraph": ({"s": {"type": "subgraph", "subgraph_name": "child"}}, [], {"prompt": "ab", "n": 1}, CHILD),
    "mapped subgraph": (
        {
            "a": model(gives={"output": "loud"}),
            "s": {
                "type": "subgraph",
                "subgraph_name": "child",
                "input_mapping": {"loud": "text"},
                "output_mapping": {"output": "back", "state": "inner"},
            },
        },
        [("a", "s")],
        {"prompt": "ab"},
        CHILD,
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_state_and_path_are_the_same(theirs, name):
    assert execute(ours, *PROGRAMS[name]) == execute(theirs, *PROGRAMS[name])


def random_program(seed, cycles):
    pick = random.Random(seed)
    ids = [f"n{number}" for number in range(pick.randint(3, 9))]
    nodes, edges = {}, []
    for position, id in enumerate(ids):
        later = ids[position + 1 :]
        if later and position % 2:
            targets = pick.sample(ids if cycles else later, min(len(later), 2))
            edges += [(id, target, f"to {target}") for target in dict.fromkeys([later[0], *targets])]
            labels = [edge[2] for edge in edges if edge[0] == id]
            turns = [pick.choice(labels) for _ in range(7)] + labels[:1] * 30
            nodes[id] = gate(lambda state, turns=turns: turns[len(state["prompt"])])
        else:
            nodes[id] = model("grow" if cycles else pick.choice(["shout", "reverse"]), gives={"output": "prompt"})
            edges += [(id, pick.choice(later))] if later else []
    return nodes, edges, {"prompt": "abc"[: pick.randint(1, 3)]}


@pytest.mark.parametrize("seed", range(15))
def test_random_graphs_take_the_same_path(theirs, seed):
    assert execute(ours, *random_program(seed, False)) == execute(theirs, *random_program(seed, False))


def walk(nodes, edges, state):
    """What following the edges one at a time gives, up to 30 nodes."""
    id, path, prompt = next(iter(nodes)), [], state["prompt"]
    while id and len(path) <= 30:
        path.append(id)
        label = nodes[id]["condition"]({"prompt": prompt}) if "condition" in nodes[id] else None
        prompt += "" if label else "x"
        id = next((edge[1] for edge in edges if edge[0] == id and (not label or edge[2] == label)), None)
    return path


def test_random_graphs_with_cycles_take_the_path_of_a_plain_walk():
    looped = 0
    for seed in range(40):
        nodes, edges, state = random_program(seed, True)
        made = ours.Runtime()
        made.register_agent(ours.Agent(name="grow", model=ours.FakeModel(response_fn=lambda m, _: m[-1].content + "x")))
        executor = ours.GraphExecutor(runtime=made, graph=graph(ours, nodes, edges), max_iterations=30)
        path = walk(nodes, edges, state)
        try:
            assert asyncio.run(executor.execute(state))["execution_path"] == path, seed
            looped += len(set(path)) < len(path)
        except ours.RouteKitRuntimeError as error:
            assert "more than one node" in str(error) or ("exceeded" in str(error) and len(path) > 30), seed
    assert looped > 3


def test_a_tool_loop_has_the_same_turns_and_trace_events(theirs):
    def converse(rk, folder):
        replies = [{"content": "", "tool_calls": [{"name": "echo", "arguments": {"message": "ping"}}]}, "done"]
        made = rk.Runtime(trace_dir=Path(folder))
        made.register_agent(agent := rk.Agent.with_fake_model("a", replies, [rk.EchoTool()]))
        result = asyncio.run(made.run("a", "go"))
        events = [json.loads(line) for line in Path(folder, f"{result.trace_id}.jsonl").read_text().splitlines()]
        kinds = {event["type"] for event in events} - {"progress_update", "node_started", "node_completed"}
        turns = [(each.role.value, each.tool_calls) for each in result.messages]
        return result.output.content, turns, kinds, agent.model.call_count

    assert converse(ours, "ours") == converse(theirs, "theirs")


@pytest.mark.parametrize(
    ("program", "fields", "original", "here"),
    [
        (({"a": gate(lambda s: "c"), "b": model(), "c": model()}, [("a", "b"), ("a", "c")]), {}, "ab", "ac"),
        (
            (
                {"a": gate(lambda s: "y", output_mapping={"condition_result": "r"}), "b": model(), "c": model()},
                [("a", "b", "x"), ("a", "c", "y")],
            ),
            {},
            "ab",
            "ac",
        ),
        (({"a": model(), "b": model(), "c": model()}, [("a", "b", "no"), ("a", "c", "yes")]), {}, "ab", "ac"),
        (({"a": model(), "b": model()}, [("a", "b")]), {"exit_node": "a"}, "ab", "a"),
        (({"a": model(), "b": model()}, [("a", "b")]), {"max_iterations": 2}, None, "ab"),
        (
            (
                {"a": model(), "b": gate(lambda s: "c" if "selected_edge" in s else "a"), "c": model()},
                [("a", "b"), ("b", "a"), ("b", "c")],
            ),
            {},
            None,
            "ababc",
        ),
        (({"a": model(), "b": tool("add")}, [("a", "b")]), {}, None, "ab"),
    ],
    ids=["node id", "mapped decision", "edge label", "exit node", "exact limit", "loop", "arguments after an output"],
)
def test_a_defect_of_the_original_is_not_kept(theirs, program, fields, original, here):
    def path(rk):
        try:
            return "".join(execute(rk, *program, {"prompt": "yes", "a": 1, "b": 2}, **fields)["execution_path"])
        except rk.RouteKitRuntimeError:
            return None

    assert (path(theirs), path(ours)) == (original, here)


def test_a_structured_result_stays_structured(theirs):
    program = ({"a": tool("total")}, [], {"a": 1, "b": 2})
    assert [execute(rk, *program)["state"]["result"] for rk in (theirs, ours)] == ["total=3", {"total": 3}]


def test_a_pipeline_under_a_policy_keeps_its_answer(theirs):
    def answer(rk):
        made, (nodes, edges, _) = runtime(rk), PROGRAMS["mapped pipeline"]
        policy = rk.PolicyAdapter(rk.GraphPolicy(graph=graph(rk, nodes, edges, exit_node="c")))
        return asyncio.run(made.run("shout", "hi", policy=policy)).output.content, made._last_graph_result["state"]

    (original, their_state), (here, our_state) = answer(theirs), answer(ours)
    assert (original, here, our_state) == ("Graph execution completed", "IH", their_state)


def test_a_programs_model_sees_a_tools_own_result(theirs):
    def answer(rk):
        call = {"content": "", "tool_calls": [{"id": "1", "name": "echo", "arguments": {"message": "ping"}}]}
        fake = rk.FakeModel(response_fn=lambda said, _: said[-1].tool_result["result"].echoed if said[1:] else call)
        return rk.Agent(name="a", model=fake, tools=[rk.EchoTool()]).run_sync("go").output.content

    assert answer(ours) == answer(theirs) == "ping"
