"""A value is reused only while all that its function reaches is unchanged."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.linear_model import LinearRegression

import agentnb
from agentnb import Graph, Python, Subgraph
from agentnb.base import limits

IMPORTS = """
import collections, dataclasses, datetime, enum, functools, importlib, logging, math, operator, os, pathlib, random, re
import sqlite3, sys, threading, types, typing
import numpy as np, pandas as pd, pydantic
"""
FITTED = "from sklearn.linear_model import LinearRegression\nm = LinearRegression().fit([[0], [1]], [0, 1])"
RELOAD = (
    "pathlib.Path('mine.py').write_text('RATE = 22\\ndef rate(): return RATE'); importlib.reload(sys.modules['mine'])"
)
# What there is at first, what the function returns, and the edit.
EDITS = {
    "number": ("k = 1", "k", "k = 2"),
    "number's type": ("k = 1", "str(k)", "k = 1.0"),
    "list in place": ("k = [1]", "sum(k)", "k.append(2)"),
    "long list": ("k = list(range(5000))", "sum(k)", "k[2500] = 0"),
    "many records": ("k = [{'a': [1]} for _ in range(2000)]", "k[900]['a'][0]", "k[900]['a'][0] = 2"),
    "array among many": ("k = [[0]] * 2000 + [np.zeros(5000)]", "float(k[-1].sum())", "k[-1][2500] = 1"),
    "long cycle": ("k = [1]; k += [k] * 2000", "k[1][0]", "k[0] = 2"),
    "order of a dict": ("k = {'a': 1, 'b': 2}", "list(k)", "k = {'b': 2, 'a': 1}"),
    "deep inside": ("k = [[[[[[types.SimpleNamespace(a=1)]]]]]]", "k[0][0][0][0][0][0].a", "k[0][0][0][0][0][0].a = 2"),
    "cycle": ("k = {'a': 1}; k['self'] = k", "k['self']['a']", "k['a'] = 2"),
    "set of pairs": ("k = {('a', 1), ('b', 2)}", "len(k)", "k.add(('c', 3))"),
    "deque": ("k = collections.deque([1])", "k[0]", "k.appendleft(2)"),
    "default factory": ("k = collections.defaultdict(int)", "str(k.default_factory())", "k.default_factory = list"),
    "pattern": ("k = re.compile('a')", "bool(k.match('A'))", "k = re.compile('a', re.I)"),
    "array": ("k = np.zeros(5000)", "float(k.sum())", "k[2500] = 1"),
    "mask": ("k = np.ma.array([1, 2], mask=[0, 0])", "int(k.sum())", "k[0] = np.ma.masked"),
    "cell": ("k = pd.DataFrame({'a': range(200)})", "int(k.a.sum())", "k.loc[100, 'a'] = 0"),
    "object in a cell": ("k = pd.Series([types.SimpleNamespace(a=1)])", "k[0].a", "k[0].a = 2"),
    "table's attrs": ("k = pd.DataFrame(); k.attrs['a'] = 1", "k.attrs['a']", "k.attrs['a'] = 2"),
    "named in a query": ("k = 1; t = pd.DataFrame({'a': [1, 2]})", "len(t.query('a > @k'))", "k = 0"),
    "named in SQL": ("import duckdb; t = pd.DataFrame({'a': [1]})", "duckdb.sql('from t').fetchall()", "t['a'] = 2"),
    "refitted model": (FITTED, "round(m.predict([[1]])[0])", "m.fit([[0], [1]], [0, 5])"),
    "bound method": (f"{FITTED}\nk = m.predict; del m", "round(k([[1]])[0])", "k.__self__.fit([[0], [1]], [0, 5])"),
    "namespace": ("k = types.SimpleNamespace(a=1)", "k.a", "k.a = 2"),
    "partial": ("k = functools.partial(round, ndigits=1)", "k(1.234)", "k = functools.partial(round, ndigits=2)"),
    "library function": ("k = np.mean", "float(k([1, 2, 9]))", "k = np.median"),
    "ufunc": ("k = np.sin", "float(k(0))", "k = np.cos"),
    "built-in": ("k = min", "k(1, 2)", "k = max"),
    "item getter": ("k = operator.itemgetter(0)", "k('ab')", "k = operator.itemgetter(1)"),
    "library module": ("import math as k", "str(k.sqrt(4))", "import cmath as k"),
    "seed": ("k = random.Random(1)", "k.getstate()[1][5]", "k.seed(2)"),
    "add() that gives a value": ("k = pd.Series([1])", "int(k.add(1)[0])", "k = pd.Series([5])"),
    "add() and a read": ("k = {1}\ndef g():\n k.add(1)\n return len(k)", "g()", "k.add(2)"),
    "[k] = and a read": ("k = {'a': 1}\ndef g():\n k['last'] = 0\n return k['a']", "g()", "k['a'] = 2"),
    "setdefault": ("k = {'a': 1}", "k.setdefault('a', 0)", "k['a'] = 2"),
    "assigned and read": ("k = 1\ndef g():\n global k\n k = abs(k)\n return k", "g()", "k = 2"),
    "copied to another": ("k = 1; d = {}\ndef g():\n d['a'] = k + 0\n return d['a']", "g()", "k = 2"),
    "log under another name": ("k = []; same = k\ndef g():\n k.extend([])\n return len(same)", "g()", "k.append(1)"),
    "own append()": (
        "class A:\n a = 1\n def append(self, to): to.append(self.a)\nk = A()\n"
        "def g():\n to = []\n k.append(to)\n return to",
        "g()",
        "k.a = 2",
    ),
    "reloaded module": ("import mine", "mine.rate()", RELOAD),
    "module's value": ("import mine", "mine.rate()", "mine.RATE = 2"),
    "module by getattr": ("import mine", "getattr(mine, 'RATE')", "mine.RATE = 2"),
    "module imported inside": ("import mine as _\ndef g():\n import mine\n return mine.rate()", "g()", RELOAD),
    "name imported inside": ("import mine as _\ndef g():\n from mine import rate\n return rate()", "g()", RELOAD),
    "private attribute": ("class A:\n def get(self): return self._a\nk = A(); k._a = 1", "k.get()", "k._a = 2"),
    "class attribute": ("class A: a = 1\nk = A()", "k.a", "A.a = 2"),
    "base's attribute": ("class A: a = 1\nclass B(A): pass", "B.a", "A.a = 2"),
    "slot": ("class A: __slots__ = ['a']\nk = A(); k.a = 1", "k.a", "k.a = 2"),
    "left out of a pickle": ("class A:\n def __getstate__(self): return {}\nk = A(); k.a = 1", "k.a", "k.a = 2"),
    "method": ("class A:\n def get(self): return 1\nk = [A()]", "k[0].get()", "A.get = lambda self: 2"),
    "property": ("n = 1\nclass A:\n a = property(lambda self: n)\nk = A()", "k.a", "n = 2"),
    "dataclass": (
        "@dataclasses.dataclass\nclass A: a: int = 1",
        "A().a",
        "@dataclasses.dataclass\nclass A: a: int = 2",
    ),
    "pydantic default": ("class A(pydantic.BaseModel): a: int = 1", "A().a", "class A(pydantic.BaseModel): a: int = 2"),
    "pydantic object": ("class A(pydantic.BaseModel): a: int\nk = A(a=1)", "k.a", "k.a = 2"),
    "enum": ("class A(enum.Enum): a = 1", "A.a.value", "class A(enum.Enum): a = 2"),
    "helper as a default": ("n = 1\ndef h(): return n\ndef g(h=h): return h()\ndel h", "g()", "n = 2"),
    "keyword default": ("def g(*, a=[1]): return a[0]", "g()", "g.__kwdefaults__['a'][0] = 2"),
    "closure": ("def make(n): return lambda: n\ng = make(1)", "g()", "g = make(2)"),
    "function's attribute": ("def g(): return g.a\ng.a = 1", "g()", "g.a = 2"),
    "one of many functions": ("k = [lambda: 1] * 200", "k[150]()", "k[150] = lambda: 2"),
    "behind lru_cache": ("g = functools.cache(lambda: 1)", "g()", "g = functools.cache(lambda: 2)"),
    "vectorized": ("g = np.vectorize(lambda x: 1)", "int(g(0))", "g = np.vectorize(lambda x: 2)"),
    "dispatch": ("g = functools.singledispatch(lambda x: 1)", "g(0)", "g.register(int, lambda x: 2)"),
    "in a comprehension": ("k = 1", "[k for _ in 'a']", "k = 2"),
    "shadowed built-in": ("", "abs(-1)", "abs = str"),
    "environment": ("", "os.environ['SHOP']", "os.environ['SHOP'] = 'b'"),
    "getenv": ("", "os.getenv('SHOP', '')", "os.environ['SHOP'] = 'b'"),
    "computed variable": ("k = 'OP'", "os.environ.get('SH' + k)", "os.environ['SHOP'] = 'b'"),
    "globals()": ("k = 1", "globals()['k']", "k = 2"),
    "eval": ("k = 1", "eval('k')", "k = 2"),
    "sys.modules": ("import mine as _", "sys.modules['mine'].RATE", "_.RATE = 2"),
    "connection": (
        "k = sqlite3.connect(':memory:', check_same_thread=False); k.execute('create table t as select 1')",
        "k.execute('select count(*) from t').fetchone()[0]",
        "k.execute('insert into t values (2)')",
    ),
}
# What there is, and what the function does.
ORDINARY = {
    "pandas": ("t = pd.DataFrame({'a': [1, None], 'b': ['x', 'y']})", "return int(pd.concat([t, t]).a.sum())"),
    "numpy": ("v = np.arange(9.0).reshape(3, 3).T; f = np.mean", "return float(f(v) + np.linalg.norm(v) + np.pi)"),
    "regression": (FITTED, "return float(m.predict([[2]])[0])"),
    "forest": (
        "from sklearn.ensemble import RandomForestClassifier as F\n"
        "m = F(3, random_state=0).fit([[0], [1]], ['a', 'b'])",
        "return str(m.predict([[1]])[0])",
    ),
    "pipeline": (
        "from sklearn import pipeline, linear_model\nfrom sklearn.feature_extraction.text import TfidfVectorizer as T\n"
        "m = pipeline.make_pipeline(T(stop_words='english'), linear_model.LogisticRegression())\n"
        "m.fit(['late parcel', 'broken cup'], [0, 1])",
        "return int(m.predict(['late'])[0])",
    ),
    "sets and patterns": (
        "k = {'a', 'b', 'c', ('d', 1)}; p = re.compile('a')",
        "return p.match('a')[0] in k & {'a', 'z'}",
    ),
    "classes": (
        "class E(enum.Enum): a = 1\nclass N(typing.NamedTuple): a: int\n"
        "@dataclasses.dataclass(frozen=True)\nclass D:\n e: E = E.a\n f: typing.Callable = lambda: 1\n"
        " @functools.cached_property\n def p(self): return N(1).a\n"
        "class P(pydantic.BaseModel):\n a: list[int] = pydantic.Field(default_factory=list)\n"
        " @pydantic.field_validator('a')\n @classmethod\n def v(cls, a): return a\np = P(a=[1])",
        "return D().p + len(P(a=p.a).a)",
    ),
    "own module": ("import mine", "return mine.rate()"),
    "imports inside": ("", "import json, scipy.stats, mine\n from mine import rate\n return json.dumps(rate())"),
    "helpers": ("@functools.cache\ndef g(n): return n and g(n - 1)\nh = functools.partial(g, 3)", "return h()"),
    "clock and dice": (
        "from random import choice",
        "return choice([random.random(), np.random.rand(), str(datetime.datetime.now())])",
    ),
    "logging": (
        "log = logging.getLogger('x'); lock = threading.Lock()",
        "with lock: log.info('x'); sys.stdout.flush()",
    ),
    "paths": ("k = pathlib.Path('a'); day = datetime.date(2026, 1, 1)", "return f'{k}{day}' + os.getenv('SHOP', '')"),
    "appends": ("k = []", "k.append(len('a') if os.sep else 0)"),
    "adds": ("k = set()", "k.add(random.random())"),
    "counts": ("k = 0", "global k\n k += 1"),
    "counts on": ("k = 0", "global k\n k = k + 1"),
    "counts in a dict": ("k = collections.Counter(); d = {}", "k['a'] += 1\n d['a'] = d.get('a', 0) + 1"),
    "counts on an object": ("k = types.SimpleNamespace(n=0, log=[])", "k.n += 1\n k.log.append(1)"),
    "counts in a closure": ("def make(n=0):\n def g():\n  nonlocal n\n  n += 1\n return g\ng = make()", "g()"),
}
WAYS = {"cache": ({"cache": True}, {}, "cached"), "reuse": ({}, {"reuse": True}, "reused")}
pytestmark = pytest.mark.filterwarnings("ignore:.*(is not cached|cannot be stored)")
each_way = pytest.mark.parametrize("way", WAYS)


@pytest.fixture(autouse=True)
def own_module(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text("RATE = 1\ndef rate(): return RATE")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("SHOP", "a")
    yield
    sys.modules.pop("mine", None)


def notebook(setup, body):
    names = {"__name__": "__main__"}
    exec(f"{IMPORTS}{setup}\ndef work():\n {body}", names)
    return names


def reason(run, node="work"):
    return run.summary().set_index("node").reason.fillna("")[node]


@each_way
@pytest.mark.parametrize("edit", EDITS)
def test_no_edit_gives_an_old_value(edit, way):
    (setup, result, change), (options, arguments, _) = EDITS[edit], WAYS[way]
    names = notebook(setup, f"return {result}")
    graph = Graph().add(Python(function=names["work"], **options))
    before = graph.run(**arguments)["work"]
    exec(change, names)

    run = graph.run(**arguments)

    assert run["work"] == names["work"]() != before
    assert reason(run).startswith("not reused: ")


def run_the_ordinary():
    """Each function in each way, twice. Prints the reasons that the summary gives."""
    reasons = {}
    for name, (setup, body) in ORDINARY.items():
        for way, (options, arguments, _) in WAYS.items():
            graph = Graph(f"{name} {way}").add(Python(function=notebook(setup, body)["work"], **options))
            reasons[f"{name}, {way}"] = [reason(graph.run(**arguments)) for _ in range(2)]
    print(json.dumps(reasons))


@pytest.mark.slow
def test_unchanged_functions_are_reused_at_once_and_after_a_restart():
    def process(seed):
        root = Path(agentnb.__file__).parents[1]
        command = [sys.executable, "-c", f"from runpy import run_path; run_path({__file__!r})['run_the_ordinary']()"]
        env = os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": str(root)}
        return json.loads(subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout)

    first, second = process("1"), process("2")

    for name in ORDINARY:
        for way, (_, _, origin) in WAYS.items():
            found = [*first[f"{name}, {way}"], *second[f"{name}, {way}"]]
            assert found == ["", origin, origin, origin], (name, way)


@each_way
def test_the_summary_names_what_cannot_be_compared(way):
    options, arguments, _ = WAYS[way]
    work = notebook("shop = {'db': sqlite3.connect(':memory:')}", "return len(shop)")["work"]
    graph = Graph().add(Python(function=work, **options))
    graph.run()
    assert reason(graph.run(**arguments)) == (
        "not reused: it uses 'shop', which is or holds a Connection, whose content cannot be compared"
    )


@each_way
@pytest.mark.parametrize(("imports", "ask"), [("import agentnb", "agentnb.ask"), ("from agentnb import ask", "ask")])
def test_a_function_that_asks_is_not_reused_for_another_model(server, way, imports, ask):
    options, arguments, origin = WAYS[way]
    server.script = lambda request: request["model"]
    work = notebook(imports, f"return {ask}('hi')")
    graph = Graph().add(Python(function=work["work"], **options))
    runs = [graph.run(model=model, **arguments) for model in ("one", "one", "two")]
    assert [run["work"] for run in runs] == ["one", "one", "two"]
    assert reason(runs[1]) == origin


@each_way
def test_a_model_given_as_an_input_counts_by_its_content(way):
    options, arguments, origin = WAYS[way]
    model = LinearRegression().fit([[0], [1]], [0, 1])
    graph = Graph().add(Python(name="work", function=lambda model: round(model.coef_[0]), **options))
    graph.run({"model": model})
    assert reason(graph.run({"model": model}, **arguments)) == origin
    assert graph.run({"model": model.fit([[0], [1]], [0, 5])}, **arguments)["work"] == 5


@each_way
def test_source_text_counts_with_the_modules_that_it_imports(way):
    options, arguments, _ = WAYS[way]
    mine = importlib.import_module("mine")
    graph = Graph().add(Python(function="import mine\ndef work(): return mine.rate()", **options))
    graph.run()
    mine.RATE = 2
    assert graph.run(**arguments)["work"] == 2


def test_a_cached_subgraph_counts_with_what_its_functions_reach():
    names = notebook("k = [1]", "return k[0]")
    graph = Graph().add(Subgraph(name="inner", graph=Graph("child").add(names["work"]), cache=True))
    graph.run()
    names["k"][0] = 2
    assert graph.run()["inner"] == {"work": 2}


def test_what_is_too_large_to_read_in_every_run_is_read_for_a_cache(monkeypatch):
    monkeypatch.setattr(limits, "COMPARED_BYTES", 10_000)
    work = notebook("big = np.zeros(10_000)", "return len(big)")["work"]
    plain, cached = Graph("plain").add(work), Graph("cached").add(Python(function=work, cache=True))
    plain.run(), cached.run()
    assert "'big', which is too large" in reason(plain.run(reuse=True))
    assert reason(cached.run(reuse=True)) == "cached"


@pytest.mark.parametrize("cache", [None, True])
def test_resuming_keeps_finished_work_whatever_its_function_changed(cache):
    names = notebook("log = []; n = 0", "global n\n n += 1\n log.append(n)\n return len(log)")
    graph = Graph().add(Python(function=names["work"], cache=cache), Python(name="last", function=lambda work: work))
    run = graph.run(breakpoints=["last"])
    assert (run.status, run.resume().wait()["last"], names["log"]) == ("paused", 1, [1])


def test_a_value_made_after_a_change_in_a_pause_is_not_taken_for_one_made_before():
    names = notebook("k = [1]", "return k[0]")
    graph = Graph().add(names["work"])
    run = graph.run(breakpoints=["work"])
    names["k"][0] = 2
    run.resume().wait()
    names["k"][0] = 1
    assert graph.run(reuse=True)["work"] == 1
