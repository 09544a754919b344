from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentnb import LLM, File, Graph, GraphError, RunFailed
from agentnb.prompting.citations import Source
from agentnb.values.outputs import Outputs

TEXT = "Invoice 2041 <b>\fTotal  DUE:\n12.50 for bolts and nuts"
ROWS = {"rows": pd.DataFrame({"text": [TEXT], "most": [20]}, index=["a.pdf"])}


def reader(**fields):
    fields = {"outputs": "total: float"} | fields
    return Graph().add(LLM(name="read", for_each="rows", prompt="Read {{ item.text }}", **fields))


def test_evidence_says_where_each_quotation_stands(server):
    server.replies(
        {"total": 12.5, "total_quote": "total due: 12.50", "due": None, "due_quote": ""}
        | {"parts": ["bolt", "nut"], "parts_quote": ["bolts", "nuts"]}
    )
    run = reader(outputs="total: float, due: date?, parts: list[str]", cite="item.text").run(ROWS)
    assert list(run["read"]) == ["text", "most", "total", "due", "parts"]
    found = run.graph.open_run(run.id).evidence("read")
    assert list(found) == ["row", "field", "value", "quote", "found", "start", "page", "index"]
    assert found.iloc[0].tolist() == [0, "total", 12.5, "total due: 12.50", True, TEXT.index("Total"), 2, "a.pdf"]
    assert found.field.tolist() == ["total", "parts[0]", "parts[1]"]
    html = found[found.field == "total"]._repr_html_()
    assert "<mark>Total  DUE:\n12.50</mark>" in html
    assert "<b>" not in html


@pytest.mark.parametrize("quote", ["Total: 99", "", " ", "2.50", "12", "otal", ":", None])
@pytest.mark.parametrize("rows_per_call", [1, 4])
def test_an_invented_quotation_is_asked_for_again_and_never_counts_as_found(server, quote, rows_per_call):
    server.replies({"total": 99, "total_quote": quote})
    graph = reader(cite="item.text", rows_per_call=rows_per_call)
    for _ in range(2):
        run = graph.run(ROWS)
        assert run["read"].total.tolist() == [99]
        assert run.evidence("read").found.tolist() == [False]
    assert len(server.requests) == 3
    assert "quotation" in server.requests[1].prompt


def test_a_corrected_value_has_no_evidence(server):
    server.replies({"total": 12.5, "total_quote": "12.50"})
    run = reader(cite="item.text").run(ROWS)
    run.set("read", {"total": 3.0}, row=0)
    assert run.evidence("read").empty


@given(st.text("ab Éé1.\n", max_size=12), st.text("ab Éé1.\n", max_size=4))
def test_what_is_found_is_the_quotation(text, quote):
    if span := Source(text).find(quote):
        assert "".join(text[slice(*span)].lower().split()) == "".join(quote.lower().split())


@pytest.mark.parametrize(
    ("text", "quote", "is_found"),
    [
        ("合計は千円です", "千円", True),
        ("Café noir", "CAFÉ", True),
        ("Café noir", "cafe", False),
        ("12 50", "1250", False),
        ("Café noir", "cafénoir", False),
        ("किताब है", "ताब", False),
        ("किताब है", "किताब", True),
    ],
)
def test_words_are_whole_in_any_script(text, quote, is_found):
    assert bool(Source(text).find(quote)) is is_found


def test_a_reply_that_fails_a_check_is_asked_for_again_with_the_reason(server):
    server.replies({"total": -1}, {"total": 25}, {"total": 12.5})
    graph = reader(check=["total >= 0", "total <= item.most"])
    assert graph.run(ROWS)["read"].total.tolist() == [12.5]
    assert "`total >= 0`, since total is -1" in server.requests[1].prompt
    assert "`total <= item.most`" in server.requests[2].prompt
    with pytest.raises(RunFailed, match="total > 13"):
        reader(check="total > 13").run(ROWS)


def test_a_check_that_cannot_be_worked_out_keeps_the_reply(server):
    server.replies({"total": 1})
    with pytest.raises(RunFailed, match="cannot be worked out"):
        reader(check="total < item.mots").run(ROWS)
    assert reader(check="total < item.most").run(ROWS)["read"].total.tolist() == [1]
    assert len(server.requests) == 1


def test_a_check_makes_no_edge():
    with pytest.raises(GraphError, match=r"reads 'totl', which is no output. Did you mean 'total'"):
        reader(check="totl > 0")
    assert set(reader(check="total > 0").plan.reads["read"]) == {"rows"}


def test_short_outputs_have_dates_and_records(server):
    lines = [{"name": "bolt", "amount": 2.5, "unit": "kg", "parts": [{"id": 1}]}]
    server.replies(
        {"day": "2026-02-30", "lines": lines},
        {"day": "2026-02-03", "lines": [{"name": "bolt"}]},
        {"day": "2026-02-03", "lines": lines},
    )
    outputs = "day: date, lines: list[{name: str, amount: float, unit: kg|m, parts: list[{id: int}]}]"
    assert reader(outputs=outputs).run(ROWS)["read"].iloc[0].tolist()[2:] == ["2026-02-03", lines]


@pytest.mark.parametrize("labels", ["[0-5)|x", ":-{|x", "{a:1}|{b}"])
def test_brackets_in_labels_make_no_record(labels):
    outputs = Outputs(f"a: {labels}, b: list[str], c: (5-9]|:-}}")
    assert (outputs.names, outputs.labels("a")) == (["a", "b", "c"], labels.split("|"))


def test_a_row_without_text_is_asked_once(server):
    server.replies({"total": 1, "total_quote": "1"})
    run = reader(cite="item.text").run({"rows": pd.DataFrame({"text": [" "]})})
    assert (run.evidence("read").found.tolist(), len(server.requests)) == ([False], 1)


def test_in_a_loop_the_evidence_is_that_of_the_last_pass(server):
    server.replies({"total": 1, "total_quote": "2041"}, {"total": 12.5, "total_quote": "12.50"})
    run = reader(cite="item.text").connect("read", "read", max_iterations=2).run(ROWS)
    assert (len(server.requests), run.evidence("read").value.tolist()) == (2, [12.5])


def test_a_quotation_is_shown_as_found_after_the_table_is_changed(server):
    server.replies({"total": 12.5, "total_quote": "12.50"})
    found = reader(cite="item.text").run(ROWS).evidence("read")
    assert "<mark>12.50</mark>" in found.assign(row=found.row + 1)._repr_html_()


def test_several_texts_can_be_cited_and_a_file_cannot(server):
    Path("a.txt").write_text("12.50")
    server.replies({"total": 12.5, "total_quote": "due: 12.50"})
    with pytest.raises(RunFailed, match="is a file"):
        reader(cite="item.file").run({"rows": ROWS["rows"].assign(file=File("a.txt"))})
    assert not server.requests
    assert reader(cite="['Dear all', item.text]").run(ROWS).evidence("read").found.all()
