"""What tests need from the machine that they run on."""

import os
import shutil
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def program(name, *folders):
    """The path of a program. Without it the test is skipped, or in CI fails."""
    search = os.pathsep.join([os.environ.get("PATH", ""), str(ROOT / ".tools" / "bin"), *map(str, folders)])
    if found := shutil.which(name, path=search):
        return found
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")


def outside_data(name):
    """A file or folder of other people's data, which is kept beside the checkout."""
    path = Path(os.environ.get("AGENTNB_TEST_DATA") or ROOT.parent / "shared" / "data") / name
    if not path.exists():
        pytest.skip(f"the outside data {name} is not here; AGENTNB_TEST_DATA names its folder")
    return path


def until(condition, seconds=60):
    """Wait for something that another thread or process brings about."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return found
