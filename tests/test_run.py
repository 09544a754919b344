"""Controlling a run from Python."""

import signal
import threading

import pandas as pd
import pytest

from agentnb import LLM, Approval, Graph, GraphError, Python, Subgraph, Template
from tests.support.machine import until


def line():
    return Graph("line").add(
        Template(name="a", template="1"),
        Template(name="b", template="{{ a }}2"),
        Template(name="c", template="{{ b }}3"),
    )


def done(run):
    return [name for name, status in run.statuses.items() if status == "completed"]


class Held:
    """Makes the server answer the first rows, and hold the others until `release`."""

    def __init__(self, server, answered):
        self.release = threading.Event()
        server.script = lambda request: (int(request.prompt) < answered or self.release.wait(60)) and request.prompt
        node = LLM(name="ask", prompt="{{ item }}", for_each="rows", concurrency=2)
        self.graph = Graph(variables={"rows": list(range(20))}).add(node)
        self.is_reached = lambda: len(server.requests) == answered + 2


def test_a_step_runs_exactly_one_node_by_priority_and_then_by_order():
    run = (
        line()
        .add(Template(name="urgent", template="!", priority=1), Template(name="late", template="."))
        .start(paused=True)
    )
    assert (run.status, done(run), run.next) == ("paused", [], "urgent")
    assert done(run.step()) == ["urgent"]
    assert done(run.step().step()) == ["a", "b", "urgent"]
    assert run.status == "paused"
    assert run.step().step().status == "completed"


def test_a_breakpoint_pauses_before_its_node():
    run = line().start(breakpoints=["c"]).wait()
    assert (run.status, done(run), run.next) == ("paused", ["a", "b"], "c")
    assert run.resume().wait()["c"] == "123"


def test_a_breakpoint_in_a_loop_pauses_in_each_pass():
    run = line().connect("c", "b", max_iterations=2).start(breakpoints=["b"]).wait()
    assert run.resume().wait().status == "paused"
    assert run.resume().wait().status == "completed"


def test_a_breakpoint_can_be_inside_a_subgraph():
    run = Graph().add(Subgraph(name="inner", graph=line())).start(breakpoints=["inner.c"]).wait()
    assert (run.status, run["inner.b"], "inner.c" in run) == ("paused", "12", False)
    assert run.resume().wait()["inner"]["c"] == "123"


def test_targets_run_only_what_they_need():
    graph = line().add(Template(name="other", template="{{ absent }}"))
    assert done(graph.run(targets=["b"])) == ["a", "b"]
    with pytest.raises(GraphError, match="no node 'd'"):
        graph.run(targets=["d"])


def test_set_replaces_a_value_and_makes_what_follows_pending():
    run = line().run().set("b", "x")
    assert run.statuses == {"a": "completed", "b": "completed", "c": "pending"}
    assert run.resume().wait()["c"] == "x3"


def test_set_can_stand_in_for_a_node_that_has_not_run(server):
    graph = Graph().add(LLM(name="a", prompt="hi"), Template(name="b", template="{{ a }}!"))
    assert graph.start(paused=True).set("a", "mine").resume().wait()["b"] == "mine!"
    assert server.requests == []


def test_a_value_set_before_its_turn_outlasts_other_changes():
    run = line().start(paused=True).set("c", "x").set("a", "y").resume().wait()
    assert (run["b"], run["c"]) == ("y2", "x")


def test_set_replaces_one_row_and_refuses_the_wrong_type(server):
    server.replies({"n": 1})
    graph = Graph().add(LLM(name="a", prompt="{{ item.k }}", for_each="rows", outputs="n: int"))
    graph.add(Python(name="total", function=lambda a: int(a.n.sum())))
    run = graph.run({"rows": pd.DataFrame({"k": ["x", "y"]})})

    with pytest.raises(GraphError, match="not a value of 'a'"):
        run.set("a", {"n": "many"}, row=1)
    with pytest.raises(GraphError, match="rows are 0 to 1"):
        run.set("a", {"n": 5}, row=2)

    assert run.set("a", {"n": 5}, row=1).resume().wait()["total"] == 6
    assert len(server.requests) == 2


def test_a_pause_in_mid_map_lets_calls_land_and_starts_no_more(server):
    held = Held(server, answered=5)
    run = held.graph.start()
    until(held.is_reached)

    run.pause()
    held.release.set()

    assert run.wait().status == "paused"
    assert (run.rows("ask")._status == "completed").sum() == len(server.requests) == 7
    assert run.resume().wait()["ask"] == [str(n) for n in range(20)]
    assert len(server.requests) == 20


def test_a_stop_does_not_wait_for_calls_yet_keeps_their_replies(server):
    held = Held(server, answered=5)
    run = held.graph.start()
    until(held.is_reached)

    assert (run.stop().status, run.statuses) == ("stopped", {"ask": "pending"})
    held.release.set()

    assert run.resume().wait()["ask"] == [str(n) for n in range(20)]
    assert len(server.requests) == 20


