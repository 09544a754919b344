import _thread
import re
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.server import Status
from tests.support.vendors import Vendor


@pytest.fixture
def counted(notebook, server):
    """A notebook whose node `rows` notes each time that it runs."""
    notebook("ran, n = [], 8")
    notebook("%%workflow python rows\ndef rows(n):\n    ran.append(n)\n    return list(range(n))")
    return notebook


def test_run_shows_the_value_and_reuses_what_is_upstream(counted, server):
    counted("%%workflow llm other\nnot needed")
    counted("%%workflow llm said --for-each rows --run\nSay {{ item }}")
    assert "echo: Say 7" in counted.shown("text/html")[-1]
    counted("%%workflow llm said --for-each rows --run\nShout {{ item }}")
    assert (counted["ran"], len(server.requests)) == ([8], 16)


def test_a_changed_input_or_definition_is_not_reused(counted):
    cell = "%%workflow template last --run\n{{ rows[-1] }}"
    counted(cell)
    counted("n = 3")
    counted(cell)
    assert counted.shown("text/plain")[-1] == "2"
    counted(cell.replace("--run", "--run --input n=5"))
    counted("%%workflow python rows\ndef rows(n): return [-n]")
    counted(cell)
    assert (counted["ran"], counted.shown("text/plain")[-1]) == ([8, 3, 5], "-3")


def test_a_changed_file_is_read_again(notebook):
    notebook("%%workflow sql table_\nselect * from 'table.csv'")
    for text in ("one", "other"):
        Path("table.csv").write_text(f"word\n{text}\n")
        notebook("%%workflow template words --run\n{{ table_.word[0] }}")
        assert notebook.shown("text/plain")[-1] == text


READING = {
    "function": "%%workflow python word{}\ndef word(): return open('word.txt').read()",
    "map": "%%workflow python word --for-each [1]{}\ndef word(item): return open('word.txt').read()",
    "subgraph": "%%workflow subgraph word{}\n@child",
}


@pytest.mark.parametrize("cell", READING.values(), ids=READING)
@pytest.mark.parametrize("option", ["", " --run"])
def test_running_a_cell_again_has_its_function_read_again(notebook, cell, option):
    notebook("import agentnb\ndef read(): return open('word.txt').read()\nchild = agentnb.Graph('child').add(read)")
    for text in ("one", "other"):
        Path("word.txt").write_text(text)
        notebook(cell.format(option))
        notebook("%%workflow template said --run\n{{ word }}")
        assert text in notebook.graph.last_run["said"]


def test_running_a_cell_again_has_its_query_read_the_database_again(notebook):
    with closing(sqlite3.connect("shop.sqlite", isolation_level=None)) as database:
        database.execute("create table t (n)")
        for count in "12":
            database.execute("insert into t values (1)")
            notebook("%%workflow sql found --database sqlite:///shop.sqlite\nselect * from t")
            notebook("%%workflow template many --run\n{{ found | length }}")
            assert notebook.graph.last_run["many"] == count


def test_a_sample_is_reused_by_the_full_run(counted, server):
    counted("%%workflow llm said --for-each rows --sample 5\nSay {{ item }}")
    assert len(server.requests) == 5
    counted("%%workflow template many --run\n{{ said | length }}")
    assert (counted.shown("text/plain")[-1], len(server.requests)) == ("8", 8)


def test_text_shows_as_markdown_without_html_or_images(notebook, server):
    server.replies("**Bold** <script>alert(1)</script> ![](http://127.0.0.1:9/spy.png)")
    notebook("%%workflow llm said --run\nSay it")
    html = notebook.shown("text/html")[-1]
    assert "<strong>Bold</strong>" in html and "<script" not in html and "<img" not in html


def test_a_figure_shows_as_a_picture(notebook):
    notebook(
        "%%workflow python chart --run\nfrom matplotlib.figure import Figure\ndef chart(): return Figure().subplots()"
    )
    assert notebook.shown("image/png")


def test_what_the_node_prints_is_shown(notebook):
    notebook("%%workflow python said\n---\nsample: 2\nfor_each: range(9)\n---\n  def said(item): print('row', item)")
    assert sorted(notebook.output.stdout.splitlines()) == ["row 0", "row 1"]


def test_a_node_without_a_value_says_why(notebook):
    notebook("%%workflow template never --when 1 > 2 --run\nx")
    assert "'never' was skipped" in notebook.output.stdout and "1 > 2" in notebook.output.stdout
    notebook("%%workflow approval sure --run\nSend it?")
    assert "paused" in notebook.output.stdout and "Send it?" in notebook.shown("text/plain")[-1]


