import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agentnb import LLM, GraphError, Subgraph, Tool
from agentnb.magic.line import parse_line
from agentnb.magic.options import read_options
from agentnb.magic.vocabulary import node_options

SEEDED = settings(max_examples=400, derandomize=True, deadline=None, database=None)


def read(text, kind=LLM):
    return read_options(parse_line(text), node_options(kind))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("--for_each rows", {"for_each": "rows"}),
        ("--for-each=rows\r", {"for_each": "rows"}),
        ("—for-each\xa0rows -run", {"for_each": "rows", "run": True}),
        ("--for-each rows  # the kids' rows --run", {"for_each": "rows"}),
        ('--system "Be brief" #for now', {"system": "Be brief"}),
        ("--system Don't write to #email", {"system": "Don't write to #email"}),
        ('--system "a --run # b"', {"system": "a --run # b"}),
        (r'--system "Say \"hi\" now"', {"system": 'Say "hi" now'}),
        ("--system “Don’t”", {"system": "Don’t"}),
        ("--outputs topic: a|b, urgent: bool --priority -1", {"outputs": "topic: a|b, urgent: bool", "priority": "-1"}),
        ('--outputs \'{"topic": ["a", "b"]}\'', {"outputs": {"topic": ["a", "b"]}}),
        ("--when item.topic=='refund'", {"when": "item.topic=='refund'"}),
        ("--when 'refund' in item.text", {"when": "'refund' in item.text"}),
        ("--when 'a' == x or x == 'b'", {"when": "'a' == x or x == 'b'"}),
        ("--when “item.topic == ‘refund’”", {"when": "item.topic == 'refund'"}),
        ("--when \"x == 'it’s ‘so’'\"", {"when": "x == 'it’s ‘so’'"}),
        ("--for-each [1, 2]", {"for_each": "[1, 2]"}),
        (r"--save-to C:\new\table.csv", {"save_to": r"C:\new\table.csv"}),
        ("--save-to {{ item.region }}.md", {"save_to": "{{ item.region }}.md"}),
        ("--after a b,c --after 'd e'", {"after": ["a", "b", "c", "d e"]}),
        ('--group-by "Sales region, month"', {"group_by": ["Sales region", "month"]}),
        ("--cache --run", {"cache": True, "run": True}),
        ("--cache False", {"cache": False}),
        ("--no-cache", {"cache": False}),
        ("--cache 1d", {"cache": "1d"}),
        ("--input-mapping a=b, c=1 --input-mapping e:f", {"input_mapping": {"a": "b", "c": "1", "e": "f"}}),
        ("--input-mapping {'a': 'b'}", {"input_mapping": {"a": "b"}}),
        ('--input-mapping "a: b, c: d"', {"input_mapping": {"a": "b", "c": "d"}}),
    ],
)
def test_what_people_type(text, expected):
    assert read(text) == expected


def test_pairs_keep_their_types_where_any_value_will_do():
    assert read('--variables n=5 id="007" tags=["a", "b"] r={{ f(item, x=1) }}', Subgraph)["variables"] == {
        "n": 5,
        "id": "007",
        "tags": ["a", "b"],
        "r": "{{ f(item, x=1) }}",
    }
    assert read('--arguments to=#email subject="Hi, a=b" body=two words', Tool)["arguments"] == {
        "to": "#email",
        "subject": "Hi, a=b",
        "body": "two words",
    }


def test_arguments_may_follow_a_flag():
    assert parse_line("--into g connect a --run 'b c'").words == ["connect", "a", "b c"]


@st.composite
def typed_options(draw):
    """Options, and one of the many ways to type them."""
    words = st.sampled_from(["a", "#", "#tag", "--run", "{{ x }}", "$x", "é", "a=b", "C:\\d", "it's", "|", " "])
    texts = st.lists(words, min_size=1, max_size=4).map(" ".join)
    options = draw(st.dictionaries(st.sampled_from(["system", "description", "save_to"]), texts))
    parts = []
    for keyword, text in options.items():
        flag = draw(st.sampled_from(["--", "—", "–"])) + keyword.replace("_", draw(st.sampled_from("-_")))
        left, right = draw(st.sampled_from(['""', "''", "“”", "‘’", "„“", '“"']))
        parts.append(f"{flag}{draw(st.sampled_from(['=', ' ', '  ', chr(0xA0)]))}{left}{text}{right}")
    ending = draw(st.sampled_from(["", "\r", "  ", " # it's a --note"]))
    return options, draw(st.sampled_from([" ", "\t"])).join(["llm", "a", *parts]) + ending


@SEEDED
@given(typed_options())
def test_every_spelling_reads_the_same(case):
    options, text = case
    assert parse_line(text).words == ["llm", "a"]
    assert read(text) == options


@SEEDED
@given(
    st.lists(
        st.sampled_from([*node_options(LLM).values()]).map(lambda o: f" {o.flag} ") | st.text("\"'“ #=@,:[{}]\\a1-")
    )
)
@example(['--system "', "\\" * 5000])
def test_any_line_gives_a_node_or_a_message(pieces):
    try:
        options = read("".join(pieces))
        node = LLM(name="a", **{"prompt": "x"} | options)
    except GraphError as error:
        assert str(error)
    else:
        assert options.keys() <= node.model_fields_set
