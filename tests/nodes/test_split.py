from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentnb import LLM, AgentnbWarning, File, Files, Graph, GraphError, Python, RunFailed, Split, Template
from agentnb.values.passages import spans

TEXTS = st.lists(st.text() | st.sampled_from([" ", "\n", "\n\n", ". ", "\f", "。", "e\u0301", "\ud83d", "word"])).map(
    "".join
)
SIZES = st.integers(1, 60).flatmap(lambda size: st.tuples(st.just(size), st.integers(0, size - 1)))
LETTERS = pd.DataFrame({"id": [7, 8], "body": ["One two. Three four. Five six.", "Short."]})


def split(value, **options):
    return Graph().add(Split(name="passages", over="given", **options)).run({"given": value})["passages"]


@given(TEXTS, SIZES)
@settings(max_examples=300, deadline=None)
@pytest.mark.slow
def test_passages_cover_every_character_within_their_size_and_overlap(text, sizes):
    found = list(spans(text, *sizes))

    assert {at for start, end in found for at in range(start, end)} == set(range(len(text)))
    assert all(0 < end - start <= sizes[0] for start, end in found)
    for (start, end), (next_start, next_end) in pairwise(found):
        assert start < next_start and end < next_end and bool(sizes[1]) <= end - next_start <= sizes[1]


@given(TEXTS, TEXTS, SIZES)
@settings(deadline=None)
def test_more_text_at_the_end_changes_only_the_last_passage(text, more, sizes):
    settled = list(spans(text, *sizes))[:-1]
    assert list(spans(text + more, *sizes))[: len(settled)] == settled


@given(st.lists(TEXTS.filter(bool), min_size=1, max_size=3), SIZES)
@settings(max_examples=25, deadline=None)
def test_each_row_of_a_table_is_covered_with_true_offsets(texts, sizes):
    table = pd.DataFrame({"id": range(len(texts)), "text": pd.Series(texts, dtype=object)})
    graph = Graph().add(Split(name="passages", over="table", size=sizes[0], overlap=sizes[1]))

    passages = graph.run({"table": table}, store=False)["passages"]

    for id, text in enumerate(texts):
        own, rebuilt = passages[passages.id == id], ""
        for row in own.itertuples():
            assert row.start <= len(rebuilt) and text[row.start :].startswith(row.text)
            rebuilt = rebuilt[: row.start] + row.text
        assert (rebuilt, own.part.tolist()) == (text, list(range(len(own))))


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("Aaa bbb ccc.\n\nDd. Ee ff gg hh", "Aaa bbb ccc.\n\n"),
        ("Aaa bbb ccc. Dd\nee ff gg hh", "Aaa bbb ccc. "),
        ("Aaa bbb ccc\ndd ee ff gg hh", "Aaa bbb ccc\n"),
        ("A.\n\nAaa bbb ccc ddddddddd", "A.\n\nAaa bbb ccc "),
        ("x" + "e\u0301" * 20, "x" + "e\u0301" * 9),
    ],
)
def test_a_passage_ends_where_a_reader_would_stop(text, first):
    assert split(text, size=20).text[0] == first


def test_the_other_columns_and_a_named_index_are_kept():
    assert split(LETTERS.set_index("id"), size=22).to_dict("list") == {
        "id": [7, 7, 8],
        "text": ["One two. Three four. ", "Five six.", "Short."],
        "start": [0, 21, 0],
        "part": [0, 1, 0],
    }


def test_a_clashing_column_is_renamed_with_a_warning():
    with pytest.warns(AgentnbWarning, match="The new column is 'passages_start'"):
        passages = split(LETTERS.assign(start=[2020, 2021]), size=22)
    assert (passages.start.tolist(), passages.passages_start.tolist()) == ([2020, 2020, 2021], [0, 21, 0])


