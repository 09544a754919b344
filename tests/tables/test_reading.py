import csv
import datetime as dt
import gzip
import io
import json
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlwt
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from agentnb import SQL, AgentnbError, AgentnbWarning, Graph, GraphError, read_table
from agentnb.tables.parsing import delimited
from tests.support.machine import outside_data
from tests.support.values import seeded

pytestmark = pytest.mark.filterwarnings("error::agentnb.AgentnbWarning")

CLEAN = """\
zip,name,amount,day,units,paid
01234,José,1234.5,2026-01-15,1200,true
10115,"Müller, €",-0.25,2026-02-03,,false
"""
TABLE = pd.DataFrame(
    {
        "zip": ["01234", "10115"],
        "name": ["José", "Müller, €"],
        "amount": [1234.5, -0.25],
        "day": pd.to_datetime(["2026-01-15", "2026-02-03"]).as_unit("us"),
        "units": pd.array([1200, None], "Int64"),
        "paid": [True, False],
    }
)
GERMAN = """\
zip;name;amount;day;units;paid
01234;José;1.234,5;15.01.2026;1.200;TRUE
10115;Müller, €;-0,25;03.02.2026;;FALSE
"""
RECORDS = [
    {"zip": "01234", "name": "José", "amount": 1234.5, "day": "2026-01-15", "units": 1200, "paid": True},
    {"zip": "10115", "name": "Müller, €", "amount": -0.25, "day": "2026-02-03", "units": None, "paid": False},
]
CELLS = [
    list(TABLE),
    ["01234", "José", 1234.5, dt.date(2026, 1, 15), 1200, True],
    ["10115", "Müller, €", -0.25, dt.date(2026, 2, 3), None, False],
]


def read(content, name="t.csv", **options):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(name, **options)


def columns(table):
    return {name: [None if pd.isna(cell) else cell for cell in column] for name, column in table.items()}


def column(*cells, **options):
    """The cells, read as one column of a semicolon file."""
    return columns(read("n;x\n" + "".join(f"a;{cell}\n" for cell in cells), **options))["x"]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def read_book(book, **options):
    book.save("t.xlsx")
    return read_table("t.xlsx", **options)


