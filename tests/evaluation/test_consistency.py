import pytest

from agentnb import LLM, Budget, Graph, GraphError
from tests.support.server import Status


@pytest.fixture
def asking():
    return Graph().add(LLM(name="answer", prompt="How many?"))


def test_the_score_is_the_share_of_pairs_that_agree_and_a_failure_agrees_with_none(asking, server):
    server.replies("4", "5", "4", Status(400, "refused"), "4")

    result = asking.consistency("answer", n=5, concurrency=1)

    assert result.scores == {"consistency": 0.3, "runs": 5, "rows": 1, "failed": 1}
    assert result.rows[["answer", "answers"]].values.tolist() == [["4", ["4", "5", "4", None, "4"]]]
    assert "refused" in result.rows["error"][0]


def test_samples_are_separate_are_paid_once_and_leave_ordinary_replies_alone(asking, server):
    server.replies("mine", "sample")
    asking.run()

    asking.consistency("answer", n=3)
    asking.consistency("answer", n=4)

    assert (asking.run()["answer"], len(server.requests)) == ("mine", 5)
    asking.consistency("answer", n=2, cache=False)
    assert len(server.requests) == 7


def test_rows_are_scored_apart(server):
    server.script = lambda request: "same" if request.prompt == "steady" else str(len(server.requests))
    graph = Graph().add(LLM(name="answer", for_each="rows", prompt="{{ item }}", concurrency=1))

    result = graph.consistency("answer", {"rows": ["steady", "shaky"]}, n=3, concurrency=1)

    assert (result.rows["score"].tolist(), result.scores["consistency"]) == ([1, 0], 0.5)


def test_a_judge_is_asked_once_about_each_two_answers_that_differ(asking, server):
    answers = iter(["four", "4", "four", "7"])
    server.script = lambda request: (
        {"reason": "", "passed": "7" not in request.prompt} if "rubric" in request.prompt else next(answers)
    )

    result = asking.consistency("answer", n=4, rubric="Count the nails.", concurrency=1)

    assert (result.scores["consistency"], len(server.requests)) == (0.5, 4 + 3)


def test_a_function_may_say_what_agrees(asking, server):
    server.replies("Four", "four")

    assert asking.consistency("answer", n=2, scorer=lambda a, b: a.lower() == b.lower()).scores["consistency"] == 1


def test_no_score_comes_from_runs_that_did_not_happen(asking, server):
    with pytest.raises(GraphError, match="budget of 2 calls"):
        asking.consistency("answer", n=3, budget=Budget(calls=2))
    assert len(server.requests) == 2
    server.replies(Status(401))
    with pytest.raises(GraphError, match=r"no answer in any run.*401"):
        asking.consistency("answer", n=2, cache=False)
    with pytest.raises(GraphError, match="at least 2"):
        asking.consistency("answer", n=1)
