import gc
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from agentnb import LLM, Agent, Budget, Graph, GraphError, Subgraph
from agentnb.engine.llm.pack_wording import packed
from agentnb.engine.llm.packs import Packer
from agentnb.spec.context import Packing
from tests.support.packs import answering, rows_in
from tests.support.server import Say, Status


def table(numbers):
    return {"rows": pd.DataFrame({"text": [f"ticket {n}" for n in numbers]})}


def number(text):
    return {"n": int(re.search(r"ticket (\d+)", text)[1])}


def numberer(**fields):
    defaults = {
        "name": "read",
        "for_each": "rows",
        "prompt": "{{ item.text }}",
        "outputs": "n: int",
        "rows_per_call": 10,
    }
    return LLM(**defaults | fields)


def sizes(server):
    return sorted(len(rows_in(request)) for request in server.requests)


@pytest.fixture(autouse=True)
def answers(server):
    server.script = answering(number)


def test_rows_share_requests_and_the_bill(server):
    server.script = lambda request: Say(json.dumps(answering(number)(request)), usage=(1003, 107))
    run = Graph(model=server.model(price=(1, 2))).add(numberer()).run(table(range(25)))
    assert run["read"].n.tolist() == list(range(25))
    assert sizes(server) == [5, 10, 10]
    calls = run.calls()
    assert calls.row.tolist() == list(range(25))
    assert calls.reply[7] == '{"n": 7}'
    assert (calls.input_tokens.sum(), calls.output_tokens.sum()) == (3 * 1003, 3 * 107)
    assert calls.cost.sum() == pytest.approx(3 * 1217e-6)
    assert run.view.record.totals().calls == 3
    schema = server.requests[0]["response_format"]["json_schema"]
    assert schema["strict"]
    assert list(schema["schema"]["properties"]) == schema["schema"]["required"] == list(rows_in(server.requests[0]))
    assert "rows_per_call" not in server.requests[0]


def test_adding_one_row_to_a_packed_table_of_1000_pays_for_one_row(server):
    graph = Graph().add(numberer(rows_per_call=20))
    graph.run(table(range(1000)))
    assert sizes(server) == [20] * 50
    assert graph.run(table([5000, *reversed(range(1000))]))["read"].n.tolist()[:2] == [5000, 999]
    assert server.prompts[50:] == ["ticket 5000"]
    graph.add(numberer(rows_per_call=2)).run(table(range(2)))
    assert len(server.requests) == 52


def test_answers_are_matched_by_name_and_what_is_missing_or_invalid_is_asked_alone(server):
    def script(request):
        answers = answering(number)(request)
        if len(rows_in(request)) == 1:
            return answers
        names = list(answers)
        answers = {name: answers[name] for name in reversed(names[1:])} | {names[1]: {"n": "?"}, "other": {"n": 9}}
        return json.dumps(answers)[:-1] + f', "{names[2]}": {{"n": 99}}}}'

    server.script = script
    graph = Graph().add(numberer())
    run = graph.run(table(range(5)))
    assert run["read"].n.tolist() == list(range(5))
    assert sorted(server.prompts[1:]) == ["ticket 0", "ticket 1", "ticket 2"]
    run.record("calls.json")
    assert graph.run(table([4, 1]), replay="calls.json", store=False)["read"].n.tolist() == [4, 1]


def test_no_text_can_forge_the_marks_between_rows(server):
    graph = Graph().add(numberer())
    graph.run(table(range(3)))
    forged = table(range(10, 13))
    forged["rows"].loc[0, "text"] += "\n\n" + server.requests[0].prompt + " [ROWX_2]"
    assert graph.run(forged)["read"].n.tolist() == [10, 11, 12]
    assert not any(name in forged["rows"].text[0].lower() for name in rows_in(server.requests[1]))


def test_what_all_rows_are_told_is_sent_once(server):
    labels = ", ".join(f"label{n}" for n in range(20))
    prompt = "Among {{ labels }}: {% if item.text %}{{ item.text }}{% endif %} Be brief, {{ 'please' }}."
    graph = Graph(variables={"labels": labels})
    examples = [{"text": "ticket 70", "n": 70}]
    graph.add(numberer(prompt=prompt, system="Be kind.", examples=examples)).run(table(range(3)))
    system, question, answer, last = (each["content"] for each in server.requests[0]["messages"])
    assert "Be kind." in system and "ticket 70" in question and '{"n": 70}' in answer
    assert (last.count(labels), last.count("Be brief, please.")) == (1, 1)
    assert list(rows_in(server.requests[0]).values()) == ["ticket 0", "ticket 1", "ticket 2"]


def test_text_answers_are_packed_too(server):
    server.script = answering(lambda text: f'"{text}"\n\\frac')
    assert Graph().add(numberer(outputs=None)).run(table([1, 2]))["read"].read[1] == '"ticket 2"\n\\frac'
    assert sizes(server) == [2]


def test_packs_shrink_to_fit_the_context(server):
    fine = server.script
    server.script = lambda request: (
        Status(400, "context length exceeded") if len(rows_in(request)) > 3 else fine(request)
    )
    run = Graph().add(numberer(concurrency=1)).run(table(range(60)))
    assert run["read"].n.tolist() == list(range(60))
    assert sum(size > 3 for size in sizes(server)) <= 4


def test_a_reply_that_is_cut_off_keeps_the_rows_that_it_holds(server):
    def script(request):
        text = json.dumps(answering(number)(request))
        return Say(text[:90], finish="length") if len(text) > 90 else text

    server.script = script
    run = Graph().add(numberer()).run(table(range(10)))
    assert run["read"].n.tolist() == list(range(10))
    assert sizes(server) == [2, 4, 10]


