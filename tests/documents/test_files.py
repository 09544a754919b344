import json
import os
import shutil
import signal
import zipfile
from pathlib import Path

import pytest

import agentnb
from agentnb import LLM, File, Files, Graph, GraphError, NodeError, RunFailed, Subgraph
from agentnb.base import limits
from agentnb.documents import processes
from tests.support import documents as make
from tests.support.notebook import Notebook

# Files are read in processes of their own.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*went on with gaps")]
WHO = processes.Job(eval, "__import__('os').getpid()", {})


@pytest.fixture
def jobs(monkeypatch):
    """Each job that a reader is given."""
    made, do = [], processes.do
    monkeypatch.setattr(processes, "do", lambda item: made.append(item) or do(item))
    return made


def letters(**options):
    return Graph("letters").add(
        Files(name="letters", pattern="inbox/*", **options),
        LLM(name="reply", for_each="letters", prompt="{{ item.text }}"),
    )


def inbox(*names):
    for name in names:
        make.written(f"inbox/{name}.txt", f"text of {name}")


def test_a_row_for_each_file():
    make.pdf("inbox/b.pdf", "one", "two")
    inbox("a", ".hidden", "~$lock", "deeper/c")
    table = Graph().add(Files(name="letters", pattern="inbox/*")).run()["letters"]
    assert table.to_dict("list") == {
        "path": ["inbox/a.txt", "inbox/b.pdf"],
        "name": ["a.txt", "b.pdf"],
        "page": [None, None],
        "text": ["text of a", "one\ftwo"],
        "file": [File("inbox/a.txt"), File("inbox/b.pdf")],
    }


def test_a_row_for_each_page():
    make.pdf("inbox/a.pdf", *(f"page {n}" for n in range(1, 21)))
    make.slides("inbox/b.pptx", "first", "second")
    make.written("inbox/c.pdf", "%PDF-1.4 cut short")
    rows = Graph().add(Files(name="f", pattern="inbox/*", by="page", on_error="continue")).run().rows("f")
    assert rows.page.tolist() == [*range(1, 21), 1, 2, 1]
    assert rows.text.tolist()[:-1] == [*(f"page {n}" for n in range(1, 21)), "first", "second"]
    assert rows.file[3] == File("inbox/a.pdf", page=4)
    assert "inbox/c.pdf cannot be read: it is damaged" in rows._error[22]


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("**/*.txt", ["Scans [2026]/A.TXT", "b.txt", "in/deep/c.txt"]),
        ("in/**", ["in/d.md", "in/deep/c.txt"]),
        ("Scans [2026]/*", ["Scans [2026]/A.TXT"]),
        ("{{ 'in' }}/[de].m?", ["in/d.md"]),
    ],
)
def test_patterns(pattern, found):
    for path in ("Scans [2026]/A.TXT", "b.txt", "in/deep/c.txt", "in/d.md", ".git/e.txt"):
        make.written(path, "text")
    os.symlink("..", "in/loop")
    assert Graph().add(Files(name="f", pattern=pattern)).run()["f"].path.tolist() == found


def test_a_rerun_reads_and_pays_for_the_changed_file_only(server, jobs):
    inbox("a", "b", "c")
    letters().run()
    assert (len(jobs), len(server.prompts)) == (3, 3)
    make.written("inbox/b.txt", "new text")
    os.utime("inbox/a.txt")
    shutil.move("inbox/c.txt", "inbox/0.txt")
    assert letters().run()["reply"].reply.tolist() == ["echo: text of c", "echo: text of a", "echo: new text"]
    assert ([job.data for job in jobs[3:]], server.prompts[3:]) == ([b"new text"], ["new text"])


def test_a_sample_reads_only_its_files_and_the_full_run_not_those_again(server, jobs):
    inbox(*"abcde")
    assert len(letters().run(sample=2, seed=1)["reply"]) == len(jobs) == 2
    assert letters().estimate().calls.tolist() == [0, 3]
    letters().run()
    assert (len(jobs), len(server.prompts)) == (5, 5)


def test_a_row_stays_itself_when_its_file_changes_and_others_come_before_it(server):
    inbox("b")
    graph = letters()
    before = graph.run().view.record.rows(("reply", (), ())).ids
    make.written("inbox/b.txt", "new text")
    inbox("a")
    assert graph.run().view.record.rows(("reply", (), ())).ids[1:] == before


def test_a_cell_notices_a_new_a_changed_and_a_removed_file(server):
    inbox("a", "b")
    with Notebook() as notebook:
        notebook("%load_ext agentnb")
        notebook("%%workflow files letters\ninbox/*")
        for change in (lambda: None, lambda: inbox("c"), lambda: make.written("inbox/a.txt", "new")):
            change()
            notebook("%%workflow llm reply --for-each letters --run\n{{ item.text }}")
        os.remove("inbox/b.txt")
        notebook("%%workflow llm reply --for-each letters --run\n{{ item.text }}")
        notebook("assert graph.last_run['reply'].text.tolist() == ['new', 'text of c']")
    assert sorted(server.prompts) == ["new", "text of a", "text of b", "text of c"]


