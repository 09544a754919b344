"""The debugger as the kernel sees it. test_browser.py clicks through the real thing."""

# ruff: noqa: F811

import json
import threading
from contextlib import closing

import ipywidgets as w
import pandas as pd
import pytest

from agentnb import LLM, SQL, Agent, Approval, Graph, GraphError, Python, Subgraph, Template
from agentnb.record.events import Put
from agentnb.record.results import Address
from agentnb.store.journal import Journal
from agentnb.views import conversation
from tests.support import packs
from tests.support.machine import until
from tests.support.notebook import Notebook
from tests.support.screen import debug  # noqa: F401
from tests.support.server import Say, Status
from tests.support.vendors import Vendor


def pair():
    return Graph("pair").add(Python(name="a", function=lambda: 1), Python(name="b", function=lambda a: a + 1))


def triage(server):
    server.script = lambda request: {"topic": "other", "stars": 1}
    node = LLM(
        name="triage", prompt="About {{ item.text }}", for_each="tickets", outputs="topic: refund|other, stars: int"
    )
    return Graph(variables={"tickets": pd.DataFrame({"text": ["x", "y", "z"]})}).add(node)


def test_buttons_are_enabled_only_when_they_apply(debug):
    release = threading.Event()
    screen = debug(pair().add(Python(name="a", function=lambda: release.wait(60))))
    assert (screen.run.status, screen.canvas.upcoming) == ("paused", "a")
    assert screen.toolbar == {"Step", "Run", "Stop"}
    screen.press("Step")
    until(lambda: screen.toolbar == {"Pause", "Stop", "Restart"})
    release.set()
    until(lambda: screen.toolbar == {"Step", "Run", "Stop", "Restart"} and screen.canvas.upcoming == "b")
    screen.press("Run")
    screen.finishes()


def test_a_click_during_a_step_is_dropped(debug):
    release = threading.Event()
    screen = debug(pair().add(Python(name="a", function=lambda: release.wait(60))))
    step = screen.debugger._toolbar.buttons["Step"]
    step.click()
    step.click()
    release.set()
    until(lambda: screen.canvas.upcoming == "b" and "Step" in screen.toolbar)
    assert screen.run.statuses == {"a": "completed", "b": "pending"}


def test_missing_inputs_are_asked_for_by_their_types(debug):
    variables = {
        "n": {"type": "integer", "minimum": 1},
        "code": {"type": "string"},
        "loud": {"type": "boolean"},
        "k": 2,
    }
    graph = Graph(variables=variables).add(
        Python(name="all", function=lambda n, code, loud, k, xs: [n, code, loud, k, xs])
    )
    screen = debug(graph)
    assert (screen.run, screen.toolbar) == (None, set())
    for label, typed in {"n": "1.5", "code": "007", "loud": False, "xs": "[1, 2]"}.items():
        screen.type(label, typed)
    screen.press("Start")
    screen.shows("'n' must be a whole number")
    screen.type("n", "0")
    screen.press("Start")
    screen.shows("does not fit its schema")
    screen.type("n", "3")
    screen.press("Start")
    screen.press("Run")
    screen.finishes()
    assert screen.run["all"] == [3, "007", False, 2, [1, 2]]


def test_a_graph_that_cannot_run_raises_as_a_run_would():
    with pytest.raises(GraphError, match="Nothing reads the input 'typo'"):
        pair().debug({"typo": 1}, static=False)


def test_the_prompt_on_show_is_the_one_that_is_then_sent(debug, server):
    graph = triage(server).tag("shop", "Acme")
    graph.add(
        graph.nodes["triage"].replace(
            system="You work at #shop.", examples=[{"text": "e", "topic": "refund", "stars": 2}]
        )
    )
    screen = debug(graph)
    screen.shows("About x")
    screen.type("Row", "2")
    screen.shows("for row 2", "About z", "Acme")
    shown = screen.debugger._inspector.pane._above.value
    assert not server.requests
    screen.press("Run")
    screen.finishes()
    (sent,) = (request for request in server.requests if request.prompt == "About z")
    assert shown.endswith(conversation.messages(sent["messages"]))


def test_an_edit_of_the_graph_shows_as_stale_and_run_takes_it_up(debug):
    screen = debug((graph := pair()).run())
    assert screen.toolbar == {"Restart"}
    graph.add(Python(name="a", function=lambda: 10), Python(name="c", function=lambda b: -b))
    until(lambda: [mark[0] for mark in screen.canvas.marks.values()] == ["stale", "stale", "pending"])
    screen.open("c", "Output")
    screen.shows("newer than the run")
    screen.press("Run")
    screen.finishes()
    assert screen.run["c"] == -11


