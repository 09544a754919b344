import csv
import datetime as dt
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from agentnb import Graph, NodeError, read_table
from agentnb.tables.writing import write_value
from agentnb.values.plain import for_files

FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", "'=1", "#N/A"]
TABLE = pd.DataFrame(
    {
        "zip": ["007", "120", None],
        "=text": ["=1+1", "- a point,\n- “another”", "@ann 你好 \x1b _x0041_"],
        "id": pd.array([1234567890123456789, None, -3], "Int64"),
        "score": [1.234, np.nan, -0.5],
        "day": pd.to_datetime(["2026-01-02", None, "2026-03-04"]).as_unit("us"),
        "ok": [True, False, True],
    }
)


def written(value, name):
    write_value(value, path := Path("new", "folder", name))
    return path


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".parquet", ".CSV"])
def test_a_table_reads_back_as_it_was(suffix):
    assert_frame_equal(read_table(written(TABLE, f"t{suffix}")), TABLE)


def test_no_text_in_a_csv_file_is_a_formula():
    table = pd.DataFrame({"=name": FORMULAS, "kind": pd.Categorical(FORMULAS), "mixed": [-1, "-2", *FORMULAS[2:]]})
    with written(table, "t.csv").open(newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert [cell for cell in cells if cell[0] in "=+-@\t"] == ["-1", "-2"]


def test_no_text_in_a_workbook_is_a_formula():
    sheet = openpyxl.load_workbook(written(pd.DataFrame({"=name": FORMULAS}), "t.xlsx")).active
    assert [(cell.value, cell.data_type) for cell in sheet["A"]] == [(text, "s") for text in ["=name", *FORMULAS]]


def test_excel_is_told_the_encoding_when_it_matters():
    assert written([{"a": "é"}], "t.csv").read_bytes() == "a\r\né\r\n".encode("utf-8-sig")
    assert written([{"a": "e"}], "t.csv").read_bytes() == b"a\r\ne\r\n"


def test_an_index_that_holds_data_is_kept_and_row_numbers_are_not():
    sales = pd.DataFrame({"region": ["N", "S"], "n": [1, 2]})
    assert written(sales.groupby("region").agg({"n": ["sum"]}), "t.csv").read_text() == "region,n sum\nN,1\nS,2\n"
    assert written(sales[sales.n > 1], "t.csv").read_text() == "region,n\nS,2\n"


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_a_column_of_mixed_values_is_written_as_text(suffix):
    table = read_table(written([{"a": {"k": "é"}}, {"a": "x"}], f"t{suffix}"))
    assert table.a.tolist() == ['{"k": "é"}', "x"]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".json", ".parquet"])
def test_bins_are_written_as_their_labels(suffix):
    sizes = pd.Series([1, 5, 9], name="size")
    table = read_table(written(sizes.groupby(pd.cut(sizes, [0, 4, 10])).count().rename("n"), f"t{suffix}"))
    assert table.to_dict("list") == {"size": ["(0, 4]", "(4, 10]"], "n": [1, 2]}


def test_json_is_what_any_program_can_read():
    value = {"n": np.int64(1), "gap": float("nan"), "day": dt.date(2026, 1, 2), "list": np.array([1.5]), 3: {"b", "a"}}
    expected = {"n": 1, "gap": None, "day": "2026-01-02", "list": [1.5], "3": ["a", "b"]}
    assert json.loads(written(value, "t.json").read_text()) == for_files(value) == expected


def test_text_is_written_as_it_is_and_a_table_as_markdown():
    assert written("# Hi\n", "t.md").read_text() == "# Hi\n"
    assert written(pd.DataFrame({"a": [1]}), "t.md").read_text() == "| a |\n| --- |\n| 1 |\n"


@pytest.mark.parametrize("shape", [str, lambda text: pd.DataFrame({text: [text]})])
def test_a_page_runs_and_fetches_nothing(shape):
    page = written(shape("<script>x()</script> ![](http://127.0.0.1/i.png) [a](javascript:x())"), "t.html").read_text()
    assert "&lt;script&gt;" in page
    assert not any(markup in page for markup in ("<script", "<img", 'href="javascript'))


def test_a_figure_is_a_picture():
    from matplotlib.figure import Figure

    assert written(Figure().subplots(), "t.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(NodeError, match=r"Save it as \.png"):
        written(Figure(), "t.csv")


@pytest.mark.parametrize(
    ("value", "name", "message"),
    [("x", "t.png", "not a matplotlib figure"), ("x", "t.doc", "'.csv'"), (["x" * 40_000], "t.xlsx", "32,767")],
)
def test_what_a_format_cannot_hold_is_refused(value, name, message):
    with pytest.raises(NodeError, match=message):
        written(value, name)
    assert not Path("new").exists()


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_a_write_that_runs_out_of_room_leaves_the_old_file():
    path = written("old", "t.txt")
    code = (
        "import pathlib, resource; from agentnb.tables.writing import write_value;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100));"
        f"write_value('x' * 1000, pathlib.Path({str(path)!r}))"
    )
    failed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "t.txt cannot be written" in failed.stderr
    assert [(each.name, each.read_text()) for each in path.parent.iterdir()] == [("t.txt", "old")]


def test_save_to_writes_a_nodes_value():
    graph = Graph("saving", variables={"month": "may"})
    graph.task(name="sales", save_to="out/{{ month }}.xlsx")(lambda: TABLE)
    graph.run()
    assert_frame_equal(read_table("out/may.xlsx"), TABLE)
