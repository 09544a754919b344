import json
import shlex
from pathlib import Path

import jsonschema
import pandas as pd
import pytest

import agentnb
from agentnb import LLM, Approval, Graph, Python, Template
from tests.support.server import Status

ECHO = "def echo(x):\n    return [type(x).__name__, x]"


@pytest.fixture
def triage(server):
    """`triage.json`, on a model that gets three of the four tickets right."""
    Path("tickets.csv").write_text("text,label\nrefund me,refund\nlate,other\nrefund?,refund\nmoney back,refund\n")
    server.script = lambda request: {"topic": "refund" if "refund" in request.prompt else "other"}
    graph = Graph("triage", variables={"tickets": {"type": "array"}}).add(
        LLM(name="triage", for_each="tickets", prompt="{{ item.text }}", outputs="topic: refund|other"),
        Template(name="report", template="{{ triage.topic | join(' ') }}"),
    )
    graph.save("triage.json")
    return ["triage.json", "--input", "tickets=@tickets.csv"]


def advised(done):
    """The command that the last line of a message suggests."""
    return shlex.split(done.err.splitlines()[-1])[1:]


def test_run_prints_the_end_nodes_and_nothing_else(cli, triage):
    done = cli("run", *triage)
    assert (done.status, done.out) == (0, "refund other refund other\n")
    assert "4 model calls, 0 reused" in done.err
    assert cli("run", *triage, "--json").json == {"report": "refund other refund other"}
    assert cli("run", *triage, "--quiet").err == ""


def test_a_sample_is_called_one_wherever_it_is_listed_resumed_or_scored(cli, triage):
    full = cli("run", *triage, "--budget", "calls=1")
    scored = ["eval", *triage, "triage", "--expected", "label", "--sample", 2, "--seed", 1, "-q"]

    assert "sample of 2, seed 1" in cli(*scored).out and cli(*scored, "--json").json["sample"] == 2
    assert [run["sample"] for run in cli("runs", "--json").json] == [2, 2, None]
    head, *lines = cli("runs").out.splitlines()
    assert [line[head.index("sample") :][: len("sample")].strip() for line in lines] == ["2", "2", ""]
    resumed = cli("resume", "last", "-q")
    assert "only a sample of 2" in resumed.err and advised(full)[1] in resumed.err


def test_json_gives_tables_as_records(cli, triage):
    rows = cli("run", *triage, "--json", "--target", "triage", "--sample", 1).json
    assert rows == {"triage": [{"text": "refund me", "label": "refund", "topic": "refund"}]}


def test_output_writes_files(cli, triage):
    done = cli("run", *triage, "--output", "triage=out/rows.csv", "-o", "report=report.md")
    assert (done.status, done.out) == (0, "")
    assert list(pd.read_csv("out/rows.csv").topic) == Path("report.md").read_text().split()


def test_a_second_run_is_free_unless_asked_afresh(cli, triage, server):
    cli("run", *triage)
    assert "0 model calls, 4 reused" in cli("run", *triage).err
    cli("run", *triage, "--no-cache")
    cli("run", *triage, "--model", "other")
    assert [request["model"] for request in server.requests] == ["scripted"] * 8 + ["other"] * 4