def test_a_row_shows_its_messages_reply_retries_and_tokens(debug, server):
    graph = triage(server).add(LLM(name="triage", prompt="About {{ item.text }}", for_each="tickets", concurrency=1))
    server.replies("first", Status(500, "hiccup", {"retry-after": "0"}), "second", "third")
    screen = debug(graph.run())
    for tab in ("Output", "Calls"):
        screen.open("triage", tab)
        screen.pick(1)
        screen.shows("About y", "retry 1", "hiccup", "second", "10 in, 5 out")
        assert "About x" not in screen.text


def test_a_single_call_streams(debug, server):
    screen = debug(Graph().add(LLM(name="n", prompt="a longer prompt")))
    record, seen = screen.run._record, threading.Event()

    def hold_the_first_words(event):
        result = record.get(Address("n"))
        if result and result.detail("stream"):
            seen.wait(60)

    record.listen(hold_the_first_words)
    screen.press("Run")
    screen.shows("reply, so far", "echo")
    assert "echo: a longer" not in screen.text
    seen.set()
    screen.finishes()


def test_tool_calls_and_recalled_passages_are_shown(debug, server):
    def add(a: int, b: int) -> int:
        return a + b

    server.replies(Say(tools=[("add", {"a": 20, "b": 22})]), "Done.")
    run = Graph().add(Agent("helper", "Help.", tools=[add]), LLM(name="n", prompt="Add.", agent="helper")).run()
    record, recalled = run.view.record, [{"text": "a passage", "score": 0.8125, "source": "notes"}]
    record.emit(Put(Address("n"), record.get(Address("n"))._replace(details={"recalled": recalled})))
    screen = debug(run)
    screen.open("n", "Calls")
    screen.shows("asks for add", "tool add", "42", "Done.", "score 0.81 · notes", "a passage")
    screen.open("n", "Tools")
    assert screen.column("result") == ["42"]


def test_a_failure_opens_its_node_with_prints_and_traceback(debug):
    def b(a):
        print("about to divide")
        return a / 0

    screen = debug(pair().add(b))
    screen.press("Run")
    screen.shows("about to divide", "return a / 0", "ZeroDivisionError")
    until(lambda: screen.canvas.selected == "b")


def test_the_log_has_a_query_as_it_was_sent(debug):
    screen = debug(Graph().add(SQL(name="q", query="select 1 as one")).run())
    screen.open("q", "Log")
    screen.shows("as one")


def test_each_pass_of_a_loop_in_a_subgraph_can_be_chosen(debug):
    inner = Graph().add(Python(name="grow", function=lambda item, grow=0: (grow or item) * 2))
    inner.connect("grow", "grow", max_iterations=3)
    screen = debug(Graph().add(Subgraph(name="each", graph=inner, for_each="[1, 5]")).run())
    screen.open("each.grow", "Output")
    assert screen.column("grow") == ["8", "40"]
    screen.type("Pass", 2)
    assert screen.column("grow") == ["4", "20"]
    assert screen.grid.page["code"] == 'run.rows("each.grow", iteration=2)'


@pytest.mark.parametrize("tab", ["Output", "Inputs", "Calls"])
def test_the_line_of_python_runs_in_the_notebook(debug, server, tab):
    with Notebook() as notebook:
        notebook.shell.user_ns["support"] = graph = triage(server)
        screen = debug(graph.run())
        screen.open("triage", tab)
        screen.grid.hear({"action": "query", "query": {"sort": 0, "descending": True}})
        table = notebook(screen.grid.page["code"])
    assert screen.grid.page["code"].startswith("support.last_run.")
    assert [str(cell) for cell in table.iloc[:, 0]] == [row["cells"][0] for row in screen.grid.page["rows"]]
    assert len(table) == 3


def test_only_a_page_of_a_large_table_leaves_the_kernel(debug):
    screen = debug(
        Graph().add(Python(name="big", function=lambda: pd.DataFrame({"n": range(100_005)}))).run(store=False)
    )
    screen.grid.hear({"action": "turn", "first": 10**9})
    assert screen.column("n") == ["100000", "100001", "100002", "100003", "100004"]
    assert len(json.dumps(screen.grid.page)) < 2000


