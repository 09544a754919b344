"""What `run.audit` tells."""

from tests.shortcuts.conftest import number_in, taken, tickets, topic_of
from tests.support.packs import answering


def test_it_lists_the_disagreements_and_warns_of_a_rare_label_that_is_missed(triage, server):
    """Nothing in a ticket's words says that it is a fraud."""
    server.script = answering(lambda text: {"topic": "<b>fraud" if number_in(text) % 25 == 0 else topic_of(text)})
    graph = triage(outputs={"topic": ["delivery", "refund", "login", "<b>fraud"]}, rows_per_call=20, agreement=0.95)
    run = graph.run({"tickets": (table := tickets(1200).rename(index=lambda at: f"T{at}"))})
    audit = run.audit("triage")
    found = audit.disagreements
    assert list(found.columns) == ["text", "topic", "shortcut_topic"]
    assert found["text"].equals(table["text"][found.index]) and found.index.intersection(taken(run).index).empty
    assert audit.by_label.set_index("label")["missed"]["<b>fraud"] == (found["topic"] == "<b>fraud").sum() > 1
    (warning,) = audit.warnings
    assert warning.startswith("The label '<b>fraud' of 'topic' fares worse than the whole")
    for shown in (repr(audit), audit._repr_html_()):
        assert "Agreement is not accuracy" in shown and "fares worse" in shown
    assert "<b>fraud" not in audit._repr_html_() and found.index[0] in audit._repr_html_()


def test_a_part_of_an_audited_table_claims_only_what_is_proven_and_no_price_is_no_saving(triage, server):
    graph = triage(rows_per_call=20, model=server.model())
    part = taken(whole := graph.run({"tickets": tickets()}))[["text"]][:50]
    assert whole.audit("triage").saved is None and not whole.audit("triage").warnings
    audit = graph.run({"tickets": part}).audit("triage")
    assert audit.taken == 50 and audit.low < 0.9 and "were audited with others" in audit.warnings[0]
