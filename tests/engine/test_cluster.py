"""Python nodes on a real Dask cluster of worker processes."""

import os
import signal
import socket
import threading
import time
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from distributed import Client, LocalCluster

import agentnb
from agentnb import Budget, Graph, GraphError, Python, RunFailed
from agentnb.engine.cluster import coordinator
from tests.support.machine import until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            local_directory=tmp_path_factory.mktemp("dask"),
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def in_notebook(source, **values):
    """The function `work`, defined as a notebook's cell would: in a module that no worker can import."""
    namespace = {"__name__": "__main__", "agentnb": agentnb, "os": os, "time": time, "Path": Path, **values}
    exec(source, namespace)
    return namespace["work"]


def mapped(source, rows, values=None, **options):
    node = Python(function=in_notebook(source, **values or {}), for_each="rows", **options)
    return Graph(variables={"rows": list(range(rows))}).add(node)


def test_the_values_are_the_same_as_locally(client):
    work = in_notebook(
        "def double(n): return n * FACTOR\ndef work(item, step): return {'m': double(item.n) + step}", FACTOR=2
    )
    graph = Graph().add(Python(function=work, for_each="table", when="item.n != 3"))
    graph.add(Python(name="pid", function=in_notebook("async def work(work): return os.getpid()")))
    inputs = {"table": pd.DataFrame({"n": range(3000)}), "step": 1}

    local, remote = graph.run(inputs), graph.run(inputs, executor=client.scheduler.address)

    pd.testing.assert_frame_equal(remote.rows("work"), local.rows("work"))
    assert remote["pid"] in client.run(os.getpid).values()


def test_prints_and_failures_stay_with_their_rows_and_resume_redoes_only_those(client, tmp_path):
    source = "def work(item):\n print('row', item)\n return 1 / (item != 7 or mended.exists())"
    with pytest.raises(RunFailed, match=r"1 of 20 rows failed\. Row 7: ZeroDivisionError") as caught:
        mapped(source, 20, {"mended": tmp_path / "mended"}).run(executor=client)

    run = caught.value.run
    assert run.log("work", row=3) == "row 3\n"
    assert "line 3, in work" in run.log("work", row=7)
    (tmp_path / "mended").touch()
    assert run.resume().wait()["work"] == [1] * 20


@pytest.mark.parametrize("head", ["def work(item): return", "async def work(item): return await"])
def test_model_calls_on_workers_are_recorded_budgeted_and_reused(client, server, head):
    server.script = lambda request: {"n": int(request.prompt)}
    graph = mapped(head + " agentnb.ask(str(item), outputs='n: int')", 10)

    run = graph.run(executor=client, budget=Budget(calls=4))
    assert (run.status, len(server.requests)) == ("paused", 4)

    assert run.resume(budget=Budget(calls=10)).wait()["work"] == [{"n": n} for n in range(10)]
    assert set(run.calls().row) == set(range(10))
    assert graph.run().calls().cached.all()
    assert len(server.requests) == 10


def test_a_stop_answers_while_a_worker_is_busy(client, tmp_path):
    source = "def work(item):\n (folder / 'busy').touch()\n while not (folder / 'go').exists(): time.sleep(0.01)"
    run = mapped(source, 5, {"folder": tmp_path}).start(executor=client)
    until((tmp_path / "busy").exists)
    assert run.stop().status == "stopped"
    (tmp_path / "go").touch()
    assert run.resume().wait().status == "completed"


def test_a_function_that_cannot_be_sent_is_named(client):
    with pytest.raises(RunFailed, match=r"'work' failed: The function, or a value that it uses, cannot be sent.*lock"):
        mapped("def work(item): return lock.locked()", 3, {"lock": threading.Lock()}).run(executor=client)


def test_an_unreachable_scheduler_is_named(monkeypatch):
    monkeypatch.setattr(coordinator, "CONNECT_SECONDS", 0.5)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(GraphError, match=f"Cannot reach a Dask scheduler at {address}"):
            mapped("def work(item): ...", 1).run(executor=address)


def test_a_worker_killed_in_mid_run_loses_no_row_and_repeats_only_its_batches(client, tmp_path):
    source = "def work(item):\n with log.open('a') as file: print(item, file=file)\n time.sleep(0.02)\n return item * 2"
    log, victim = tmp_path / "log", next(iter(client.run(os.getpid).values()))
    run = mapped(source, 200, {"log": log}).start(executor=client)
    until(lambda: (run.rows("work")._status == "completed").sum() >= 60)
    rows = run.rows("work")

    os.kill(victim, signal.SIGKILL)

    assert run.wait()["work"] == [n * 2 for n in range(200)]
    repeated = {int(row) for row, count in Counter(log.read_text().split()).items() if count > 1}
    assert repeated.isdisjoint(rows.item[rows._status == "completed"])
    assert len(repeated) <= 2 * coordinator.BATCH_SECONDS / 0.02
