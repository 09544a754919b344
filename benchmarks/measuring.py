"""Timing contenders side by side."""

import contextlib
import gc
import os
import statistics
import tempfile
import time


@contextlib.contextmanager
def empty_folder():
    """Work where no store exists yet."""
    os.environ.pop("AGENTNB_HOME", None)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        yield


def timed(work, expected):
    gc.collect()
    started = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - started
    if result != expected:
        raise AssertionError(f"wrong result: {str(result)[:200]}")
    return seconds


def race(title, contenders, expected, rounds=5):
    """Print and return each contender's median seconds.

    A contender builds its workflow, untimed, and returns the function that runs it. They take turns, each in an
    empty folder, after one round to warm up.
    """
    times = {name: [] for name in contenders}
    for _ in range(1 + rounds):
        for name, build in contenders.items():
            with empty_folder():
                times[name].append(timed(build(), expected))
    medians = {name: statistics.median(seconds[1:]) for name, seconds in times.items()}
    ours = next(iter(medians.values()))
    print(f"\n{title} (median of {rounds})")
    for name, seconds in medians.items():
        print(f"  {name:<36}{seconds * 1000:>10,.0f} ms{seconds / ours:>8.2f}x", flush=True)
    return medians
