"""Run the named benchmarks, or all that need no outside data and take minutes, each in a process of its own."""

import subprocess
import sys

ALL = [
    "engines",
    "calls",
    "cpu",
    "pace",
    "scale",
    "rows",
    "cluster",
    "cells",
    "widgets",
    "memory",
    "local_model",
    "read_table",
    "documents",
    "pairs",
    "write",
]

for name in sys.argv[1:] or ALL:
    print(f"\n=== {name} ===", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