def test_an_interrupt_starts_no_new_call_and_keeps_the_run_resumable(server):
    held = Held(server, answered=5)
    main = threading.main_thread().ident
    threading.Thread(target=lambda: until(held.is_reached) and signal.pthread_kill(main, signal.SIGINT)).start()

    with pytest.raises(KeyboardInterrupt):
        held.graph.run()

    run = held.graph.last_run
    assert (run.status, run["ask"][:6], len(server.requests)) == ("stopped", ["0", "1", "2", "3", "4", None], 7)
    held.release.set()
    assert run.resume().wait().status == "completed"


def test_a_stop_abandons_a_blocking_function():
    started, release = threading.Event(), threading.Event()
    run = Graph().add(Python(name="hangs", function=lambda: started.set() or release.wait(60))).start()
    started.wait(30)
    assert run.stop().statuses == {"hangs": "pending"}
    release.set()
    assert run.resume().wait()["hangs"] is True


def test_wait_gives_up_after_its_timeout_and_the_run_goes_on():
    release = threading.Event()
    run = Graph().add(Python(name="hangs", function=lambda: release.wait(60))).start()
    with pytest.raises(TimeoutError):
        run.wait(0.01)
    release.set()
    assert run.wait().status == "completed"


def approving(**options):
    return Graph("approving").add(
        LLM(name="draft", prompt="{{ item }}", for_each="rows"),
        Approval(name="ok", question="Send {{ item }}?", for_each="draft"),
        Python(name="sent", function=lambda item: item.get("text", "as it was"), for_each="ok"),
        Template(name="other", template="x"),
    )


def test_approvals_wait_row_by_row_and_repeat_no_call(server):
    run = approving().run({"rows": ["a", "b", "c"]})
    assert (run.status, run.statuses["ok"], run.statuses["other"]) == ("paused", "waiting", "completed")
    assert list(run.questions().question) == ["Send echo: a?", "Send echo: b?", "Send echo: c?"]

    run.answer("ok", False, row=0).answer("ok", "edited", row=1)
    assert list(run.resume().wait().questions().row) == [2]

    assert run.answer("ok", True).resume().wait()["sent"] == [None, "edited", "as it was"]
    assert len(server.requests) == 3


def test_a_rejection_skips_what_follows():
    graph = Graph().add(Approval(name="ok", question="Go?"), Template(name="go", template="x", after="ok"))
    run = graph.run().answer("ok", False).resume().wait()
    assert (run.status, run.statuses["go"], run["ok"]) == ("completed", "skipped", {"approved": False})


def test_an_answer_is_remembered_for_its_question():
    graph = Graph().add(Approval(name="ok", question="Spend {{ n }}?"))
    graph.run({"n": 1}).answer("ok", True)
    assert graph.run({"n": 1}).status == "completed"
    assert graph.run({"n": 2}).status == "paused"


def test_an_answer_takes_effect_while_other_branches_still_run():
    after_answer = threading.Event()
    graph = Graph().add(
        Approval(name="ok", question="Go?"), Python(name="slow", function=lambda: after_answer.wait(30))
    )
    run = graph.add(Python(name="go", function=lambda ok: after_answer.set())).start()
    until(lambda: run.statuses["ok"] == "waiting")
    assert run.answer("ok", True).wait()["slow"] is True


def test_a_waiting_row_of_a_subgraph_does_not_hold_up_the_others():
    child = Graph("child").add(Approval(name="ok", question="{{ item }}?", when="item == 0"))
    child.add(Template(name="end", template="{{ item }}"))
    graph = Graph().add(Subgraph(name="each", graph=child, for_each="rows", concurrency=1))
    run = graph.run({"rows": [0, 1, 2]})
    assert list(run.rows("each")._status) == ["waiting", "completed", "completed"]
    assert run.answer("each.ok", True, row=0).resume().wait().status == "completed"


def test_answering_what_does_not_wait_says_what_does():
    run = line().add(Approval(name="ok", question="Go?")).run()
    with pytest.raises(GraphError, match="Waiting: 'ok'"):
        run.answer("a", True)


def test_stepping_passes_a_node_that_waits():
    run = Graph().add(Approval(name="ok", question="Go?"), Template(name="other", template="x")).start(paused=True)
    assert run.step().step().statuses == {"ok": "waiting", "other": "completed"}
    assert run.answer("ok", True).step().status == "completed"


def test_a_breakpoint_does_not_pause_again_after_an_answer():
    run = Graph().add(Approval(name="ok", question="Go?")).start(breakpoints=["ok"]).wait().resume().wait()
    assert run.answer("ok", True).resume().wait().status == "completed"