def test_an_edit_of_the_wrong_type_is_refused_and_a_right_one_is_saved(debug, server):
    screen = debug(triage(server).run())
    screen.pick(1)
    screen.press("Edit")
    screen.type("stars", "many")
    screen.press("Save")
    screen.shows("'stars' must be a whole number, not 'many'")
    assert screen.run["triage"]["stars"].tolist() == [1, 1, 1]
    screen.type("stars", "5")
    screen.press("Save")
    until(lambda: [row["tag"] for row in screen.grid.page["rows"]] == ["", "edited", ""])
    assert screen.run["triage"]["stars"].tolist() == [1, 5, 1]


def test_a_row_of_a_table_is_edited_in_its_own_types(debug):
    table = pd.DataFrame({"n": [1, 2], "day": pd.to_datetime(["2025-01-01", "2025-01-02"]), "code": ["a", "b"]})
    screen = debug(Graph().add(Python(name="t", function=lambda: table)).run())
    screen.pick(1)
    screen.press("Edit")
    screen.type("day", "soon")
    screen.press("Save")
    screen.shows("The column 'day' holds datetime64")
    screen.type("day", "2025-03-04")
    screen.type("code", "007")
    screen.press("Save")
    until(lambda: screen.column("code") == ["a", "007"])
    assert screen.run["t"].iloc[1].tolist() == [2, pd.Timestamp("2025-03-04"), "007"]
    assert screen.run["t"].dtypes.equals(table.dtypes)
    assert table["code"].tolist() == ["a", "b"]


def test_a_row_inside_a_subgraph_is_edited_where_it_belongs(debug):
    inner = Graph().add(Python(name="twice", function=lambda item: item * 2))
    screen = debug(Graph().add(Subgraph(name="each", graph=inner, for_each="[1, 2, 3]", when="item != 1")).run())
    screen.open("each.twice", "Output")
    screen.pick(1)
    screen.press("Edit")
    screen.type("twice", "60")
    screen.press("Save and continue")
    until(lambda: screen.run.status == "completed" and screen.run["each"] == [None, {"twice": 4}, {"twice": 60}])


def test_a_pinned_correction_is_marked_and_holds_in_the_next_run(debug, server):
    screen = debug((graph := triage(server)).run())
    screen.pick(2)
    screen.press("Edit")
    screen.type("topic", "refund")
    screen.press("Save and pin")
    until(
        lambda: [row["tag"] for row in screen.grid.page["rows"]] == ["", "", "pinned"] and "Save" not in screen.enabled
    )
    assert graph.pins("triage")[["text", "topic"]].values.tolist() == [["z", "refund"]]
    first = screen.run
    screen.press("Restart")
    until(lambda: screen.run is not first)
    screen.press("Run")
    screen.finishes()
    # Both at once, since the earlier run's page and a half-done one each show one of them.
    wanted = ["other", "other", "refund"], [None, None, "pinned"]
    until(lambda: (screen.column("topic"), screen.column("_origin")) == wanted)
    screen.pick(2)
    screen.press("Edit")
    screen.type("topic", "other")
    screen.press("Save")
    until(lambda: graph.pins("triage")["topic"].tolist() == screen.column("topic")[2:] == ["other"])
    screen.press("Unpin")
    until(lambda: graph.pins("triage").empty)


def test_run_from_here_and_run_row_again_ask_afresh(debug, server):
    screen = debug(triage(server).run())
    screen.pick(1)
    screen.press("Run row again")
    until(lambda: server.prompts[3:] == ["About y"])
    screen.press("Run from here")
    until(lambda: len(server.prompts) == 7)
    screen.finishes()


def test_the_previous_run_is_compared(debug, server):
    first = (graph := triage(server)).run()
    server.script = lambda request: {"topic": "refund" if "y" in request.prompt else "other", "stars": 1}
    graph.add(graph.nodes["triage"].replace(prompt="On {{ item.text }}"))
    screen = debug(graph.run())
    screen.open("triage", "Compare")
    screen.shows("1 of 3", f"Before is run {first.id}. After is this run, {screen.run.id}")
    assert screen.column("topic_after") == ["refund"]


def sorted_people():
    return pd.DataFrame({"name": ["Ann", "Bob", "Cy"], "team": ["red", "blue", "blue"]}, index=[119, 0, 7])


