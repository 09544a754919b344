"""CPU-bound rows with and without two Dask workers, and what the coordinator spends on a row."""

import time

from distributed import Client, LocalCluster

from agentnb import Graph, Python
from benchmarks.measuring import empty_folder, race

ROWS, TINY_ROWS = 400, 50_000


def crunch(item):
    return sum(n * n % 7 for n in range(300_000)) + item


def running(function, rows, **options):
    graph = Graph().add(Python(name="out", function=function, for_each="rows"))
    return lambda: graph.run({"rows": list(range(rows))}, **options)["out"]


if __name__ == "__main__":
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        contenders = {
            "two workers": lambda: running(crunch, ROWS, executor=client),
            "no cluster": lambda: running(crunch, ROWS),
        }
        race(f"{ROWS} CPU-bound rows", contenders, [crunch(0) + n for n in range(ROWS)], rounds=3)
        with empty_folder():
            started = time.process_time()
            assert running(lambda item: item, TINY_ROWS, executor=client)() == list(range(TINY_ROWS))
            seconds = (time.process_time() - started) / TINY_ROWS
        print(f"\nThe coordinator and scheduler spend {seconds * 1e6:.0f} µs of CPU on a row, store included")
