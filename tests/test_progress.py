import io
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from agentnb import LLM, Graph, Python, RunFailed, Template, progress
from agentnb.base import progress_line
from tests.support.machine import until


class Terminal(io.StringIO):
    """Lets the run go on once it has been seen half done."""

    def __init__(self):
        super().__init__()
        self.seen = threading.Event()

    def isatty(self):
        return True

    def write(self, text):
        if "slow 1/2" in text:
            self.seen.set()
        return super().write(text)


def test_a_short_run_prints_nothing(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 60)
    Graph().add(Template(name="a", template="x")).run()
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(("last", "ending"), [(1, "2/2 nodes [*], completed"), (0, "1/2 nodes [*], failed")])
def test_a_longer_run_shows_its_rows_and_ends_its_line(monkeypatch, last, ending):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    slow = Python(
        name="slow", function=lambda item: item == 5 or terminal.seen.wait(60) / item, for_each=f"[5, {last}]"
    )
    graph = Graph("sums").add(Template(name="first", template="x"), slow.replace(after="first"))
    if last:
        graph.run()
    else:
        with pytest.raises(RunFailed):
            graph.run()
    *earlier, final = terminal.getvalue().split("\r")
    assert any(line.startswith("sums: 1/2 nodes") and "slow 1/2" in line for line in earlier)
    before, after = ending.split("*")
    assert final.startswith(f"sums: {before}")
    assert final.rstrip().endswith(after)
    assert final.endswith("\n")


def test_the_line_says_what_was_paid(monkeypatch, server):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    graph = Graph(model=server.model(price=(1000, 0))).add(LLM(name="ask", for_each="rows", prompt="{{ item }}"))
    graph.run({"rows": [1]})
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    server.script = lambda request: (until(terminal.getvalue), "ok")[1]
    graph.run({"rows": [1, 2, 3]})
    assert terminal.getvalue().rstrip().endswith("2 calls, 1 reused, $0.02, completed")


def test_chores_and_the_runs_of_a_sweep_share_one_line(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress_line, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())

    def fetch(item):
        terminal.seen.clear()
        with progress_line.chore("downloading") as tell:
            tell("slow 1/2")
            return terminal.seen.wait(60)

    Graph("sums").add(Python(function=fetch, for_each="[1]")).sweep({"fetch.for_each": ["[2]", "[3]"]})
    assert terminal.getvalue().count("\n") == 1
    assert all(line.startswith("sums: ") for line in terminal.getvalue().split("\r") if "ownloading" in line)


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        for name, value in {"etag": '"1"', "x-repo-commit": "0" * 40, "content-length": "2000000"}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(bytes(2_000_000))

    def log_message(self, *_):
        pass


def test_a_download_is_told_in_our_line_and_draws_no_bar_of_its_own(tmp_path):
    pytest.importorskip("huggingface_hub")
    script = (
        "from agentnb.base import progress_line; progress_line.QUIET_SECONDS = 0\n"
        "from agentnb.models.local.runtime import model_file; print(model_file('some/model', 'weights').stat().st_size)"
    )
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
        done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
        hub.shutdown()
    assert done.stdout == "2000000\n", done.stderr
    assert {line.partition(":")[0] for line in done.stderr.splitlines() if line.strip()} == {
        "Downloading some/model, once"
    }
