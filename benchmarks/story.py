"""Whether four examples help the embedded model on real bank support messages, and by more than noise.

    python benchmarks/story.py path/to/banking77/test.csv

Banking77 is by PolyAI (Casanueva et al., 2020; CC BY 4.0), who labelled it. The four examples are model-written.
"""

import argparse

from agentnb import LLM, Graph, compare, read_table

TOPICS = {
    "card_arrival": "card delivery",
    "exchange_rate": "exchange rate",
    "request_refund": "refund",
    "terminate_account": "close account",
}
EXAMPLES = [
    {"text": "My new card is still not in my letterbox. When will it get here?", "topic": "card delivery"},
    {"text": "How many yen do I get for a pound today?", "topic": "exchange rate"},
    {"text": "The shoes did not fit, so can I have my money back?", "topic": "refund"},
    {"text": "I do not need this account any more. Please shut it.", "topic": "close account"},
]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="Banking77's test.csv")
    parser.add_argument("--model", default="local")
    parser.add_argument("--store", action="store_true", help="keep replies, so that an interrupted measurement goes on")
    arguments = parser.parse_args()
    labelled = read_table(arguments.data)
    messages = labelled.assign(category=labelled["category"].map(TOPICS)).dropna()
    bare = LLM(
        name="triage",
        for_each="messages",
        prompt="Which topic is this message about?\n{{ item.text }}",
        outputs={"topic": list(TOPICS.values())},
        on_error="continue",
    )

    before, after = (
        Graph("story", model=arguments.model).add(node).run({"messages": messages}, store=arguments.store)
        for node in (bare, bare.replace(examples=EXAMPLES))
    )

    comparison = compare(before, after, "triage", expected={"topic": "category"})
    print(f"Bare prompt    {comparison.before}")
    print(f"Four examples  {comparison.after}")
    print(comparison)


if __name__ == "__main__":
    main()
