from pathlib import Path

import pytest
from IPython.core.completer import provisionalcompleter

from agentnb import AgentnbWarning, Model


@pytest.fixture
def notebook(notebook):
    notebook("%%workflow template greeting\nHello {{ who }}")
    notebook("%%workflow template loud\n{{ greeting | upper }}")
    return notebook


def test_run_gives_the_run_and_reads_inputs_by_their_type(notebook):
    notebook("name = 'Kim'")
    notebook("run = %workflow run who=@name")
    assert notebook["run"]["loud"] == "HELLO KIM"
    assert notebook('%workflow run --input who="Ann Lee" --targets greeting').statuses["loud"] != "completed"
    assert notebook("%workflow run who=[1,2]")["who"] == [1, 2]
    notebook("graph.variables['who'] = 'nobody'")
    assert notebook("%workflow run who=12 --no-store")["who"] == "12"


def test_run_takes_a_sample_a_model_and_a_budget(notebook, server):
    notebook("%%workflow llm said --for-each [1, 2, 3]\n{{ item }}")
    notebook("%workflow run who=Kim --sample 2 --model other")
    assert [request["model"] for request in server.requests] == ["other"] * 2
    assert "price" in notebook.error("%workflow run who=Kim --budget 0.5")


def test_show_draws_and_debug_pauses_before_the_first_node(notebook):
    notebook("%workflow show")
    assert "greeting" in notebook.shown("image/svg+xml")[0]
    run = notebook("%workflow debug who=Kim").run
    assert (run.status, run.next) == ("paused", "greeting")


def test_connect_and_disconnect(notebook):
    notebook("%workflow connect loud -> greeting --when loud|length < 5 --max-iterations 3")
    (edge,) = notebook.graph.workflow.edges.values()
    assert (edge.source, edge.target, edge.when, edge.max_iterations) == ("loud", "greeting", "loud|length < 5", 3)
    notebook("%workflow disconnect loud greeting")
    assert not notebook.graph.workflow.edges


def test_connecting_a_node_that_is_not_there_yet_warns(notebook):
    with pytest.warns(AgentnbWarning, match="no node 'lod' yet. Did you mean 'loud'"):
        notebook("%workflow connect greeting lod")


def test_set(notebook):
    notebook("%workflow set goal Greet Kim's friends  # for now")
    notebook('%workflow set name = "my flow"')
    notebook("%workflow set model llama3.2 --base-url http://127.0.0.1:9/v1 --temperature 0 --price [1, 2]")
    graph = notebook.graph
    assert (graph.goal, graph.name) == ("Greet Kim's friends", "my flow")
    assert graph.model == Model("llama3.2", base_url="http://127.0.0.1:9/v1", temperature=0, price=(1, 2))


def test_tags_hold_a_value_or_a_file(notebook):
    Path("my notes.txt").write_text("Be kind.")
    notebook("%workflow tag #email kim@example.org")
    notebook("%workflow tag notes.txt my notes.txt")
    notebook('%workflow tag rules --file "my notes.txt"')
    notebook("%workflow tag sign=Kim Lee")
    notebook("%%workflow template mail --run\n#email #notes.txt #rules #sign")
    assert notebook.graph.last_run["mail"] == "kim@example.org Be kind. Be kind. Kim Lee"


def test_a_loaded_file_needs_trust_until_it_is_given(notebook):
    notebook("%%workflow python who\ndef who(): return 'Kim'")
    notebook("%workflow export out/my flow.json")
    notebook("%workflow load 'out/my flow.json' --into copy")
    assert "runs the Python function 'who'" in notebook.error("%workflow run --into copy")
    notebook("%workflow load --trust out/my flow.json --into copy")
    assert notebook("%workflow run --into copy")["loud"] == "HELLO KIM"


@pytest.mark.parametrize(("name", "start"), [("g.svg", "<svg"), ("g.dot", "digraph"), ("g.ipynb", '{\n "cells"')])
def test_export_goes_by_the_ending(notebook, name, start):
    notebook(f"%workflow export {name}")
    assert Path(name).read_text("utf-8").startswith(start)


def test_remove_and_reset_keep_the_same_graph(notebook):
    graph = notebook.graph
    notebook("%workflow remove loud")
    assert notebook.names == ["greeting"]
    notebook("%workflow set goal Greet")
    notebook("%workflow reset")
    assert notebook.graph is graph and (notebook.names, graph.goal) == ([], "")


def test_help_lists_a_kinds_own_options_first(notebook):
    notebook("%workflow help llm")
    text = notebook.output.stdout
    assert text.index("--outputs") < text.index("--for-each") < text.index("--on-error fail|continue")
    notebook("%workflow")
    assert "%%workflow sql NAME" in notebook.output.stdout and "%workflow connect" in notebook.output.stdout


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("shw", "no command 'shw'. Did you mean 'show'?"),
        ("show --into grph", "no graph in the variable 'grph'. Did you mean 'graph'?"),
        ("connect loud", "%workflow connect SOURCE TARGET"),
        ("connect loud greeting --max-iteration 3", "Did you mean '--max-iterations'?"),
        ("connect loud greeting --max-iterations 0 --into fresh", "greater than 0"),
        ("set colour blue", "model|goal|name"),
        ("set goal x --temperature 1", "goes with `set model`"),
        ("tag email", "%workflow tag NAME VALUE"),
        ("remove loud greting", "Did you mean 'greeting'?"),
        ("export g.png", "End the name in .json"),
        ("load missing.json", "no file missing.json"),
        ("run Kim", "NAME=VALUE"),
        ("run", "reads 'who', which nothing provides"),
        ("run who=Kim --sample few", "sample is a number of rows"),
        ("llm said", "It has no prompt"),
    ],
)
def test_a_wrong_command_says_why_in_one_line_and_changes_nothing(notebook, line, expected):
    before = notebook.graph.workflow
    (message,) = notebook.error(f"%workflow {line}").splitlines()
    assert expected in message
    assert notebook.graph.workflow is before and "fresh" not in notebook


def completions(notebook, text):
    """Each way in which Tab would end the text's last word."""
    with provisionalcompleter():
        found = list(notebook.shell.Completer.completions(text, len(text)))
    return {(text[: each.start] + each.text).split()[-1] for each in found}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("%%workflow te", {"team", "template"}),
        ("%%workflow llm a --out", {"--outputs", "--output-mapping"}),
        ("%%workflow llm a --for-e", {"--for-each"}),
        ("%%workflow sql a --run --data", {"--database"}),
        ("%%workflow llm a --for-each gree", {"greeting"}),
        ("%%workflow llm a --after greeting,l", {"greeting,loud"}),
        ("%%workflow llm a --on-error ", {"fail", "continue"}),
        ("%%workflow llm a --into ", {"graph"}),
        ("%%workflow llm a --model @gr", {"@graph"}),
        ("%workflow re", {"reduce", "remove", "reset"}),
        ("%workflow connect ", {"greeting", "loud"}),
        ("%workflow connect a b --max", {"--max-iterations"}),
        ("run = %workflow run w", {"who="}),
        ("%workflow set ", {"model", "goal", "name"}),
    ],
)
def test_tab_completes(notebook, text, expected):
    assert completions(notebook, text) == expected


@pytest.mark.slow
def test_tab_still_completes_files_and_python(notebook):
    Path("saved_flow.json").touch()
    assert "saved_flow.json" in completions(notebook, "%workflow load saved_f")
    assert "enumerate" in completions(notebook, "%%workflow python a\nenumer")
