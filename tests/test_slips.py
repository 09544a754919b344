"""What newcomers write: it works as they expect, or the error names the remedy before anything is lost."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from agentnb import LLM, SQL, AgentnbWarning, Approval, Graph, GraphError, Python, RunFailed, Subgraph, Template, load

SALES = pd.DataFrame({"region": ["N", "S", "N"], "n": [1, 5, 9]})


def over(template, table, **options):
    return Graph().add(Template(name="out", for_each="table", template=template, **options)).run({"table": table})


def test_a_row_has_the_labels_of_its_index():
    totals = SALES.groupby("region").sum()
    run = over("{{ item.region }}={{ item.n }}", totals)
    pd.testing.assert_frame_equal(run["out"], totals.assign(out=["N=10", "S=5"]))
    assert over("{{ item.region }}", totals).evaluate("out", "region").scores["accuracy"] == 1


def test_a_level_of_the_index_can_be_grouped_by():
    run = over("{{ item.region }}={{ item.rows.n | sum }}", SALES.set_index("region"), group_by="region")
    assert run["out"]["out"].tolist() == ["N=10", "S=5"]


def test_a_column_wins_over_an_index_of_its_name():
    table = SALES.set_axis(pd.Index([7, 8, 9], name="n"))
    assert over("{{ item.n }}", table)["out"]["out"].tolist() == ["1", "5", "9"]


def test_two_columns_of_one_name_are_not_chosen_between():
    table = pd.concat([SALES, SALES.n * 2], axis=1)
    with pytest.raises(RunFailed, match="several columns called 'n'"):
        over("{{ item.n }}", table)
    assert over("{{ item.region }}", table)["out"]["out"].tolist() == ["N", "S", "N"]


@pytest.mark.parametrize("dtype", ["float32", "Float32"])
def test_a_small_float_prints_as_pandas_shows_it(dtype):
    table = pd.DataFrame({"share": [0.1, np.nan]}, dtype=dtype)
    assert over("{{ item.share | default('-') }}", table)["out"]["out"].tolist() == ["0.1", "-"]


@pytest.mark.parametrize(
    ("given", "advice"),
    [({1}, "sorted"), ("sales.csv", "NAME=@FILE"), (SALES.groupby("region"), "group_by"), (iter([1]), "list(")],
)
def test_what_cannot_be_run_over_says_what_can(given, advice):
    SALES.to_csv("sales.csv")
    with pytest.raises(RunFailed, match=re.escape(advice)):
        Graph().add(Template(name="out", for_each="given", template="")).run({"given": given}, store=False)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"for_each": "sales", "prompt": "{{ item.regin }}"}, "Did you mean 'region'"),
        ({"for_each": "sales", "prompt": "{{ region }}"}, "read item.region"),
        ({"prompt": "Sum up {sales}"}, "double braces: {{ sales }}"),
        ({"prompt": "Hello", "when": "len(sales) > 0"}, "x | length"),
    ],
)
def test_a_slip_in_a_template_is_found_before_any_call(server, options, advice):
    graph = Graph().add(LLM(name="first", prompt="Hello"), LLM(name="second", after="first", **options))
    with pytest.raises(GraphError, match=re.escape(advice)):
        graph.run({"sales": SALES})
    assert not server.requests


@pytest.mark.parametrize("template", ["{{ item.note | default('') }}", "{% if item.n > 9 %}{{ item.note }}{% endif %}"])
def test_a_column_that_is_not_always_printed_may_be_absent(template):
    assert over(template, SALES)["out"]["out"].tolist() == [""] * 3


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        (lambda: LLM("reply", "Hello"), "LLM(name=..., prompt=...)"),
        (lambda: LLM(name="reply", prompt="Hello", temperature=0), "Model(..., temperature=...)"),
        (lambda: setattr(LLM(name="reply", prompt="Hello"), "prompt", "Hi"), ".replace(prompt=...)"),
    ],
)
def test_a_slip_in_a_declaration_shows_the_spelling(slip, advice):
    with pytest.raises(GraphError, match=re.escape(advice)):
        slip()


def test_an_inner_node_is_suggested_by_its_path():
    inner = Graph("inner").add(Template(name="draft", template="Hello"))
    with pytest.raises(GraphError, match=r"Did you mean 'all_the_replies\.draft'"):
        Graph().add(Subgraph(name="all_the_replies", graph=inner)).run().outputs("draft")


@pytest.mark.parametrize("word", ["no", "No.", "False", "reject", "yes"])
def test_a_verdict_as_text_approves_nothing(word):
    run = Graph().add(Approval(name="checked", question="Send it?")).run()
    with pytest.raises(GraphError, match="Answer True or False"):
        run.answer("checked", word)
    assert run.resume().wait().status == "paused"
    assert run.answer("checked", {"approved": True, "text": word}).resume().wait()["checked"]["text"] == word


def test_a_sample_does_not_replace_the_full_result():
    graph = Graph().add(Template(name="out", for_each="sales", template="{{ item.n }}", save_to="out.csv"))
    graph.run({"sales": SALES}, sample=1)
    assert len(pd.read_csv("out.csv")) == 1
    graph.run({"sales": SALES})
    with pytest.warns(AgentnbWarning, match=r"left out\.csv as it was"):
        graph.run({"sales": SALES}, sample=1)
    assert len(pd.read_csv("out.csv")) == 3


def test_an_empty_iterator_shows_the_users_line():
    with pytest.raises(RunFailed, match="failed: StopIteration") as caught:
        Graph().add(Python(name="first", function=lambda: next(iter([])))).run()
    assert re.findall(r'File "(.*?)"', str(caught.value)) == [__file__]


def test_an_input_that_was_not_stored_can_be_given_again():
    Path("first.py").write_text(
        "from agentnb import *\n"
        "Graph('g').add(Template(name='out', template='{{ share }}')).start("
        "{'share': __import__('fractions').Fraction(1, 3)}, paused=True).wait()"
    )
    subprocess.run([sys.executable, "first.py"], check=True, capture_output=True)
    graph = Graph("g").add(Template(name="out", template="{{ share }}"))
    with pytest.raises(GraphError, match=re.escape("graph.variables['share'] = ...")):
        graph.last_run.resume()
    graph.variables["share"] = "a third"
    assert graph.last_run.resume().wait()["out"] == "a third"


def test_a_doubt_about_a_file_is_raised_at_the_users_line():
    Path("sizes.csv").write_bytes("name\nGröße\n".encode("cp1252"))
    graph = Graph().add(SQL(name="sizes", query="select * from 'sizes.csv'"))
    with pytest.warns(AgentnbWarning, match="not Unicode") as caught:
        graph.run()
    assert [warning.filename for warning in caught] == [__file__]


REGIONS = SALES.region.unique()


def test_a_function_that_uses_unique_values_is_exported():
    def regions():
        return [region.lower() for region in REGIONS]

    Graph().add(regions).save("regions.json")
    assert load("regions.json", trust=True).run()["regions"] == ["n", "s"]
