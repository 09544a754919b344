"""`shortcut="learn"` in a run."""

# ruff: noqa: F811
import json
import random
import threading

import pandas as pd
import pytest

import agentnb
from agentnb import LLM, Budget, Graph, GraphError, RunFailed, Subgraph, Template
from tests.models.test_batches import only, sizes, to_the_end, vendor  # noqa: F401
from tests.shortcuts.conftest import number_in, saying, taken, tickets, topic_of
from tests.support.packs import answering
from tests.support.server import Status

pytestmark = pytest.mark.filterwarnings("error::agentnb.AgentnbWarning")
TICKETS = {"tickets": tickets()}


def outcome(run):
    return run.rows("triage").set_index("text")[["topic", "_origin"]].sort_index()


def test_it_asks_a_part_of_the_rows_and_keeps_its_promise(triage, server, embedder):
    run = triage().run(TICKETS)
    audit, table = run.audit("triage"), run["triage"]
    assert audit.asked == len(server.requests) == 600 - len(taken(run)) < 300
    assert (table["topic"] == table["text"].map(topic_of)).mean() >= audit.low >= 0.9
    assert audit.rows == 600 and 0 < audit.audited < audit.asked and audit.low < audit.agreement
    assert audit.saved == pytest.approx(audit.taken * 0.002)
    assert f"the shortcut took {audit.taken} of the rows" in run.summary()["reason"][0]
    assert sorted(embedder.texts) == sorted(table["text"])  # Once each, and without the words of the prompt.


def test_a_rerun_asks_and_embeds_nothing_whatever_the_order_or_the_other_columns(triage, server, embedder):
    first = triage().run(TICKETS)
    before = len(server.requests), len(embedder.requests)
    again = triage().run({"tickets": tickets().sample(frac=1, random_state=1).assign(seen=True)})
    assert (len(server.requests), len(embedder.requests)) == before
    assert outcome(again).equals(outcome(first))
    assert again.audit("triage").low == first.audit("triage").low
    assert repr(triage().open_run(first.id).audit("triage")) == repr(first.audit("triage"))


def test_the_draws_are_seeded_and_a_run_that_was_resumed_ends_the_same(triage, server):
    whole = triage().run({"tickets": tickets()[::-1]}, store=False)
    asked, server.requests = sorted(server.prompts), []
    id = triage().run(TICKETS, budget=Budget(calls=60)).id
    with pytest.raises(GraphError, match="has not finished"):
        triage().open_run(id).audit("triage")
    assert triage().open_run(id).resume(budget=Budget(calls=len(asked) - 5)).wait().status == "paused"
    run = triage().open_run(id).resume(budget=Budget(calls=600)).wait()
    assert outcome(run).equals(outcome(whole)) and sorted(server.prompts) == asked


def test_new_rows_are_audited_by_themselves_and_leave_the_others_as_they_are(triage, server):
    first = triage().run(TICKETS)
    server.requests.clear()
    second = triage().run({"tickets": tickets(1100)})
    assert outcome(second).loc[outcome(first).index].equals(outcome(first))
    assert min(map(number_in, server.prompts)) >= 600 and len(server.prompts) < 200
    audit = second.audit("triage")
    assert audit.rows == 1100 and audit.audited > first.audit("triage").audited and audit.low >= 0.9

    server.requests.clear()
    twin = taken(first)[["text"]][:1]  # A row that is new, though it says what an old one does.
    third = triage().run({"tickets": pd.concat([tickets(1101), twin], ignore_index=True)})
    assert len(server.prompts) == 2 and third.rows("triage")[:1100].equals(second.rows("triage"))
    assert "2 rows were not audited with the others" in third.audit("triage").reason


def test_an_edit_or_a_rerun_decides_afresh(triage, server):
    run = triage().run(TICKETS)
    server.requests.clear()
    run.rerun("triage", row=(row := int(taken(run).index[0]))).resume().wait()
    assert len(server.prompts) == 1 and row not in taken(run).index
    server.script = lambda request: {"topic": "login"}
    edited = triage(prompt="Topic of {{ item.text }}?").run(TICKETS)
    assert set(edited["triage"]["topic"]) == set(run.rerun("triage").resume().wait()["triage"]["topic"]) == {"login"}


