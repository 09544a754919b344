"""A million rows upserted by a `Write` node, against each driver's own bulk load and merge.

    python -m benchmarks.write

The table holds half of them beforehand, with other values.
Both start from the same DataFrame, and take turns. It needs PostgreSQL.
"""

import io
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from urllib.parse import quote

import duckdb
import numpy as np
import pandas as pd
import psycopg
import pyarrow as pa
import pyarrow.csv

from agentnb import Graph, Write
from tests.support.postgres import PASSWORD, postgres

COUNT = 1_000_000
COLUMNS = "(id bigint primary key, text text, topic text, score double precision, urgent boolean)"
MERGE = (
    "insert into t select * from new where true on conflict (id) do update set "
    "text = excluded.text, topic = excluded.topic, score = excluded.score, urgent = excluded.urgent"
)


def by_duckdb(connection, rows):
    connection.register("new", rows)
    connection.execute(MERGE)


def by_sqlite(connection, rows):
    connection.execute(f"create temp table new {COLUMNS.replace(' primary key', '')}")
    connection.executemany(
        "insert into new values (?, ?, ?, ?, ?)", zip(*(rows[n].tolist() for n in rows), strict=True)
    )
    connection.execute(MERGE)


def by_psycopg(connection, rows):
    connection.execute("create temp table new (like t)")
    pyarrow.csv.write_csv(pa.Table.from_pandas(rows, preserve_index=False), text := io.BytesIO())
    with connection.cursor().copy("copy new from stdin (format csv, header)") as copy:
        copy.write(text.getbuffer())
    connection.execute(MERGE)


def compare(title, url, connect, own, rows):
    def directly(part):
        with closing(connect()) as connection:
            own(connection, part)
            connection.commit()

    def by_agentnb(part):
        graph = Graph("write").add(Write(name="saved", rows="rows", table="t", database=url, key="id"))
        assert graph.run({"rows": part}, store=False)["saved"]["inserted"] == COUNT // 2

    times = {directly: [], by_agentnb: []}
    for way in [*times] * 3:
        with closing(connect()) as connection:
            connection.execute("drop table if exists t")
            connection.execute(f"create table t {COLUMNS}")
            connection.commit()
        directly(rows[::2].assign(text="", topic="", score=0.0))
        start = time.perf_counter()
        way(rows)
        times[way].append(time.perf_counter() - start)
    theirs, ours = map(statistics.median, times.values())
    print(f"{title:<11} driver {theirs:5.2f} s   agentnb {ours:5.2f} s   {ours / theirs:.2f}x", flush=True)


def main():
    random, ids = np.random.default_rng(0), np.arange(COUNT)
    rows = pd.DataFrame({"id": ids, "text": [f"Ticket {n} is about a parcel that is late." for n in ids]})
    rows = rows.assign(
        topic=random.choice(["delivery", "refund"], COUNT), score=random.random(COUNT), urgent=ids % 3 == 0
    )
    with tempfile.TemporaryDirectory() as folder, postgres() as port:
        compare("DuckDB", f"duckdb:///{folder}/a.db", lambda: duckdb.connect(f"{folder}/a.db"), by_duckdb, rows)
        compare("SQLite", f"sqlite:///{folder}/b.db", lambda: sqlite3.connect(f"{folder}/b.db"), by_sqlite, rows)
        url = f"postgresql://tester:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/postgres"
        compare("PostgreSQL", url, lambda: psycopg.connect(url), by_psycopg, rows)


if __name__ == "__main__":
    main()
