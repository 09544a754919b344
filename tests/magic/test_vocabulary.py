"""Every option of every kind and of `Model` is one word in a cell, in Python, in the export and in the debugger.

The options are found by reflection, so a new one fails here until it has a sample.
"""

# ruff: noqa: F811

import json
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

import agentnb
from agentnb import Agent, Graph, Model, Template
from agentnb.magic.options import flag_of
from agentnb.magic.vocabulary import own_kinds
from agentnb.spec.node import Node
from tests.support.machine import until
from tests.support.notebook import Notebook, rebuilt
from tests.support.screen import debug  # noqa: F401


def double(item):
    return item


def send(to: str) -> str:
    return to


ROWS = pd.DataFrame({"id": [1, 2], "text": ["one", "two"]})
URL = "http://127.0.0.1:9/v1"
VARIABLES = {
    "rows": ROWS,
    "more": ROWS,
    "themes": ["a", "b"],
    "defined": pd.DataFrame({"label": ["a", "b"], "meaning": ["First", "Second"]}),
    "small": Model("small", base_url=URL, temperature=0),
    "helper": Agent("helper", tools=[send]),
    "child": Graph("child", variables={"n": 1}).add(Template(name="inner", template="{{ n }} {{ item }}")),
    "double": double,
    "key": "marker-0123456789",
}
MODELS = [
    ("small", "small"),
    ("@small", VARIABLES["small"]),
    ("{name: big, max_tokens: 9}", Model("big", max_tokens=9)),
]
SHOTS = [{"text": "x", "topic": "a"}]

