"""Sort real bank support messages on the embedded model: SQL, then a model on each row, then pandas.

    python -m benchmarks.banking77 path/to/banking77/test.csv

It runs with a bare prompt and with four examples, and tests whether the examples help by more than noise.
Banking77 is by PolyAI (Casanueva et al., 2020; CC BY 4.0), who labelled it. The four examples are model-written.
"""

import argparse
import time

from agentnb import LLM, SQL, Graph, Model, compare, read_table

TOPICS = {
    "card_arrival": "card delivery",
    "exchange_rate": "exchange rate",
    "request_refund": "refund",
    "terminate_account": "close account",
}
EXAMPLES = [
    {"text": "I ordered a card two weeks ago and it has not come yet.", "topic": "card delivery"},
    {"text": "Which rate do you use when I change euros into dollars?", "topic": "exchange rate"},
    {"text": "I bought something by mistake and want my money back.", "topic": "refund"},
    {"text": "I am leaving this bank, so please delete my account.", "topic": "close account"},
]


def sorting_graph(model, examples):
    graph = Graph("banking77", model=model)
    graph.add(
        SQL(name="messages", query="select text, category from labelled where category in {{ topics }}"),
        LLM(
            name="sorted",
            for_each="messages",
            prompt="Which topic is this message about?\n{{ item.text }}",
            outputs={"topic": list(TOPICS.values())},
            examples=examples,
        ),
    )

    @graph.task
    def scores(sorted):
        right = sorted["topic"] == sorted["category"]
        return right.groupby(sorted["category"]).agg(right="sum", messages="size")

    return graph


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="Banking77's test.csv")
    parser.add_argument("--model", default="local")
    arguments = parser.parse_args()
    model = Model(arguments.model)
    model.backend()  # The download and the loading are not timed.
    inputs = {"labelled": read_table(arguments.data).replace({"category": TOPICS}), "topics": list(TOPICS.values())}

    runs = []
    for title, examples in (("Bare prompt", []), ("Four examples", EXAMPLES)):
        start = time.perf_counter()
        runs.append(sorting_graph(model, examples).run(inputs, store=False))
        seconds = time.perf_counter() - start
        right, messages = runs[-1]["scores"].sum()
        print(f"{title}: {right} of {messages} right ({right / messages:.1%}) in {seconds:.0f} s")
        print(runs[-1]["scores"], end="\n\n")
    print(compare(*runs, "sorted", expected={"topic": "category"}))


if __name__ == "__main__":
    main()