def test_a_resume_after_a_restart_reads_the_mended_file_and_all_its_pages(server):
    inbox("a")
    make.written("inbox/b.pdf", b"")
    with pytest.raises(RunFailed, match=r"inbox/b.pdf cannot be read: it is empty") as failed:
        letters(by="page").run()
    make.pdf("inbox/b.pdf", "one", "two")
    run = agentnb.open_run(failed.value.run.id, trust=True).resume().wait()
    assert run["reply"].reply.tolist() == ["echo: text of a", "echo: one", "echo: two"]
    assert len(server.prompts) == 3


def test_a_person_corrects_the_text_of_one_row(server):
    inbox("a", "b")
    run = letters().run()
    run.set("letters", {"text": "corrected", "file": File("inbox/b.txt")}, row=1)
    assert run.resume().wait()["reply"].reply.tolist() == ["echo: text of a", "echo: corrected"]
    run.rerun("letters", row=1)
    assert run.resume().wait()["letters"].text[1] == "text of b"


@pytest.mark.parametrize("by", ["file", "page"])
def test_a_quotation_is_found_on_its_page(server, by):
    make.pdf("inbox/a.pdf", "Total 5")
    make.pdf("inbox/b.pdf", "Cover", [], "Total 5")
    server.script = lambda request: {"total": 5, "total_quote": "Total 5"}
    graph = letters(by=by)
    graph.add(graph.nodes["reply"].replace(outputs="total: int", cite="item.text", when="'Total' in item.text"))
    assert graph.run().evidence("reply").page.tolist() == [1, 3]


def test_each_row_of_a_subgraph_reads_its_own_folder():
    inbox("x/a", "x/b", "y/c")
    inner = Graph("inner").add(Files(name="found", pattern="inbox/{{ item }}/*"))
    run = Graph().add(Subgraph(name="each", graph=inner, for_each="folders")).run({"folders": ["x", "y"]})
    assert run.rows("each.found").name.tolist() == ["a.txt", "b.txt", "c.txt"]


def test_the_export_finds_the_files_from_another_folder(server, monkeypatch):
    inbox("a")
    Path("out").mkdir()
    letters(by="page").save("out/letters.json")
    data = json.loads(Path("out/letters.json").read_text())
    assert data["format"] == "agentnb/2"
    assert data["nodes"][0] == {"kind": "files", "name": "letters", "by": "page", "pattern": "inbox/*"}
    monkeypatch.chdir("out")
    assert agentnb.load("letters.json", trust=True).run()["reply"].reply.tolist() == ["echo: text of a"]


def test_it_takes_no_rows_from_elsewhere():
    with pytest.raises(GraphError, match="finds its own rows, so it takes no for_each"):
        Files(name="f", pattern="*", for_each="paths")
    assert Files(name="f", pattern="*").replace(by="page").key == ("path", "page")


def test_a_cluster_reads_the_files():
    from distributed import Client, get_task_stream

    make.pdf("inbox/a.pdf", *(f"page {n}" for n in range(1, 12)))
    make.written("inbox/b.pdf", b"")
    graph = Graph().add(Files(name="f", pattern="inbox/*", by="page", on_error="continue"))
    with Client(n_workers=1, threads_per_worker=2, dashboard_address=None, host="127.0.0.1") as client:
        with get_task_stream(client) as stream:
            rows = graph.run(executor=client).rows("f")
        assert stream.data
    assert rows.text.tolist()[:-1] == [f"page {n}" for n in range(1, 12)]
    assert "inbox/b.pdf cannot be read: it is empty" in rows._error[11]


# Bad input.