def test_a_sorted_table_shows_both_numbers_of_a_row(debug):
    graph = Graph().add(Template(name="hello", for_each="people", template="Hi {{ item.name }}"))
    screen = debug(graph.run({"people": sorted_people()}))
    screen.open("hello", "Output")
    until(lambda: screen.column("name") == ["Ann", "Bob", "Cy"])
    assert screen.grid.page["numbered"]
    assert [(row["position"], row["label"]) for row in screen.grid.page["rows"]] == [(0, "119"), (1, "0"), (2, "7")]
    screen.pick(0)
    screen.press("Edit")
    screen.shows("Edit row 0 (index 119) of hello")
    screen.grid.hear({"action": "download"})
    lines = until(lambda: screen.downloads.get("hello.csv")).decode("utf-8-sig").splitlines()
    assert lines[0].startswith("row,index,name") and lines[1].startswith("0,119,Ann")


@pytest.mark.parametrize(("typed", "shown"), [("0", "Ann"), ("index 0", "Bob"), ("index 8", "No row of 'hello'")])
def test_the_row_box_takes_a_position_or_an_index(debug, server, typed, shown):
    graph = Graph().add(LLM(name="hello", for_each="people", prompt="Hi {{ item.name }}"))
    screen = debug(graph, {"people": sorted_people()})
    screen.open("hello", "Prompt")
    screen.type("Row", typed)
    screen.shows(shown)


def test_stepping_into_a_subgraph_and_out_of_it(debug):
    screen = debug(Graph().add(Subgraph(name="inner", graph=pair()), Python(name="last", function=lambda inner: 0)))
    screen.press("Step in")
    until(lambda: screen.run.next == "inner.a")
    screen.press("Step")
    until(lambda: screen.run.next == "inner.b")
    screen.press("Step out")
    until(lambda: screen.run.next == "last")


def test_a_long_map_is_read_a_page_at_a_time(debug, monkeypatch):
    graph = Graph("long").add(Python(name="twice", for_each="numbers", function=lambda item: item * 2))
    run = graph.open_run(graph.run({"numbers": list(range(5000))}).id)
    read, real = [], Journal._at_hand
    monkeypatch.setattr(Journal, "_at_hand", lambda self, numbers: read.extend(numbers) or real(self, numbers))
    assert run.summary().rows_done.tolist() == [5000]
    screen = debug(run)
    screen.open("twice", "Output")
    until(lambda: screen.column("twice"))
    screen.grid.hear({"action": "turn", "first": 4990})
    assert screen.column("twice")[-1] == "9998" and len(read) < 200


def test_restart_keeps_inputs_and_breakpoints(debug):
    graph = pair().add(Python(name="a", function=lambda x: x))
    screen = debug(graph.start({"x": 4}, breakpoints=["b"]).wait())
    first = screen.run
    screen.press("Restart")
    until(lambda: screen.run is not first)
    screen.press("Run")
    until(lambda: screen.canvas.marks["a"][0] == "completed" and screen.canvas.selected == "b" and "a" in screen.run)
    assert screen.run.wait().statuses == {"a": "completed", "b": "pending"}
    assert screen.run["a"] == 4


def test_a_stored_run_opens(debug):
    screen = debug(pair().open_run(pair().run().id))
    assert screen.column("b") == ["2"]
    assert screen.toolbar == {"Restart"}


def test_the_graph_is_exported(debug):
    screen = debug(graph := Graph("hello").add(Template(name="a", template="x")))
    screen.press("Export JSON")
    assert until(lambda: screen.downloads) == {"hello.json": graph.to_json().encode()}


