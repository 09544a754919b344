"""The tables of `store.sqlite`, and the steps from each earlier format to the next."""

VERSION = 2

_SINCE_1 = """
create table runs (
    id text primary key, graph text not null, created real not null, status text not null, definition text not null
);
create index runs_by_graph on runs (graph, created);
create table definitions (digest text primary key, data blob not null);
create table table_uses (digest text, owner text, primary key (digest, owner)) without rowid;
create table memos (key text primary key, kind text not null, created real not null, value text not null);
"""

_SINCE_2 = """
alter table runs add column sample integer;
alter table runs add column rows_failed integer;
alter table runs add column spent real;
alter table runs add column seconds real;
-- A run's events, a line each, from the one numbered `first`.
create table events (run text not null, first integer not null, lines blob not null);
create unique index events_by_run on events (run, first);
-- A request and its reply. They never change, and calls refer to them.
create table exchanges (id integer primary key, request blob, reply blob not null);
create table texts (digest text primary key, text blob not null);
-- Each process numbers its exchanges within a block of its own.
create table blocks (number integer primary key autoincrement);
-- The exchanges that can be reused, each with the row that last had it. `rank` is how format 1 told those apart.
create table replies (
    key blob, place text, node text, created real not null, exchange integer not null, rank integer,
    primary key (key, place, node)
) without rowid;
-- What people said is right, by `kind`. `key` digests what the node read. With no `data`, it was taken back.
create table right_answers (
    number integer primary key, kind text not null, graph text not null, node text not null, key text not null,
    notebook text not null, created real not null, data text, unique (kind, graph, node, key, notebook)
);
"""

CREATE = f"begin; {_SINCE_1} {_SINCE_2} pragma user_version = {VERSION}; commit;"

# Format 1's `journal` stays until `agentnb.upgrade`, which needs each run's graph, has rewritten it run by run.
UPGRADES = {
    1: f"""
begin immediate;
alter table replies rename to replies_1;
{_SINCE_2}
create temporary table numbered as select *, row_number() over (order by key, rank, node) as id from replies_1;
insert into exchanges select id, null, reply from numbered;
insert into replies select key, printf('#%09d', rank), node, created, id, rank from numbered;
drop table numbered;
drop table replies_1;
pragma user_version = 2;
commit;
"""
}