def test_a_reply_that_was_paid_for_is_never_replaced_by_a_guess(triage, server):
    triage(shortcut=None).run(TICKETS, sample=200)
    run = triage().run(TICKETS)
    assert taken(run).index.min() >= 200 and len(set(server.prompts)) == len(server.prompts)
    assert run.summary()["cached"][0] == 200


def test_pins_gaps_and_conditions_are_outside_the_audit_and_labels_change_nothing(triage, server):
    graph = triage(when="not item.text.startswith('#1')")
    sample = graph.run(TICKETS, sample=1)
    sample.label("triage", {"topic": "login"}, row=0)
    graph.run(TICKETS, sample=3)
    graph.pin("triage", {"topic": "refund"}, row=2)
    run = graph.run(TICKETS)
    rows = run.rows("triage")
    assert run.audit("triage").rows == 600 - 111 - 1
    assert (rows["_origin"][2], rows["topic"][0]) == ("pinned", topic_of(rows["text"][0]))
    assert (rows["_status"] == "skipped").sum() == 111
    run.set("triage", {"topic": "login"}, row=int(taken(run).index[0]))
    assert run.audit("triage").rows == 600 - 111 - 2


def test_a_fallback_neither_teaches_nor_proves(triage, server):
    right = server.script
    server.script = lambda request: {"topic": "login"} if request["model"] == "spare" else Status(503)
    graph = triage(model=server.model(max_retries=0, fallback=[server.model("spare")]), agreement=0.8)
    with pytest.warns(agentnb.AgentnbWarning, match="fallback"):
        run = graph.run({"tickets": tickets(300)})
    audit = run.audit("triage")
    assert (audit.taken, audit.low) == (0, 0) and "own model left too many rows unanswered" in audit.reason
    assert "A fallback answered 300 rows" in audit.warnings[0]
    server.script = right
    assert run.rerun("triage").resume().wait().audit("triage").taken > 100


def refusing(right, one_in):
    return lambda request: right(request) if number_in(request["messages"][1]["content"]) % one_in else "No idea."


def test_an_outage_does_not_send_every_row_to_the_model(triage, server):
    right = server.script
    server.script = refusing(right, 2)
    with pytest.raises(RunFailed, match="rows failed") as failure:
        triage().run(TICKETS)
    assert len({request["messages"][1]["content"] for request in server.requests}) == 100
    server.script = right
    assert failure.value.run.resume().wait().audit("triage").asked < 300


def test_a_few_failed_rows_fail_as_they_always_do(triage, server):
    server.script = refusing(server.script, 100)
    with pytest.warns(agentnb.AgentnbWarning, match="went on with gaps"):
        run = triage(on_error="continue").run(TICKETS)
    failed = (run.rows("triage")["_status"] == "failed").sum()
    assert failed and run.audit("triage").rows == 600 - failed and run.audit("triage").taken > 300


def test_its_rows_flow_on_only_once_the_audit_has_passed(triage, server):
    right, flowed = server.script, threading.Event()

    def script(request):
        if request.prompt.startswith("Reply"):
            return flowed.set() or "Sorry."
        if sum(each.startswith("Which") for each in server.prompts) > 50:
            assert flowed.wait(60)  # The model's own rows go on at once.
        return right(request)

    server.script = script
    graph = triage(for_each="clean", prompt="Which topic is this? {{ item.clean }}")
    graph.add(Template(name="clean", for_each="tickets", template="{{ item.text }}"))
    graph.add(LLM(name="reply", for_each="triage", prompt="Reply on {{ item.topic }} to {{ item.text }}"))
    run = graph.run({"tickets": tickets(400)})
    last_asked = max(at for at, each in enumerate(server.prompts) if each.startswith("Which"))
    early = {each.partition(" to ")[2] for each in server.prompts[:last_asked]}
    assert len(taken(run)) > 100 and early.isdisjoint(taken(run)["text"]) and run["reply"]["reply"].notna().all()


