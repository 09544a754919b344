"""A table goes through a query as it is, and where SQL's rules are not pandas', the user is told."""

import datetime as dt
import enum
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentnb import LLM, SQL, AgentnbWarning, Graph
from agentnb.tables.sql import execute
from agentnb.tables.sql.request import Request
from agentnb.values.types import cells
from tests.support.values import seeded

pytestmark = pytest.mark.filterwarnings("error::agentnb.AgentnbWarning")

INDIA = dt.timezone(dt.timedelta(hours=5, minutes=30))
NIGHT = pd.Timestamp("2026-03-01 00:30")


def query(text, **tables):
    return Graph().add(SQL(name="q", query=text)).run(tables, store=False)["q"]


def through(column):
    return execute(Request("from t", tables={"t": pd.DataFrame({"c": column})})).c


def arrow(kind):
    return pd.ArrowDtype(kind)


WHOLE, WORDS = st.integers(-(2**63) + 1, 2**63 - 1), st.text(max_size=4)
TIMES = st.datetimes(dt.datetime(1980, 1, 1), dt.datetime(2030, 1, 1)).map(lambda time: time.replace(fold=0))
KINDS = [
    (WHOLE, ["Int64", object, arrow(pa.int64())]),
    (st.integers(0, 2**64 - 1), ["UInt64", object, arrow(pa.uint64())]),
    (st.integers(-(10**30), 10**30), [object]),
    (st.floats(allow_nan=False), ["float64", "Float64", object, arrow(pa.float64())]),
    (st.sampled_from([0.1, -2.7]), ["float32", "Float32", arrow(pa.float32())]),
    (st.booleans(), ["boolean", object, arrow(pa.bool_())]),
    (WORDS, ["str", "string[python]", "category", object, arrow(pa.dictionary(pa.int8(), pa.string()))]),
    (st.binary(max_size=3), [object]),
    (TIMES, ["datetime64[us]", "datetime64[ns]", object]),
    (TIMES.map(lambda time: time.replace(tzinfo=INDIA)), [None, object]),
    (
        st.integers(-(10**8), 10**8).map(lambda n: dt.timedelta(seconds=n)),
        ["timedelta64[s]", "timedelta64[ns]", object],
    ),
    (st.lists(st.none() | WHOLE, max_size=2), [object, arrow(pa.list_(pa.int64()))]),
    (st.fixed_dictionaries({"key": st.lists(WORDS, max_size=1), "value": WHOLE}), [object]),
]


@seeded(250)
@given(st.sampled_from(KINDS), st.data())
def test_any_column_comes_back_with_its_values(kind, data):
    values, dtype = data.draw(st.lists(st.none() | kind[0], max_size=3)), data.draw(st.sampled_from(kind[1]))
    assert cells(through(pd.Series(values, dtype=dtype)), whole=False) == values


def test_objects_are_their_plain_twins():
    class Line(pydantic.BaseModel):
        n: int

    kind = enum.Enum("Kind", {"LATE": "late"})
    t = pd.DataFrame(
        {
            "n": pd.Series([np.int64(9), pd.NA, np.int32(10)], dtype=object),
            "line": [Line(n=1), None, Line(n=2)],
            "kind": [kind.LATE] * 3,
            "tags": [{"b", "a"}, np.array(["c"]), ()],
            "lines": [[{"a": 1}, {"b": "x"}], None, []],
            "at": [dt.date(2026, 1, 1), NIGHT, None],
            "few": pd.Series([1, 0, 0], dtype="Sparse[int]"),
        }
    )
    text = 'select max(n), sum(line.n), min(kind), min(tags[1]), max(lines[1].a), max("at"), sum(few) from t'
    assert query(text, t=t).iloc[0].tolist() == [10, 3, "late", "a", 1, NIGHT, 1]


def test_names_that_differ_by_case_are_each_their_own():
    t = pd.DataFrame({"Topic": ["given"], "topic": ["found"], "Date": [1], "date": [2]})
    assert query("select topic from t", t=t).to_dict("list") == {"topic": ["found"]}
    assert query("select t.Topic from t", t=t).to_dict("list") == {"Topic": ["given"]}
    both = query("""select "Topic", topic, date + Date, date '2026-03-01' from topic where Topic != topic""", topic=t)
    assert both.iloc[0].tolist() == ["given", "found", 3, NIGHT.normalize()]
    pd.testing.assert_frame_equal(query("from t", t=t), t)
    assert query("select topic, topic_1 from t", t=t).iloc[0].tolist() == ["given", "found"]
    assert query("select a.date + b.date as n from t a, T b", t=t, T=t.assign(date=5)).n[0] == 7


