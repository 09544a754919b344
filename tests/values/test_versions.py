"""What holds under pandas 2 and 3 alike. `make test` runs these under both, so a fixed key proves them equal."""

import uuid
from pathlib import Path

import pandas as pd
import pytest

import agentnb
from agentnb import LLM, SQL, Graph, Python
from agentnb.values import codec
from agentnb.values.keys import ids_by_content
from agentnb.values.types import rows_of

CSV = "name,day,n,price,paid\nAnn,2026-03-01,1,2.5,true\nZoë,2026-03-02 10:30,3,4,false\n,2026-03-04,5,1,\n"


def orders():
    """Its text is `object` and its times nanoseconds under pandas 2, and `str` and microseconds under 3."""
    days = pd.to_datetime(["2026-03-01", None, "2026-03-03"])
    columns = {
        "name": ["Ann", None, "Zoë"],
        "day": days,
        "sent": days.tz_localize("Asia/Tokyo"),
        "wait": pd.to_timedelta(["1h", "2h", None]),
        "size": pd.Categorical(["s", "m", "s"], ["s", "m"], ordered=True),
        "n": [1, 2, 3],
    }
    return pd.DataFrame(columns, pd.Index(["a", "b", "c"], name="code"))


def test_a_table_and_its_rows_have_the_same_keys():
    assert codec.digest(orders()) == "c9fdadbf5383922402124c68"
    assert codec.digest(orders().iloc[:0]) == "0feb1a0bc22e37fdf378abd8"
    assert codec.digest(orders()["sent"].iloc[0]) == "93eaa3df80eb7a4b357cce6e"
    assert ids_by_content(rows_of(orders())) == ["e98be5db20dfd0ed", "99ce0f0618692113", "c322294956b129a3"]


def test_a_model_gets_the_same_requests_which_are_the_keys_of_its_replies(server):
    graph = Graph("keys")
    graph.add(LLM(name="each", for_each="orders", prompt="{{ item }}"), LLM(name="whole", prompt="{{ orders }}"))
    graph.run({"orders": orders()})
    assert codec.digest(sorted(server.prompts)) == "70defd025c96b1c55a008d67"


def test_a_cached_value_serves_the_table_as_either_version_makes_it():
    as_2 = orders().astype({"name": object, "day": "datetime64[ns]", "wait": "timedelta64[ns]"})
    as_3 = orders().astype({"day": "datetime64[us]", "wait": "timedelta64[us]"})
    graph = Graph().add(Python(name="made", function=lambda orders: uuid.uuid4().hex, cache=True))
    first, second, edited = (graph.run({"orders": each})["made"] for each in (as_2, as_3, as_3.assign(name="Bo")))
    assert first == second != edited


def test_the_same_text_with_another_end_after_a_nul_has_another_key():
    assert len({codec.digest(pd.DataFrame({"a": ["x\0a", text]})) for text in ("x\0a", "x\0b")}) == 2


def test_a_table_that_pandas_3_wrote_keeps_its_gaps():
    written = {"$": "table", "value": {"columns": ["name"], "types": ["str"], "rows": [["Ann"], [None]]}}
    table = codec.decode(written)
    assert table["name"].isna().tolist() == [False, True] and codec.encode(table) == written


@pytest.mark.parametrize("source", ["csv", "json", "parquet", "xlsx", "sql"])
def test_files_and_queries_give_the_same_values(source):
    Path("t.csv").write_text(CSV, "utf-8")
    table = agentnb.read_table("t.csv")
    if source == "sql":
        table = Graph().add(SQL(name="all", query="select * from t")).run({"t": table})["all"]
    elif source != "csv":
        Graph().add(Python(name="copy", function=lambda t: t, save_to=f"t.{source}")).run({"t": table})
        table = agentnb.read_table(f"t.{source}")
    assert {name: list(map(str, column)) for name, column in table.items()} == {
        "name": ["Ann", "Zoë", "nan"],
        "day": ["2026-03-01 00:00:00", "2026-03-02 10:30:00", "2026-03-04 00:00:00"],
        "n": ["1", "3", "5"],
        "price": ["2.5", "4.0", "1.0"],
        "paid": ["True", "False", "<NA>"],
    }


def spoil(table):
    table.iloc[0, 0] = "spoilt"
    table.loc[:, "n"] += 1
    table.fillna({"day": pd.Timestamp(2000, 1, 1)}, inplace=True)
    table.index.name = "spoilt"
    return int(table["n"].sum())


def test_a_functions_change_is_unseen_by_other_nodes_rows_and_the_caller():
    given = pd.concat([orders()] * 200)
    before, sum_once = given.copy(), int(given["n"].sum()) + len(given)
    graph = Graph().add(
        Python(name="table", function=lambda given: given),
        Python(name="whole", function=lambda table, given: [spoil(table), spoil(given)]),
        Python(name="rows", for_each="turns", function=lambda item, table: spoil(table)),
        Python(name="later", function=lambda table, whole, rows: table),
    )
    run = graph.run({"given": given, "turns": [1, 2, 3]})
    assert run["whole"] + run["rows"] == [sum_once] * 5
    spoil(run["table"]), spoil(run.outputs("table"))
    for table in (given, run["table"], run["later"]):
        pd.testing.assert_frame_equal(table, before)


def test_a_series_is_each_functions_own_too():
    def spoils(numbers, lists):
        numbers.iloc[0] = 9
        lists.iloc[0].append(9)

    inputs = {"numbers": pd.Series([1, 2]), "lists": pd.Series([[1], [2]])}
    Graph().add(spoils).run(inputs)
    assert [each.tolist() for each in inputs.values()] == [[1, 2], [[1], [2]]]
