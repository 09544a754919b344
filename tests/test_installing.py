"""agentnb as a user gets it: in a new environment, outside the checkout.

CI takes the base install. EVERY_EXTRA=1 also installs each extra by itself, which takes some minutes.
"""

import os
import re
import subprocess
import sys
import tomllib

import pytest

from tests.support.machine import ROOT
from tests.test_docs import reply_to

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
OPENING = """
import importlib.util, os, pandas as pd
from agentnb import *
rows = {"rows": pd.DataFrame({"text": [f"ticket {n}" for n in range(30)], "right": "a"})}
def sorter(**options):
    return Graph().add(LLM(name="sort", for_each="rows", prompt="{{ item.text }}", outputs="topic: a|b", **options))
def cluster():
    if not importlib.util.find_spec("distributed"):
        return "tcp://127.0.0.1:9"
    from distributed import Client
    return Client(processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None)
CLAUDE = Model("claude-x", provider="anthropic", base_url="http://127.0.0.1:9", api_key="k")
"""
# What needs each extra. Nothing answers at these addresses, but getting that far shows that all is installed.
FEATURES = {
    "dask": "Graph().add(Template(name='t', template='x')).run(executor=cluster())",
    "documents": "open('a.html', 'w').write('<p>x'); Graph().add(Files(name='f', pattern='a.html')).run()",
    "improve": "sorter().improve('sort', rows, {'topic': 'right'}, budget=Budget(calls=100), only='prompt')",
    "local": "Graph(model='local:135m').add(LLM(name='a', prompt='Hi', outputs='ok: bool')).run()",
    "plugins": "OAuth(client_id='a', client_secret_env='AGENTNB_MODEL', token_url='http://127.0.0.1:9').sign_in()",
    "providers": "sorter(model=CLAUDE).run(rows)",
    "shortcut": "sorter(shortcut='learn').run(rows)",
    "sql": "Graph().add(SQL(name='q', query='select 1', database='postgresql://me@127.0.0.1:9/x')).run()",
    "trace": "os.environ['OTEL_EXPORTER_OTLP_ENDPOINT'] = 'http://127.0.0.1:9'; sorter().run(rows, trace=True)",
}
ONLY_WITH_IT = {"lab": "import jupyterlab, matplotlib", "ocr": "import rapidocr"}


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True)


def environment(folder, requirement):
    uv("venv", "--python", sys.executable, folder)
    uv("pip", "install", "--python", python := folder / "bin" / "python", requirement)
    return python


def outcome(python, code):
    """What the program wrote, on either stream, and whether it succeeded."""
    without_the_checkout = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run([python, "-c", code], env=without_the_checkout, capture_output=True, text=True)
    return done.stdout + done.stderr, done.returncode == 0


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    uv("build", "--wheel", "--out-dir", folder := tmp_path_factory.mktemp("wheel"), ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def base(wheel, tmp_path_factory):
    return environment(tmp_path_factory.mktemp("base"), wheel)


@pytest.fixture(autouse=True)
def answers(server):
    server.script = reply_to


def runs_the_readme(python):
    example = re.search(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL | re.MULTILINE)[1]
    said, succeeded = outcome(python, example)
    assert succeeded, said
    return "delivery" in said and os.path.exists("shop.duckdb")


def test_the_readmes_example_runs_from_a_wheel(base):
    assert runs_the_readme(base)


def test_the_readmes_example_runs_from_a_git_url(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("This is no clone.")
    assert runs_the_readme(environment(tmp_path / "env", f"agentnb @ git+{ROOT.as_uri()}"))


def test_a_feature_whose_extra_is_missing_names_it(base):
    assert {*FEATURES, *ONLY_WITH_IT} == EXTRAS.keys() - {"all", "bench", "dev"}
    tries = (
        f"try:\n    {code}\nexcept Exception as e:\n    print({n!r}, repr(str(e)))\n" for n, code in FEATURES.items()
    )
    said, _ = outcome(base, OPENING + "".join(tries))
    for extra in FEATURES:
        assert re.search(rf"^{extra} .*\[{extra}\]", said, re.MULTILINE), (extra, said)


@pytest.mark.skipif(not os.environ.get("EVERY_EXTRA"), reason="Set EVERY_EXTRA=1.")
@pytest.mark.parametrize("extra", [*FEATURES, *ONLY_WITH_IT])
def test_each_extra_installs_alone(wheel, tmp_path, extra):
    python = environment(tmp_path / "env", f"agentnb[{extra}] @ {wheel.as_uri()}")
    said, succeeded = outcome(python, OPENING + (FEATURES | ONLY_WITH_IT)[extra])
    assert succeeded or re.search(r"127\.0\.0\.1", said.splitlines()[-1] + said.splitlines()[-2]), said
