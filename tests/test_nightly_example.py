"""examples/nightly, night after night on a real PostgreSQL."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest

import agentnb
from tests.support.machine import ROOT, until
from tests.support.postgres import PASSWORD, postgres
from tests.support.server import Status

pytestmark = pytest.mark.slow
EXAMPLE = ROOT / "examples" / "nightly"


@pytest.fixture
def database(monkeypatch):
    with postgres() as port:
        url = f"postgresql://tester:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/postgres"
        for name, value in {"DB_URL": url, "KEEP_DAYS": "0", "BUDGET": "calls=1000"}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute((EXAMPLE / "tables.sql").read_text())
            yield connection


def answer(request):
    return {"topic": "refund" if "money" in request.prompt else "delivery", "urgent": False}


def test_each_night_pays_for_what_is_new_and_the_table_ends_right(database, server):
    def arrive(first, last):
        database.execute(f"insert into tickets select n, 'parcel ' || n from generate_series({first}, {last}) n")

    def night():
        server.requests.clear()
        done = subprocess.run([EXAMPLE / "night.sh"], capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    def topics():
        return dict(database.execute("select id, topic from topics").fetchall())

    server.script = answer
    arrive(1, 60)
    assert (night(), len(server.requests), len(topics())) == ((0, ""), 60, 60)
    first = agentnb.store_size()

    # New rows, a changed row, and a crash when all but one are answered.
    arrive(61, 70)
    database.execute("update tickets set text = 'my money' where id = 7")
    go = threading.Event()
    server.script = lambda request: (request.prompt.endswith("parcel 70") and go.wait(), answer(request))[1]
    with subprocess.Popen([EXAMPLE / "night.sh"], start_new_session=True) as crashing:
        try:
            until(lambda: len(server.requests) == 71 and agentnb.store_size()["replies"] == 10)
        finally:
            os.killpg(crashing.pid, signal.SIGKILL)
            go.set()
    assert len(topics()) == 60
    assert (night(), len(server.requests), topics()[7]) == ((0, ""), 1, "refund")

    # The provider is out, and then back.
    arrive(71, 75)
    server.script = lambda request: Status(429, "No credit", error_code="insufficient_quota")
    status, said = night()
    assert (status, len(topics())) == (1, 70)
    assert "quota" in said
    assert agentnb.runs().status[0] == "failed"
    server.script = answer
    assert (night(), len(server.requests)) == ((0, ""), 5)

    assert (night(), server.requests) == ((0, ""), [])
    assert topics() == dict.fromkeys(range(1, 76), "delivery") | {7: "refund"}
    last = agentnb.store_size()
    assert (last["runs"], last["replies"]) == (2, 0)
    assert last["bytes"] < 1.2 * first["bytes"]
