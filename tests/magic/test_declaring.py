import subprocess
import sys
from pathlib import Path

import pytest

from agentnb import AgentnbWarning, Graph, Template
from agentnb.spec.node import KINDS

TICKETS = "id,text\n1,Where is my parcel?\n2,I want a refund\n3,Refund me now\n"
TRIAGE = [
    "%%workflow sql tickets\nselect id, text from 'tickets.csv' limit {{ n }}",
    '%%workflow llm triage --for-each tickets --outputs "topic: delivery|refund|other, urgent: bool"\n'
    "Which topic is this message about, and is it urgent?\n{{ item.text }}",
    "%%workflow python counts\n"
    'def counts(triage):\n    return triage.groupby("topic").size().rename("tickets").reset_index()',
    "%%workflow template report\n{% for row in counts %}{{ row.topic }}: {{ row.tickets }}\n{% endfor %}",
]
REPLIES = [
    "%%workflow llm draft --into replying\nAnswer: {{ item.text }} {{ critique.feedback }}",
    '%%workflow llm critique --into replying --outputs "ok: bool, feedback: str"\nIs this reply good? {{ draft }}',
    '%workflow connect critique draft --into replying --when "not critique.ok" --max-iterations 3',
    "%%workflow subgraph replies --for-each triage --when \"item.topic == 'refund'\" --outputs draft\n@replying",
    "%%workflow approval checked --for-each replies\nSend this? {{ item.draft }}",
]


def support_desk(request):
    if request.prompt.startswith("Which"):
        return {"topic": "refund" if "refund" in request.prompt.lower() else "delivery", "urgent": False}
    if request.prompt.startswith("Is this"):
        return {"ok": "warmly" in request.prompt, "feedback": "warmly"}
    return request.prompt


def edges(graph):
    return {(edge.source, edge.target) for edge in graph.edges}


