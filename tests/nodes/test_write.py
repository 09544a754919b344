"""`Write`, on each of the three databases."""

import datetime as dt
import json
import signal
import subprocess
import sys
import warnings
from decimal import Decimal
from pathlib import Path
from urllib.parse import quote

import duckdb
import pandas as pd
import pytest

import agentnb
from agentnb import LLM, SQL, Approval, File, Graph, GraphError, RunFailed, Subgraph, Template, Write
from tests.support.postgres import PASSWORD, postgres
from tests.support.server import Status

ROWS = pd.DataFrame({"id": [1, 2, 3], "text": ["a", "b", "c"]})


@pytest.fixture(scope="module")
def port():
    with postgres() as port:
        yield port


@pytest.fixture(params=["duckdb", "sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def dialect(request, monkeypatch):
    if request.param == "postgresql":
        url = f"postgresql://tester:{quote(PASSWORD, safe='')}@127.0.0.1:{request.getfixturevalue('port')}/postgres"
        monkeypatch.setenv("DB_URL", url)
        sql("drop schema public cascade; create schema public")
    else:
        monkeypatch.setenv("DB_URL", f"{request.param}:///shop.db")
    return request.param


on_one = pytest.mark.parametrize("dialect", ["sqlite"], indirect=True)


def sql(query):
    return Graph().add(SQL(name="q", query=query, database="env:DB_URL")).run(store=False)["q"]


def held(table="t"):
    return sql(f"select * from {table} order by 1, 2").astype(object).where(pd.notna, None).to_numpy().tolist()


def writer(**fields):
    return Write(**{"name": "saved", "rows": "rows", "table": "t", "database": "env:DB_URL", "key": "id"} | fields)


def write(rows, **fields):
    return Graph().add(writer(**fields)).run({"rows": rows})["saved"]


def answering(server, *nodes, **fields):
    server.script = lambda request: Status(400) if request.prompt == "b" else {"n": 7}
    node = LLM(name="read", for_each="rows", key="id", prompt="{{ item.text }}", **{"outputs": "n: int"} | fields)
    return Graph().add(node, *nodes)


def test_an_upsert_twice_leaves_what_once_does(dialect):
    assert write(ROWS) == {"written": 3, "inserted": 3, "updated": 0, "deleted": 0, "left_out": 0}
    for inserted in (1, 0):
        counts = write(pd.DataFrame({"text": ["B", "d"], "id": [2, 4]}))
        assert (counts["inserted"], counts["updated"]) == (inserted, 2 - inserted)
        assert held() == [[1, "a"], [2, "B"], [3, "c"], [4, "d"]]


def test_a_column_called_rowid_is_like_any_other(dialect):
    write(pd.DataFrame({"id": [1, 2], "rowid": ["a", "a"]}))
    write(pd.DataFrame({"id": [2, 1], "rowid": ["b", "c"]}))
    assert held() == [[1, "c"], [2, "b"]]


def test_replace_keeps_the_table_and_append_is_made_once_in_a_run(dialect):
    write(ROWS)
    assert write(ROWS[1:], mode="replace")["deleted"] == 3
    write(ROWS, table="log", mode="append")
    run = Graph().add(writer(table="log", mode="append")).run({"rows": ROWS[:1]})
    run.graph.add(writer(table="log", mode="append", key=()))
    run.resume().wait()
    assert (len(held()), len(held("log"))) == (2, 4)
    run.rerun("saved").resume().wait()
    assert len(held("log")) == 5


def test_columns_have_true_types(dialect):
    Path("a.txt").write_text("x")
    moment = pd.Timestamp("2026-03-01 10:30:00.5")
    cells = {"id": 2**53 + 1, "code": "007", "share": 0.5, "ok": True, "day": dt.date(2026, 3, 1), "at": moment}
    cells |= {"zoned": moment.tz_localize("Europe/Paris"), "cost": Decimal("1.10"), "raw": b"\x00\xff", "none": None}
    cells |= {"tags": ["é", 'q"'], "file": File("a.txt"), "span": dt.timedelta(seconds=90), "blank": ""}
    write([cells, dict.fromkeys(cells) | {"id": 1}])
    gap, row = (dict(zip(cells, each, strict=True)) for each in held())
    assert set(gap.values()) == {1, None}
    expected = cells | {"file": "a.txt", "cost": row["cost"]}
    if dialect == "sqlite":
        expected |= {name: str(cells[name]) for name in ("day", "at", "zoned")} | {"span": 90}
        expected["tags"] = json.dumps(cells["tags"], ensure_ascii=False)
    row["tags"], row["day"] = row["tags"] if dialect == "sqlite" else list(row["tags"]), str(row["day"])[:10]
    assert row == expected | {"day": "2026-03-01"}
    assert float(row["cost"]) == 1.1


def test_a_declared_output_has_its_type_whatever_the_first_night_held(dialect, server):
    graph = answering(server, writer(rows="read"), outputs="total: float, due: date?, parts: list[str]")
    for id, reply in enumerate(
        ({"total": 12, "due": None, "parts": []}, {"total": 0.5, "due": "2026-03-01", "parts": ["x"]})
    ):
        server.replies(reply)
        graph.run({"rows": pd.DataFrame({"id": [id], "text": [str(id)]})})
    _, _, total, due, parts = held()[1]
    assert (total, str(due)[:10], "x" in parts) == (0.5, "2026-03-01", True)
    assert isinstance(due, str) is (dialect == "sqlite")


def test_names_and_values_stay_data(dialect):
    name, text = 'x"; drop table t; --%s?', "'); drop table t; --\n\\.\n,\"%s\\N"
    write(ROWS)
    for _ in range(2):
        write(pd.DataFrame({name: [text], "select": [text]}), table=name, key=[name])
    assert held('"' + name.replace('"', '""') + '"') == [[text, text]]
    assert len(held()) == 3


def test_a_table_of_the_users_keeps_its_other_columns(dialect):
    sql("create table t (ID integer, text text, note text default 'new'); insert into t values (1, 'old', 'mine')")
    write(ROWS.assign(extra=0), only="text")
    assert held() == [[1, "a", "mine"], [2, "b", "new"], [3, "c", "new"]]


@pytest.mark.parametrize(
    ("rows", "fields", "message"),
    [
        (ROWS.rename(columns={"text": "txt"}), {"mode": "replace"}, "lacks 'txt'.*Did you mean 'text'"),
        (ROWS[["id"]], {"mode": "replace"}, "lack 'text', which would be emptied"),
        (ROWS.assign(id=[1, 1, 2]), {}, "is repeated: 1 in rows 0, 1"),
        (ROWS.assign(id=[1, None, 2]), {}, "is missing in row 1"),
        (ROWS, {"key": "idd"}, "no column 'idd'. Did you mean 'id'"),
        (ROWS.assign(id=[7, 8, 1]), {"mode": "append"}, "Nothing was written"),
    ],
)
def test_a_write_that_cannot_be_made_changes_nothing(dialect, rows, fields, message):
    write(ROWS)
    with pytest.raises(RunFailed, match=message):
        write(rows, **fields)
    assert held() == ROWS.to_numpy().tolist()


@pytest.mark.parametrize("dialect", ["duckdb", pytest.param("postgresql", marks=pytest.mark.slow)], indirect=True)
def test_a_fraction_is_not_rounded_and_a_schema_is_found(dialect):
    sql("create schema if not exists sales; drop table if exists sales.t")
    write(ROWS, table="sales.t")
    with pytest.raises(RunFailed, match="Nothing was written"):
        write(ROWS.assign(id=[1.5, 2, 3]), table="sales.t")
    assert len(held("sales.t")) == 3


@on_one
@pytest.mark.filterwarnings("ignore:.*gaps")
def test_failed_and_rejected_rows_are_left_out(dialect, server):
    gate = Approval(name="ok", for_each="read", question="Fine?")
    run = answering(server, gate, writer(rows="ok", only="n"), max_failed=0.5).run({"rows": ROWS})
    run.answer("ok", True, row=0).answer("ok", False, row=2).resume().wait()
    assert (held(), run["saved"]["left_out"]) == ([[1, 7]], 2)


@on_one
@pytest.mark.filterwarnings("ignore:.*gaps")
@pytest.mark.parametrize("through", ["read", "some", "inner.read"])
def test_replace_refuses_after_a_failure_that_nothing_allowed(dialect, server, through):
    write(ROWS.assign(n=0))

    def graph(**fields):
        nodes = [SQL(name="some", query="select * from read where n > 0"), writer(rows=through, mode="replace")]
        if "." not in through:
            return answering(server, *nodes, **fields)
        return Graph().add(Subgraph(name="inner", graph=answering(server, **fields)), nodes[1])

    with pytest.raises(RunFailed, match="is left as it is"):
        graph(on_error="continue").run({"rows": ROWS})
    with pytest.raises(RunFailed, match="is left as it is"):
        graph(max_failed=1).run({"rows": ROWS[1:2]})
    assert len(held()) == 3
    graph(max_failed=0.4).run({"rows": ROWS})
    assert held() == [[1, "a", 7], [3, "c", 7]]


@on_one
def test_a_sample_an_estimate_and_a_replay_write_nothing(dialect, server):
    graph, inputs = answering(server, writer(rows="read")), {"rows": ROWS[:1]}
    graph.estimate(inputs)
    sample = graph.run(inputs, sample=1)
    sample.record("calls.json")
    graph.run(inputs, replay="calls.json")
    assert "upsert of 1 rows" in sample["saved"]["preview"]
    assert not Path("shop.db").exists()


@on_one
def test_a_sample_finds_a_repeated_key(dialect):
    with pytest.raises(RunFailed, match="'id'"):
        Graph().add(writer()).run({"rows": ROWS.assign(id=1)}, sample=3)


@on_one
def test_an_append_whose_rows_change_in_its_run_says_so(dialect, server):
    run = answering(server, writer(rows="read", mode="append")).run({"rows": ROWS[:1]})
    with pytest.warns(agentnb.AgentnbWarning, match="appended once"):
        run.set("read", {"n": 8}, row=0).resume().wait()
    assert held() == [[1, "a", 7]]


@on_one
def test_a_loaded_file_needs_trust_and_keeps_no_password(dialect):
    Graph().add(writer()).save("g.json")
    with pytest.raises(GraphError, match="writes to the database"):
        agentnb.load("g.json").run({"rows": ROWS})
    with warnings.catch_warnings(action="error", category=agentnb.AgentnbWarning):
        assert agentnb.load("g.json", trust=True).run({"rows": ROWS})["saved"]["written"] == 3
    assert "Secret1" not in json.dumps(writer(database="postgresql://me:Secret1@127.0.0.1/x").dump())


@pytest.mark.parametrize(
    ("fields", "message"), [({"key": None}, "give key"), ({"for_each": "rows"}, "takes no for_each")]
)
def test_wrong_options_are_refused(fields, message):
    with pytest.raises(GraphError, match=message):
        writer(**fields)


@pytest.mark.parametrize(
    ("database", "message"),
    [
        ("mysql://me@127.0.0.1:9/shop", r"and not to mysql. Use an sql node.$"),
        ("duckdb:///:memory:", "which is no file"),
        ("env:NO_SUCH_URL", "NO_SUCH_URL is not set"),
    ],
)
def test_a_database_that_cannot_take_the_rows_is_refused_before_the_run(database, message):
    with pytest.raises(GraphError, match=message):
        write(ROWS, database=database)


@on_one
def test_duckdb_fetches_nothing_for_a_sqlite_file(dialect, tmp_path, monkeypatch):
    def unable_to_fetch(*arguments, connect=duckdb.connect, **options):
        assert not options["config"]["autoinstall_known_extensions"]
        return connect(*arguments, **options)

    write(ROWS)
    monkeypatch.setenv("HOME", str(tmp_path))  # Where DuckDB looks for its extensions.
    monkeypatch.setattr(duckdb, "connect", unable_to_fetch)
    with pytest.raises(RunFailed, match=r"it is a SQLite file\. Begin its URL with sqlite:"):
        write(ROWS, database="duckdb:///shop.db")


KILLED = """
import os, signal, sys, pandas as pd
from agentnb import Graph, Write
from agentnb.tables.sql.saving import drivers

def execute(self, sql):
    count = (drivers.DuckDB.own if self.dialect == "duckdb" else drivers.Driver.own)(self, sql)
    if sql.startswith(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)
    return count

for driver in (drivers.DuckDB, drivers.Driver):
    driver.own, driver.execute = driver.execute, execute
rows = pd.DataFrame({"id": range(10, 50_010), "text": "new"})
node = Write(name="saved", rows="rows", table="t", database="env:DB_URL", key="id", mode=sys.argv[1])
Graph("killed").add(node).run({"rows": rows})
"""


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "after", "rows"), [("replace", "insert", 3), ("append", "commit", 50_003)])
def test_a_killed_run_leaves_the_old_table_or_the_new_one(dialect, mode, after, rows):
    write(ROWS)
    assert subprocess.run([sys.executable, "-c", KILLED, mode, after]).returncode == -signal.SIGKILL
    assert sql("select count(*) from t").iloc[0, 0] == rows
    run = agentnb.open_run(agentnb.runs("killed").id[0], trust=True).resume().wait()
    if mode == "append":
        assert "may or may not have happened" in run.reason
        assert run.set("saved", {"written": 50_000}).resume().wait().status == "completed"
    assert sql("select count(*) from t").iloc[0, 0] == {"replace": 50_000, "append": 50_003}[mode]


