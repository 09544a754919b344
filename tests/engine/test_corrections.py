"""`set` and `rerun`, where they meet pins and approvals."""

import warnings

import pandas as pd

from agentnb import LLM, Approval, Graph


def test_set_takes_what_pin_takes(server):
    server.script = lambda request: {"topic": "other", "stars": 1}
    graph = Graph(variables={"tickets": ["x", "y"]}).add(
        LLM(name="one", for_each="tickets", prompt="{{ item }}", outputs="topic: refund|other"),
        LLM(name="two", for_each="tickets", prompt="{{ item }}", outputs="topic: refund|other, stars: int"),
    )
    run = graph.run().set("one", "refund", row=1).set("two", {"stars": 5}, row=0)
    assert run["one"] == [{"topic": "other"}, {"topic": "refund"}]
    assert run["two"] == [{"topic": "other", "stars": 5}, {"topic": "other", "stars": 1}]


def test_an_answer_that_is_to_be_given_again_does_not_serve_a_new_run():
    graph = Graph().add(Approval(name="sure", for_each="[1, 2]", question="{{ item }}?"))
    graph.run().answer("sure", True).resume().wait().rerun("sure", row=1)
    assert list(graph.run().questions().question) == ["2?"]


def test_an_approval_of_a_table_with_a_text_column_warns_of_nothing():
    graph = Graph().add(Approval(name="sure", for_each="tickets", question="Send?", text="Re: {{ item.text }}"))
    run = graph.run({"tickets": pd.DataFrame({"text": ["x"]})}).answer("sure", True)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert run.resume().wait()["sure"][["text", "sure"]].values.tolist() == [["x", "Re: x"]]