def rewritten(**dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(csv.reader(io.StringIO(CLEAN)))
    return text.getvalue()


FORMS = {
    "clean": CLEAN,
    "german": GERMAN,
    "french": GERMAN.replace("1.234", "1\u202f234").replace("1.200", "1 200").replace(".0", "/0").replace(".2", "/2"),
    "american": CLEAN.replace("1234.5", '"1,234.5"').replace("1200", '"1,200"').replace("-0.25", "(0.25)"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": rewritten(delimiter="\t").encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "pipes": rewritten(delimiter="|"),
    "all quoted": rewritten(quoting=csv.QUOTE_ALL),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,,\n  \n"),
    "title": "Sales\n" + CLEAN,
    "padded title": "Sales report,,,,,\n,,,,,\n" + CLEAN,
    "title with a comma": "Sales, by day\n\n" + GERMAN,
    "comments": "# Sales, all of them\n# Second line\n" + CLEAN,
    "sep line": "sep=;\n" + GERMAN,
    "spaces": CLEAN.replace(",", " , ").replace("Müller ,  €", "Müller, €").replace('" ,', '",'),
    "margins": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "macos accents": CLEAN.replace("é", "e\u0301"),
    "gap as a word": CLEAN.replace(",,", ",n/a,"),
    "json named csv": json.dumps(RECORDS),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_text_file_gives_the_clean_table(form):
    assert_frame_equal(read(FORMS[form]), TABLE)


@pytest.mark.parametrize(
    ("content", "note", "option"),
    [
        (GERMAN.encode("cp1252"), "Western Windows", {"encoding": "cp1252"}),
        ("Exported,2026-03-01\nBy,Ann\n\n" + CLEAN, "header=4", {"header": 4}),
        ("Who,,Sale,,,\n" + CLEAN, "header=2", {"header": 2}),
        (CLEAN + "Total,,1234.25,,1200,\n", "pass footer=1 or footer=0", {"footer": 1}),
        (CLEAN + "\nSource: the shop\n", "footer=1", {"footer": 1}),
    ],
)
def test_a_choice_without_proof_is_told_until_an_option_confirms_it(content, note, option):
    with pytest.warns(AgentnbWarning, match=note):
        assert_frame_equal(read(content), TABLE)
    assert_frame_equal(read(content, **option), TABLE)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("text\nHello, world\nHi, there\n", {"text": ["Hello, world", "Hi, there"]}),
        ("text\nplain\nsoon,please\nother\n", {"text": ["plain", "soon,please", "other"]}),
        ('text\n"a, b"\n"c; d"\n', {"text": ["a, b", "c; d"]}),
        ("Prices\n\nprice\n1,5\n2,25\n", {"price": [1.5, 2.25]}),
        ("price\n1,5\n2,25\n", {"price": [1.5, 2.25]}),
        ("All the people\nname,city\nAnn,Paris\n", {"name": ["Ann"], "city": ["Paris"]}),
        ('a,b\r\n"one\r\n\r\ntwo",x\r\n', {"a": ["one\n\ntwo"], "b": ["x"]}),
        ("id,tags\n1,a;b;c\n2,d;e;f\n", {"id": [1, 2], "tags": ["a;b;c", "d;e;f"]}),
        ("name;price, net\nx;1,5\n", {"name": ["x"], "price, net": [1.5]}),
        (",name\n0,Ann\n", {"column_1": [0], "name": ["Ann"]}),
        ("region,2025,2026\nNorth,1,2\n", {"region": ["North"], "2025": [1], "2026": [2]}),
        ('a\tb\n5" disk\tx\n', {"a": ['5" disk'], "b": ["x"]}),
        ("a,b\nx,\n\ny,\n", {"a": ["x", "y"], "b": [None, None]}),
        ("# of items,price\n3,4\n", {"# of items": [3], "price": [4]}),
        ("name,n\r\r\nAnn,n/a\r\r\nBob,3\r\r\n", {"name": ["Ann", "Bob"], "n": [None, 3]}),
        ("a,b\nx,1\n\ny,\n", {"a": ["x", "y"], "b": [1, None]}),
        ("Sales\nshop,2026-01-01,2026-02-01\nN,1,2\n", {"shop": ["N"], "2026-01-01": [1], "2026-02-01": [2]}),
        ("a,b\n", {"a": [], "b": []}),
        ("a,b\n" + "x" * 200_000 + ",1\n", {"a": ["x" * 200_000], "b": [1]}),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_shapes_that_mislead_a_sniffer(content, expected):
    assert columns(read(content)) == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["NA", "null", "None", "DE"],
        ["NA", "NA"],
        ["no", "yes"],
        ["007", "120"],
        ["12345678901234567890123", "1"],
        ["+4915112345678", "+33612345678"],
        ["192.168.100.200", "172.116.254.101"],
        ["555 123 456", "601 234 567"],
        ["12E3", "45E6"],
        ["1.2.10", "1.3.11"],
        ["12-34-56", "40-47-84"],
        ["12:30", "14:45"],
        ["Infinity", "inf"],
    ],
)
def test_text_that_resembles_something_else_stays_text(cells):
    assert column(*cells) == cells


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1234567890123456789", ""], [1234567890123456789, None]),
        (["1'234.50", "−2", "3-", "+4"], [1234.5, -2.0, -3.0, 4.0]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["1,5E+03", "#DIV/0!"], [1500.0, None]),
        (["12,34,567.50"], [1234567.5]),
        (["True", ""], [True, None]),
    ],
)
def test_numbers_in_every_spelling(cells, expected):
    assert repr([getattr(cell, "item", lambda cell=cell: cell)() for cell in column(*cells)]) == repr(expected)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        *((day, "2026-01-31") for day in ["31/01/2026", "1/31/2026", "31-1-2026", "2026/1/31", "2026年1月31日"]),
        *((day, "2026-01-31") for day in ["31 Jan 2026", "31-JAN-26", "Saturday, January 31st, 2026"]),
        ("01.02.2026", "2026-02-01"),
        ("02/02/2026", "2026-02-02"),
        ("1/31/2026 12:05 AM", "2026-01-31 00:05"),
        ("1/31/2026 2:05:09 pm", "2026-01-31 14:05:09"),
        ("2026-01-31T23:30:00.25-05:00", "2026-01-31 23:30:00.25-05:00"),
        ("Sat, 31 Jan 2026 10:00:00 GMT", "2026-01-31 10:00Z"),
    ],
)
def test_dates_in_every_spelling(cell, expected):
    assert column(cell, "") == [pd.Timestamp(expected), None]