def test_a_secret_is_neither_shown_nor_downloaded_and_outlasts_an_edit(debug, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", secret := "marker-shop-0123456789")
    screen = debug(Graph().add(Python(name="a", function=lambda: {"token": secret, "n": 1})).run(store=False))
    screen.pick(0)
    screen.press("Edit")
    screen.type("n", "2")
    screen.grid.hear({"action": "download"})
    assert until(lambda: screen.downloads) == {"a.csv": b"row,token,n\r\n0,[secret],1\r\n"}
    assert "marker-" not in str([widget.get_state() for widget in screen._walk(screen.debugger, hidden_too=True)])
    screen.press("Save")
    until(lambda: screen.column("n") == ["2"])
    assert screen.run["a"] == {"token": secret, "n": 2}


def test_a_value_that_cannot_be_shown_breaks_only_its_tab(debug):
    class Shy:
        def __str__(self):
            raise RuntimeError("no peeking")

    screen = debug(pair().add(Python(name="b", function=lambda a: Shy())).run(store=False))
    screen.shows("RuntimeError: no peeking")
    screen.open("a", "Output")
    assert screen.column("a") == ["1"]


def test_closing_ends_all_listening_and_frees_every_widget(monkeypatch):
    run = pair().add(Approval(name="sure", question="{{ a }}?")).run()
    listeners, made = run._record.listeners, []
    monkeypatch.setattr(w.Widget, "_widget_construction_callback", made.append)
    run.debug(static=False).close()
    assert (run._record.listeners, run.graph._watchers) == (listeners, [])
    assert made and [each for each in made if each.comm] == []
    assert run.answer("sure", True).resume().wait()["b"] == 2


def test_without_widgets_the_debugger_is_a_page_of_text_and_pictures():
    debugger = pair().add(Python(name="a", function=lambda: "<script>$1 or $2")).debug()
    assert debugger.run.next == "a"
    debugger.run.step()
    page = debugger._repr_html_()
    assert "&lt;script&gt;$1 or $2" in page
    assert "<script>" not in page
    assert page.count("<img") == 2


def letters(server, people):
    inner = Graph().add(LLM(name="draft", prompt="Hi {{ item.name }}"), LLM(name="end", prompt="End {{ draft }}"))
    return Graph("letters", variables={"people": people}).add(Subgraph(name="each", graph=inner, for_each="people"))


def test_a_stop_in_a_subgraph_shows_its_own_row(debug, server):
    people = pd.DataFrame({"name": [f"n{n}" for n in range(100)]}, index=range(200, 100, -1))
    screen = debug(letters(server, people), breakpoints=["each.draft"])
    for row in range(3):
        screen.press("Run")
        screen.shows(f"What this node will send for row {row} (index {200 - row}).", f"Hi n{row} ")
    until(lambda: screen.canvas.marks["each.end"][:2] == ["pending", "2/100"])
    screen.type("Row", "99")
    screen.shows("for row 99 (index 101)", "Hi n99")
    screen.open("each.draft", "Inputs")
    assert "n99" in str(screen.column("value"))
    screen.type("Row", "100")
    screen.shows("Node 'each' has no row 100: it has 100 rows.")
    screen.press("Run")
    screen.shows("What this node reads for row 3 (index 197).")
    screen.press("Step")
    screen.shows("Next is 'each.end', row 3 (index 197).")
    screen.open("each.draft", "Prompt")
    screen.shows("What this node sent for row 3 (index 197).")
    assert server.prompts[-1] == "Hi n3" and "Restart" in screen.toolbar


def test_a_stop_in_a_loop_shows_the_prompt_of_the_pass_to_come(debug, server):
    graph = Graph().add(LLM(name="poem", prompt="Better: {{ poem | default('nothing') }}"))
    screen = debug(graph.connect("poem", "poem", max_iterations=3), breakpoints=["poem"])
    screen.press("Run")
    screen.shows("will send for pass 2.", "Better: echo: Better: nothing")
    screen.type("Pass", 1)
    screen.shows("sent for pass 1.")
    assert server.prompts == ["Better: nothing"]


def test_a_failure_in_a_subgraph_opens_at_its_row(debug):
    inner = Graph().add(Python(name="share", function=lambda item: 1 / item))
    screen = debug(Graph().add(Subgraph(name="each", graph=inner, for_each="[2, 1, 0]")))
    screen.press("Run")
    screen.shows("ZeroDivisionError")
    screen.open("each.share", "Inputs")
    screen.shows("reads for row 2.")


def test_the_prompt_stays_after_the_run_and_follows_the_picked_row(debug, server):
    screen = debug(triage(server).run().set("triage", {"topic": "refund"}, row=0))
    screen.open("triage", "Prompt")
    screen.shows("Nothing was sent for row 0, since its value was set by hand")
    screen.open("triage", "Output")
    screen.pick(2)
    screen.open("triage", "Prompt")
    screen.shows("What this node sent for row 2.", "About z")


def test_after_an_edit_the_run_is_compared_with_itself_before_it_page_by_page(debug, server):
    server.script = lambda request: request.prompt
    graph = Graph("words").add(LLM(name="word", for_each="range(25)", prompt="old {{ item }}"))
    with Notebook() as notebook:
        notebook.shell.user_ns["graph"], older = graph, graph.run()
        graph.add(graph.nodes["word"].replace(prompt="one {{ item }}"))
        screen = debug(graph.run())
        graph.add(graph.nodes["word"].replace(prompt="two {{ item }}"))
        screen.press("Run")
        until(lambda: len(server.requests) == 75)
        screen.finishes()
        screen.open("word", "Compare")
        screen.shows("Before is this run before change 1, the edit at", "25 of 25 rows changed")
        screen.grid.hear({"action": "turn", "first": 20})
        assert (screen.column("word_before")[-1], screen.column("word_after")[-1]) == ("one 24", "two 24")
        assert notebook(screen.grid.page["code"]).word_before[24] == "one 24"
        screen.type("Against", f"run {older.id}")
        assert notebook(screen.grid.page["code"]).word_before[0] == screen.column("word_before")[0] == "old 0"


def test_every_option_of_a_node_and_its_model_is_shown_and_no_key(debug, server):
    model = server.model(temperature=0.25, api_key="marker-key-0123456789", headers={"x-team": "marker-team-01234"})
    screen = debug(Graph().add(LLM(name="n", prompt="Hello there", retries=7, model=model)))
    screen.open("n", "Options")
    screen.shows(*LLM.model_fields, *type(model).model_fields, "Hello there", "0.25", "(set, and not shown)")
    assert "marker-" not in screen.text


def test_the_options_of_a_subgraph_and_a_function_are_shown(debug):
    screen = debug(Graph().add(Subgraph(name="inner", graph=pair())))
    for path, shown in {"inner": '"nodes"', "inner.b": "lambda a: a + 1"}.items():
        screen.open(path, "Options")
        screen.shows(shown)


def test_what_was_typed_in_a_form_outlasts_a_click_elsewhere(debug, server):
    screen = debug(triage(server).run())
    screen.pick(1)
    screen.press("Edit")
    screen.type("stars", "5")
    screen.pick(2)
    screen.press("Edit")
    screen.shows("Save that, or cancel it, first.")
    screen.open("triage", "Log")
    screen.press("Save")
    until(lambda: screen.run["triage"]["stars"].tolist() == [1, 5, 1])


def test_a_batch_is_collected_by_run_and_outlasts_a_restart(debug):
    with closing(Vendor("openai")) as vendor:
        graph = Graph("batch", model=vendor.model()).add(LLM(name="n", for_each="['a', 'b']", prompt="{{ item }}"))
        screen = debug(first := graph.run(batch=True))
        screen.shows("job0")
        screen.press("Restart")
        until(lambda: screen.run is not first)
        screen.press("Run")
        until(lambda: "job0" in screen.run.reason)
        vendor.finish()
        screen.press("Run")
        screen.finishes()
        assert (screen.run["n"], vendor.heard, len(vendor.jobs)) == (["echo: a", "echo: b"], [], 1)


def test_a_replay_is_restarted_as_a_replay(debug, server):
    (graph := triage(server)).run(store=False).record("calls.json")
    screen = debug(first := graph.run(replay="calls.json"))
    screen.press("Restart")
    until(lambda: screen.run is not first)
    screen.press("Run")
    screen.finishes()
    assert len(server.requests) == 3
    with pytest.raises(GraphError, match="a new one would be real"):
        graph.open_run(first.id).debug(static=True).restart()


def test_a_packed_row_shows_its_own_prompt_and_its_share(debug, server):
    graph = triage(server)
    server.script = packs.answering(lambda text: {"topic": "other", "stars": len(text)})
    screen = debug(graph.add(graph.nodes["triage"].replace(rows_per_call=3)).run())
    screen.open("triage", "Calls")
    assert (screen.column("packed"), len(server.requests)) == (["3"] * 3, 1)
    screen.pick(1)
    screen.shows("its share of a request for 3 rows")
    screen.open("triage", "Prompt")
    screen.shows("sent for row 1. It went as one of 3 rows in a request", "About y")


def test_a_date_is_edited_and_pinned(debug, server):
    server.script = lambda request: {"day": "2025-01-02", "lines": [{"name": "tea", "due": "2025-02-03"}]}
    graph = Graph().add(LLM(name="n", prompt="When?", outputs="day: date, lines: list[{name: str, due: date}]"))
    screen = debug(graph.run())
    screen.press("Edit")
    screen.type("day", "2025-03-04")
    screen.press("Save and pin")
    until(lambda: str(screen.run["n"]["day"]) == "2025-03-04")
    assert graph.run()["n"] == screen.run["n"] and len(server.requests) == 1
