import shutil
import sys
from pathlib import Path

import pytest

import agentnb
from agentnb import Agent, GraphError, Plugin
from tests.support.tools import built_in, calling

PACKAGE = '''
from agentnb import Plugin

class Rates(Plugin):
    """Converts money."""

    kind = "rates"
    rate: float

    @Plugin.operation()
    def convert(self, euros: float) -> float:
        return euros * self.rate

def status():
    return Plugin.mcp("status", url="http://127.0.0.1:9/mcp")
'''


@pytest.fixture
def package(monkeypatch):
    info = Path("site/acme_tools-1.0.dist-info")
    info.mkdir(parents=True)
    Path("site/acme_tools.py").write_text(PACKAGE)
    (info / "METADATA").write_text("Name: acme-tools\nVersion: 1.0\n")
    offers = "rates = acme_tools:Rates\nstatus = acme_tools:status\nbroken = acme_gone:X\nemail = acme_tools:Rates"
    (info / "entry_points.txt").write_text(f"[agentnb.plugins]\n{offers}\n")
    monkeypatch.syspath_prepend(str(Path("site").absolute()))
    yield info
    sys.modules.pop("acme_tools", None)


def test_the_marketplace_lists_ours_and_what_packages_offer(package):
    table = agentnb.marketplace().set_index("name")
    assert list(table.index[table.package == "agentnb"]) == ["email", "http", "files", "sql", "workflows"]
    assert table.loc["rates"].tolist() == ["Converts money.", "convert", "rate", "none", "acme-tools"]
    assert "cannot be loaded" in table.description["broken"]
    assert built_in("status", timeout=5).url == "http://127.0.0.1:9/mcp"


def test_a_packages_plugin_runs_exports_and_is_missed_by_name(package):
    calling(built_in("rates", rate=1.5), "rates.convert", {"euros": 4}).save("graph.json")
    assert agentnb.load("graph.json", trust=True).run()["call"] == 6
    shutil.rmtree(package)
    with pytest.raises(GraphError, match="no installed package offers 'rates'"):
        agentnb.load("graph.json", trust=True).run()


def test_a_plugin_of_the_notebooks_own_runs_but_cannot_be_exported():
    class Clock(Plugin):
        kind = "clock"

        @Plugin.operation()
        def hour(self) -> int:
            return 12

    graph = calling(Clock(), "clock.hour")
    assert graph.run()["call"] == 12
    with pytest.raises(GraphError, match="no installed package offers its plugin 'clock'"):
        graph.to_json()


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(GraphError, match="Did you mean 'email'"):
        Agent("helper").install("mail")
