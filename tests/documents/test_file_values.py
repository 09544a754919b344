"""`File` in tables, the store and exports."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import agentnb
from agentnb import LLM, SQL, Approval, File, Files, Graph, GraphError, Python, RunFailed
from agentnb.views import conversation, previews
from tests.support import documents as make
from tests.support.machine import until
from tests.support.screen import debug  # noqa: F401

pytestmark = pytest.mark.slow  # Files are read in processes of their own.


def copies():
    return [each.read_bytes() for each in Path(".agentnb/files").iterdir()]


def test_a_missing_file_is_an_error_at_once():
    with pytest.raises(GraphError, match=f"There is no file {Path.cwd()}/a.png"):
        File("a.png")


def test_a_file_is_stored_once_for_all_names_pages_and_runs_until_they_are_pruned():
    data = make.pdf("inbox/a.pdf", "one", "two").read_bytes()
    make.written("inbox/b.pdf", data)
    Graph().add(Files(name="f", pattern="inbox/*")).run()
    next(Path(".agentnb/files").iterdir()).write_bytes(b"damaged")
    for by in ("file", "page"):
        Graph().add(Files(name="f", pattern="inbox/*", by=by)).run()
    assert copies() == [data]
    agentnb.prune(keep=1, days=0)
    assert copies() == [data]
    agentnb.prune(keep=0, days=0)
    assert copies() == []


def test_a_run_keeps_the_content_through_a_change_and_a_restart(server):
    table = pd.DataFrame({"file": [File(make.written("a.txt", "before"))]})
    graph = Graph().add(
        Approval(name="go", question="Go?"), LLM(name="answer", for_each="t", prompt="{{ item.file }}", after="go")
    )
    run = graph.run({"t": table})
    make.written("a.txt", "after")
    run.answer("go", True)
    script = f"import agentnb; agentnb.open_run({run.id!r}).resume().wait()"
    subprocess.run([sys.executable, "-c", script], check=True)
    os.remove("a.txt")
    assert server.prompts == ["before"]
    assert agentnb.open_run(run.id)["answer"].file[0].read_bytes() == b"before"


def test_a_function_makes_and_reads_files_and_an_oversized_one_fails_alone():
    make.written("a.txt", "four")
    os.truncate(make.written("b.txt", ""), 10**9)
    graph = Graph().add(
        Python(name="file", for_each="paths", function=lambda item: File(item)),
        Python(name="size", for_each="file", function=lambda item: len(item.read_bytes())),
    )
    with pytest.raises(RunFailed, match=r"1 of 2 rows failed.*b\.txt cannot be read: its size") as failed:
        graph.run({"paths": ["a.txt", "b.txt"]})
    assert failed.value.run.rows("size")["size"][0] == 4


def test_an_export_and_a_pickle_carry_the_content(server):
    graph = Graph().add(LLM(name="answer", prompt="{{ terms }}"))
    graph.variables["terms"] = file = File(make.written("terms.txt", "Net 30"))
    graph.save("w.json")
    pickled = pickle.dumps(file)
    os.remove("terms.txt")
    assert json.loads(Path("w.json").read_text())["format"] == "agentnb/2"
    assert agentnb.load("w.json", trust=True).run()["answer"] == "echo: Net 30"
    assert pickle.loads(pickled).read_bytes() == b"Net 30"


def test_an_untrusted_workflow_reads_no_file_by_naming_it(server):
    secret = make.written("private/secret.txt", "the secret").absolute()
    Graph().add(Files(name="f", pattern="private/*")).run()
    (digest,) = os.listdir(".agentnb/files")

    def loaded(**value):
        nodes = [{"kind": "llm", "name": "answer", "prompt": "{{ file }}"}]
        data = {"variables": {"file": {"$": "file", "value": {"path": str(secret), **value}}}, "nodes": nodes}
        return agentnb.load(make.written("theirs/w.json", json.dumps(data)))

    for value in ({}, {"digest": digest, "problem": ""}):
        with pytest.raises(GraphError, match='brings its "bytes" along'):
            loaded(**value)
    assert loaded(bytes="b3du", digest=digest).run()["answer"] == "echo: own"


def test_a_query_and_a_saved_table_have_its_path():
    make.written("inbox/a.txt", "text")
    graph = Graph().add(SQL(name="query", query="select * from letters"))
    for target in ("t.csv", "t.parquet", "t.xlsx", "t.json"):
        run = graph.add(Files(name="letters", pattern="inbox/*", save_to=target)).run()
        assert agentnb.read_table(target).file.tolist() == ["inbox/a.txt"]
    assert run["query"].file.tolist() == ["inbox/a.txt"]


def test_a_pin_and_a_label_hold_for_the_content(server):
    make.written("inbox/a.txt", "text")
    graph = Graph("g").add(Files(name="f", pattern="inbox/*"), LLM(name="a", for_each="f", prompt="{{ item.file }}"))
    graph.run().label("a", "right", row=0)
    graph.pin("a", "pinned", row=0)
    assert graph.run()["a"].a[0] == "pinned"
    assert Graph("g").add(*graph.workflow.nodes.values()).restore_pins().run()["a"].a[0] == "pinned"
    assert graph.labels("a").file.tolist() == [File("inbox/a.txt")]
    make.written("inbox/a.txt", "other")
    assert graph.run()["a"].a[0] == "echo: other"


def test_a_person_sees_the_picture_or_the_page():
    path = make.pdf("<b>.pdf", make.picture(colour="red"), make.picture(colour="blue"))
    html = str(conversation.block("item", {"file": File(path, page=2)}))
    assert "&lt;b&gt;.pdf, page 2" in html and "<b>" not in html and html.count("<img") == 1
    red, _, blue = make.opened(previews.jpeg_of(File(path, page=2), 50)).getpixel((5, 2))
    assert red < 50 < 200 < blue
    assert previews.thumbnail(File(make.written("a.txt", "text"))) is previews.thumbnail("a.png") is None
    assert "No picture: it is damaged" in previews.of_file(File(make.written("a.png", "text")))


def test_the_debugger_corrects_a_text_and_keeps_its_file(debug):  # noqa: F811
    make.written("inbox/a.txt", "misread")
    screen = debug(Graph().add(Files(name="f", pattern="inbox/*")))
    screen.press("Run")
    screen.finishes()
    screen.open("f", "Output")
    screen.pick(0, 3)
    screen.press("Edit")
    screen.type("text", "read")
    screen.press("Save")
    until(lambda: screen.run.rows("f").text[0] == "read")
    assert screen.run.rows("f").file[0] == File("inbox/a.txt")
