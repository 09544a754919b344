"""What packing does to accuracy: the same Banking77 messages alone, and 5 and 20 to a request, on a real model.

    python -m benchmarks.packing path/to/banking77/test.csv --model local

Banking77 is by PolyAI (Casanueva et al., 2020; CC BY 4.0), who labelled it. The four examples are model-written.
"""

import argparse

from agentnb import LLM, Graph, read_table
from benchmarks.banking77 import EXAMPLES, TOPICS


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="Banking77's test.csv")
    parser.add_argument("--model", default="local")
    arguments = parser.parse_args()
    labelled = read_table(arguments.data)
    # Shuffled, since the file is sorted by topic, and a pack of one topic would be easy.
    messages = (
        labelled[labelled.category.isin(list(TOPICS))].replace({"category": TOPICS}).sample(frac=1, random_state=0)
    )
    node = LLM(
        name="sorted",
        for_each="messages",
        prompt="Which topic is this message about?\n{{ item.text }}",
        choices={"topic": list(TOPICS.values())},
        examples=EXAMPLES,
    )
    graph = Graph("packing", model=arguments.model).add(node)
    variants = {"sorted.rows_per_call": [1, 5, 20]}
    print(graph.sweep(variants, {"messages": messages}, expected={"topic": "category"}).table.to_string())


if __name__ == "__main__":
    main()
