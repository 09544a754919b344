"""Benchmarks. `python -m benchmarks` runs them all, and `python -m benchmarks.NAME` one."""

import os

# The peers can report to their makers. Nothing here may.
os.environ |= {"BURR_TELEMETRY_ENABLED": "false", "LANGSMITH_TRACING": "false"}
os.environ["TQDM_DISABLE"] = "1"