on_duckdb = pytest.mark.parametrize("dialect", ["duckdb"], indirect=True)


@on_duckdb
@pytest.mark.parametrize(
    ("first", "second"),
    [(1, Decimal("1.5")), (1, "1.5"), (True, 5), ([1], [1.5]), ({"a": 1}, {"a": 1, "b": 2}), (0.5, 2**53 + 1)],
)
def test_a_value_is_never_cut_to_fit_its_column(dialect, first, second):
    write([{"id": 1, "v": first}])
    with pytest.raises(RunFailed, match="Nothing was written"):
        write([{"id": 2, "v": second}])


@pytest.mark.parametrize(("first", "second"), [(Decimal("1.10"), Decimal("1234.105")), ([], ["x"]), (0.5, 2), (1, 2.0)])
def test_a_second_night_fits_the_table_that_the_first_made(dialect, first, second):
    for id, value in enumerate((first, second)):
        write([{"id": id, "v": value}])
    assert str(second).strip("[']").removesuffix(".0") in str(sql("select cast(v as text) from t where id = 1"))


def test_a_key_is_compared_in_the_tables_type(dialect):
    write([{"id": "1", "v": 0}, {"id": "01", "v": 0}])
    write([{"id": 1, "v": 5}])
    assert held() == [["01", 0], ["1", 5]]