@pytest.mark.parametrize("page", [1, None])
def test_a_passage_has_the_page_on_which_it_starts(page):
    table = pd.DataFrame({"page": [page], "text": ["first page\fsecond\f\ffourth page"]})
    assert split(table, size=12).page.tolist() == [1, 2, 4]


def test_a_file_of_one_page_has_its_passages_on_the_first():
    Path("a.txt").write_text("One two.")
    assert split(
        pd.DataFrame({"page": [None], "text": ["One two."], "file": [File("a.txt")]}), size=5
    ).page.tolist() == [1, 1]
    with pytest.raises(RunFailed, match="Split the `text` that a Files node gives"):
        split(File("a.txt"), size=5)


def test_a_passage_stays_itself_when_other_rows_come_and_go():
    seen = []
    graph = Graph().add(
        Python(name="letters", function=lambda: LETTERS),
        Split(name="passages", over="letters", size=22),
        Python(name="read", for_each="passages", function=lambda item: seen.append(item.text)),
    )
    run = graph.run()
    seen.clear()

    run.set("letters", pd.DataFrame({"id": [9, 7], "body": ["New.", LETTERS.body[0]]}))
    run.resume().wait()

    assert (seen, len(run["read"])) == (["New."], 3)


@pytest.mark.filterwarnings("ignore:.*went on with gaps")
def test_a_row_that_failed_above_passes_as_a_gap(server):
    graph = Graph().add(
        Python(name="text", for_each="rows", function=lambda item: "word " * (4 // item.n), on_error="continue"),
        Split(name="passages", over="text", size=10),
        LLM(name="read", for_each="passages", prompt="{{ item.text }}"),
        Template(name="noted", for_each="read", template="{{ item.read }}"),
    )
    inputs = {"rows": pd.DataFrame({"n": [1, 0, 2]})}

    with pytest.warns(AgentnbWarning, match=r"no text in 1 of 3 rows \(1\)"):
        estimate, run = graph.estimate(inputs), graph.run(inputs)

    assert run["passages"].n.tolist() == [1, 1, 0, 2]
    assert run.rows("noted")._status.tolist() == ["completed", "completed", "skipped", "completed"]
    assert estimate.calls.sum() == len(server.requests) == 3


@pytest.mark.filterwarnings("ignore::agentnb.AgentnbWarning")
@pytest.mark.slow
def test_an_unreadable_file_passes_as_a_gap(server):
    Path("a.pdf").write_bytes(b"%PDF-1.7 damaged")
    Path("b.txt").write_text("One two. Three four.")
    graph = Graph().add(
        Files(name="docs", pattern="[ab].*", on_error="continue"),
        Split(name="passages", over="docs", size=12),
        LLM(name="read", for_each="passages", prompt="{{ item.text }}"),
    )
    rows = graph.run().rows("read")
    assert rows[["name", "_status"]].values.tolist() == [["a.pdf", "skipped"], *[["b.txt", "completed"]] * 2]


@pytest.mark.parametrize("nothing", ["", [], LETTERS.iloc[:0], pd.DataFrame()], ids=["text", "list", "table", "bare"])
def test_nothing_gives_no_rows(nothing):
    passages = split(nothing, size=5)
    assert passages.empty and passages.columns[-3:].tolist() == ["text", "start", "part"]


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        (LETTERS, {"column": "bdy"}, "no column 'bdy' to split. Did you mean 'body'"),
        (LETTERS.assign(to="me"), {}, "Say which column.*'body', 'to'"),
        ([b"raw"], {}, "holds a bytes in row 0"),
        ({"body": "x"}, {}, "is a dict.*Name one of its fields: body"),
    ],
)
def test_what_cannot_be_split_is_named(value, options, message):
    with pytest.raises(RunFailed, match=message):
        split(value, size=10, **options)


def test_an_overlap_as_large_as_the_size_is_refused():
    with pytest.raises(GraphError, match="overlap must be less than size"):
        Split(name="passages", over="text", size=10, overlap=10)
