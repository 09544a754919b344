"""Vector memory: the top 10 of 100,000 passages, and one fact recalled from 20,000 words.

    python -m benchmarks.memory

The facts are embedded by the real model, and so is every timed query. The other passages get random unit vectors,
which cost a search exactly what real ones do and spare the minutes that embedding them would take.
"""

import os
import statistics
import tempfile
import time
from pydoc_data.topics import topics

import numpy as np

from agentnb import Memory
from agentnb.memory.index import open_index
from agentnb.models.local import EMBEDDINGS
from agentnb.store.database import default_home

PASSAGES = 100_000
# Model-written, each with a question that paraphrases it.
FACTS = {
    "Marta Olsen was appointed head of logistics in March.": "Who runs shipping and warehousing?",
    "The vault code is 7421.": "What number opens the safe?",
    "Our Lisbon office shuts for the whole of August.": "When is the Portuguese branch closed?",
    "The reactor must never exceed 340 degrees.": "What is the maximum temperature allowed in the plant?",
    "Grandmother's cat is called Biscuit.": "What is the name of granny's pet?",
}


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def search_speed():
    memory = Memory("large")
    memory.add(list(FACTS))
    vectors = np.random.default_rng(0).standard_normal((PASSAGES - len(FACTS), 384), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    texts = [f"Passage {number}. ".ljust(250, "x") for number in range(len(vectors))]
    open_index(default_home()).insert(memory.name, EMBEDDINGS, texts, vectors, "filler")

    _, first = timed(memory.search, "anything", 10)
    seconds = []
    for fact, question in [*FACTS.items()] * 10:
        found, took = timed(memory.search, question, 10)
        assert len(found) == 10 and found["text"][0] == fact
        seconds.append(took)
    print(f"top 10 of {PASSAGES:,} passages: {statistics.median(seconds) * 1000:.1f} ms, embedding the query included")
    print(f"first search in a process, which loads the vectors: {first:.2f} s")


def recall_from_long_text():
    sentences = " ".join(" ".join(topics.values()).split()[:20_000]).split(". ")  # Python's reference manual.
    for number, fact in enumerate(FACTS, 1):
        sentences.insert(number * len(sentences) // (len(FACTS) + 1), fact.rstrip("."))
    memory, text = Memory("long"), ". ".join(sentences)
    count, seconds = timed(memory.add, text)
    recalled = {fact: "\n".join(memory.search(question, 3)["text"]) for fact, question in FACTS.items()}
    found, longest = sum(fact in passages for fact, passages in recalled.items()), max(map(len, recalled.values()))
    print(f"20,000 words saved as {count} passages in {seconds:.1f} s")
    print(f"{found} of {len(FACTS)} facts in the top 3, which hold at most {longest / len(text):.1%} of the text")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        os.environ["AGENTNB_HOME"] = home
        search_speed()
        recall_from_long_text()
