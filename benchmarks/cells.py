"""How long `%%workflow` cells take in a kernel that has imported pandas, from request to reply, picture included."""

import os
import statistics
import time

from jupyter_client.manager import run_kernel

from agentnb.views.graphviz_wasm import render
from benchmarks.measuring import empty_folder

CELLS = 200


def cell(number):
    """Prompts, queries and functions in turn, each reading two earlier nodes."""
    name, one, two = f"node_{number}", f"node_{number - 1}", f"node_{number // 2}"
    return [
        f'%%workflow llm {name} --outputs "ok: bool"\nCompare {{{{ {one} }}}} with {{{{ {two} }}}}.',
        f"%%workflow sql {name}\nselect * from {one}, start",
        f"%%workflow python {name}\ndef {name}({one}, start):\n    return {one}",
    ][number % 3]


def milliseconds(kernel, code):
    shown, started = [], time.perf_counter()
    reply = kernel.execute_interactive(code, output_hook=lambda message: shown.append(message["content"]))
    elapsed = (time.perf_counter() - started) * 1000
    drew = any("image/svg+xml" in each.get("data", {}) for each in shown)
    if reply["content"]["status"] != "ok" or drew != code.startswith("%%"):
        raise AssertionError(f"{code}\n{shown}")
    return elapsed


def first_ever():
    """Before Graphviz has been compiled and kept. The folder for that is moved as Linux allows."""
    with empty_folder(), run_kernel(env=os.environ | {"XDG_CACHE_HOME": os.getcwd()}) as kernel:
        milliseconds(kernel, "import pandas")
        milliseconds(kernel, "%load_ext agentnb")
        return milliseconds(kernel, cell(1))


def main():
    cold = first_ever()
    render("digraph {}", "svg")  # Kept from here on.
    with empty_folder(), run_kernel() as kernel:
        milliseconds(kernel, "import pandas")
        loading = milliseconds(kernel, "%load_ext agentnb")
        times = [milliseconds(kernel, cell(number)) for number in range(1, CELLS + 1)]
        again = [milliseconds(kernel, cell(CELLS // 2)) for _ in range(10)]
    for label, figure in {
        "%load_ext agentnb": loading,
        "the first cell, which imports the rest": times[0],
        "the same, for the first time on a machine": cold,
        f"cell {CELLS}": times[-1],
        f"cells {CELLS - 19} to {CELLS}, median": statistics.median(times[-20:]),
        f"cells {CELLS - 19} to {CELLS}, slowest": max(times[-20:]),
        f"cell {CELLS // 2} run again, median": statistics.median(again),
    }.items():
        print(f"{label:<42}{figure:>8,.0f} ms")


if __name__ == "__main__":
    main()