@pytest.mark.parametrize(
    ("variable", "text", "expected"),
    [
        (None, "5", ["int", 5]),
        (None, "[1, true]", ["list", [1, True]]),
        (None, "007", ["str", "007"]),
        (None, "NaN", ["str", "NaN"]),
        (None, "a=b", ["str", "a=b"]),
        (None, "", ["str", ""]),
        (None, "@@kim", ["str", "@kim"]),
        ("a default", "5", ["str", "5"]),
        (1, "2.5", ["float", 2.5]),
        (False, "True", ["bool", True]),
        (None, "@-", ["str", "piped é"]),
        (None, "@note.txt", ["str", "a,b\n1,2"]),
        (None, "@list.json", ["list", ["a", "b"]]),
        (None, "@records.json", ["DataFrame", [{"a": 1}]]),
        ([], "@records.json", ["list", [{"a": 1}]]),
        ("a default", "@dates.csv", ["str", "day\n01/02/2025"]),
        (None, "@dates.csv#dates=dmy", ["DataFrame", [{"day": "2025-02-01"}]]),
    ],
)
def test_an_input_is_read_as_its_variables_type_else_json_else_text(cli, variable, text, expected):
    files = {"note.txt": "a,b\n1,2\n", "list.json": '["a", "b"]', "records.json": '[{"a": 1}]'}
    for name, content in (files | {"dates.csv": "day\n01/02/2025\n"}).items():
        Path(name).write_text(content)
    Graph(variables={} if variable is None else {"x": variable}).add(Python(function=ECHO)).save("echo.json")
    assert cli("run", "echo.json", "--trust", "--json", "-i", f"x={text}", stdin="piped é\n").json["echo"] == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("run triag.json", "Did you mean 'triage.json'?"),
        ("run tickets.csv", "not a workflow"),
        ("run triage.json", "'tickets', which has no default"),
        ("run triage.json --input tickets", "NAME=VALUE"),
        ("run triage.json --input tickets=5", "is a JSON list"),
        ("run triage.json --input tickets=@ticket.csv", "Did you mean 'tickets.csv'?"),
        ("run {} --input tickets=[]", "given twice"),
        ("run {} --input n=1", "Nothing reads the input 'n'"),
        ("run {} --output trage=a.csv", "Did you mean 'triage'?"),
        ("run {} --output triage=a.docx", "no format that can be written"),
        ("run {} --output triage=tickets.csv/a.csv", "cannot be written"),
        ("run {} -o triage=a.json -o report=a.json", "a file of its own"),
        ("run {} --target triage -o report=a.md", "would not run"),
        ("run {} --record tickets.csv/calls.json", "cannot be written"),
        ("run {} --budget lots", "valid number"),
        ("run {} --budget 1,50", "such as 2.50"),
        ("run {} --budget 2", "price"),
        ("run {} --sample 0", "--sample"),
        ("run {} --replay calls.json", "calls.json"),
        ("run {} --jsn", "--json"),
        ("resume 1999", "no stored run '1999'"),
        ("resume last", "no stored run"),
        ("eval {} triage", "Say what is right"),
        ("eval {} trage --expected label", "Did you mean 'triage'?"),
        ("show triage.json -o graph.png", "End the name in"),
    ],
)
def test_a_bad_call_exits_with_2_before_anything_is_spent(cli, triage, server, arguments, expected):
    done = cli(*arguments.format(" ".join(triage)).split())
    assert (done.status, done.out, server.requests) == (2, "", [])
    assert expected in done.err


def test_a_table_is_never_taken_from_the_name_of_its_file(cli):
    Graph(variables={"x": pd.DataFrame({"a": [0]})}).add(Python(function=ECHO)).save("echo.json")
    done = cli("run", "echo.json", "--trust", "-i", "x=rows.csv")
    assert done.status == 2 and "write x=@rows.csv" in done.err
    assert cli("run", "echo.json", "--trust", "--json", "-i", 'x=[{"a": 1}]').json["echo"] == ["DataFrame", [{"a": 1}]]


def test_what_a_node_prints_stays_out_of_the_results(cli):
    Graph().add(Python(function="def one():\n    print('thinking')\n    return 1")).save("flow.json")
    done = cli("run", "flow.json", "--trust", "--json")
    assert done.json == {"one": 1} and "thinking" in done.err


def test_code_runs_only_with_trust_also_on_resume(cli):
    source = "def touch(sure):\n    open('touched', 'w').close()"
    Graph().add(Approval(name="sure", question="Sure?"), Python(function=source)).save("flow.json")
    refused = cli("run", "flow.json")
    assert refused.status == 2 and "--trust" in refused.err
    paused = cli("run", "flow.json", "--trust")
    assert cli("resume", "last", "--approve", "sure").status == 2 and not Path("touched").exists()
    assert cli(*advised(paused)).status == 0 and Path("touched").exists()


def test_a_failure_exits_with_1_and_resume_redoes_only_the_failed_row(cli, triage, server):
    answer = server.script
    server.script = lambda request: Status(400, "no good") if request.prompt == "late" else answer(request)
    done = cli("run", *triage, "--json", "--output", "report=my report.md")
    assert (done.status, done.out) == (1, "") and "no good" in done.err and "Traceback" not in done.err
    server.script = answer
    assert cli(*advised(done)).status == 0
    assert (Path("my report.md").read_text().split()[1], server.prompts[4:]) == ("other", ["late"])


def test_a_budget_pauses_and_a_larger_one_goes_on(cli, triage, server):
    assert (cli("run", *triage, "--budget", "calls=3").status, len(server.requests)) == (3, 3)
    assert (cli("resume", "last", "--budget", "calls=4").status, len(server.requests)) == (0, 4)


def test_a_recording_replays_without_the_server(cli, triage, server, monkeypatch):
    first = cli("run", *triage, "--record", "calls.json")
    monkeypatch.setenv("AGENTNB_HOME", "elsewhere")
    assert (cli("run", *triage, "--replay", "calls.json").out, len(server.requests)) == (first.out, 4)
    Path("tickets.csv").write_text("text\nrefund you\n")
    changed = cli("run", *triage, "--replay", "calls.json")
    assert changed.status == 1 and "refund you" in changed.err and "agentnb resume" not in changed.err


