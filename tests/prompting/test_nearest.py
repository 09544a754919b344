import pandas as pd
import pytest

from agentnb import LLM, Graph, GraphError
from tests.support import embeddings

EXAMPLES = pd.DataFrame(
    {
        "text": ["my card is late", "late card again", "refund my money", "money back please", "close the account"],
        "topic": ["card", "card", "refund", "refund", "close"],
    }
)


@pytest.fixture
def embedder():
    yield from embeddings.serving()


def sorter(**fields):
    prompt = "Which topic has this message to a bank? {{ item.text }}"
    node = LLM(name="sort", for_each="rows", prompt=prompt, outputs="topic: card|refund|close", **fields)
    return Graph().add(node)


def shown(request):
    return [each["content"].partition("? ")[2] for each in request["messages"][1:-1:2]]


def rows(*texts):
    return {"rows": pd.DataFrame({"text": texts})}


def test_a_row_gets_the_examples_most_like_it_but_never_itself(server, embedder):
    server.replies({"topic": "card"})
    graph = sorter(examples=EXAMPLES, nearest=2, embeddings=embedder.model("e"), concurrency=1)
    run = graph.run(rows("my card is very late", "Refund my  money"))
    assert shown(server.requests[0]) == ["late card again", "my card is late"]
    assert "refund my money" not in shown(server.requests[1])
    assert shown(server.requests[1])[-1] == "money back please"
    assert not any("topic" in text for text in embedder.texts)

    run.record("calls.json")
    before = len(embedder.requests), len(server.requests)
    graph.run(rows("my card is very late", "Refund my  money"))
    graph.run(rows("my card is very late"), replay="calls.json", store=False)
    graph.estimate(rows("something new"))
    assert (len(embedder.requests), len(server.requests)) == before


@pytest.mark.slow
def test_the_local_embeddings_find_a_paraphrase_and_are_made_once(server, monkeypatch):
    server.replies({"topic": "close"})
    graph = sorter(examples="known", nearest=1)
    graph.run(inputs := rows("I want to stop banking with you") | {"known": EXAMPLES})
    assert shown(server.requests[0]) == ["close the account"]
    monkeypatch.delattr("agentnb.models.local.load_encoder")
    assert graph.estimate(inputs).calls.sum() == 0


def test_nearest_needs_examples():
    with pytest.raises(GraphError, match="Give examples="):
        sorter(nearest=3)
