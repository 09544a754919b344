import pandas as pd
import pytest

from agentnb import LLM, Graph

TOPICS = ["delivery", "refund", "other"]


@pytest.fixture
def tickets():
    """Thirty rows on an index of their own. The text says which row it is, and nothing about the label."""
    rows = [{"id": n, "text": f"ticket {n:02}", "category": TOPICS[n % 3]} for n in range(30)]
    return pd.DataFrame(rows, index=range(100, 130))


@pytest.fixture
def graph(server):
    """Sorts `tickets`. The model errs on the first 12 tickets, or on number 20 alone if told to take care."""

    def sort(request):
        number = int(request.prompt.rpartition("ticket ")[2][:2])
        wrong = number == 20 if "care" in request.prompt else number < 12
        return {"topic": TOPICS[(number + wrong) % 3]}

    server.script = sort
    triage = LLM(name="triage", for_each="tickets", prompt="Sort {{ item.text }}", outputs={"topic": TOPICS})
    return Graph("support", model=server.model(price=(1000, 2000))).add(triage)


@pytest.fixture
def edit(graph):
    return lambda name="triage", **fields: graph.add(graph.nodes[name].replace(**fields))
