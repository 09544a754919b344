import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pandas as pd
import pytest

from agentnb import LLM, Graph, compare
from agentnb.evaluation.reports import word_diff
from tests.support.server import Status

TOPIC = {"topic": "category"}
MARKUP = '"><img src=x>'


class Page(HTMLParser):
    """The tags of a report, and the text of each row of its tables."""

    def __init__(self, shown):
        super().__init__()
        self.tags, self.rows, self.text = set(), [], ""
        self.feed(shown._repr_html_().partition("</style>")[2])

    def handle_starttag(self, tag, attributes):
        if not dict(attributes).get("src", "").startswith("data:image/svg+xml"):  # Our own plot.
            self.tags.add(tag)
        if tag == "tr":
            self.rows.append([])

    def handle_data(self, text):
        self.text += text
        if self.rows:
            self.rows[-1].append(text)


def test_the_confusion_matrix_has_expected_down_and_actual_across(graph, tickets, server, edit):
    sort = server.script
    server.script = lambda request: Status(400) if "29" in request.prompt else sort(request)
    edit(on_error="continue")

    rows = Page(graph.run({"tickets": tickets}).evaluate("triage", TOPIC)).rows

    assert rows[0][1:] == ["delivery", "refund", "other", "no answer", "recall"]
    assert [row[:6] for row in rows[1:4]] == [
        ["delivery", "6", "4", "·", "·", "60%"],
        ["refund", "·", "6", "4", "·", "60%"],
        ["other", "4", "·", "5", "1", "50%"],
    ]


def test_many_labels_give_the_commonest_confusions_instead():
    graph = Graph()
    graph.task(lambda item: item or 1, name="guess", for_each="rows")
    labels = [*range(77), 0, 0]

    page = Page(graph.run({"rows": labels}).evaluate("guess", labels))

    assert page.rows[1][:3] == ["0", "1", "3"] and "of 77 labels" in page.text


def test_a_comparison_shows_the_edit_and_the_change_in_cost(graph, tickets, server, edit):
    before = graph.run({"tickets": tickets})
    edit(prompt="Sort with care {{ item.text }}", model=server.model("big", price=(2000, 4000)))

    comparison = compare(before, graph.run({"tickets": tickets}), "triage", TOPIC)

    assert re.search(r"Sort ?<ins> ?with care ?</ins>", comparison._repr_html_())
    assert "<del>scripted</del><ins>big</ins>" in comparison._repr_html_()
    assert "Cost$0.60 → $1.20+100%" in Page(comparison).text


@pytest.mark.parametrize(
    ("before", "after", "shown"),
    [
        ("We ship soon.", "We ship today.", "We ship <del>soon</del><ins>today</ins>."),
        ("a b c d", "a x y d", "a <del>b c</del><ins>x y</ins> d"),
        ("", "new", "<ins>new</ins>"),
        ("one ", "two ", "<del>one </del><ins>two </ins>"),
    ],
)
def test_text_is_compared_word_by_word(before, after, shown):
    assert word_diff(before, after) == shown


def dots_of(svg):
    return [(float(dot.get("cx")), float(dot.get("cy"))) for dot in svg.findall(".//{*}circle")]


def test_variants_of_one_cost_stand_at_one_place_and_share_a_label(graph, tickets):
    variants = {"triage.prompt": [f"Sort {letter} {{{{ item.text }}}}" for letter in "abcdefghijkl"]}

    svg = ElementTree.fromstring(graph.sweep(variants, {"tickets": tickets.head(2)}, expected=TOPIC).to_svg())

    assert len(dots_of(svg)) == 12 and len({*dots_of(svg)}) == 1
    assert "0, 1–11" in ["".join(text.itertext()) for text in svg.findall(".//{*}text")]


def test_the_plot_puts_dearer_variants_right_and_better_ones_higher(graph, tickets, server):
    variants = {
        "triage.prompt": ["Sort {{ item.text }}", "With care {{ item.text }}"],
        "triage.model": [server.model("cheap", price=1), server.model("dear", price=9)],
    }

    svg = ElementTree.fromstring(graph.sweep(variants, {"tickets": tickets}, expected=TOPIC).to_svg())

    dots = dots_of(svg)
    assert dots[0][0] == dots[2][0] < dots[1][0] == dots[3][0]
    assert dots[0][1] == dots[1][1] > dots[2][1] == dots[3][1]


@pytest.mark.filterwarnings("ignore::agentnb.AgentnbWarning")
def test_markup_in_data_prompts_labels_and_errors_stays_text(server):
    server.script = lambda request: (
        Status(400, MARKUP) if "fail" in request.prompt else f"{MARKUP} {len(server.requests)}"
    )
    node = LLM(name=MARKUP, for_each="rows", prompt="{{ item.text }}", on_error="continue")
    inputs = {"rows": pd.DataFrame({"text": [MARKUP, "fail"], MARKUP: [MARKUP, MARKUP.upper()]})}
    graph = Graph().add(node)
    before = graph.run(inputs)
    after = graph.add(node.replace(system=MARKUP)).run(inputs)

    for shown in (
        before.evaluate(MARKUP, MARKUP),
        compare(before, after, MARKUP, MARKUP),
        graph.sweep({f"{MARKUP}.system": [MARKUP, "other"]}, inputs, expected=MARKUP),
        graph.consistency(MARKUP, inputs, n=2),
    ):
        assert "img" not in Page(shown).tags and Page(shown).text.count(MARKUP) > 2


def test_the_plot_is_an_image_since_an_untrusted_notebook_keeps_only_the_digits_of_an_svg(graph, tickets):
    html = graph.sweep({"triage.system": ["a", "b"]}, {"tickets": tickets.head(2)}, expected=TOPIC)._repr_html_()
    assert '<img src="data:image/svg+xml;base64,' in html and "<svg" not in html
