import json
from pathlib import Path

import nbformat
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import agentnb
from agentnb import LLM, SQL, Agent, Approval, Graph, GraphError, Model, Python, Subgraph, Template, Tool
from tests.support.machine import outside_data
from tests.support.notebook import Notebook

pytestmark = pytest.mark.filterwarnings("error:These nodes wait")


@pytest.fixture
def notebook():
    with Notebook() as notebook:
        yield notebook


def cells_of(graph, path="graph.ipynb"):
    graph.to_notebook(path)
    nbformat.validate(written := nbformat.read(path, as_version=4))
    return [cell.source for cell in written.cells if cell.cell_type == "code"]


def rebuilt(graph, notebook):
    for cell in cells_of(graph):
        notebook(cell)
    return notebook.graph


def shout(text: str) -> str:
    """Say it loudly."""
    return text.upper()


def test_the_cells_read_as_a_person_would_write_them():
    graph = Graph("triage", variables={"n": 50}).add(
        SQL(name="tickets", query="select text\nfrom 'tickets.csv' limit {{ n }}"),
        LLM(name="triage", for_each="tickets", prompt="{{ item.text }}", outputs="topic: a|b", retries=2),
        shout,
    )
    assert cells_of(graph.connect("triage", "shout", when="triage | length > 1")) == [
        "%load_ext agentnb",
        "%%workflow\nname: triage\nvariables:\n  n: 50",
        "%%workflow sql tickets\nselect text\nfrom 'tickets.csv' limit {{ n }}",
        '%%workflow llm triage --for-each tickets --retries 2 --outputs "topic: a|b"\n{{ item.text }}',
        '%%workflow python shout\ndef shout(text: str) -> str:\n    """Say it loudly."""\n    return text.upper()',
        '%workflow connect triage shout --when "triage | length > 1"',
        "graph.display()",
    ]


def test_every_part_of_a_graph_comes_back(notebook):
    replying = Graph("graph").add(
        LLM(name="draft", prompt="{{ item }} {{ critique.note }}\n", examples=[{"item": "@kim", "output": "no"}]),
        LLM(name="critique", prompt="---\n{{ draft }}", outputs={"ok": bool, "note": str}, model=Model("m", price=2)),
    )
    replying.connect("critique", "draft", when='critique.note != "fine"', max_iterations=3)
    graph = Graph("all", "Do: it all", {"rows": ["a"], "when": {"type": "string"}}, model="big", concurrency=2).add(
        Agent("helper", "Sign as #me", tools=[shout]),
        Subgraph(name="replies", graph=replying, for_each="rows", outputs=["draft"], variables={}),
        Approval(name="fine by me", question="{{ replies }}?", cache=False, output_mapping={"approved": "go"}),
        Tool(name="loud", tool="shout", agent="helper", arguments={"text": "{{ go }}"}, after=["fine by me"]),
        Template(name='say "it"', template=">>> {{ x }}", input_mapping={"loud": "x"}, priority=-1),
    )
    graph.tag("me", "Kim")
    assert json.loads(rebuilt(graph, notebook).to_json()) == json.loads(graph.to_json())


def test_functions_that_disagree_about_a_name_stay_apart(notebook):
    graph = Graph().add(
        Python(name="one", function="K = 1\n\ndef f():\n    return K"),
        Python(name="two", function="K = 2\n\ndef g():\n    return K"),
        Python(name="sum", function="def sum(one):\n    return -one"),
        Python(name="total", function="def total(one, two):\n    return sum([one, two])"),
    )
    run = rebuilt(graph, notebook).run()
    assert [run[name] for name in ("one", "two", "sum", "total")] == [1, 2, -1, 3]


def test_files_are_found_from_the_notebooks_folder(notebook):
    Path("project").mkdir()
    Path("project/rows.csv").write_text("n\n7\n")
    Graph().add(SQL(name="rows", query="select n from 'rows.csv'")).save("project/flow.json")
    assert list(rebuilt(agentnb.load("project/flow.json"), notebook).run()["rows"].n) == [7]
    assert "not trusted" in Path("graph.ipynb").read_text()


def test_what_cannot_be_carried_is_named():
    with pytest.raises(GraphError, match="'k' holds a"):
        Graph(variables={"k": object()}).add(Template(name="a", template="{{ k }}")).to_notebook("graph.ipynb")


@pytest.mark.parametrize(
    "name",
    [
        "evoagentx/tetris_small.json",
        "evoagentx/invest.json",
        "oxy/examples/workflows/conditions.workflow.yml",
        "oxy/examples/workflows/fruit_sales_report.workflow.yml",
        "oxy/examples/workflows/table_values.workflow.yml",
    ],
)
def test_an_imported_workflow_comes_back(notebook, name):
    graph = agentnb.load(outside_data(name), trust=True)
    again = rebuilt(graph, notebook)
    graph.save("before.json")
    again.save("after.json")
    assert json.loads(Path("after.json").read_text("utf-8")) == json.loads(Path("before.json").read_text("utf-8"))


PIECES = [*" \n\t\r\"'“’\\#@-—:,=[]é\x85\u2028", "---", "--run", "a", "no", "007", "1e3", ">>> ", "```", "{ ", "null"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
NAMES = TEXTS.filter(lambda name: name.strip() and name.isprintable())


@settings(max_examples=120, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck), database=None)
@example(name="a", prompt="", system="two\nlines\n", description="", goal="")
@given(name=NAMES, prompt=TEXTS, system=TEXTS, description=TEXTS, goal=TEXTS)
def test_any_text_comes_back_exactly(notebook, name, prompt, system, description, goal):
    notebook.shell.user_ns.pop("graph", None)
    node = LLM(name=name, prompt=prompt, system=system, description=description)
    graph = Graph("g", goal, {"v": [prompt, {name: system}]}).add(node)
    for cell in cells_of(graph)[1:-1]:
        notebook(cell)
    assert notebook.graph.to_json() == graph.to_json()