# By keyword, or by kind and keyword: what is typed after the flag, and what Python would be given for that.
SAMPLES = {
    "description": [("What it's for", "What it's for")],
    "for_each": [("rows", "rows"), ("@rows", "rows")],
    "group_by": [("id,text", ["id", "text"])],
    "key": [("id", "id")],
    "flow": [("false", False)],
    "concurrency": [("3", 3)],
    "requests_per_minute": [("90", 90)],
    "when": [("before != ‘a’", "before != 'a'")],
    "after": [("before", ["before"])],
    "join": [("all", "all")],
    "priority": [("-2", -2)],
    "input_mapping": [("before=earlier", {"before": "earlier"})],
    "output_mapping": [("it=published", {"it": "published"})],
    "retries": [("2", 2)],
    "timeout": [("1.5", 1.5)],
    "on_error": [("continue", "continue")],
    "max_failed": [("0.02", 0.02)],
    "cache": [("", True), ("1d", "1d")],
    "save_to": [("out/{{ before }}.json", "out/{{ before }}.json")],
    "model": MODELS,
    "repeat": [("", True), ("1d", "1d")],
    "outputs": [('"topic: a|b, day: date"', "topic: a|b, day: date")],
    "prompt": [("On {{ before }}", "On {{ before }}")],
    "reduce.prompt": [("On {{ items }}", "On {{ items }}")],
    "system": [("Be brief.", "Be brief.")],
    "examples": [("[{text: x, topic: a}]", SHOTS), ("more", "more")],
    "agent": [("@helper", VARIABLES["helper"])],
    "agents": [("@helper", [VARIABLES["helper"]])],
    "recall": [("2", 2)],
    "memory": [("notes", "notes")],
    "choices": [
        ("topic=themes", {"topic": "themes"}),
        ("topic=themes[:2] + ['c']", {"topic": "themes[:2] + ['c']"}),
        ("topic=[a, b]", {"topic": ["a", "b"]}),
        ("topic=a,b", {"topic": ["a", "b"]}),
        ("topic=a|b", {"topic": ["a", "b"]}),
        ("topic={a: First, b: Second}", {"topic": {"a": "First", "b": "Second"}}),
        ("{topic: [a, b]}", {"topic": ["a", "b"]}),
        ("topic=@themes", {"topic": ["a", "b"]}),
        ("topic=@defined", {"topic": VARIABLES["defined"]}),
    ],
    "nearest": [("4", 4)],
    "embeddings": MODELS,
    "confidence": [("", True), ("5", 5)],
    "rows_per_call": [("20", 20)],
    "cite": [("item.text", "item.text"), ("item[‘text’]", "item['text']")],
    "check": [
        ("topic in ['a', 'b']", "topic in ['a', 'b']"),
        ("[topic] != [“c”]", "[topic] != ['c']"),
        ("topic --check item.id > 0", ["topic", "item.id > 0"]),
        ('["topic", "item.id > 0"]', ["topic", "item.id > 0"]),
    ],
    "shortcut": [("learn", "learn"), *MODELS],
    "agreement": [("0.9", 0.9)],
    "max_steps": [("3", 3)],
    "question": [("Send it?", "Send it?")],
    "text": [("{{ item.text }}", "{{ item.text }}")],
    "template": [("{{ before }}", "{{ before }}")],
    "function": [("@double", double)],
    "query": [("select 2", "select 2")],
    "file": [("query.sql", "query.sql")],
    "database": [("duckdb:///other.duckdb", "duckdb:///other.duckdb")],
    "graph": [("@child", VARIABLES["child"])],
    "variables": [("n=2", {"n": 2})],
    "subgraph.outputs": [("inner", ["inner"])],
    "instruction": [("Tell Kim", "Tell Kim")],
    "tool": [("send", "send")],
    "arguments": [('to="Kim Lee"', {"to": "Kim Lee"})],
    "pattern": [("inbox/**/*.pdf", "inbox/**/*.pdf"), ("[ab]*.txt", "[ab]*.txt")],
    "files.by": [("page", "page")],
    "over": [("more", "more"), ("@more", "more"), ("['a', 'b']", "['a', 'b']")],
    "column": [("text", "text")],
    "size": [("2000", 2000)],
    "overlap": [("20", 20)],
    "combine": [("Merge {{ items }}", "Merge {{ items }}")],
    "left": [("@more", "more")],
    "right": [("@more", "more")],
    "on": [("id,text", ["id", "text"]), ("text=id", "text=id")],
    "k": [("3", 3)],
    "pairs.by": [("both", "both")],
    "rows": [("more", "more"), ("@more", "more")],
    "table": [("main.topics", "main.topics")],
    "mode": [("replace", "replace")],
    "only": [("text", ["text"])],
}
MODEL_SAMPLES = {
    "base_url": [(URL, URL)],
    "api_key": [("@key", "marker-0123456789")],
    "api_key_env": [("MY_KEY", "MY_KEY")],
    "temperature": [("0.5", 0.5)],
    "max_tokens": [("99", 99)],
    "settings": [("top_p=0.9 user=kim", {"top_p": 0.9, "user": "kim"})],
    "timeout": [("30", 30)],
    "max_retries": [("0", 0)],
    "concurrency": [("3", 3)],
    "requests_per_minute": [("90", 90)],
    "price": [("0.15,0.6", (0.15, 0.6))],
    "stream": [("", True)],
    "provider": [("anthropic", "anthropic")],
    "api_version": [("v1 --provider google", "v1")],
    "headers": [("x-token=env:TOKEN", {"x-token": "env:TOKEN"})],
    "reasoning": [("low", "low")],
    "fallback": [("one,two", ["one", "two"]), ("@small,two", [VARIABLES["small"], "two"])],
}
# What each kind needs besides, as a cell's header and as Python have it alike.
LEAST = {
    "approval": {"question": "Fine?"},
    "files": {"pattern": "*.txt"},
    "llm": {"prompt": "{{ item.text }}", "outputs": "topic: a|b", "examples": SHOTS},
    "pairs": {"left": "rows", "on": "text"},
    "python": {"function": "@double"},
    "reduce": {"over": "rows", "prompt": "{{ items }}", "size": 900},
    "split": {"over": "rows", "size": 900},
    "sql": {"query": "select 1"},
    "subgraph": {"graph": "@child"},
    "team": {"prompt": "{{ item.text }}", "agents": ["@helper"]},
    "template": {"template": "{{ item.text }}"},
    "tool": {"tool": "send", "instruction": "Tell {{ item.text }}", "agent": "@helper"},
    "write": {"rows": "rows", "table": "topics", "database": "duckdb:///shop.duckdb", "key": "id"},
}
OF_WHOLE_TABLES = {"files", "pairs", "reduce", "split", "write"}
INSTEAD_OF = {"file": "query"}


def test_every_option_has_a_sample():
    fields = [(kind, field) for kind, node in own_kinds().items() for field in node.model_fields if field != "name"]
    assert [each for each in fields if not samples_of(*each)] == []
    assert own_kinds().keys() <= LEAST.keys() and Model.model_fields.keys() - {"name"} == MODEL_SAMPLES.keys()