@only("chat")
@pytest.mark.parametrize("noise", [50, 5])
def test_by_batch_it_takes_at_most_three_stages_and_a_poll_does_no_work(triage, vendor, embedder, noise):
    def script(heard):
        request = {
            "messages": [{"content": heard.prompt}],
            "response_format": {"json_schema": {"schema": heard.schema}},
        }
        return answering(lambda text: {"topic": topic_of(text) if number_in(text) % noise else "login"})(request)

    vendor.script, graph = script, triage(model=vendor.model(), rows_per_call=20)
    run = graph.run(TICKETS, batch=True)
    assert "job0" in run.reason and not embedder.requests
    vendor.finish()
    assert "job1" in run.resume().wait().reason
    embedded = len(embedder.requests)
    assert "job1" in run.resume().wait().reason and "job1" in graph.run(TICKETS, batch=True).reason
    assert len(embedder.requests) == embedded
    audit = to_the_end(run, vendor).audit("triage")
    assert len(sizes(vendor)) == (3 if noise == 5 else 2) and audit.taken and audit.low >= 0.9
    assert outcome(graph.run(TICKETS)).equals(outcome(run)) and vendor.heard == []


def test_inside_a_subgraph_each_table_has_its_own_audit(triage, server):
    outer = Graph("shops").add(
        Subgraph(name="shop", graph=triage(rows_per_call=20, for_each="item"), for_each="tables")
    )
    audit = outer.run({"tables": [tickets(400), tickets(20, start=400)]}).audit("shop.triage")
    assert audit.rows == 420 and audit.taken > 150 and audit.low >= 0.9 and "20 rows were not audited" in audit.reason


def test_its_rows_have_a_confidence_if_the_node_asks_for_one(triage, server):
    server.script = lambda request: saying(topic_of(request.prompt), 0.5)
    rows = taken(triage(confidence=True).run({"tickets": tickets(400)}))
    assert len(rows) > 150 and rows["topic_confidence"].between(0.6, 1).all()


def test_a_replay_needs_no_model_embeddings_or_earlier_run(triage, server, embedder, tmp_path):
    triage().run({"tickets": tickets(400)})
    run = triage().run({"tickets": tickets(800)})
    run.record("calls.json")
    before = len(server.requests), len(embedder.requests)
    replay = triage().run({"tickets": tickets(800)}, replay="calls.json", store=False)
    assert (len(server.requests), len(embedder.requests)) == before
    assert outcome(replay).equals(outcome(run)) and replay.audit("triage").low == run.audit("triage").low
    assert json.loads((tmp_path / "calls.json").read_text())["format"] == "agentnb-recording/2"
    with pytest.raises(RunFailed, match="is not in calls"):
        triage(prompt="Topic of {{ item.text }}?").run({"tickets": tickets(800)}, replay="calls.json")


def test_all_outputs_must_agree_and_a_guess_obeys_the_checks(triage, server):
    def answer(text):
        return {"topic": topic_of(text), "urgent": "late" in text or number_in(text) % 40 == 7}

    server.script = answering(answer)
    outputs, check = "topic: delivery|refund|login, urgent: bool", "urgent or not item.rush"
    table = tickets().assign(rush=lambda table: table.index % 40 == 7)
    run = triage(outputs=outputs, check=check, rows_per_call=10).run({"tickets": table})
    given = run["triage"]
    assert len(taken(run)) > 200 and given["urgent"][given["rush"]].all() and given["urgent"].dtype == bool
    assert (given[["topic", "urgent"]] == pd.DataFrame(map(answer, given["text"]))).all(axis=1).mean() >= 0.9


def test_a_small_table_or_sample_goes_to_the_model_and_the_audit_says_why(triage, server, embedder):
    audit = triage().run(TICKETS, sample=40, seed=1).audit("triage")
    assert (audit.rows, audit.asked, audit.audited, audit.agreement, audit.low, audit.saved) == (40, 40, 0, 1, 1, 0)
    assert "Every row went to the model: there are too few rows" in repr(audit) and "sample of 40" in repr(audit)
    assert not embedder.requests and triage().run({"tickets": tickets(0)}).audit("triage").rows == 0


def test_rows_that_cannot_be_learnt_go_to_the_model_and_the_audit_says_why(triage, server):
    server.script = answering(
        lambda text: {"topic": random.Random(-number_in(text) - 9999).choice(["login", "refund"])}
    )
    run = triage(rows_per_call=20, agreement=0.8).run(TICKETS)
    assert taken(run).empty and run.audit("triage").asked == 600
    assert "Every row went to the model: the shortcut could not tell" in run.audit("triage")._repr_html_()


@pytest.mark.slow
def test_it_uses_the_local_embeddings_unless_told_otherwise(triage, embedder):
    assert triage(embeddings=None, rows_per_call=20).run({"tickets": tickets(400)}).audit("triage").taken > 150
    assert not embedder.requests