def test_a_night_without_rows_fixes_no_types(dialect, server):
    graph = answering(server, writer(rows="read"))
    assert Graph().add(writer()).run({"rows": []})["saved"]["written"] == 0
    with pytest.warns(agentnb.AgentnbWarning, match="not created yet"):
        graph.run({"rows": pd.DataFrame({"id": [], "text": []})})
    graph.run({"rows": pd.DataFrame({"id": [2**53 + 1], "text": ["a"]})})
    assert held() == [[2**53 + 1, "a", 7]]
    with pytest.warns(agentnb.AgentnbWarning, match="No row has a value for 'note'"):
        write(ROWS.assign(note=None), table="u")


@on_one
def test_a_map_over_a_list_is_told_why_it_has_no_key(dialect, server):
    graph = answering(server, writer(rows="read"))
    assert graph.run({"rows": []})["saved"]["written"] == 0
    with pytest.raises(RunFailed, match="Map over a table"):
        graph.run({"rows": [{"id": 1, "text": "a"}]})


@on_one
@pytest.mark.filterwarnings("ignore:.*went on with gaps")
def test_gaps_that_a_later_map_hides_are_warned_of(dialect, server):
    copy = SQL(name="copy", query="select * from read")
    later = Template(name="later", for_each="copy", template="{{ item.id }}")
    with pytest.warns(agentnb.AgentnbWarning, match="cannot tell which of its rows are gaps"):
        answering(server, copy, later, writer(rows="later"), max_failed=0.5).run({"rows": ROWS})


@on_one
def test_the_rows_of_a_subgraph_do_not_replace_each_other(dialect):
    inner = Graph().add(writer(rows="[item]", mode="replace"))
    with pytest.raises(RunFailed, match="would replace what the others wrote"):
        Graph().add(Subgraph(name="each", for_each="rows", graph=inner)).run({"rows": ROWS})


@on_duckdb
def test_what_a_query_read_can_be_written_back(dialect):
    cells = "1.5::decimal(9,2) d, uuid() u, now() n, interval 1 hour i, {'a': 1} s, map {'k': 1} m, 'a'::enum('a') e"
    sql(f"create table t as select 1 id, {cells}, 0.1::float f, current_date as day, null::int z")
    before = sql("select t::text from t").iloc[0, 0]
    assert write(sql("from t"))["updated"] == 1
    assert sql("select t::text from t").iloc[0, 0] == before
