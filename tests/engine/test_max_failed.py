from pathlib import Path

import pytest

import agentnb
from agentnb import LLM, Files, Graph, GraphError, RunFailed, Write
from tests.support.server import Status

ROWS = {"rows": list(range(50))}


def graph_failing(server, bad, **fields):
    server.script = lambda request: Status(400, "no") if int(request.prompt) in bad else "ok"
    node = LLM(name="read", for_each="rows", prompt="{{ item }}", **fields)
    return Graph("nightly", model=server.model(price=(1, 2))).add(node)


def test_a_map_goes_on_with_gaps_up_to_its_share(server):
    with pytest.warns(agentnb.AgentnbWarning, match="1 of 50 rows failed"):
        run = graph_failing(server, {7}, max_failed=0.02).run(ROWS)
    assert run["read"].count("ok") == 49


@pytest.mark.parametrize("on_error", ["fail", "continue"])
def test_beyond_it_the_map_fails_and_a_resume_asks_only_the_failed_rows(server, on_error):
    graph = graph_failing(server, bad := {7, 8}, max_failed=0.02, on_error=on_error)
    with pytest.raises(RunFailed, match=r"2 of 50 rows failed, which is past max_failed=0\.02"):
        graph.run(ROWS)
    bad.clear()
    assert graph.last_run.resume().wait()["read"] == ["ok"] * 50
    assert len(server.requests) == 52


@pytest.mark.filterwarnings("ignore:.*gaps")
def test_a_file_that_cannot_be_read_is_such_a_row():
    for name, data in {"a.txt": b"fine", "b.pdf": b"%PDF-broken"}.items():
        Path(name).write_bytes(data)
    assert Graph().add(Files(name="all", pattern="[ab].*", max_failed=0.5)).run()["all"].text[0] == "fine"


@pytest.mark.slow
def test_damaged_files_name_the_way_on_and_are_each_named_as_gaps(server):
    for name, data in {"a.txt": b"fine", "b.pdf": b"%PDF-broken", "c.txt": b""}.items():
        Path(name).write_bytes(data)
    graph = Graph().add(
        files := Files(name="all", pattern="[abc].*"), LLM(name="a", for_each="all", prompt="{{ item.text }}")
    )
    with pytest.raises(RunFailed, match="give the node max_failed"):
        graph.run()
    graph.add(
        files.replace(max_failed=0.7), Write(name="w", rows="a", table="t", database="sqlite:///a.db", key="path")
    )
    assert "it leaves gaps" in graph.estimate().basis[0]
    with pytest.warns(agentnb.AgentnbWarning) as warned:
        graph.run()
    assert [each for each in warned if "b.pdf" not in str(each.message) or "c.txt" not in str(each.message)] == []


@pytest.mark.parametrize("fields", [{"max_failed": 2, "for_each": "rows"}, {"max_failed": 0.1}])
def test_it_is_a_share_of_rows(fields):
    with pytest.raises(GraphError, match="max_failed"):
        LLM(name="read", prompt="x", **fields)


@pytest.mark.filterwarnings("ignore:.*gaps")
def test_the_list_of_runs_tells_a_bad_night_from_a_good_one(server):
    graph_failing(server, set()).run(ROWS, sample=10)
    graph_failing(server, set(range(50)), on_error="continue").run(ROWS)
    runs = agentnb.runs()
    assert runs.rows_failed.tolist() == [40, 0]
    assert runs["sample"].isna().tolist() == [True, False]
    assert runs.spent[1] == pytest.approx(10 * 20e-6)
    assert (runs.seconds > 0).all()
