"""Every tutorial gives its saved outputs from the model's saved replies, and runs again in the same kernel.

After a change to what they show, `make notebooks` saves them anew.
"""

import json
import subprocess
import sys

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

import agentnb
from agentnb.values.plain import for_files
from tests.support.tutorials import NOTEBOOKS, ROOT, environment, fresh_copy, replies_of

every_notebook = pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)


def python(*arguments, **options):
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", **options)


def nbval_twice(path, replies=None):
    """The first Run All is compared with the saved outputs. The second finds the stored replies, and must not fail."""
    notebook = nbformat.read(path, as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    notebook.cells += [new_code_cell(cell.source, metadata=cell.metadata) for cell in code]
    nbformat.write(notebook, path)
    options = ["--nbval", "--nbval-current-env", "--nbval-cell-timeout=280", "-o", f"pythonpath={ROOT.as_posix()}"]
    plugins = ["--disable-plugin-autoload", "-p", "nbval.plugin", "-p", "tests.support.stable_outputs"]
    return python("pytest", path.name, "-vv", *options, *plugins, cwd=path.parent, env=environment(path, replies))


@pytest.mark.slow
@every_notebook
def test_it_gives_its_saved_outputs_and_passes_run_all_twice(tmp_path, notebook):
    done = nbval_twice(fresh_copy(tmp_path) / "notebooks" / notebook.name, f"replay({str(replies_of(notebook))!r})")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_the_check_fails_on_a_changed_value_or_a_second_run_that_raises_and_not_on_what_varies(tmp_path):
    def table(accuracy, seconds, reply):
        head = "<thead><tr><th>accuracy</th><th>seconds</th><th>reply</th></tr></thead>"
        return f"<table>{head}<tbody><tr><td>{accuracy}</td><td>{seconds}</td><td>{reply}</td></tr></tbody></table>"

    def cell(source, kind, saved, *tags):
        output = new_output(kind, text=saved) if kind == "stream" else new_output("display_data", {kind: saved})
        return new_code_cell(source, outputs=[output], execution_count=1, metadata={"tags": list(tags)})

    def showing(*cells):
        return f"display({{'text/html': {table(*cells)!r}}}, raw=True)"

    saved = table(0.75, 1.5, "Hello")
    cells = [
        cell(showing(0.75, 22.25, "Good day"), "text/html", saved, "varies:reply"),
        cell("print('Run 20270101-010203-abcdef took 2.5 s')", "stream", "Run 20261225-215350-550a8d took 31 ms\n"),
        cell("display(1, display_id=True).update(2)", "text/plain", "2"),
        cell(showing(0.5, 1.5, "Hello"), "text/html", saved),
        cell(showing(0.75, 1.5, "Good day"), "text/html", saved),
        cell("print('19 calls')", "stream", "20 calls\n"),
        cell("assert 'ran' not in dir(); print(ran := 1)", "stream", "1\n"),
    ]
    (tmp_path / "notebooks").mkdir()
    nbformat.write(new_notebook(cells=cells), path := tmp_path / "notebooks" / "changed.ipynb")
    failed = [line.split()[2] for line in nbval_twice(path).stdout.splitlines() if line.startswith("FAILED")]
    assert failed == ["3", "4", "5", "13"]


@every_notebook
def test_it_was_saved_whole_and_reads_without_a_kernel(notebook):
    saved = nbformat.read(notebook, as_version=4)
    code = [cell for cell in saved.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert "error" not in {output.output_type for cell in code for output in cell.outputs}
    assert "vnd.jupyter.widget" not in nbformat.writes(saved)


@pytest.mark.slow
def test_on_the_real_model_the_quickstarts_export_gives_its_values_in_another_process(tmp_path, monkeypatch):
    examples = fresh_copy(tmp_path / "copy") / "examples"
    (examples / "triage.json").unlink()
    quickstart = tmp_path / "copy" / "notebooks" / "01_quickstart.ipynb"
    python("jupyter", "execute", quickstart.name, cwd=quickstart.parent, env=environment(quickstart), check=True)
    export = examples / "triage.json"
    assert export.read_text("utf-8") == (ROOT / "examples" / "triage.json").read_text("utf-8")

    arguments = ["--input", "n=20", "--output", "triage=rows.json", "--json", "--trust"]
    ends = json.loads(python("agentnb", "run", export, *arguments, cwd=tmp_path, check=True).stdout)
    assert not agentnb.open_run(agentnb.runs().id[0]).calls()["cached"].any()

    monkeypatch.chdir(examples)
    in_notebook = agentnb.open_run(agentnb.runs().id[0])
    assert ends == {name: in_notebook[name] for name in ("report", "headline")}
    assert json.loads((tmp_path / "rows.json").read_text("utf-8")) == for_files(in_notebook["triage"])
