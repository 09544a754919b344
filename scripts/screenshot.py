"""Take the README's screenshot: the debugger in real JupyterLab, paused in a run on the embedded model.

python -m scripts.screenshot    # needs chromium on the path
"""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect

from tests.support.lab import running_lab

ROOT = Path(__file__).resolve().parents[1]
TARGET = ROOT / "docs" / "images" / "debugger.png"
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


def main():
    chromium = shutil.which("chromium") or sys.exit("This needs chromium on the path.")
    with tempfile.TemporaryDirectory() as folder, running_lab(Path(folder), chromium) as lab:
        for name in ("triage.json", "tickets.csv"):
            shutil.copy(ROOT / "examples" / name, lab.folder)
        notebook = lab.open(GRAPH, 'graph.debug({"n": 8}, breakpoints=["reply"])', width=1180, scale=2)
        notebook.run(0)
        debugger = notebook.run(1).locator(".agentnb-debugger")
        for name in ("tickets", "triage", "counts"):
            debugger.get_by_role("button", name="Step", exact=True).click()
            expect(debugger.locator(f'g.node[data-node="{name}"]')).to_contain_class("completed", timeout=MODEL_MS)
            expect(debugger.locator(".status")).to_contain_text("paused")
        debugger.locator('g.node[data-node="triage"] .name').click()
        expect(debugger.locator(".code")).to_contain_text('rows("triage")')
        notebook.page.mouse.move(0, 0)
        debugger.screenshot(path=TARGET)
    print(TARGET.relative_to(ROOT))


if __name__ == "__main__":
    main()