def samples_of(kind, field):
    return SAMPLES.get(f"{kind}.{field}") or SAMPLES.get(field, [])


def given(value):
    if isinstance(value, list):
        return list(map(given, value))
    return VARIABLES[value[1:]] if isinstance(value, str) and value.startswith("@") else value


def declared_in_python(kind, fields):
    try:
        return own_kinds()[kind](name="it", **fields)
    except agentnb.GraphError as error:
        return error


@pytest.mark.slow
@pytest.mark.parametrize("kind", own_kinds())
def test_each_option_works_from_a_cell_survives_the_export_and_shows_in_the_debugger(kind, debug, monkeypatch):
    monkeypatch.setattr("agentnb.magic.cell.show", lambda *_, **__: None)  # A thousand pictures would take a minute.
    Path("query.sql").write_text("select 3")
    graph, refused = Graph("all"), set()
    with Notebook() as notebook:
        notebook.shell.user_ns.update(VARIABLES)
        for field in sorted(own_kinds()[kind].model_fields.keys() - {"name"}):
            least = LEAST[kind] | ({} if kind in OF_WHOLE_TABLES else {"for_each": "rows"})
            least = {key: value for key, value in least.items() if key not in (field, INSTEAD_OF.get(field))}
            for typed, value in samples_of(kind, field):
                wanted = declared_in_python(kind, {key: given(each) for key, each in least.items()} | {field: value})
                cell = f"%%workflow {kind} it {flag_of(field)} {typed}\n---\n{json.dumps(least)}\n---\n"
                if isinstance(wanted, Exception):
                    assert wanted.problems[0] in notebook.error(cell)
                    refused.add(field)
                    continue
                notebook(cell)
                assert exported(notebook.graph.nodes["it"]) == exported(wanted), cell
                assert field in exported(wanted), cell
                graph.add(notebook.graph.nodes["it"].replace(name=f"{field}_{len(graph.nodes)}"))
    assert refused <= (Node.model_fields.keys() if kind in OF_WHOLE_TABLES else set())
    graph.save("all.json")
    assert agentnb.load("all.json", trust=True).to_json() == graph.to_json()
    assert rebuilt(graph).to_json() == graph.to_json()

    screen = debug(shown := Graph().add(Template(name="before", template="x")))
    for node in packed(graph.nodes):
        shown.add(node)
        screen.open(node.name, "Options")
        screen.shows(f"The {kind} node")
        until(
            lambda node=node: exported(node).keys() - {"kind"} <= set(screen.text.partition("left as usual")[0].split())
        )
        assert "not shown" not in screen.text


def packed(nodes):
    """As few nodes as can have all the options of these."""
    few = []
    for node in nodes:
        options = {field: getattr(node, field) for field in node.model_fields_set - {"name"}}
        for at, other in enumerate(few):
            with suppress(agentnb.GraphError):
                few[at] = other.replace(**options)
                break
        else:
            few.append(node)
    return few


def exported(node):
    return json.loads(Graph().add(node).to_json())["nodes"][0]


@pytest.mark.parametrize("field", MODEL_SAMPLES)
def test_set_model_gives_what_python_does_and_survives_the_export(notebook, field):
    notebook.shell.user_ns.update(VARIABLES)
    notebook("%%workflow llm it\nHello")
    for typed, value in MODEL_SAMPLES[field]:
        notebook(f"%workflow set model big {flag_of(field)} {typed}\n%workflow export all.json")
        needed = {"provider": "google"} if field == "api_version" else {}
        assert notebook.graph.model == Model("big", **needed, **{field: value}) != Model("big", **needed)
        assert "marker" not in Path("all.json").read_text()
        assert agentnb.load("all.json", trust=True).model.dump() == notebook.graph.model.dump()


def test_the_debugger_shows_each_option_of_a_model(debug):
    options = {field: samples[0][1] for field, samples in MODEL_SAMPLES.items()} | {"provider": "google"}
    screen = debug(Graph(model=Model("big", **options)).add(agentnb.LLM(name="it", prompt="Hello")))
    screen.open("it", "Options")
    screen.shows("Its model", "0 options left as usual", *options)
    assert "marker" not in screen.text


def test_a_key_is_not_taken_from_the_text_of_a_cell(notebook):
    assert "--api-key-env" in (message := notebook.error("%workflow set model big --api-key marker-0123456789"))
    assert "marker" not in message
