"""A notebook's functions, exported and run where there is no notebook."""

import json
import subprocess
import sys

import pytest

from agentnb import GraphError
from tests.support.notebook import Notebook

CELLS = [
    """
import datetime, functools, re, xml.dom.minidom, zoneinfo
import numpy as np
import pandas as pd
from collections import Counter, namedtuple
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple
from pydantic import BaseModel
from agentnb import Graph
graph = Graph("carried")
df = open("unrelated.txt", "w")
df.close()
""",
    """
WORD, LIMITS, WEIGHTS = re.compile("[a-z]+", re.I), {"low": (1, float("inf")), 2: {3}}, np.array([1.5, 2])
SINCE = datetime.datetime(2026, 1, 1, tzinfo=zoneinfo.ZoneInfo("Europe/Berlin"))
RATES = pd.DataFrame(
    {"n": pd.array([1, None], "Int64"), "day": pd.to_datetime(["2026-01-02", None]), "k": pd.Categorical(["b", "a"])},
    index=pd.Index(["x", "y"], name="key"),
)
TOTALS = RATES.groupby(["key", "k"]).size()

class Level(Enum):
    LOW = 1

@dataclass
class Rule:
    level: Level
    def apply(self, df):
        return df * self.level.value

class Point(NamedTuple):
    x: int

class Settings(BaseModel):
    size: int = 1

RULE, ORIGIN, SETTINGS = Rule(Level.LOW), Point(3), Settings(size=2)

@functools.cache
def even(n):
    return n == 0 or odd(n - 1)

def odd(n):
    return n != 0 and even(n - 1)

rounded = functools.partial(round, ndigits=1)
""",
    '''
@graph.task
def constants():
    return repr([WORD, LIMITS, WEIGHTS, SINCE, RATES, RATES.dtypes, TOTALS])

@graph.task(retries=1)
def helpers(n, scale=SETTINGS.size):
    """Two lines
    of text."""
    return [even(n), RULE.apply(n) * scale, ORIGIN.x, rounded(1.26), Counter("aab")["a"]]

@graph.task
async def submodule():
    return xml.dom.minidom.parseString("<a/>").documentElement.tagName

def adder(k):
    return lambda n: n + k

for k in (1, 2):
    graph.task(name=f"closure_{k}")(adder(k))
    graph.task(name=f"default_{k}")(lambda n, k=k: n * k)
n = 4
''',
    "%%workflow python cell\nimport math\ndef cell(n):\n    return math.sqrt(n) + ORIGIN.x",
]
ELSEWHERE = """
import agentnb, json, sys
graph = agentnb.load("flow.json", trust=True)
run = graph.run()
print(json.dumps({node.name: run[node.name] for node in graph.nodes}))
assert "IPython" not in sys.modules
"""


@pytest.fixture
def notebook():
    with Notebook() as notebook:
        notebook("from agentnb import Graph\ngraph = Graph('g')")
        yield notebook


def test_a_fresh_process_gives_the_notebooks_results(notebook):
    for cell in CELLS:
        notebook(cell)
    run = notebook.graph.run()
    notebook.graph.save("flow.json")
    found = json.loads(subprocess.check_output([sys.executable, "-c", ELSEWHERE]))
    assert found == {name: run[name] for name in notebook.names}
    assert (found["helpers"], found["closure_1"], found["default_1"]) == ([True, 8, 3, 1.3, 2], 5, 4)


@pytest.mark.parametrize(
    ("setup", "body", "message"),
    [
        ("import threading; lock = threading.Lock()", "lock", "'lock', a lock"),
        ("import random; pick = random.Random(1).choice", "pick([1])", "'pick', a method"),
        ("big = list(range(10**6))", "big", "'big', which is too large"),
        ("API_KEY = 'marker-0123456789abcdef'", "API_KEY", "'API_KEY' looks like a secret"),
        ("HEADERS = {'Authorization': 'Bearer marker-0123456789'}", "HEADERS", "'HEADERS' looks like a secret"),
        ("", "later()", "'later', which is not defined"),
        ("", "!echo hello", "magic or a ! command"),
    ],
)
def test_what_cannot_be_carried_is_named_and_nothing_is_written(notebook, tmp_path, setup, body, message):
    notebook(f"{setup}\n@graph.task\ndef step():\n    {body}")
    with pytest.raises(GraphError, match=f"Node 'step': .*{message}") as refusal:
        notebook.graph.save("flow.json")
    assert "marker" not in str(refusal.value)
    assert not (tmp_path / "flow.json").exists()


def test_small_notebook_values_become_variables_and_the_rest_are_listed(notebook):
    notebook("import pandas as pd\nfew, many = pd.DataFrame({'a': [1]}), pd.DataFrame({'a': range(10**5)})")
    notebook("token = 'marker'\n@graph.task\ndef step(few, many, token, absent): ...")
    file = json.loads(notebook.graph.to_json())
    assert (list(file["variables"]), file["inputs"]) == (["few"], ["many", "token", "absent"])