def test_loading_the_extension_imports_nothing_heavy():
    script = (
        "import sys, IPython; shell = IPython.InteractiveShell.instance(); shell.run_cell('%load_ext agentnb');"
        "shell.run_cell('%%workflow?'); print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "--for-each" in done.stdout
    assert not {"pandas", "openai", "networkx", "duckdb", "pydantic", "ipywidgets"} & set(done.stderr.split())


@pytest.mark.parametrize("cells", [TRIAGE, TRIAGE[::-1]], ids=["downwards", "upwards"])
def test_cells_in_any_order_make_the_graph_and_spend_nothing(notebook, server, cells):
    Path("tickets.csv").write_text(TICKETS)
    server.script = support_desk
    for cell in cells:
        notebook(cell)
        assert notebook.shown("image/svg+xml")
    assert edges(notebook.graph) == {("tickets", "triage"), ("triage", "counts"), ("counts", "report")}
    assert not server.requests
    assert notebook("graph.run({'n': 50})")["report"] == "delivery: 1\nrefund: 2\n"


@pytest.mark.filterwarnings("ignore:These nodes wait")
def test_a_critique_loop_for_each_refund_then_approval(notebook, server):
    Path("tickets.csv").write_text(TICKETS)
    server.script = support_desk
    for cell in TRIAGE + REPLIES:
        notebook(cell)
    run = notebook("%workflow run n=3")
    assert list(run.questions().question) == [
        "Send this? Answer: I want a refund warmly",
        "Send this? Answer: Refund me now warmly",
    ]
    assert run.answer("checked", True).resume().wait().status == "completed"


@pytest.mark.parametrize(
    ("variable", "path"), [("__session__", "work/My triage.ipynb"), ("__vsc_ipynb_file__", r"C:\w\My triage.ipynb")]
)
def test_the_graph_is_named_after_the_notebook(notebook, variable, path):
    notebook.shell.user_ns[variable] = path
    notebook("%%workflow template a\nx")
    notebook("%%workflow template a --into other\nx")
    assert (notebook.graph.name, notebook["other"].name) == ("My triage", "other")


def test_into_keeps_a_subclass_of_graph(notebook):
    class Special(Graph):
        pass

    notebook.shell.user_ns["mine"] = mine = Special("mine")
    notebook("%%workflow template a --into mine\nx")
    notebook("%%workflow --into mine\n- {kind: template, name: b, template: '{{ a }}!'}")
    assert notebook["mine"] is mine and "graph" not in notebook
    assert mine.run()["b"] == "x!"


def test_a_new_kind_needs_no_code_in_the_magic(notebook):
    class Banner(Template):
        kind = "banner"
        loud: bool = False
        sizes: tuple[int, ...] = ()

    try:
        notebook("%%workflow banner top --loud --sizes 1,2\nHello")
        assert notebook.graph.nodes["top"] == Banner(name="top", template="Hello", loud=True, sizes=(1, 2))
    finally:
        del KINDS["banner"]


def test_the_line_and_the_body_are_taken_as_typed(notebook):
    notebook("x = 'expanded'")
    notebook("%%workflow llm a --system $x {x} {{ x }}\r\n\r\n>>> f(1)\r\n  $x {x}\r\n\r\n")
    node = notebook.graph.nodes["a"]
    assert (node.system, node.prompt) == ("$x {x} {{ x }}", ">>> f(1)\n  $x {x}")


def test_options_can_stand_as_yaml_and_name_variables(notebook):
    notebook("import agentnb, pandas as pd\nsmall = agentnb.Model('small')\nshots = pd.DataFrame({'q': [1], 'n': [2]})")
    header = "model: @small\nfor-each: rows\noutputs: {n: int}\ndescription: '@@kim'"
    notebook(f"%%workflow llm a --examples @shots\n---\n{header}\n---\n{{{{ item.q }}}}\n---\nmore")
    node = notebook.graph.nodes["a"]
    assert node.model is notebook["small"] and node.examples == [{"q": 1, "n": 2}]
    assert (node.for_each, node.output_names, node.description) == ("rows", ["n"], "@kim")
    assert node.prompt == "{{ item.q }}\n---\nmore"


def test_for_each_over_a_variable_reads_it_at_each_run(notebook):
    notebook("words = ['a']")
    notebook("%%workflow template loud --for-each @words\n{{ item | upper }}")
    assert notebook("words = ['b', 'c']\ngraph.run()")["loud"] == ["B", "C"]


def test_a_node_without_a_body_can_be_a_line(notebook):
    notebook("def double(n): return 2 * n")
    notebook("%workflow python twice --function @double")
    assert notebook.graph.run({"n": 4})["twice"] == 8


def test_a_python_cell_shares_the_notebooks_names(notebook):
    notebook(
        "%%workflow python total\nimport math\ndef total(n): return up(n) + RATE\ndef up(n): return math.ceil(n / 2)"
    )
    notebook("RATE = 100")
    assert notebook.graph.run({"n": 3})["total"] == notebook("total(3)") == 102
    notebook.graph.save("total.json")
    assert notebook("import agentnb; agentnb.load('total.json', trust=True).run({'n': 5})")["total"] == 103


class TestRunningAgain:
    def test_replaces_the_node_and_keeps_connected_edges(self, notebook):
        notebook("%%workflow template a\n{{ old }}")
        notebook("%%workflow template b\ntwo")
        notebook("%workflow connect a b")
        notebook("%%workflow template a\n{{ new }}")
        assert (notebook.names, edges(notebook.graph)) == (["a", "b"], {("a", "b")})
        assert list(notebook.graph.plan.inputs) == ["new"]

    def test_a_renamed_node_keeps_its_place_and_edges(self, notebook):
        notebook("%%workflow template a\none", id="1")
        notebook("%%workflow template b\ntwo", id="2")
        notebook("%workflow connect a b --when ready")
        notebook("%reload_ext agentnb")
        notebook("%%workflow template first\none", id="1")
        assert notebook.names == ["first", "b"]
        assert [(edge.source, edge.target, edge.when) for edge in notebook.graph.edges] == [("first", "b", "ready")]

    def test_renaming_a_copied_cell_leaves_the_original(self, notebook):
        notebook("%%workflow template a\noriginal", id="1")
        notebook("%%workflow template a\ncopy", id="2")
        notebook("%%workflow template b\ncopy", id="2")
        assert {node.name: node.template for node in notebook.graph.nodes} == {"a": "original", "b": "copy"}

    def test_a_node_moves_with_into(self, notebook):
        notebook("%%workflow template a\none", id="1")
        notebook("%%workflow template a --into other\none", id="1")
        assert not notebook.names and "a" in notebook["other"].nodes

    def test_one_python_cell_may_call_the_magic_many_times(self, notebook):
        notebook("for name in 'abc': get_ipython().run_cell_magic('workflow', f'template {name}', name)", id="1")
        assert [node.template for node in notebook.graph.nodes] == ["a", "b", "c"]

    def test_a_function_left_behind_does_not_pass_for_an_input(self, notebook):
        notebook("%%workflow python counts\ndef counts(): return 1", id="1")
        notebook("%%workflow template report\n{{ counts }}", id="2")
        notebook("%%workflow python totals\ndef counts(): return 1", id="1")
        assert "reads 'counts', which nothing provides" in notebook.error("graph.run()")

    def test_a_cycle_warns_each_time_and_fails_only_the_run(self, notebook):
        notebook("%%workflow template a\n{{ b }}")
        for _ in range(2):
            with pytest.warns(AgentnbWarning, match="wait for each other"):
                notebook("%%workflow template b\n{{ a }}")
        assert "wait for each other" in notebook.error("graph.run()")


class TestSeveralNodes:
    BODY = """%%workflow
goal: Greet
variables: {who: Kim}
nodes:
  - {kind: template, name: hello, template: "Hello {{ who }}"}
  - {kind: template, name: loud, template: "{{ hello | upper }}"}
"""

    def test_yaml_joins_the_graph(self, notebook):
        notebook("%%workflow template last\n{{ loud }}!")
        notebook(self.BODY)
        assert (notebook.graph.goal, notebook.graph.run()["last"]) == ("Greet", "HELLO KIM!")

    def test_what_leaves_the_cell_leaves_the_graph(self, notebook):
        notebook(self.BODY + "edges: [{source: hello, target: loud, when: 'false'}]", id="1")
        notebook("%%workflow template other\nx", id="2")
        notebook("%%workflow\n- {kind: template, name: hello, template: Hi}", id="1")
        assert (notebook.names, notebook.graph.edges, notebook.graph.variables) == (["hello", "other"], [], {})

    def test_an_export_can_be_pasted(self, notebook):
        notebook("%%workflow python n\ndef n(): return 4")
        notebook("%%workflow --into copy\n" + notebook.graph.to_json())
        assert notebook["copy"].run()["n"] == 4

    def test_variables_alone(self, notebook):
        notebook("%%workflow\nvariables: {n: 5}")
        assert notebook.graph.variables == {"n": 5}


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("%%workflow lm a\nx", "no kind 'lm'. Did you mean 'llm'?"),
        ("%%workflow llm\nx", "needs a name"),
        ("%%workflow --for-each rows\nx", "KIND NAME"),
        ("%%workflow\nSummarise {{ text }}", "KIND NAME"),
        ("%%workflow run\nx", "%workflow run"),
        ("%%workflow llm a Summarise this\nx", "the prompt goes on the next line"),
        ("%%workflow llm a --foreach rows\nx", "Node 'a': There is no option --foreach. Did you mean '--for-each'?"),
        ("%%workflow llm a --for-each\nx", "--for-each: it needs a value"),
        ("%%workflow llm a --when x --when y\nx", "given twice"),
        ("%%workflow llm a --when x\n---\nwhen: y\n---\nx", "'when' is given twice"),
        ("%%workflow llm a --prompt x\ny", "'prompt' is given twice"),
        ('%%workflow llm a --outputs "n: int\nx', "never closed"),
        ('%%workflow llm a --outputs "n: integr"\nx', "Did you mean 'integer'?"),
        ("%%workflow llm a --retries many\nx", "retries: Input should be a valid integer"),
        ("%%workflow llm a --model @smal\nx", "no variable 'smal'. Did you mean 'small'?"),
        ("%%workflow llm a --into small\nx", "holds a str, not an agentnb Graph"),
        ("%%workflow llm a --into my-graph\nx", "name of a Python variable"),
        ("%%workflow llm a\n{{ x ", "LLM 'a': prompt"),
        ("%%workflow llm a\n \n", "It has no prompt"),
        ("%%workflow llm a\n---\nmodel: x\nprompt", "a second ---"),
        ("%%workflow llm a\n---\nmodel: x\n\tsystem: y\n---\nx", "line 4"),
        ("%%workflow llm item --into fresh\nx", "reserved"),
        ("%%workflow subgraph a\n@small.upper", "expected a Graph or a path"),
        ("%%workflow python a\nsmall = 1 + 1", "defines no function"),
        ("%%workflow python a\n---\nretries: 1\n---\n\ndef a(:\n    pass", "Line 6 of the cell"),
        (
            "%%workflow python a\nsmall = fresh = 1\nimport no_such\ndef a(): ...",
            "line 3, in <module>\n    import no_such",
        ),
        ("%%workflow python a --retries -1\nsmall = fresh = 1\ndef a(): ...", "retries"),
        ("%%workflow\n- {kind: template, name: b, template: x}\n- {kind: llm, name: c}", "'prompt' is required"),
    ],
)
def test_a_cell_with_an_error_says_why_briefly_and_changes_nothing(notebook, cell, expected):
    notebook("small = 'small'")
    notebook("%%workflow template kept\nx", id="1")
    before = vars(notebook.graph.workflow)
    message = notebook.error(cell, id="1")
    assert expected in message
    assert message.startswith("GraphError: ") and len(message.splitlines()) <= 5
    assert vars(notebook.graph.workflow) == before
    assert notebook["small"] == "small" and "fresh" not in notebook
