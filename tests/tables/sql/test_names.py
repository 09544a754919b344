import pytest

from agentnb.tables.sql.names import mentions
from agentnb.tables.sql.tokens import only_reads


@pytest.mark.parametrize(
    ("sql", "tables"),
    [
        ("select * from a x, b as y join c on x.i = c.i, d left join e using (i, j)", "a b c d e"),
        ("from a select b, c", "a"),
        ("select * from (a join (select p, q from b) z on true), c where x in (1, y) order by p, q", "a b c"),
        ('select (select 1 from a), [1, x] from "B b"', "a B b"),
        ("select extract(year from d), trim(both 'x' from s), substring(s from n) from a", "a"),
        ("select x is distinct from y, x is not distinct from z from a", "a"),
        ("select distinct x from a union all select y from b except from c", "a b c"),
        ("select 'from x', \"from\" -- from y\n /* from /* z */ from w */ , $$ from v $$ from a", "a"),
        ("with t as (from a), u(i, j) as materialized (from t, b) from u, t", "a b"),
        ("with a as (from a) from a", "a"),
        ("with recursive t(n) as (select 1 union from t) from t", ""),
        ("with T as (select 1) from t", ""),
        ("from (with t as (select 1) from t), t", "t"),
        ("from range(3), unnest([1]) u(x), lateral (from a), information_schema.tables, duckdb_tables", "a"),
        ("from (values (1, 2), (3, 4)) v(x, y), a", "a"),
        ("select t.from, t.join, x as table from a t group by p, q window w as (order by x)", "a"),
        ("pivot a on x using sum(y) group by p, q", "a"),
        ("with p as (pivot a on x) unpivot p on m, n into name k value v", "a"),
        ("from a pivot (sum(x) for y in (1, 2) group by z), b", "a b"),
        ("describe a; summarize b; describe select x from c; table d", "a b c d"),
        ("create temp table t as from a; create view if not exists v as from t; from v, b", "a b"),
        ("create table a as with t as (from a) from t; from a", "a"),
        ("from x: a, y: b", "a b"),
        ("from a using sample 10 asof join b on a.t >= b.t", "a b"),
        ("select * from ? join a on true", "a"),
        ("select ))) from a", "a"),
    ],
)
def test_the_tables_that_a_query_reads(sql, tables):
    assert " ".join(each.name for each in mentions(sql) if each.kind == "table") == tables


def test_files_and_paths():
    sql = "copy (from 'it''s.csv', x.parquet, read_csv(['a.csv', 'b.csv'], delim = ';', names = ['p'])) to 'o.csv'"
    assert [(each.kind, each.name) for each in mentions(sql)] == [
        ("file", "it's.csv"),
        ("file", "x.parquet"),
        ("path", "a.csv"),
        ("path", "b.csv"),
        ("path", "o.csv"),
    ]


def test_text_is_not_taken_for_a_path():
    assert not list(mentions("select 'a' similar to 'b', 1 as database, read_time('x' || 'y')"))


@pytest.mark.parametrize(
    ("sql", "reads"),
    [
        ("/* delete */ (select 'drop; x', count(copy), replace(a, 'b', 'c') from t);", True),
        ("unpivot t on a into name k value v", True),
        ("explain select 1", True),
        ("explain analyze delete from t", False),
        ("select 1; drop table t", False),
        ("select * into u from t", False),
        ("with gone as (delete from t returning *) select * from gone", False),
        ("with a as (select 1) update t set x = 1", False),
    ],
)
def test_reading_is_told_from_writing(sql, reads):
    assert only_reads(sql) is reads