class TestApprovals:
    @pytest.fixture
    def paused(self, cli):
        Graph().add(Approval(name="sure", for_each="['a', 'b', 'c']", question="Send {{ item }}?")).save("flow.json")
        return cli("run", "flow.json")

    def test_a_run_that_waits_exits_with_3_and_lists_its_questions(self, paused):
        assert (paused.status, paused.out) == (3, "") and "sure:1  Send b?" in paused.err

    def test_a_rows_answer_beats_the_nodes(self, cli, paused):
        done = cli("resume", "last", "--approve", "sure", "--reject", "sure:0", "--edit", "sure:2=x=y", "--json")
        assert done.json["sure"] == [{"approved": False}, {"approved": True}, {"approved": True, "text": "x=y"}]

    def test_a_mistake_answers_nothing(self, cli, paused):
        assert cli("resume", "last", "--approve", "sure:0", "--reject", "sure:7").status == 2
        assert cli("resume", "last", "--approve", "sure:0", "--reject", "sure:0").status == 2
        assert "sure:0" in cli("resume", "last").err

    def test_questions_can_be_asked_in_turn(self, cli, paused):
        assert cli("resume", "last", "--ask", stdin="what\nno\nl\ne\nNo\n").status == 3
        answers = cli("resume", "last", "--ask", "--json", stdin="Y\n").json["sure"]
        assert answers == [{"approved": False}, {"approved": True}, {"approved": True, "text": "No"}]


class TestRowsOfASortedTable:
    @pytest.fixture(autouse=True)
    def paused(self, cli):
        people = pd.DataFrame({"name": ["Ann", "Bob", "Cy", "Di"], "amount": [5, 50, 500, 7]}, index=[119, 0, 7, 7])
        sure = Approval(name="sure", for_each="people", key="name", question="Send?", text="Dear {{ item.name }}")
        Graph("refunds").add(sure).run({"people": people})
        return cli("resume", "last")

    def test_a_question_is_listed_with_its_row_its_index_and_its_text(self, paused):
        assert "sure:0 (index 119)  Send? Dear Ann" in paused.err

    def test_a_row_is_answered_by_its_index(self, cli):
        done = cli("resume", "last", "--approve", "sure", "--reject", "sure@0", "--edit", "sure@119=Hi", "--json")
        assert [row["sure"] for row in done.json["sure"]] == ["Hi", None, "Dear Cy", "Dear Di"]

    def test_a_condition_picks_rows_and_the_reason_is_kept(self, cli):
        assert (
            cli("resume", "last", "--reject", "sure", "--where", "item.amount > 9", "--reason", "Too much").status == 3
        )
        run = agentnb.open_run(agentnb.runs().id.iloc[0])
        assert list(run.questions().name) == ["Ann", "Di"]
        assert run.outputs("sure", row=1).reason.tolist() == ["Too much"]

    @pytest.mark.parametrize(
        ("mistake", "said"),
        [
            (["--reject", "sure@7"], "2 rows of 'sure' have the index 7"),
            (["--reject", "sure@118"], "Did you mean 'sure@119'"),
            (["--reject", "sure", "--where", "amount > 9"], "item.amount"),
            (["--reject", "sure", "--where", "item.amount > 999"], "picks no row"),
            (["--where", "item.amount > 9"], "a whole node"),
        ],
    )
    def test_a_mistake_answers_nothing(self, cli, mistake, said):
        refused = cli("resume", "last", "--approve", "sure:0", *mistake)
        assert refused.status == 2 and said in refused.err
        assert "sure:0" in cli("resume", "last").err


def test_a_seeded_sample_is_the_one_that_python_draws(cli):
    graph = Graph(variables={"numbers": list(range(50))}).add(
        Template(name="t", for_each="numbers", template="{{ item }}")
    )
    graph.save("flow.json")
    drawn = cli("run", "flow.json", "--sample", 3, "--seed", 1, "--json").json["t"]
    assert drawn == graph.run(sample=3, seed=1)["t"] != ["0", "1", "2"]


