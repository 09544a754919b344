"""Take the pictures of the debugger in real JupyterLab, on the embedded model.

python -m scripts.screenshot    # needs chromium on the path
"""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect

from tests.support.lab import running_lab

ROOT = Path(__file__).resolve().parents[1]
IMAGES = ROOT / "docs" / "images"
MODEL_MS = 600_000  # The first run may have to download the model.

GRAPH = """
import agentnb
from agentnb import LLM, Approval, Model

graph = agentnb.load("triage.json", trust=True)
graph.model = Model("local", max_tokens=40)
graph.add(
    LLM(name="reply", for_each="triage", when="item.topic == 'refund'", prompt="Answer kindly: {{ item.text }}"),
    Approval(name="checked", for_each="reply", question="{{ item.reply }}"),
)
for name in {node.name for node in graph.nodes} - {"tickets", "triage", "counts", "report", "reply", "checked"}:
    graph.remove(name)
"""

LETTERS = """
import pandas as pd
from agentnb import LLM, Approval, Graph, Model, Subgraph, Template

tickets = pd.read_csv("tickets.csv")[["id", "text"]].set_index("id")
letter = "Thank you for writing: “{{ item.text }}”\\n\\nWe are looking into it, and will answer within two days."
desk = Graph("desk").add(Approval(name="checked", for_each="tickets", question="Send this?", text=letter))

reply = Graph().add(
    Template(name="quoted", template="“{{ item.text }}”"),
    LLM(name="draft", system="You answer for a shop.", prompt="Answer in one sentence: {{ quoted }}"),
)
rows = Graph("rows", model=Model("local", max_tokens=20)).add(Subgraph(name="replies", graph=reply, for_each="tickets"))
"""


def press(debugger, name):
    debugger.get_by_role("button", name=name, exact=True).click()


def paused(notebook):
    notebook.run(0, GRAPH)
    debugger = notebook.run(1, 'graph.debug({"n": 8}, breakpoints=["reply"])').locator(".agentnb-debugger")
    for name in ("tickets", "triage", "counts"):
        press(debugger, "Step")
        expect(debugger.locator(f'g.node[data-node="{name}"]')).to_contain_class("completed", timeout=MODEL_MS)
        expect(debugger.locator(".status")).to_contain_text("paused")
    debugger.locator('g.node[data-node="triage"] .name').click()
    expect(debugger.locator(".code")).to_contain_text('rows("triage")')
    return debugger


def stop(notebook):
    notebook.run(0, LETTERS)
    debugger = notebook.run(1, 'rows.debug(breakpoints=["replies.draft"])').locator(".agentnb-debugger")
    for row in range(2):
        press(debugger, "Run")
        expect(debugger.locator(".pane")).to_contain_text(f"will send for row {row}", timeout=MODEL_MS)
    return debugger


def desk(notebook):
    notebook.run(0, LETTERS)
    debugger = notebook.run(1, "desk.run().debug()").locator(".agentnb-debugger")
    debugger.locator(".agentnb-desk td").first.click()
    notebook.page.keyboard.type("arae Sorry!")
    expect(debugger.get_by_role("log")).to_contain_text("row=2")
    return debugger


def main():
    chromium = shutil.which("chromium") or sys.exit("This needs chromium on the path.")
    with tempfile.TemporaryDirectory() as folder, running_lab(Path(folder), chromium) as lab:
        for name in ("triage.json", "tickets.csv"):
            shutil.copy(ROOT / "examples" / name, lab.folder)
        notebook = lab.open("", "", width=1180, scale=2)
        for name, scene in {"desk": desk, "stop": stop, "debugger": paused}.items():
            debugger = scene(notebook)
            notebook.page.mouse.move(0, 0)
            debugger.screenshot(path=(target := IMAGES / f"{name}.png"))
            print(target.relative_to(ROOT))


if __name__ == "__main__":
    main()
