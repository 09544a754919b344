"""A quick start is a matter of what is imported."""

import subprocess
import sys

from tests.support.server import Say

SCRIPT = """
import sys, IPython
shell = IPython.InteractiveShell.instance()
for cell in sys.argv[1:]:
    shell.run_cell(cell).raise_error()
    print("\\nIMPORTED", *sys.modules)
"""
HEAVY = {"aiohttp", "anywidget", "duckdb", "genai_prices", "httpx2", "ipywidgets", "jsonschema", "markdown_it"}
HEAVY |= {"networkx", "numpy", "openai", "pandas", "pyarrow", "pydantic_ai", "referencing", "ruamel.yaml", "tqdm"}


def test_the_first_cell_imports_only_what_it_needs_and_the_common_path_never_jsonschema(server):
    server.replies(Say('{"ok": "perhaps"}'), {"ok": True, "day": "2024-02-29", "lines": [{"n": 1}]})
    cells = [
        "%load_ext agentnb",
        '%%workflow llm a --for-each [1] --outputs "ok: bool, day: date, lines: list[{n: int}]"\n{{ item }}',
        "%workflow run\n%workflow export a.json\n%workflow load a.json\nassert graph.run()['a'][0]['ok']",
    ]
    done = subprocess.run([sys.executable, "-c", SCRIPT, *cells], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    _, first, last = (set(line.split()) for line in done.stdout.splitlines() if line.startswith("IMPORTED"))
    assert first & HEAVY == set()
    assert {name for name in first if name.startswith(("agentnb.dialects.", "agentnb.widgets.debugger"))} == set()
    assert "jsonschema" not in last and len(server.requests) == 2