class TestEval:
    def test_it_fails_only_under_the_threshold(self, cli, triage):
        scored = ["eval", *triage, "triage", "--expected", "topic=label", "--min-accuracy"]
        assert cli(*scored, 0.75, "--json", "--rows", "rows.csv").json["accuracy"] == 0.75
        assert list(pd.read_csv("rows.csv").score) == [1, 1, 1, 0]
        done = cli(*scored, 0.8)
        assert done.status == 1 and "75" in done.out and "under the 0.8" in done.err

    def test_right_answers_may_be_a_file(self, cli, triage):
        Path("gold.csv").write_text("text,topic\nlate,other\nmoney back,refund\n")
        assert cli("eval", *triage, "triage", "--expected", "@gold.csv", "--json").json["accuracy"] == 0.5

    def test_lists_in_a_file_can_be_right_in_any_order(self, cli, server):
        server.replies({"tags": ["late", "broken"]})
        Graph().add(LLM(name="tag", for_each="rows", prompt="{{ item.n }}", outputs="tags: list[str]")).save("tag.json")
        pd.DataFrame({"n": [1], "right": [["broken", "late"]]}).to_csv("rows.csv", index=False)
        done = cli("eval", "tag.json", "tag", "-i", "rows=@rows.csv", "--expected", "right", "--no-ordered", "--json")
        assert [done.json[name] for name in ("accuracy", "precision", "recall")] == [1, 1, 1]

    def test_a_failed_row_counts_as_wrong(self, cli, triage, server):
        server.script = lambda request: Status(400) if request.prompt == "late" else {"topic": "refund"}
        scores = cli("eval", *triage, "triage", "--expected", "label", "--threshold", 0.7, "--json").json
        assert (scores["accuracy"], scores["failed"]) == (0.75, 1)

    @pytest.fixture
    def pinned(self, triage):
        """The one row that the model gets wrong is corrected, and the graph saves its answers."""
        graph = agentnb.load(triage[0], trust=True)
        graph.add(graph.nodes["triage"].replace(save_to="topics.csv"))
        given = {"tickets": pd.read_csv("tickets.csv")}
        graph.run(given)
        graph.pin("triage", given["tickets"].label[3], row=3).run(given).record("old.json")
        graph.save(triage[0])
        return ["eval", *triage, "triage", "--trust", "--expected", "label", "--min-accuracy", 0.95]

    def test_pins_do_not_lift_it_over_the_threshold(self, cli, pinned):
        corrected = Path("topics.csv").read_text()
        done = cli(*pinned, "--record", "new.json")
        assert done.status == 1 and "accuracy 75.0%" in done.out
        assert cli(*pinned, "--replay", "new.json").out == done.out
        assert Path("topics.csv").read_text() == corrected

    def test_pinned_rows_that_a_recording_lacks_are_left_out_and_counted(self, cli, pinned):
        with pytest.warns(agentnb.AgentnbWarning, match="Left out, because they are pinned"):
            as_json, as_text = (cli(*pinned, "--replay", "old.json", *form) for form in (["--json"], []))
        assert (as_json.json["rows"], as_json.json["pinned"]) == (3, 1)
        assert "3 rows, 0 failed, 1 pinned and left out" in as_text.out

    def test_a_run_that_could_not_work_never_passes(self, cli, triage, server):
        server.replies(Status(401, "bad key"))
        assert cli("eval", *triage, "triage", "--expected", "label").status == 1


def test_check_tells_inputs_and_trust_from_mistakes(cli):
    Graph().add(Python(function=f"open('ran', 'w')\n{ECHO}"), Template(name="t", template="{{ echo }}")).save("f.json")
    done = cli("check", "f.json")
    assert done.status == 0 and "--input for 'x'" in done.out and "runs the Python function 'echo'" in done.out
    assert "trust" not in cli("check", "f.json", "--trust").out and not Path("ran").exists()
    Path("f.json").write_text(Path("f.json").read_text().replace("{{ echo }}", "{{ eco }} {{ item }}"))
    done = cli("check", "f.json")
    assert done.status == 2 and "2 problems" in done.err and "Did you mean 'echo'?" in done.err


def test_check_warns_of_what_a_run_would_warn_of(cli):
    Graph().add(Template(name="t", for_each="[1]", template="{{ item }}", flow=True)).save("f.json")
    with pytest.warns(UserWarning, match="has flow=True, and waits all the same"):
        assert cli("check", "f.json").status == 0


def test_show_lists_or_draws(cli, triage):
    assert "triage  llm       tickets  for each of tickets" in cli("show", "triage.json").out
    assert cli("show", "triage.json", "-o", "graph.svg").status == 0
    assert 'data-node="report"' in Path("graph.svg").read_text("utf-8")


def test_runs_size_and_prune(cli, triage):
    assert (cli("runs", "--json").json, Path(".agentnb").exists()) == ([], False)
    for _ in range(3):
        cli("run", *triage)
    newest = agentnb.runs().id[0]
    assert cli("runs").out.splitlines()[1].split()[:2] == [newest, "triage"]
    assert cli("runs", "other", "--json").json == []
    assert "Deleted 2 runs" in cli("prune", "--keep", 1).out
    assert cli("size", "--json").json.items() >= {"runs": 1, "replies": 4}.items()
    assert cli("resume", newest).out == "refund other refund other\n"


def test_an_export_fits_the_schema(cli, triage):
    schema, export = cli("schema").json, json.loads(Path("triage.json").read_text())
    jsonschema.validate(export, schema)
    export["nodes"][0]["promt"] = ""
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(export, schema)