def test_a_failure_in_python_shows_the_cells_line_and_no_frame_of_ours(notebook):
    message = notebook.error("%%workflow python share --run\ndef share():\n    total = 0\n    return 1 / total")
    assert "Node 'share' failed: ZeroDivisionError" in message
    assert '"Cell In[2]", line 4, in share\n    return 1 / total' in message
    assert ".py" not in message


def test_failed_rows_are_shown_beside_the_others(counted, server):
    server.script = lambda request: Status(400, "too long") if request.prompt == "3" else "fine"
    assert "too long" in counted.error("%%workflow llm said --for-each rows --run\n{{ item }}")
    assert counted.shown("text/html")[-1].count("fine") == 7


def test_an_interrupt_is_one_line_and_the_run_goes_on_later(notebook, server):
    release = threading.Event()
    server.script = lambda request: (_thread.interrupt_main(), release.wait(), "late")[-1]
    message = notebook.error("%%workflow llm said --run\nHello")
    server.replies("in time")
    release.set()
    assert notebook.graph.last_run.status == "stopped"
    assert message.startswith("Interrupted") and len(message.splitlines()) == 1
    assert notebook.graph.last_run.resume().wait().status == "completed"


def test_cells_take_a_key_a_seed_flow_and_an_approvals_text(notebook):
    notebook("import pandas as pd\npeople = pd.DataFrame({'name': list('abcdefghij')})")
    notebook("%%workflow template hello --for-each people --key name --run --sample 3 --seed 1\nHi {{ item.name }}")
    drawn = list(notebook["graph"].last_run["hello"].name)
    assert len(drawn) == 3 and drawn != list("abc") and notebook["graph"].nodes["hello"].key == ("name",)
    notebook("%%workflow python loud --for-each hello --flow\ndef loud(item): return item['hello'].upper()")
    notebook("%%workflow approval sure --for-each loud --text '{{ item.loud }}!'\nSend?")
    notebook("run = %workflow run")
    assert notebook["run"].questions().text.iloc[0] == "HI A!"
    assert notebook["run"].graph.plan.flowing == {"loud": "hello"}


def test_a_batch_is_sent_from_a_line_and_collected_as_its_output_says(notebook):
    pytest.importorskip("openai")
    with closing(Vendor("chat")) as vendor:
        notebook.shell.user_ns["model"] = vendor.model()
        notebook("%%workflow llm ask --for-each range(n) --model @model\nOn {{ item }}")
        for _ in range(2):
            assert notebook("%workflow run --batch n=2").status == "paused"
        advice = notebook.output.stdout.partition("restart: ")[2].splitlines()[0]
        vendor.finish()
        assert notebook(advice)["ask"] == ["echo: On 0", "echo: On 1"]
        assert ([len(job.requests) for job in vendor.jobs.values()], vendor.heard) == ([2], [])


def test_prices_in_a_result_are_not_maths_and_a_reply_is_not_cut_short(notebook):
    notebook("%%workflow template a --for-each [1] --run\nCosts $5 but worth $10, " + "and so on " * 8 + "to the end")
    assert re.match(r'(?s)<div class="[^"]*mathjax_ignore">.*to the end', notebook.shown("text/html")[-1])
    assert type(notebook.graph.last_run.show("a")) is type(notebook.graph.last_run.outputs("a"))


def test_documents_go_from_files_to_an_answer_by_cells_alone(notebook, server):
    pytest.importorskip("loky")
    Path("a.txt").write_text("Apples are red. Apples are round.")
    server.script = lambda request: {"topic": "fruit"} if "Topic" in request.prompt else "All about apples"
    notebook("%workflow files letters --pattern *.txt")
    notebook("%workflow split passages --over letters --size 20")
    notebook("%workflow pairs alike --left passages --on text --k 1")
    notebook("%%workflow llm topics --for-each passages --choices topic=fruit|cars\nTopic? {{ item.text }}")
    notebook("%%workflow reduce gist --over topics --size 2000\nSum up {{ items }}")
    run = notebook("%workflow run")
    assert (list(run["topics"].topic), run["gist"]) == (["fruit", "fruit"], "All about apples")
    assert set(run["alike"].left_text) <= set(run["passages"].text) and len(run["alike"])
