"""A run for a test to kill: `python crashing.py` starts it, and `python crashing.py resume` goes on."""

import json
import sys

import pandas as pd

from agentnb import LLM, Graph

CONCURRENCY = 8
graph = Graph("crashing")


@graph.task
def tickets():
    return pd.DataFrame({"text": [f"ticket {n}" for n in range(1000)]})


graph.add(LLM(name="triage", for_each="tickets", prompt="{{ item.text }}", concurrency=CONCURRENCY))


@graph.task
def replies(triage):
    return list(triage.triage)


if __name__ == "__main__":
    run = graph.last_run.resume().wait() if sys.argv[1:] == ["resume"] else graph.run()
    print(json.dumps({"id": run.id, "replies": run["replies"]}))
