"""The CPU that `Files` takes for 1,000 PDF pages, beside pdfplumber, and what a rerun reads and pays for.

Each page has 40 lines. Its values are drawn before their labels, so only their places bring them together.
"""

import os
import random
from pathlib import Path
from unittest.mock import patch

import pdfplumber
from fpdf import FPDF

from agentnb import LLM, Files, Graph
from agentnb.documents import processes
from benchmarks.measuring import empty_folder
from tests.support.server import ScriptedServer

FILES, PAGES = 200, 5
WORDS = ["steel", "bracket", "washer", "hinge", "oak", "panel", "delivery", "fitting", "brass", "large", "spare"]


def write(number, edition=0):
    """Returns the lines that each page must hold."""
    draw, document, wanted = random.Random(f"{number} {edition}"), FPDF(unit="pt"), []
    document.set_font("Helvetica", size=9)
    for page in range(PAGES):
        document.add_page()
        facts = [("Invoice number", f"N-{number}-{page}-{edition}"), ("Total due", f"{draw.uniform(1, 9999):.2f}")]
        for column, x in ((1, 300), (0, 50)):
            for line, fact in enumerate(facts):
                document.text(x, 60 + 14 * line, fact[column])
        for line in range(38):
            cells = [" ".join(draw.choices(WORDS, k=6)), *(f"{draw.uniform(1, 999):.2f}" for _ in range(3))]
            for x, cell in zip((50, 350, 420, 490), cells, strict=True):
                document.text(x, 120 + 16 * line, cell)
        wanted += map(" ".join, facts)
    document.output(f"inbox/{number:03}.pdf")
    return wanted


def cpu(work):
    """Of this process and of the readers' own, from their start to their end."""
    before = sum(os.times()[:4])
    texts = work()
    processes.close()
    return sum(os.times()[:4]) - before, {" ".join(line.split()) for text in texts for line in text.splitlines()}


def with_files(by):
    return Graph(by).add(Files(name="pages", pattern="inbox/*.pdf", by=by)).run()["pages"].text


def with_pdfplumber():
    for path in sorted(Path("inbox").iterdir()):
        with pdfplumber.open(path) as document:
            yield from (page.extract_text() for page in document.pages)


def main():
    with empty_folder():
        Path("inbox").mkdir()
        wanted = [line for number in range(FILES) for line in write(number)]
        contenders = {
            "pdfplumber": lambda: list(with_pdfplumber()),
            "Files, by file": lambda: with_files("file"),
            "Files, by page": lambda: with_files("page"),
        }
        print(f"{FILES * PAGES:,} pages in {FILES} files")
        theirs = None
        for name, work in contenders.items():
            os.environ["AGENTNB_HOME"] = name  # Each starts with an empty store.
            seconds, lines = cpu(work)
            theirs, beside = theirs or seconds, sum(line in lines for line in wanted)
            print(f"  {name:<18}{seconds:>7.1f} CPU s{seconds / theirs:>7.2f}x   {beside:,} of {len(wanted):,} labels")

        os.environ["AGENTNB_HOME"], server = "Files, by file", ScriptedServer()
        graph = Graph("rerun", model=server.model()).add(
            Files(name="invoices", pattern="inbox/*.pdf"),
            LLM(name="read", for_each="invoices", prompt="{{ item.text }}"),
        )
        graph.run()
        server.requests.clear()
        write(7, edition=1)
        with patch.object(processes, "do", lambda item, do=processes.do: read.append(item) or do(item)):
            read = []
            graph.run()
        print(f"After one file changed: {len(read)} read, {len(server.requests)} paid for")


if __name__ == "__main__":
    main()
