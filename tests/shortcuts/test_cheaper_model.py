"""`shortcut=Model(...)` in a run."""

# ruff: noqa: F811
import pytest

from agentnb import Budget, RunFailed
from tests.models.test_batches import only, sizes, to_the_end, vendor  # noqa: F401
from tests.shortcuts.conftest import number_in, saying, taken, tickets, topic_of

pytestmark = pytest.mark.filterwarnings("error::agentnb.AgentnbWarning")
TICKETS = {"tickets": tickets(400)}


def small_model(text):
    """It is unsure of one row in five, and wrong about most of those."""
    return saying(topic_of(text), 0.99) if number_in(text) % 5 else saying("login", 0.5)


@pytest.fixture
def cascade(triage, server):
    large = server.script
    server.script = lambda request: small_model(request.prompt) if request["model"] == "small" else large(request)
    return lambda **options: triage(**{"shortcut": server.model("small", price=(10, 20))} | options)


def asked(server, model):
    return sum(request["model"] == model for request in server.requests)


def test_it_takes_the_rows_that_it_is_sure_of_and_its_bill_is_counted(cascade, server, embedder):
    run = cascade().run(TICKETS)
    audit, table = run.audit("triage"), run["triage"]
    assert (asked(server, "small"), asked(server, "scripted")) == (400, audit.asked) and audit.asked < 200
    assert (table["topic"] == table["text"].map(topic_of)).mean() >= audit.low >= 0.9
    assert list(table.columns) == ["text", "topic"] and not embedder.requests
    assert audit.saved == pytest.approx(audit.taken * 0.002 - 400 * 0.0002)
    assert run.summary()["spent"][0] == pytest.approx(400 * 0.002 - audit.saved)
    calls = run.calls()
    assert list(calls[calls["row"] == taken(run).index[0]]["model"]) == ["small"]
    server.requests.clear()
    assert cascade().run(TICKETS).rows("triage").equals(run.rows("triage")) and not server.requests


def test_a_sweep_counts_its_cost(cascade, server):
    graph, expected = cascade(), TICKETS["tickets"]["text"].map(topic_of)
    sweep = graph.sweep({"triage.agreement": [0.9]}, TICKETS, expected={"topic": expected})
    assert sweep.table["cost"][0] == pytest.approx(asked(server, "scripted") * 0.002 + 400 * 0.0002)


def test_a_budget_covers_it_and_a_resume_asks_nothing_twice(cascade, server):
    run = cascade().run(TICKETS, budget=Budget(calls=150))
    assert run.status == "paused" and len(server.requests) == 150
    audit = run.resume(budget=Budget(calls=1000)).wait().audit("triage")
    assert len(server.requests) == 400 + audit.asked


def test_it_stays_the_cheaper_model_when_the_run_names_another(cascade, server):
    cascade().run(TICKETS, model=server.model("other"))
    assert asked(server, "small") == 400 and asked(server, "other") < 200


def test_one_that_cannot_say_how_sure_it_is_fails_before_the_model_is_paid(triage, server):
    with pytest.raises(RunFailed, match="did not say how sure it is"):
        triage(shortcut=server.model("small")).run(TICKETS)
    assert asked(server, "scripted") == 0 and asked(server, "small") < 100


def test_it_is_not_asked_where_it_cannot_gain(cascade, server):
    assert cascade().run({"tickets": tickets(30)}).audit("triage").asked == len(server.requests) == 30
    run = cascade(shortcut=server.model(), rows_per_call=20).run(TICKETS)
    assert "model is the node's own" in run.audit("triage").reason


@only("chat")
def test_by_batch_both_models_share_the_first_of_three_stages(triage, vendor):
    vendor.script = lambda heard: (
        small_model(heard.prompt) if heard.body["model"] == "small" else {"topic": topic_of(heard.prompt)}
    )
    run = triage(model=vendor.model(), shortcut=vendor.model("small")).run(TICKETS, batch=True)
    assert sum(sizes(vendor)) == 500
    for _ in range(3):
        vendor.finish()
        run.resume().wait()
    assert run.status == "completed" and sum(sizes(vendor)) == 400 + run.audit("triage").asked < 600
