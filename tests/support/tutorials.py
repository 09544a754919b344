"""How a tutorial is run, which is the same for saving its outputs and for checking them."""

import os
import re
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
WIDGET = "application/vnd.jupyter.widget-view+json"


def fresh_copy(folder):
    """The tutorials and their files in `folder`, with no store and nothing that a run has written."""
    for name in ("notebooks", "examples"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns(".*", "output"))
    return folder


def replies_of(notebook):
    return ROOT / "tests" / "fixtures" / "replies" / f"{notebook.stem}.jsonl"


def environment(notebook, replies=None):
    """No model but the embedded one, and stills in place of widgets. `replies` is a call of saved_replies.py."""
    providers = ("AGENTNB_", "OPENAI_", "AZURE_OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(providers)}
    credentials = str(notebook.parents[1] / "credentials.json")
    if replies:
        startup = notebook.parents[1] / "startup.py"
        startup.write_text(f"__import__('importlib').import_module('tests.support.saved_replies').{replies}", "utf-8")
        kept |= {"PYTHONSTARTUP": str(startup), "PYTHONPATH": str(ROOT)}
    return kept | {"AGENTNB_STATIC": "1", "AGENTNB_CREDENTIALS": credentials, "JPY_SESSION_NAME": notebook.name}


def tidy(outputs):
    """A cell's outputs as they read once it has ended."""
    for output in outputs:
        output.get("data", {}).pop(WIDGET, None)
        if output.output_type == "stream":  # A progress line that was written over leaves nothing.
            output.text = re.sub(r"[^\n]*\r(?!\n)", "", output.text)
    return [each for each in outputs if (each.text.strip() if each.output_type == "stream" else each.get("data", 1))]


def without_paths(text, copy):
    text = re.sub(r"[^\s\"']*/ipykernel_\d+/\d+\.py", "<cell>", text)
    return text.replace(f"{copy}/notebooks/", "").replace(f"{copy}/examples/", "../examples/")
