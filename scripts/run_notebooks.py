"""Run notebooks from a clean store, and save them with outputs that read well without a kernel.

python scripts/run_notebooks.py 01 large_runs    # those with any of these in their names; with no name, all
"""

import os
import re
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

ROOT = Path(__file__).resolve().parents[1]
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}
WIDGET = "application/vnd.jupyter.widget-view+json"


def execute(path):
    notebook = nbformat.read(path, as_version=4)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("AGENTNB_", "OPENAI_"))}
    client = NotebookClient(
        notebook,
        kernel_name="python3",
        record_timing=False,
        store_widget_state=False,
        coalesce_streams=True,
        resources={"metadata": {"path": path.parent}},
    )
    with tempfile.TemporaryDirectory() as store:
        settings = {"AGENTNB_HOME": store, "AGENTNB_STATIC": "1", "JPY_SESSION_NAME": path.name}
        client.execute(env=environment | settings)
    return notebook


def tidy(notebook):
    notebook.metadata = nbformat.from_dict(METADATA)
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            output.get("data", {}).pop(WIDGET, None)
            if output.output_type == "stream":  # A progress line that was written over leaves nothing.
                output.text = re.sub(r"[^\n]*\r(?!\n)", "", output.text)
        if cell.cell_type == "code":
            cell.outputs = [each for each in cell.outputs if each.output_type != "stream" or each.text.strip()]
    return notebook


def without_paths(text):
    text = re.sub(rf"{re.escape(tempfile.gettempdir())}/ipykernel_\d+/\d+\.py", "<cell>", text)
    return text.replace(f"{ROOT}/notebooks/", "").replace(f"{ROOT}/examples/", "../examples/")


def main(names):
    paths = sorted((ROOT / "notebooks").glob("*.ipynb"))
    for name in names:
        if not any(name in path.relative_to(ROOT).as_posix() for path in paths):
            sys.exit(f"No notebook has {name!r} in its name.")
    for path in paths:
        if names and not any(name in path.relative_to(ROOT).as_posix() for name in names):
            continue
        began = time.monotonic()
        try:
            text = without_paths(nbformat.writes(tidy(execute(path))))
        except CellExecutionError as error:
            sys.exit(f"{path.name} failed, and was not saved.\n{error}")
        for folder in (ROOT, Path.home(), Path(sys.prefix), Path(tempfile.gettempdir())):
            if found := re.search(rf"(?<![\w+/]){re.escape(str(folder))}/.*", text):
                sys.exit(f"{path.name} shows a path of this machine, and was not saved:\n{found[0].strip()[:300]}")
        path.write_text(text + "\n", encoding="utf-8")
        print(f"{path.name}: {time.monotonic() - began:.0f} s, {len(text) / 1000:.0f} kB")


if __name__ == "__main__":
    main(sys.argv[1:])