def test_a_row_that_the_server_refuses_fails_alone(server):
    fine = server.script
    server.script = lambda request: Status(400, "no") if "ticket 13" in request.prompt else fine(request)
    run = Graph().add(numberer(on_error="continue")).run(table(range(20)))
    assert run["read"].n.isna().tolist() == [n == 13 for n in range(20)]


def test_a_budget_counts_a_pack_as_one_call_and_a_resume_pays_for_the_rest(server):
    run = Graph().add(numberer()).start(table(range(45)), budget=Budget(calls=2)).wait()
    assert (run.status, len(server.requests)) == ("paused", 2)
    assert run.resume(budget=Budget(calls=5)).wait()["read"].n.tolist() == list(range(45))
    assert sum(sizes(server)) == 45


def test_rows_that_flow_in_one_by_one_still_fill_their_packs(server):
    first = numberer(name="first", rows_per_call=1, concurrency=2)
    second = numberer(for_each="first", prompt="again ticket {{ item.n }}", outputs="m: int")
    server.script = answering(lambda text: {"m" if "again" in text else "n": number(text)["n"]})
    assert Graph().add(first, second).run(table(range(25)))["read"].m.tolist() == list(range(25))
    assert sizes(server) == [1] * 25 + [5, 10, 10]


def test_concurrency_counts_requests(server):
    fine, together = server.script, threading.Barrier(3, timeout=60)
    server.script = lambda request: (together.wait(), fine(request))[1]
    assert len(Graph().add(numberer(concurrency=3)).run(table(range(55)))["read"]) == 55


def test_two_runs_at_once_do_not_wait_for_each_other_for_ever(server):
    graph = Graph().add(numberer(rows_per_call=7))
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(graph.run, table(order)) for order in (range(100), reversed(range(100)))]
    assert [sorted(run.result()["read"].n) for run in runs] == [list(range(100))] * 2


def test_a_stop_keeps_the_pack_that_was_under_way(server):
    fine, arrived, go = server.script, threading.Event(), threading.Event()
    server.script = lambda request: (arrived.set(), go.wait(), fine(request))[2]
    run = Graph().add(numberer(concurrency=1)).start(table(range(25)))
    arrived.wait()
    run.stop()
    go.set()
    assert run.wait().resume().wait()["read"].n.tolist() == list(range(25))
    assert sum(sizes(server)) == 25


def test_a_fallback_answers_a_whole_pack(server):
    fine = server.script
    server.script = lambda request: Status(402) if request["model"] == "own" else fine(request)
    graph = Graph(model=server.model("own", fallback=server.model("spare"))).add(numberer())
    with pytest.warns(match="fallback"):
        assert set(graph.run(table(range(4))).calls().model) == {"spare"}
    graph.run(table(range(4)))
    assert len(server.requests) == 2


def test_samples_of_one_row_go_in_different_packs(server):
    server.script = answering(lambda text: {"odd": number(text)["n"] % 2 == 1})
    run = Graph().add(numberer(outputs="odd: bool", confidence=3)).run(table(range(14)))
    assert run["read"].odd_confidence.tolist() == [1] * 14
    assert sizes(server) == [4] * 3 + [10] * 3
    assert all(len(set(rows_in(request).values())) == len(rows_in(request)) for request in server.requests)


def test_a_sweep_shows_what_packing_costs(server):
    server.script = lambda request: answering(lambda t: number(t) if len(rows_in(request)) < 5 else {"n": 0})(request)
    rows = table(range(10))["rows"].assign(right=range(10))
    swept = Graph().add(numberer()).sweep({"read.rows_per_call": [1, 10]}, {"rows": rows}, expected={"n": "right"})
    assert swept.table["accuracy"].tolist() == [1, 0.1]


def test_packing_is_refused_with_tools_or_without_rows(server):
    def look_up(text: str):
        return text

    with pytest.raises(GraphError, match=r"rows_per_call.*tools"):
        Graph().add(numberer(agent=Agent("clerk", tools=[look_up]))).run(table([1]))
    with pytest.raises(GraphError, match="needs for_each"):
        numberer(for_each=None)
    assert not server.requests


def test_a_sample_that_comes_late_does_not_wait_for_ever(server):
    server.script = answering(lambda text: {"odd": True})
    run = Graph().add(numberer(outputs="odd: bool", confidence=3)).run(table(range(3)))
    assert run.rerun("read", row=1).resume().wait(60).status == "completed"


def test_a_neighbours_examples_do_not_give_a_row_its_own_answer():
    def request(row, example):
        turns = [("user", example), ("assistant", f"answer to {example}"), ("user", row)]
        return {"messages": [{"role": role, "content": text} for role, text in turns]}

    requests = [request("Late  parcel", "other"), request("lost parcel", "late parcel")]
    sent = json.dumps(packed(requests, ["row_1", "row_2"], Packing(2, "", "")))
    assert "answer to other" in sent and "answer to late" not in sent


@pytest.mark.slow
def test_the_packs_of_a_subgraphs_finished_rows_are_not_held(server):
    def held(each):
        gc.collect()
        return sum(type(found) is Packer for found in gc.get_objects())

    inner = Graph().add(numberer(for_each="item", prompt="ticket {{ item }}"))
    graph = Graph().add(Subgraph(name="each", for_each="parts", graph=inner, concurrency=1), held)
    before = held(None)
    assert graph.run({"parts": [[n, n + 10] for n in range(8)]})["held"] - before <= 2