def test_an_ambiguous_date_names_the_option_in_both_spellings():
    with pytest.raises(GraphError, match=r"'01/02/2026' \(line 2\).*dates='dmy' or dates='mdy'.*'t.csv#dates=dmy'"):
        column("01/02/2026", "03/04/2026")
    assert read_table("t.csv", dates="mdy").x[0] == pd.Timestamp("2026-01-02")
    assert read_table("t.csv#dates=dmy").x[0] == pd.Timestamp("2026-02-01")


def test_an_ambiguous_number_names_the_option():
    with pytest.raises(GraphError, match=r"'1.234' \(line 3\).*decimal="):
        column("12", "1.234")
    assert read_table("t.csv#decimal=,").x.tolist() == [12, 1234]
    assert read_table("t.csv", decimal=".").x.tolist() == [12, 1.234]
    assert read("a,b\nx,1.234\n").b[0] == 1.234


def test_commas_in_the_numbers_of_a_file_of_commas_are_thousands():
    content = 'state,total\nAL,"6,718"\nAK,776'
    with pytest.warns(AgentnbWarning, match="'6,718' .* as thousands"):
        assert read(content).total.tolist() == [6718, 776]
    assert [read(content, decimal=mark).total[0] for mark in ".,"] == [6718, 6.718]


def test_the_century_of_a_short_year_can_be_named():
    for day, options in [("6/17/68", {}), ("6/17/68", {"dates": "mdy"}), ("17-Jun-68", {})]:
        with pytest.warns(AgentnbWarning, match="read as 2068-06-17.*century=1900"):
            column(day, **options)
    assert [day.year for day in column("6/17/47", "6/17/05", "6/17/2005", century=1900)] == [1947, 1905, 2005]
    assert [day.year for day in read_table("t.csv#century=1930").x] == [1947, 2005, 2005]
    assert column("15/01/26", dates="dmy") == [pd.Timestamp("2026-01-15")]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            "id,Happy?,Which do you use?,\n,Response,Mail,Phone\n7,Yes,x,\n8,No,,x\n",
            {
                "id": [7, 8],
                "Happy? Response": ["Yes", "No"],
                "Which do you use? Mail": ["x", None],
                "Which do you use? Phone": [None, "x"],
            },
        ),
        ('Q1,id\n"How\nold?",id\n30,a\n41,b\n', {"Q1 How old?": [30, 41], "id": ["a", "b"]}),
        (",Sold,\nshop,May,June\nN,1,2\n", {"shop": ["N"], "Sold May": [1], "Sold June": [2]}),
        (
            ",Sold,,Kept\nshop,May,June,May\nN,1,2,3\n",
            {"shop": ["N"], "Sold May": [1], "Sold June": [2], "Kept May": [3]},
        ),
    ],
)
def test_two_header_rows_are_pointed_out_and_joined(content, expected):
    with pytest.warns(AgentnbWarning) as caught:
        read(content)
    assert any("header=[1, 2]" in str(each.message) for each in caught)
    rows = list(csv.reader(io.StringIO(content)))
    assert columns(read(content, header=[1, 2])) == columns(read_table("t.csv#header=1,2")) == expected
    assert columns(read_book(workbook(A=rows), header=(1, 2))) == expected
    assert list(map(str.split, read(json.dumps(rows), "t.json", header=[1, 2]))) == list(map(str.split, expected))


