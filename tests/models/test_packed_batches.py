"""`rows_per_call` together with `batch=True`."""

# ruff: noqa: F811
import pytest

from agentnb import LLM, Budget, Graph
from tests.models.test_batches import only, sizes, to_the_end, vendor  # noqa: F401
from tests.support.packs import rows_in
from tests.support.server import Status

pytestmark = pytest.mark.filterwarnings("error::agentnb.AgentnbWarning")


def shouting(heard):
    request = {
        "messages": [{"content": heard.prompt}],
        "response_format": {"json_schema": {"schema": heard.schema or {}}},
    }
    answers = {name: text.upper() for name, text in rows_in(request).items()}
    return answers.get(None, answers)


def graph_on(vendor):
    vendor.script = shouting
    return Graph(model=vendor.model()).add(LLM(name="first", for_each="rows", prompt="{{ item }}", rows_per_call=4))


def test_packs_go_by_batch_through_two_stages(vendor):
    graph = graph_on(vendor).add(LLM(name="second", for_each="first", prompt="x{{ item }}", rows_per_call=5))
    run = to_the_end(graph.run({"rows": list("abcdefghi")}, batch=True), vendor)
    assert run["second"] == [f"X{each}" for each in "ABCDEFGHI"]
    assert (sizes(vendor), vendor.heard) == ([3, 2], [])
    assert run.view.record.totals().calls == 5


@only("chat")
def test_rows_find_their_pack_again_among_other_neighbours(vendor):
    graph = graph_on(vendor)
    graph.run({"rows": list("abcdefgh")}, batch=True)
    run = to_the_end(graph.run({"rows": list("zhagbfc")}, batch=True), vendor)
    assert run["first"] == list("ZHAGBFC")
    assert sizes(vendor) == [2, 1]


@only("chat")
def test_a_failed_pack_is_sent_again_and_a_missing_row_alone(vendor):
    graph, failures = graph_on(vendor), [Status(500)]

    def script(heard):
        answers = shouting(heard)
        if isinstance(answers, dict) and "A" in answers.values() and failures:
            return failures.pop()
        return {name: text for name, text in answers.items() if text < "G"} if isinstance(answers, dict) else answers

    vendor.script = script
    assert to_the_end(graph.run({"rows": list("abcdefgh")}, batch=True), vendor)["first"] == list("ABCDEFGH")
    assert sizes(vendor) == [2, 3]


@only("chat")
def test_a_budget_counts_a_pack_in_a_batch_as_one_call(vendor):
    run = graph_on(vendor).run({"rows": list("abcdefgh")}, batch=True, budget=Budget(calls=2))
    assert to_the_end(run, vendor)["first"] == list("ABCDEFGH")