@pytest.mark.parametrize("zone", [ZoneInfo("Asia/Tokyo"), INDIA, dt.timezone(dt.timedelta(hours=-3))])
def test_a_time_stays_in_its_zone(zone):
    t = pd.DataFrame({"sent": pd.DatetimeIndex([NIGHT.tz_localize(zone)]).as_unit("us")})
    result = query("select sent, month(sent) m, sent::date d, [sent] l from t where sent = '2026-03-01 00:30'", t=t)
    assert (result.sent.dtype, result.m[0], result.d[0]) == (t.sent.dtype, 3, NIGHT.normalize())
    assert result.l[0][0].isoformat() == t.sent[0].isoformat()


def test_a_zone_lasts_one_query_and_gives_way_to_the_querys_own():
    t, setting = pd.DataFrame({"sent": [NIGHT.tz_localize("Asia/Tokyo")]}), "select current_setting('timezone') z"
    before = query(setting).z[0]
    assert (query(f"{setting} from t", t=t).z[0], query(setting).z[0]) == ("Asia/Tokyo", before)
    assert query("set timezone = 'UTC'; from t", t=t).sent[0].month == 2


TABLE = pd.DataFrame(
    {
        "p": pd.Categorical(["high", "low", "medium"], ["low", "medium", "high"], ordered=True),
        "s": ["a", None, "b"],
        "n": [-7, 1, 2],
        "x": [1.7, 2.0, 3.0],
        "mixed": [10, 9, "x"],
        "cut": pd.Series(["a\ud83d", "b", "c"], dtype=object),
        "took": pd.to_timedelta([1500, 0, 0], unit="ns"),
        "here": [NIGHT.tz_localize("Asia/Tokyo")] * 3,
        "there": [NIGHT.tz_localize("UTC")] * 3,
    }
)


@pytest.mark.parametrize(
    ("doubtful", "warning", "advised", "expected"),
    [
        ("p >= 'medium'", "by the alphabet", "p >= cast_to_type('medium', p)", [True, False, True]),
        ("'medium' < t.p", "by the alphabet", "cast_to_type('medium', p) < t.p", [True, False, False]),
        ("s != 'a'", "has gaps", "s != 'a' or s is null", [False, True, True]),
        ("t.s not in ('a')", "has gaps", "s not in ('a') and s is not null", [False, False, True]),
        ("n // 2", "negative", "floor(n / 2)", (TABLE.n // 2).tolist()),
        ("n % 2", "negative", "fmod(n, 2)", (TABLE.n % 2).tolist()),
        ("x // 2", "does not round", "floor(x / 2)", (TABLE.x // 2).tolist()),
        ("x::int", "fractions", "trunc(x)::int", [1, 2, 3]),
        ("cast(x as bigint)", "fractions", "round(x)", [2, 2, 3]),
        ("mixed", "several types", "n != 1", [True, False, True]),
        ("cut", "half of a character", "p != 'low'", [True, False, True]),
        ("took", "nanoseconds", "count(*)", [3]),
        ("month(here) + month(there)", "different time zones", "day(there)", [1, 1, 1]),
    ],
)
def test_where_sql_differs_from_pandas_it_warns_and_the_advice_works(doubtful, warning, advised, expected):
    with pytest.warns(AgentnbWarning, match=f"Node 'q': .*{warning}"):
        query(f"select {doubtful} from t", t=TABLE)
    assert query(f"select {advised} from t", t=TABLE).iloc[:, 0].tolist() == expected


def test_categories_keep_their_order():
    result = query("select p from t order by p", t=TABLE).p
    assert (result.tolist(), result.dtype) == (["low", "medium", "high"], TABLE.p.dtype)


@pytest.mark.parametrize("rows", [[], pd.DataFrame({"text": []})])
def test_a_map_over_nothing_has_its_columns(server, rows):
    graph = Graph().add(
        LLM(name="m", for_each="rows", prompt="{{ item }}", outputs="topic, n: int"),
        SQL(name="q", query="select upper(topic) t, sum(n) n from m where topic = 'late' group by 1"),
    )
    assert graph.run({"rows": rows})["q"].to_dict("list") == {"t": [], "n": []}
