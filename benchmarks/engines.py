"""Scheduling and storing, beside LangGraph and Burr, each with SQLite in WAL mode and synchronous=NORMAL."""

import asyncio
import operator
import sqlite3
import uuid
from itertools import pairwise
from typing import Annotated, TypedDict

from burr.core import ApplicationBuilder, State, action
from burr.core.parallelism import MapStates
from burr.core.persistence import SQLitePersister
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from agentnb import Graph, Python
from benchmarks.measuring import race

CHAIN, ITEMS, BRANCHES, DEPTH = 1_000, 10_000, 8, 6
TUNING = "pragma journal_mode = wal; pragma synchronous = normal"


def increment(x):
    return x + 1


def agentnb_graph():
    """An empty graph, beside a store that exists already, as the peers' databases do."""
    Graph("first").add(increment).run({"x": 0})
    return Graph()


def langgraph_config(**settings):
    return {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": CHAIN + 10, **settings}


def langgraph_saver():
    connection = sqlite3.connect("langgraph.sqlite", check_same_thread=False)
    connection.executescript(TUNING)
    saver = SqliteSaver(connection)
    saver.setup()
    return saver


def burr_persister():
    persister = SQLitePersister("burr.sqlite", connect_kwargs={"check_same_thread": False})
    persister.connection.executescript(TUNING)
    persister.initialize()
    return persister


# A chain.


def agentnb_chain(length=CHAIN):
    graph = agentnb_graph().add(
        *(Python(name=f"n{n}", function=increment, input_mapping={f"n{n - 1}": "x"}) for n in range(1, length + 1))
    )
    return lambda: graph.run({"n0": 0})[f"n{length}"]


def burr_chain():
    @action(reads=["x"], writes=["x"])
    def step(state: State) -> State:
        return state.update(x=increment(state["x"]))

    names = [f"n{n}" for n in range(CHAIN)]
    builder = ApplicationBuilder().with_actions(**dict.fromkeys(names, step)).with_transitions(*pairwise(names))
    app = builder.with_state(x=0).with_entrypoint("n0").with_state_persister(burr_persister()).build()
    return lambda: app.run(halt_after=names[-1:])[2]["x"]


def langgraph_chain():
    builder, names = StateGraph(TypedDict("Count", {"x": int})), [f"n{n}" for n in range(CHAIN)]
    for name in names:
        builder.add_node(name, lambda state: {"x": increment(state["x"])})
    for source, target in pairwise([START, *names, END]):
        builder.add_edge(source, target)
    app = builder.compile(checkpointer=langgraph_saver())
    return lambda: app.invoke({"x": 0}, langgraph_config())["x"]


# A map, then a sum.


def agentnb_map(items=ITEMS):
    graph = agentnb_graph().add(
        Python(name="each", function=lambda item: increment(item), for_each="numbers"),
        Python(name="total", function=lambda each: sum(each)),
    )
    return lambda: graph.run({"numbers": list(range(items))})["total"]


def burr_map():
    @action(reads=["x"], writes=["x"])
    def step(state: State) -> State:
        return state.update(x=increment(state["x"]))

    class Each(MapStates):
        reads, writes = ["numbers"], ["total"]

        def action(self, state, inputs):
            return step

        def states(self, state, context, inputs):
            return (State({"x": x}) for x in state["numbers"])

        def reduce(self, state, states):
            return state.update(total=sum(each["x"] for each in states))

    builder = ApplicationBuilder().with_actions(each=Each()).with_transitions().with_entrypoint("each")
    app = builder.with_state(numbers=list(range(ITEMS))).with_state_persister(burr_persister()).build()
    return lambda: app.run(halt_after=["each"])[2]["total"]


class Summing(TypedDict):
    numbers: list
    total: Annotated[int, operator.add]


def langgraph_map():
    builder = StateGraph(Summing).add_node("each", lambda x: {"total": increment(x)})
    builder.add_conditional_edges(START, lambda state: [Send("each", x) for x in state["numbers"]])
    app = builder.compile(checkpointer=langgraph_saver())
    return lambda: app.invoke({"numbers": list(range(ITEMS))}, langgraph_config())["total"]


# Branches that are slow at different depths.


def nap(branch, depth):
    return 0.3 if depth == branch % DEPTH else 0.01


def agentnb_skew():
    def sleeper(seconds):
        async def sleep(x):
            return await asyncio.sleep(seconds, x + 1)

        return sleep

    graph = agentnb_graph()
    for branch in range(BRANCHES):
        names = ["start", *(f"b{branch}_{depth}" for depth in range(DEPTH))]
        for depth, (source, name) in enumerate(pairwise(names)):
            graph.add(Python(name=name, function=sleeper(nap(branch, depth)), input_mapping={source: "x"}))
    ends = {f"b{branch}_{DEPTH - 1}": f"end{branch}" for branch in range(BRANCHES)}
    graph.add(Python(name="join", function=lambda **ends: sum(ends.values()), input_mapping=ends))
    return lambda: graph.run({"start": 0})["join"]


def langgraph_skew():
    """With a subgraph for each branch, which frees the branches from LangGraph's rounds."""

    def sleeper(seconds):
        async def sleep(state):
            return await asyncio.sleep(seconds, {"total": 1})

        return sleep

    builder = StateGraph(Summing)
    for branch in range(BRANCHES):
        steps = [(f"d{depth}", sleeper(nap(branch, depth))) for depth in range(DEPTH)]
        builder.add_node(f"b{branch}", StateGraph(Summing).add_sequence(steps).add_edge(START, "d0").compile())
        builder.add_edge(START, f"b{branch}")

    async def run():
        async with AsyncSqliteSaver.from_conn_string("langgraph.sqlite") as saver:
            await saver.conn.executescript(TUNING)
            return (await builder.compile(checkpointer=saver).ainvoke({"total": 0}, langgraph_config()))["total"]

    return lambda: asyncio.run(run())


if __name__ == "__main__":
    race(
        f"Chain of {CHAIN:,} plain functions",
        {"agentnb": agentnb_chain, "Burr": burr_chain, "LangGraph": langgraph_chain},
        CHAIN,
    )
    race(
        f"Map over {ITEMS:,} items",
        {"agentnb": agentnb_map, "Burr": burr_map, "LangGraph": langgraph_map},
        sum(range(ITEMS + 1)),
        rounds=3,
    )
    skew = race("Skewed branches", {"agentnb": agentnb_skew, "LangGraph": langgraph_skew}, BRANCHES * DEPTH)
    critical = sum(nap(0, depth) for depth in range(DEPTH))
    print(f"  agentnb is {skew['agentnb'] / critical - 1:.1%} over the critical path of {critical * 1000:.0f} ms")
