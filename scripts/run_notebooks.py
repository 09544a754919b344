"""Run tutorials from a clean store, and save them with outputs that read well without a kernel.

python -m scripts.run_notebooks 01 large_runs    # those with any of these in their names; with no name, all
"""

import re
import shutil
import sys
import tempfile
import time
from copy import deepcopy
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from tests.support.tutorials import NOTEBOOKS, ROOT, environment, fresh_copy, replies_of, tidy, without_paths

METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}
EXPORT = "examples/triage.json"
"""The quickstart writes it, and the README runs it."""


def executed(path, replies):
    """The notebook after one Run All. The model's replies go to the file `replies`, with those of a second."""
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(
        notebook,
        kernel_name="python3",
        record_timing=False,
        store_widget_state=False,
        coalesce_streams=True,
        extra_arguments=["--log-level=ERROR"],
        resources={"metadata": {"path": path.parent}},
    )
    notebook = deepcopy(client.execute(env=environment(path, f"record({str(replies)!r})"), cleanup_kc=False))
    client.execute(cleanup_kc=True)
    notebook.metadata = nbformat.from_dict(METADATA)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = tidy(cell.outputs)
    return nbformat.writes(notebook)


def save(path, copy):
    export = (copy / EXPORT).read_bytes()
    (replies := copy / "replies.jsonl").touch()
    try:
        text = without_paths(executed(copy / "notebooks" / path.name, replies), copy)
    except CellExecutionError as error:
        sys.exit(f"{path.name} failed, and was not saved.\n{error}")
    for folder in (ROOT, Path.home(), Path(sys.prefix), Path(tempfile.gettempdir())):
        if found := re.search(rf"(?<![\w+/]){re.escape(str(folder))}/.*", text):
            sys.exit(f"{path.name} shows a path of this machine, and was not saved:\n{found[0].strip()[:300]}")
    path.write_text(text + "\n", encoding="utf-8")
    shutil.copy(replies, replies_of(path))
    if (copy / EXPORT).read_bytes() != export:
        shutil.copy(copy / EXPORT, ROOT / EXPORT)


def main(names):
    for name in names:
        if not any(name in f"notebooks/{path.name}" for path in NOTEBOOKS):
            sys.exit(f"No notebook has {name!r} in its name.")
    for path in NOTEBOOKS:
        if not names or any(name in f"notebooks/{path.name}" for name in names):
            began = time.monotonic()
            with tempfile.TemporaryDirectory() as folder:
                save(path, fresh_copy(Path(folder).resolve()))
            print(f"{path.name}: {time.monotonic() - began:.0f} s, {path.stat().st_size / 1000:.0f} kB", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
