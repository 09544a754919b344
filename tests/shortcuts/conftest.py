"""Tickets whose topic shows in their words, and a model that knows it."""

import math
import random
import re

import pandas as pd
import pytest

from agentnb import LLM, Graph
from tests.support import embeddings
from tests.support.packs import answering
from tests.support.server import Say

WORDS = {
    "delivery": ["parcel", "courier", "late", "tracking", "driver"],
    "refund": ["money", "charged", "refund", "invoice", "twice"],
    "login": ["password", "account", "locked", "email", "reset"],
}


def tickets(count=600, start=0):
    def text(number):
        draw = random.Random(number)
        return f"#{number} {' '.join(draw.sample(WORDS[draw.choice(list(WORDS))], 3))}"

    return pd.DataFrame({"text": [text(number) for number in range(start, start + count)]})


def number_in(text):
    return int(re.search(r"#(\d+)", text)[1])


def topic_of(text):
    """One in fifty is not what its words say."""
    found = next(topic for topic, words in WORDS.items() if any(word in text for word in words))
    return found if number_in(text) % 50 else next(topic for topic in WORDS if topic != found)


def saying(topic, chance):
    return Say(logprobs=[('{"topic": "', 0.0), (topic, math.log(chance)), ('"}', 0.0)])


def taken(run):
    rows = run.rows("triage")
    return rows[rows["_origin"] == "shortcut"] if "_origin" in rows else rows[:0]


@pytest.fixture
def embedder():
    yield from embeddings.serving()


@pytest.fixture
def triage(server, embedder):
    """Makes the graph, with other options for its node."""
    server.script = answering(lambda text: {"topic": topic_of(text)})

    def graph(**options):
        usual = {"outputs": "topic: delivery|refund|login", "shortcut": "learn", "agreement": 0.9}
        usual |= {"prompt": "Which topic is this? {{ item.text }}", "model": server.model(price=(100, 200))}
        usual |= {"embeddings": embedder.model("words", price=0.0, settings={"dimensions": 64}), "for_each": "tickets"}
        return Graph("support").add(LLM(name="triage", **usual | options))

    return graph
