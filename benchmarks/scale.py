"""Ten times the nodes and ten times the rows, and the memory and disk that 100,000 model rows take."""

import random
import re
import resource
import subprocess
import sys
import time

import agentnb
from agentnb import LLM, Graph, Model
from benchmarks.measuring import empty_folder, race
from benchmarks.server import serving

WORDS = re.findall(
    r"\w+", "my card order refund parcel never arrived was charged twice please help why is the not when"
)


def model_rows(count, url):
    """Runs in a process of its own, so that its peak memory is this run's."""
    import pandas as pd

    rng = random.Random(0)
    table = pd.DataFrame({"text": [f"Ticket {n}: {' '.join(rng.choices(WORDS, k=12))}" for n in range(count)]})
    graph = Graph(model=Model("echo", base_url=url))
    graph.add(LLM(name="ask", prompt="{{ item.text }}", for_each="table", concurrency=64))
    graph.run({"table": table.head(1)}, store=False)  # Imports are not part of a row's cost.
    with empty_folder():
        started = time.perf_counter()
        result = graph.run({"table": table})["ask"]
        seconds = time.perf_counter() - started
        assert (result.ask == "echo: " + table.text).all()
        text = result.text.str.len().sum() + result.ask.str.len().sum()
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        print(seconds, megabytes, agentnb.store_size()["bytes"] / text)


def main():
    from benchmarks.engines import agentnb_chain, agentnb_map

    def checked(build, size, expected):
        def contender():
            run = build(size)
            return lambda: run() == expected

        return contender

    race("Ten times the nodes", {f"chain of {n:,}": checked(agentnb_chain, n, n) for n in (1000, 10_000)}, True)
    maps = {f"map over {n:,}": checked(agentnb_map, n, sum(range(n + 1))) for n in (10_000, 100_000)}
    race("Ten times the rows", maps, True)
    print("\nModel rows, from a server with no delay (one run each)")
    with serving(0) as url:
        first = None
        for count in (10_000, 100_000):
            figures = subprocess.check_output([sys.executable, "-m", "benchmarks.scale", str(count), url], text=True)
            seconds, megabytes, ratio = map(float, figures.split())
            first = first or seconds
            size = f"peak {megabytes:.0f} MB, store {ratio:.1f}x their text"
            print(f"  {count:>7,} rows {seconds:6.1f} s {seconds / first:5.1f}x, {size}")


if __name__ == "__main__":
    model_rows(int(sys.argv[1]), sys.argv[2]) if sys.argv[1:] else main()
