"""`graph.improve` against DSPy's optimisers, on the embedded model and ten topics of Banking77.

    python -m benchmarks.improve path/to/banking77 replies/

The folder holds PolyAI's train.csv and test.csv. Replies are kept in the second folder, so a rerun asks nothing.
Each side may make 500 calls: 300 to search 50 dev rows, and 200 to score the original and the result on 100 test rows.
"""

import argparse
import contextlib
import io
import os
from pathlib import Path

from agentnb import LLM, Budget, Graph
from agentnb.evaluation.statistics import interval, sign_test
from benchmarks.improve_task import QUESTION, labelled

CALLS = 500
OURS = {"improve": None, "improve, examples alone": "examples", "improve, rewriting alone": "prompt"}


def improved(table, only):
    graph = Graph(f"banking77 {only}", model="local")
    topics = sorted(set(table["topic"]))
    graph.add(LLM(name="triage", for_each="rows", prompt=QUESTION + "\n{{ item.text }}", outputs={"topic": topics}))
    graph.add_labels("triage", table.assign(_drawn="random"))
    return graph.improve("triage", {"rows": table[["text"]]}, budget=Budget(calls=CALLS), only=only)


def line(name, right, ours, remark):
    """`right` and `ours` say of each test row whether it was answered rightly."""
    low, high = interval(sum(right) / len(right), len(right))
    pairs = list(zip(right, ours, strict=True))
    p = sign_test(pairs.count((True, False)), pairs.count((False, True)))
    print(f"{name:<28}{sum(right) / len(right):>5.0%} ({low:.0%} to {high:.0%})  against improve p = {p:<8.2g}{remark}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("replies", type=Path)
    parser.add_argument("--no-dspy", action="store_true")
    arguments = parser.parse_args()
    os.environ["AGENTNB_HOME"] = str(arguments.replies / "agentnb")
    table = labelled(arguments.data)
    test = list(table.query("_part == 'test'")["text"])

    def marks(evaluation):
        return [bool(each) for each in evaluation.rows.set_index("text")["score"][test]]

    results = {name: improved(table, only) for name, only in OURS.items()}
    for name, result in results.items():
        print(f"{name}: {result.comparison}\n{result.history[['change', 'accuracy', 'rows', 'note']]}\n{result.diff}\n")
    ours = marks(results["improve"].comparison.after)
    line("bare prompt", marks(results["improve"].comparison.before), ours, "")
    for name, result in results.items():
        line(name, marks(result.comparison.after), ours, f"{result.calls + result.reused} calls")
    if not arguments.no_dspy:
        from benchmarks.improve_dspy import OPTIMISERS, optimise

        for name in OPTIMISERS:
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                right, calls = optimise(name, table, CALLS - 2 * len(test), arguments.replies / "dspy")
            line(f"DSPy, {name}", right, ours, f"{calls + len(test)} calls")


if __name__ == "__main__":
    main()
