"""1,000 model calls, 64 at a time, to a server that takes 50 ms."""

import asyncio
import operator
from functools import partial
from typing import Annotated, TypedDict

from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send
from openai import AsyncOpenAI

from agentnb import LLM, Graph, Model
from benchmarks.engines import TUNING, langgraph_config
from benchmarks.measuring import race
from benchmarks.server import serving

CONCURRENCY = 64
PROMPTS = [f"Which topic is ticket {n} about?" for n in range(1000)]
# One loop and one client each for the peers too, so that every contender keeps its connections.
LOOP = asyncio.new_event_loop()


def with_agentnb(url):
    graph = Graph(model=Model("echo", base_url=url))
    graph.add(LLM(name="ask", prompt="{{ item }}", for_each="prompts", concurrency=CONCURRENCY))
    return lambda: graph.run({"prompts": PROMPTS})["ask"]


def with_agentnb_again(url):
    run = with_agentnb(url)
    run()
    return run


def with_sdk(client):
    slots = asyncio.Semaphore(CONCURRENCY)

    async def ask(prompt):
        async with slots:
            reply = await client.chat.completions.create(model="echo", messages=[{"role": "user", "content": prompt}])
        return reply.choices[0].message.content

    async def run():
        return await asyncio.gather(*map(ask, PROMPTS))

    return lambda: LOOP.run_until_complete(run())


class Asking(TypedDict):
    prompts: list
    replies: Annotated[list, operator.add]


def with_langgraph(model):
    async def ask(prompt):
        return {"replies": [(await model.ainvoke(prompt)).content]}

    builder = StateGraph(Asking).add_node(ask)
    builder.add_conditional_edges(START, lambda state: [Send("ask", prompt) for prompt in state["prompts"]])

    async def run():
        async with AsyncSqliteSaver.from_conn_string("langgraph.sqlite") as saver:
            await saver.conn.executescript(TUNING)
            app, config = builder.compile(checkpointer=saver), langgraph_config(max_concurrency=CONCURRENCY)
            return (await app.ainvoke({"prompts": PROMPTS}, config))["replies"]

    return lambda: LOOP.run_until_complete(run())


if __name__ == "__main__":
    with serving(0.05) as url:
        contenders = {
            "agentnb": partial(with_agentnb, url),
            "agentnb again, all reused": partial(with_agentnb_again, url),
            "AsyncOpenAI with gather": partial(with_sdk, AsyncOpenAI(base_url=url, api_key="none")),
            "LangGraph with langchain-openai": partial(
                with_langgraph, ChatOpenAI(model="echo", base_url=url, api_key="none")
            ),
        }
        race(__doc__.rstrip("."), contenders, [f"echo: {prompt}" for prompt in PROMPTS])
