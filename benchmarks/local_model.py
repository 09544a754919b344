"""The embedded model on rows that share their examples, against reading the whole prompt for each row.

python -m benchmarks.local_model
"""

import statistics
import time

from agentnb import LLM, Graph, Model
from benchmarks.banking77 import EXAMPLES, TOPICS

MESSAGES = [
    "Where is the card that you sent me?",
    "How many yen do I get for a pound today?",
    "The shop charged me twice. Can I have it back?",
    "I no longer need this account.",
    "My new card still is not in the post.",
    "Is your rate worse at the weekend?",
    "Please cancel that purchase and return the money.",
    "How do I shut my account for good?",
]


def seconds_a_row(network_forgets):
    """One run of all the rows, from a cold cache. Returns the time and the replies."""
    model = Model("local")
    network = model.backend().network
    graph = Graph("shared examples", model=model)
    graph.add(
        LLM(
            name="topic",
            for_each="messages",
            prompt="Which topic is this message about?\n{{ item }}",
            outputs={"topic": list(TOPICS.values())},
            examples=[{"item": example["text"], "topic": example["topic"]} for example in EXAMPLES],
        )
    )
    start, replies = time.perf_counter(), []
    for batch in [[message] for message in MESSAGES] if network_forgets else [MESSAGES]:
        network.forget()
        replies += graph.run({"messages": batch}, store=False)["topic"]
    return (time.perf_counter() - start) / len(MESSAGES), replies


def main():
    seconds_a_row(network_forgets=False)  # Warms up.
    times, replies = {}, []
    for forgets in (True, False) * 3:
        seconds, answered = seconds_a_row(forgets)
        times.setdefault(forgets, []).append(seconds)
        replies.append(answered)
    assert all(answered == replies[0] for answered in replies), "reusing the examples changed a reply"
    whole, shared = statistics.median(times[True]), statistics.median(times[False])
    print(f"whole prompt for each row  {whole:.2f} s a row")
    print(f"examples read once         {shared:.2f} s a row, {whole / shared:.1f}x as fast")


if __name__ == "__main__":
    main()