def test_a_gzipped_file_is_the_file_inside():
    assert_frame_equal(read(gzip.compress(LINES.encode()), "t.jsonl.gz"), TABLE)
    assert_frame_equal(read(gzip.compress(GERMAN.encode()), "sales.csv.gz"), TABLE)
    assert_frame_equal(Graph().add(SQL(name="q", query="select sales.* from sales.csv.gz")).run()["q"], TABLE)


def test_proof_counts_wherever_in_the_file_it_stands():
    assert column(*["01/02/2026"] * 3000, "13/02/2026")[0] == pd.Timestamp("2026-02-01")
    assert column(*["12"] * 3000, "012")[0] == "12"
    assert read("a,b\n01/02/2026,01/30/2026\n").a[0] == pd.Timestamp("2026-01-02")


@pytest.mark.parametrize(
    ("cells", "note"),
    [
        (["1", "2", "about 3"], r"'about 3' \(line 4\) is no number"),
        (["1,5", "2.5"], "mixes decimal marks"),
        (["$5", "$6.50"], "has a unit"),
        (["2026-02-30", "2026-02-03"], r"'2026-02-30' \(line 2\) is no date"),
        (["2026-02-03T10:00Z", "2026-02-03T10:00"], "only some of its times have a zone"),
    ],
)
def test_a_column_that_nearly_has_a_type_stays_text_and_says_why(cells, note):
    with pytest.warns(AgentnbWarning, match=note):
        assert column(*cells) == cells
    assert column(*cells, text="x") == cells