def test_a_bad_file_fails_its_own_row_with_the_reason():
    inbox("good")
    make.pdf("inbox/locked.pdf", "secret", password="open sesame")
    make.written("inbox/locked.docx", b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"))
    make.written("inbox/old.doc", b"\xd0\xcf\x11\xe0 and more")
    for whole in (make.pdf("inbox/cut.pdf", "a"), make.word("inbox/cut.docx", "a"), make.image("inbox/cut.png")):
        whole.write_bytes(whole.read_bytes()[: whole.stat().st_size // 2])
    make.written("inbox/login.pdf", "<html>Please log in</html>")
    make.written("inbox/empty.txt", b"")
    make.written("inbox/program.bin", bytes(range(256)))
    os.truncate(make.written("inbox/huge.pdf", b"%PDF-"), 5 * 10**9)
    with zipfile.ZipFile("inbox/bomb.docx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bomb:
        bomb.writestr("word/document.xml", bytes(limits.FILE_BYTES + 1))
    make.written("inbox/wide.gif", b"GIF89a\xff\xff\xff\xff\0\0\0,\0\0\0\0\xff\xff\xff\xff\0\x02\x02D\x01\0;")
    os.mkfifo("inbox/pipe.txt")
    os.symlink("nowhere", "inbox/link.txt")
    rows = Graph().add(Files(name="f", pattern="inbox/*", on_error="continue")).run().rows("f").set_index("name")
    reasons = {"locked": "encrypted", "old": "older format", "cut": "damaged", "login": "damaged", "empty": "empty"}
    reasons |= {"program": "no PDF, Word", "huge": "5,000,000,000 bytes, is past the limit", "bomb": "unpacked"}
    reasons |= {"wide": "pixels", "pipe": "not an ordinary file", "link": "no such file"}
    assert (rows.text["good.txt"], len(rows)) == ("text of good", 15)
    for name, error in rows._error.drop("good.txt").items():
        assert error.startswith(f"inbox/{name} cannot be read: ") and reasons[Path(name).stem] in error, error


def test_a_reader_that_crashes_or_hangs_costs_only_its_own_job(monkeypatch):
    with pytest.raises(NodeError, match="its reader crashed"):
        processes.do(processes.Job(eval, "__import__('os')._exit(1)", {}))
    with monkeypatch.context() as patch, pytest.raises(NodeError, match="longer than the limit"):
        patch.setattr(limits, "READING_SECONDS", 0.05)
        processes.do(processes.Job(eval, "__import__('time').sleep(600)", {}))
    assert processes.do(WHO) != os.getpid()


def test_an_interrupt_leaves_a_reader_alone_and_its_death_is_not_blamed_on_the_next_file():
    os.kill(reader := processes.do(WHO), signal.SIGINT)
    assert processes.do(WHO) == reader
    os.kill(reader, signal.SIGKILL)
    assert processes.do(WHO) != reader


@pytest.mark.parametrize(
    ("pattern", "said"),
    [
        ("inbox/*.pdf", "No file matches {0}/inbox/*.pdf. The folder {0}/inbox holds 'a.txt'."),
        ("inbx/*", "No file matches {0}/inbx/*. The folder {0} holds 'inbox'."),
        ("inbox", "{0}/inbox is a folder. For its files, use the pattern 'inbox/*'."),
    ],
)
def test_a_pattern_that_matches_nothing_shows_where_it_looked(pattern, said):
    inbox("a")
    with pytest.raises(RunFailed) as failed:
        Graph().add(Files(name="f", pattern=pattern)).run()
    assert said.format(Path.cwd()) in str(failed.value)


def untrusted(pattern):
    make.written("private/secret.txt", "the secret")
    make.written("theirs/own.txt", "own text")
    node = {"kind": "files", "name": "f", "pattern": pattern, "on_error": "continue"}
    return agentnb.load(make.written("theirs/w.json", json.dumps({"format": "agentnb/2", "nodes": [node]})))


@pytest.mark.parametrize("pattern", ["../private/*", "*/../../private/*", "CWD/private/*", "~/*"])
def test_an_untrusted_pattern_stays_in_its_folder(pattern):
    pattern = pattern.replace("CWD", str(Path.cwd()))
    with pytest.raises(GraphError, match="outside the file's own folder"):
        untrusted(pattern).run()
    with pytest.raises(RunFailed, match="leads outside the folder"):
        untrusted("{{ where }}").run({"where": pattern})


def test_an_untrusted_workflow_follows_no_link_out_of_its_folder():
    graph = untrusted("**/*.txt")
    os.symlink("../private/secret.txt", "theirs/link.txt")
    os.symlink("../private", "theirs/folder")
    rows = graph.run().rows("f")
    assert rows.path.tolist() == ["link.txt", "own.txt"]
    assert "leads outside the folder" in rows._error[0] and rows.text.dropna().tolist() == ["own text"]
    for pattern in ("*/*", "*/secret.txt"):
        with pytest.raises(RunFailed, match="No file matches"):
            untrusted(pattern).run()
    assert not any(b"the secret" in each.read_bytes() for each in Path(".agentnb/files").iterdir())


def test_reading_fetches_nothing_and_opens_no_other_file(server):
    secret, visits = make.written("secret.txt", "the secret").absolute().as_uri(), []
    server.verify_request = lambda *request: visits.append(request)
    page = (
        f'<link rel=stylesheet href="{server.url}"><script>fetch("{server.url}")</script><img src="{server.url}">'
        f'<iframe src="{secret}"></iframe><meta http-equiv=refresh content="0;url={server.url}">Hello'
    )
    make.written("inbox/a.html", page)
    make.mail("inbox/b.eml", "Hello", "Hello", page)
    entities = f'?><!DOCTYPE d [<!ENTITY a SYSTEM "{secret}"><!ENTITY b SYSTEM "{server.url}">]>'
    for path, part in (
        (make.word("inbox/c.docx", "Hello@@"), "word/document.xml"),
        (make.slides("inbox/d.pptx", "Hello@@"), "ppt/slides/slide1.xml"),
    ):
        make.rewritten(path, part, lambda xml: xml.replace("?>", entities, 1).replace("@@", "&a;&b;"))
    texts = Graph().add(Files(name="f", pattern="inbox/*")).run()["f"].text
    assert [text.split()[-1] for text in texts] == ["Hello"] * 4
    assert not visits
