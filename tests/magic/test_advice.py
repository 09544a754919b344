"""A mistake gets the fix for that mistake, and Tab keeps it from being made."""

from pathlib import Path

import pytest
from IPython.core.completer import provisionalcompleter

from agentnb import AgentnbWarning

HAS = "A row has 'review', 'stars', 'Customer Name'."


@pytest.fixture
def reviews(notebook):
    Path("e.csv").write_text("review,stars,Customer Name\nGood,5,Kim\n")
    notebook("%%workflow sql reviews\nselect * from 'e.csv' limit {{ 9 }};")
    return notebook


@pytest.mark.parametrize(
    ("rest", "fix"),
    [
        ("\n{{ review }}", "For the row's column, read item.review."),
        ("\n{{ Stars }}", f"read item.stars. {HAS}"),
        ("\n{{ customer_name }}", f"read item['Customer Name']. {HAS}"),
        ("\n{{ row.review }}", f"The row is called item: write item.review. {HAS}"),
        ("\n{{ row }}", f"The row is called item. {HAS}"),
        ("\n{{ tone }}", f"or add a node of that name. {HAS}"),
        ("\n{{ item.reveiw }}", "Did you mean 'review'?"),
        ("\nDear {{ item.Customer Name }},", "Write: {{ item['Customer Name'] }}"),
        ("\n{{ item.'Customer Name' | upper }}", "Write: {{ item['Customer Name'] | upper }}"),
        ("\n{% if item.stars = 5 %}a{% endif %}", "Write: {% if item.stars == 5 %}"),
        ("\n{% if item.stars %}a", "End the block with {% endif %}."),
        ("\n{{ item.review } and so on", "Write: {{ item.review }}"),
        ('\nReply {{"a": 1}}', "For literal double braces, write {% raw %}...{% endraw %}."),
        (" --when item.stars = 5\nx", "Write: item.stars == 5"),
        (" --when item.review is not null\nx", "Write: item.review is not none"),
        (" --when item.review IS NULL OR !item.stars\nx", "Write: item.review is none or not item.stars"),
        (" --when item.stars > 1 && item.review <> 'a && b'\nx", "Write: item.stars > 1 and item.review != 'a && b'"),
        (" --when item.stars | round(precision=1) = 5\nx", "Write: item.stars | round(precision=1) == 5"),
        (" --when item.Customer Name like 'K%'\nx", "Write: item['Customer Name'].startswith('K')"),
        (" --when item.stars between 2 and 4\nx", "Write: 2 <= item.stars <= 4"),
        (" --when item.review == Fine\nx", "put it in quotes: 'Fine'."),
        (" --when item.review != null\nx", "write none."),
        (" --when stars > 3\nx", "read item.stars."),
        (" --temperature 0\nx", "--model {name: NAME, temperature: VALUE}."),
    ],
)
def test_the_advice_is_the_fix_and_nothing_is_spent(reviews, server, rest, fix):
    assert reviews.error(f"%%workflow llm mood --run --for-each reviews{rest}").partition("\nAll that")[0].count(fix)
    assert not server.requests


@pytest.mark.parametrize("path", ["e.csv", "data/e.csv", "./e.csv", '"my data.xlsx"'])
def test_a_file_in_for_each_is_told_how_files_are_read(notebook, path):
    message = notebook.error(f"%%workflow template a --run --for-each {path}\n{{{{ item }}}}")
    assert f"""select * from '{path.strip('"')}'""" in message
    assert "Pass it as an input" not in message


def test_the_columns_are_known_through_maps_and_queries(reviews, server):
    reviews("%%workflow llm mood --for-each reviews --outputs 'angry: bool'\n{{ item.review }}")
    reviews("%%workflow sql worst\nselect stars, angry from mood -- the rest is noise")
    assert "A row has 'stars', 'angry'." in reviews.error("%%workflow llm a --run --for-each worst\n{{ row.angry }}")
    assert not server.requests


def test_where_the_columns_are_unknown_the_table_is_still_not_suggested(notebook):
    notebook("%%workflow python reviews\ndef reviews(): raise SystemExit")
    message = notebook.error("%%workflow template a --run --for-each reviews\n{{ review }}")
    assert "item.review" in message and "'reviews'" not in message


def test_comments_may_stand_above_the_magic_and_code_may_not(notebook):
    notebook("# The greeting.\n\n%%workflow template a\n>>> Hello")
    assert notebook.graph.nodes["a"].template == ">>> Hello"
    assert "Line 3 of the cell" in notebook.error("# Note\n%%workflow python b\ndef b(:")
    assert "must begin its cell, and here it is on line 2" in notebook.error("n = 1\n%%workflow template c\nx")
    assert notebook("text = '''\n%%workflow template c\n'''\ntext") == "\n%%workflow template c\n"


def test_a_second_magic_in_a_body_is_pointed_out(notebook):
    with pytest.warns(AgentnbWarning, match="'%workflow run' is part of the text of 'a'"):
        notebook("%%workflow template a\nHello\n%workflow run")


def completed(notebook, cell):
    """The cell's last word after each of Tab's choices, with the cursor at the ^."""
    before, _, after = cell.partition("^")
    with provisionalcompleter():
        found = list(notebook.shell.Completer.completions(before + after, len(before)))
    return [before[before.rindex(" ") + 1 : each.start] + each.text for each in found]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("llm a --for-each reviews\nOn {{ item.^ }}", ["item.review", "item.stars", "item['Customer Name']"]),
        ("llm a --for-each reviews\n{{ item.cu^", ["item['Customer Name']"]),
        ("llm a --for-each reviews\n{{ item['C^']", ["item['Customer Name"]),
        ('llm a --for-each reviews --when "item.s^', ['"item.stars']),
        ("llm a --when item.s^ --for-each reviews\nx", ["item.stars"]),
        ("llm a\n---\nfor-each: reviews\n---\n{{ item.r^", ["item.review"]),
        ("python a --for-each mood\ndef a(item): return item.an^", ["item.angry"]),
        ("template a\n{{ mood.an^", ["mood.angry"]),
        ("template a --for-each @people\n{{ item.^", ["item.age"]),
    ],
)
def test_tab_completes_the_columns_before_any_run(reviews, server, cell, expected):
    reviews("people = [{'age': 3}]")
    reviews("%%workflow llm mood --for-each reviews --outputs 'angry: bool'\n{{ item.review }}")
    assert completed(reviews, f"%%workflow {cell}") == expected
    assert reviews.names == ["reviews", "mood"] and not server.requests


def test_tab_takes_a_functions_columns_from_the_last_run(notebook):
    notebook("%%workflow python rows --run\nimport pandas as pd\ndef rows(): return pd.DataFrame({'n': [1]})")
    assert completed(notebook, "%%workflow llm a --for-each rows\n{{ item.^") == ["item.n"]