@pytest.mark.parametrize(
    ("content", "note", "expected"),
    [
        ("a,a,a_2\n1,2,3\n", "'a' is repeated", {"a": [1], "a_3": [2], "a_2": [3]}),
        ("a,b\n1,2\n3\n", "1 of the 2 columns are on line 3", {"a": [1, 3], "b": [2, None]}),
        ("Names\n\nname\nAnn\n", "may be a title", {"Names": ["name", "Ann"]}),
        ("# Exported today\nname\nAnn\n", "comments above", {"name": ["Ann"]}),
        ("People\nname,city\nAnn,Paris\n", "header=2", {"name": ["Ann"], "city": ["Paris"]}),
        ("a,b\nx,1\na,b\ny,2\n", "repeated on line 3", {"a": ["x", "y"], "b": [1, 2]}),
        ('a,b\nx,"1,2"\n', "read as a number", {"a": ["x"], "b": [1.2]}),
        ("1,Ann\n2,Bob\n", "header=0", {"1": [2], "Ann": ["Bob"]}),
        ("a,b\nx,1\ny,2\nTotal,9\n", "was kept", {"a": ["x", "y", "Total"], "b": [1, 2, 9]}),
        ('a\tb\n"Hi" she said\tx\n', "do not pair up", {"a": ['"Hi" she said'], "b": ["x"]}),
        ("a\n15/01/26\n", "two digits", {"a": [pd.Timestamp("2026-01-15")]}),
        ("order_date\n46037\n", "count of days", {"order_date": [46037]}),
    ],
)
def test_an_oddity_is_told(content, note, expected):
    with pytest.warns(AgentnbWarning, match=note):
        assert columns(read(content)) == expected


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ('a,b\n"x\ny",1\nHello, world,2\n', {}, "3 cells on line 4, but 2 column names"),
        ('a,b\n1,2\n3,"cut', {}, "line 3 is never closed"),
        ("a\n13/01/2026\n01/13/2026\n", {}, r"\(line 2\) has the day first, but '01/13/2026' \(line 3\)"),
        (" \n,,\n", {}, "It is empty"),
        ("<!DOCTYPE html><p>Sign in", {}, "web page"),
        (b"\xd0\xcf\x11\xe0\xa1", {}, "damaged, has a password"),
        (b"PK\x03\x04 cut", {}, "damaged"),
        (gzip.compress(CLEAN.encode())[:-20], {}, "cut short"),
        (CLEAN, {"century": 19}, "such as 1900"),
        (CLEAN, {"header": [0, 1]}, "count the lines from 1"),
        (b"PAR1\x15 cut", {}, "damaged"),
        (CLEAN.encode("utf-16-le"), {}, "encoding="),
        (CLEAN.encode("cp1252"), {"encoding": "utf-8"}, "not utf-8 text"),
        (CLEAN, {"encoding": "klingon"}, "unknown encoding"),
        (CLEAN, {"dates": "dayfirst"}, "'dmy', 'mdy' or 'ymd'"),
        (CLEAN, {"text": "zipp"}, "Did you mean 'zip'"),
        (CLEAN, {"header": 9}, "header=9 names no line"),
        (CLEAN, {"sheet": "May"}, "no sheets"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(content, options, message):
    with pytest.raises(GraphError, match=rf"t\.csv: .*{message}"):
        read(content, **options)


def test_a_mistyped_name_or_option_gets_a_suggestion():
    read(CLEAN, "sales #1.csv")
    with pytest.raises(GraphError, match=r"Did you mean 'sales #1\.csv'"):
        read_table("sale #1.csv")
    with pytest.raises(GraphError, match="Did you mean 'dates'"):
        read_table("sales #1.csv#date=dmy")


def test_options_override_what_would_be_found():
    assert columns(read("1 Ann\n", header=0, delimiter=" ", text="*")) == {"column_1": ["1"], "column_2": ["Ann"]}
    assert read("имя\nИван\n".encode("cp1251"), encoding="cp1251")["имя"][0] == "Иван"


@seeded(60)
@given(
    st.lists(
        st.tuples(
            st.lists(st.sampled_from([*',;|"\t\n ', "é", "word"]), max_size=5).map(lambda parts: f"x{''.join(parts)}x"),
            st.none() | st.integers(-(2**63), 2**63 - 1),
            st.floats(allow_nan=False, allow_infinity=False),
            st.dates(),
        ),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from([(",", "."), ("\t", "."), (";", ","), (";", ".")]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_table_reads_back_in_any_countrys_spelling(rows, marks, encoding):
    rows = [*rows, ("last", 1, 0.5, dt.date(2026, 1, 31))]
    spelled = [(text, n, repr(x).replace(".", marks[1]), f"{d:%d/%m}/{d.year:04}") for text, n, x, d in rows]
    csv.writer(file := io.StringIO(), delimiter=marks[0]).writerows([("text", "n", "x", "when"), *spelled])
    found = columns(read(file.getvalue().encode(encoding)))
    assert [(*cells, day.date()) for *cells, day in zip(*found.values(), strict=True)] == rows


@seeded(300)
@given(
    st.lists(st.sampled_from([*',;\t\n\r" a1(-', "1,5", "01/02/2026", " 10:00", "Total", "# ", "sep="])).map("".join)
)
def test_any_text_gives_a_table_or_a_graph_error(text):
    with suppress(GraphError), warnings.catch_warnings(action="ignore"):
        assert read(text).columns.is_unique


CELL = st.lists(st.sampled_from([*' \t\xa0"\n,a0é', "12", "1.5", "NA", "2026-01-31"]), max_size=3).map("".join)
WRITTEN = CELL | CELL.map(lambda cell: '"' + cell.replace('"', '""') + '"')


@seeded(200)
@given(st.lists(st.tuples(WRITTEN, WRITTEN).map(",".join), max_size=3), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_the_quick_reader_changes_no_table_warning_or_refusal(lines, end, as_text):
    def outcome():
        with warnings.catch_warnings(record=True, action="always") as told:
            try:
                table = read(end.join(["a,b", *lines]), text="*" if as_text else None)
            except GraphError as error:
                return str(error)
        return columns(table), table.dtypes.tolist(), [str(each.message) for each in told]

    with mock.patch.object(delimited, "_rectangle", return_value=None):
        expected = outcome()
    assert outcome() == expected


def test_a_large_file_is_checked_to_its_end():
    lines = "n,text,day\n" + '1,"a ""b"",\nc",2026-01-31\n' * 200_000
    table = read(lines)
    table.iloc[0] = [2, "x", pd.Timestamp("2026-02-01")]  # Arrow's memory may be read-only.
    assert table.text.value_counts().to_dict() == {'a "b",\nc': 199_999, "x": 1}
    with pytest.raises(GraphError, match="line 400002 ends within a cell"):
        read(lines + '1,"a"b,2026-01-31\n')


def test_a_query_gets_the_same_table_and_can_follow_the_same_advice():
    def query(name):
        graph = Graph("reading")
        graph.add(SQL(name="rows", query=f"select * from '{name}'"))
        return graph.run()["rows"]

    read(GERMAN.replace("15.01.", "05/01/").replace("03.02.", "03/02/"), dates="dmy")
    with pytest.raises(AgentnbError, match=r"'t\.csv#dates=dmy'"):
        query("t.csv")
    assert columns(query("t.csv#dates=dmy")) == columns(read_table("t.csv", dates="dmy"))


def test_real_messages_come_through_unchanged():
    path = outside_data("banking77/test.csv")
    with path.open(encoding="utf-8", newline="") as file:
        assert read_table(path).to_dict("records") == list(csv.DictReader(file))


def test_a_sheet_gives_the_clean_table():
    assert_frame_equal(read_book(workbook(A=CELLS)), TABLE)
    assert_frame_equal(read_book(workbook(Empty=[], A=[["Sales"], [], *([None, *row] for row in CELLS)])), TABLE)
    assert_frame_equal(read_book(workbook(A=[line.split(";") for line in GERMAN.splitlines()])), TABLE)
    with pytest.raises(GraphError, match="decimals or thousands"):
        read_book(workbook(A=[["own", "typed"], [0.5, "1.200"]]))


def test_older_and_open_workbooks_give_the_clean_table():
    sheet = (book := xlwt.Workbook()).add_sheet("A")
    for row, cells in enumerate(CELLS):
        for position, cell in enumerate(cells):
            shown = "yyyy-mm-dd" if isinstance(cell, dt.date) else "General"
            sheet.write(row + 1, position + 2, cell, xlwt.easyxf(num_format_str=shown))
    book.save("t.xls")
    TABLE.to_excel("t.ods", index=False)
    for name in ("t.xls", "t.ods"):
        assert_frame_equal(read_table(name), TABLE)


def edited(book, old, new):
    book.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile("t.xlsx", "w") as target:
        assert old in source.read("xl/worksheets/sheet1.xml")
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    return read_table("t.xlsx")


def test_a_style_out_of_range_is_no_damage():
    assert_frame_equal(edited(workbook(A=CELLS), b'<c r="E2"', b'<c r="E2" s="99"'), TABLE)


def test_a_sheet_keeps_long_integers_early_dates_and_errors_among_words():
    rows = [[None, "id", "born", "note"], [None, 77, dt.date(1815, 12, 10), "#REF!"], [None, 1, None, "x"]]
    assert columns(edited(workbook(A=rows), b"<v>77<", b"<v>1234567890123456789<")) == {
        "id": [1234567890123456789, 1],
        "born": [pd.Timestamp("1815-12-10"), None],
        "note": ["#REF!", "x"],
    }


def test_a_sheet_is_chosen_by_name_or_position():
    book = workbook(Notes=[["n"], ["x"]], May=CELLS)
    with pytest.warns(AgentnbWarning, match="t.xlsx#sheet=May"):
        assert_frame_equal(read_book(book), TABLE)
    assert list(read_book(book, sheet="Notes")) == ["n"]
    for table in (read_book(book, sheet="May"), read_book(book, sheet=1), read_table("t.xlsx#sheet=may")):
        assert_frame_equal(table, TABLE)
    with pytest.raises(GraphError, match="no sheet 'Mai'"):
        read_book(book, sheet="Mai")


def test_a_sheets_numbers_are_never_ambiguous_and_keep_the_zeros_that_they_show():
    book = workbook(A=[["zip", "rate"], [501, 1.234]])
    book["A"]["A2"].number_format = "00000"
    assert columns(read_book(book)) == {"zip": ["00501"], "rate": [1.234]}
    assert read_book(book, decimal=",").rate[0] == 1.234


def test_a_formula_that_was_never_calculated_is_told():
    with pytest.warns(AgentnbWarning, match="'B2' were never calculated"):
        assert columns(read_book(workbook(A=[["a", "b"], [1, "=A2+1"]]))) == {"a": [1], "b": [None]}


LINES = "\r\n\r\n".join(json.dumps(record) for record in RECORDS)
BY_COLUMN = {name: [record[name] for record in RECORDS] for name in TABLE}


@pytest.mark.parametrize("name", ["t.json", "t.jsonl"])
@pytest.mark.parametrize(
    "content",
    [
        json.dumps(RECORDS, indent="\t", ensure_ascii=False).encode("utf-16"),
        LINES.replace("null", '"n/a"').encode("utf-8-sig"),
        f"```json\n{LINES}\n```\n",
        json.dumps({"sales": RECORDS}, indent=1),
        json.dumps(BY_COLUMN, indent=1),
        json.dumps({name: dict(enumerate(cells)) for name, cells in BY_COLUMN.items()}, indent=1),
        json.dumps({"columns": list(TABLE), "data": [list(record.values()) for record in RECORDS]}, indent=1),
    ],
    ids=["records", "lines", "fenced", "wrapped", "columns", "pandas", "split"],
)
def test_json_in_any_layout_gives_the_clean_table(content, name):
    assert_frame_equal(read(content, name), TABLE)


def test_json_keeps_its_own_types():
    table = read('{"id": "12", "tags": ["a"], "note": "x\u2028y"}\n{"id": "13", "more": 1}', "t.jsonl")
    assert (table.id.tolist(), table.tags[0], table.note[0], table.more[1]) == (["12", "13"], ["a"], "x\u2028y", 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": 1}\n\n{"a": 2,}', "line 3, column 9"),
        ('{"a": 1}\n{"a": 1, "a": 2}', "line 2: The key 'a' is repeated"),
        ('{"x": [{"a": 1}], "y": [{"a": 2}]}', "sheet='x'"),
        ('[{"a": 1}, 2]', "Record 2"),
        ('[{"day": "01/02/2026"}]', r"\(record 1\).*dates="),
    ],
)
def test_faulty_json_is_refused(content, message):
    with pytest.raises(GraphError, match=message):
        read(content, "t.json")


def test_parquet_from_another_program_gives_the_clean_table():
    pq.write_table(pa.table(dict(zip(CELLS[0], zip(*CELLS[1:], strict=True), strict=True))), "t.parquet")
    assert_frame_equal(read_table("t.parquet"), TABLE)
    TABLE.set_index("zip").assign(tags=[["a"], []]).to_parquet("t.parquet")
    assert_frame_equal(read_table("t.parquet"), TABLE.assign(tags=[["a"], []]))
