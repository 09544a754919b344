"""A RouteKitAI program: look up an order, and answer according to whether it is late.

    python examples/routekit_orders.py

The orders are made up. With no key it uses the embedded model; AGENTNB_MODEL names another.
"""

import asyncio
import os

from pydantic import BaseModel

from agentnb.dialects.routekit import Agent, Graph, GraphEdge, GraphExecutor, GraphNode, OpenAIChatModel, Runtime, Tool

DAYS_LATE = {1041: 0, 1042: 4}


class Order(BaseModel):
    number: int


class Track(Tool):
    async def run(self, input: Order) -> str:
        days = DAYS_LATE[input.number]
        if not days:
            return f"Order {input.number} is on time."
        return f"Order {input.number} is {days} days late. Apologise to the customer in one sentence."


graph = Graph(
    name="orders",
    entry_node="order",
    nodes=[
        GraphNode(id="order", type="tool", tool_name="track", output_mapping={"result": "status"}),
        GraphNode(id="late", type="condition", condition=lambda state: "yes" if "late" in state["status"] else "no"),
        GraphNode(id="apologise", type="model", agent_name="clerk", input_mapping={"status": "prompt"}),
        GraphNode(id="confirm", type="tool", tool_name="echo", input_mapping={"status": "message"}),
    ],
    edges=[
        GraphEdge(source="order", target="late"),
        GraphEdge(source="late", target="apologise", condition="yes"),
        GraphEdge(source="late", target="confirm", condition="no"),
    ],
)


async def main() -> None:
    model = OpenAIChatModel(name=os.environ.get("AGENTNB_MODEL", "local"), max_tokens=60)
    track = Track(name="track", description="Says whether an order is late.", input_model=Order)
    runtime = Runtime()
    runtime.register_agent(Agent(name="clerk", model=model))
    runtime.register_agent(Agent(name="depot", model=model, tools=[track]))
    for number in DAYS_LATE:
        result = await GraphExecutor(runtime=runtime, graph=graph).execute({"number": number})
        print(" → ".join(result["execution_path"]), "|", result["output"])


if __name__ == "__main__":
    asyncio.run(main())
