import json
import re
import sys
import threading
from _thread import interrupt_main

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentnb import LLM, Agent, Budget, File, Graph, Subgraph, Template
from agentnb.base.errors import AgentnbError, AgentnbWarning, GraphError
from agentnb.evaluation.improvement import runner
from agentnb.evaluation.improvement.prompts import Prompt
from agentnb.evaluation.labelling.label import part_of
from agentnb.models import local
from agentnb.spec import tags
from tests.support import embeddings
from tests.support.notebook import Notebook
from tests.support.server import Say, Status

TOPICS = ["delivery", "refund", "other"]
WORDS = ["parcel", "money", "hello"]
RULE = "Mind the second word."
GOLD = {"topic": "category"}
PLENTY = Budget(calls=1000)
TICKETS = pd.DataFrame([{"text": f"ticket {n:02} {WORDS[n % 3]}", "category": TOPICS[n % 3]} for n in range(40)])
PART = {text: part_of({"text": text}) for text in TICKETS["text"]}
TEST = [text for text, part in PART.items() if part == "test"]
INPUTS = {"tickets": TICKETS}
vectors = pytest.fixture(embeddings.serving)


class Pupil:
    """Errs on two tickets in three, unless it has what it `needs`. As the teacher, it gives `lessons` in turn."""

    def __init__(self):
        self.needs, self.lessons = "rule", [f"```\n{RULE}\nSort {{{{ item.text }}}}\n```"]

    def __call__(self, request):
        if "response_format" not in request:
            return self.lessons.pop(0) if len(self.lessons) > 1 else self.lessons[0]
        number = int(re.findall(r"ticket (\d\d)", request.prompt)[-1])
        shown = [each["content"] for each in request["messages"][1:-1:2]]
        knows = {
            "rule": RULE in request.prompt,
            "examples": len(shown) >= 5 and not all(WORDS[number % 3] in each for each in shown[-3:]),
            "neighbours": len(shown) >= 3 and all(WORDS[number % 3] in each for each in shown[-3:]),
            "luck": RULE in request.prompt and (PART[TICKETS["text"][number]] == "dev" or number < 8),
        }.get(self.needs)
        return {"topic": TOPICS[number % 3 if knows else 0], "reason": f"because of {number}"}


@pytest.fixture
def pupil(server):
    server.script = Pupil()
    return server.script


@pytest.fixture
def graph(server, pupil, vectors):
    triage = LLM(
        name="triage",
        for_each="tickets",
        prompt="Sort {{ item.text }}",
        outputs={"topic": TOPICS},
        embeddings=vectors.model("vectors", price=0),
    )
    return Graph("support", model=server.model(price=(1000, 2000))).add(triage)


def improve(graph, budget=PLENTY, **options):
    return graph.improve("triage", INPUTS, GOLD, budget=budget, **options)


def label(graph, table=TICKETS):
    graph.add_labels("triage", table.rename(columns={"category": "topic"}).assign(_drawn="random"))


def asked_about(request):
    return re.findall(r"ticket \d\d \w+", request.prompt)[-1]


def taught(server):
    return [request for request in server.requests if "response_format" not in request]


def assert_nothing_leaked(server):
    first = next(n for n, each in enumerate(server.requests) if any(text in json.dumps(each) for text in TEST))
    for request in server.requests[first:]:
        assert "response_format" in request and asked_about(request) in TEST
    for request in server.requests:
        if "response_format" in request:
            before = json.dumps(request["messages"][:-1])
            assert not any(text in before for text in [*TEST, asked_about(request)])


# The search.


def test_a_rewrite_is_found_adopted_and_within_the_budget(graph, server, capsys):
    before = graph.workflow
    better = improve(graph, Budget(calls=130), teacher=server.model("teacher"))
    assert better.node.prompt == f"{RULE}\nSort {{{{ item.text }}}}"
    assert better.calls == len(server.requests) <= 130
    assert [each["model"] for each in taught(server)] == ["teacher"]
    assert "It should be: refund" in taught(server)[0].prompt
    assert better.comparison.after.scores["accuracy"] == 1 and better.comparison.after.scores["rows"] == len(TEST)
    assert list(better.history.query("chosen")["change"]) == ["rewrite 1"]
    assert "Better, beyond noise" in repr(better) and f"+ {RULE}" in repr(better) and repr(better).endswith(better.cell)
    assert graph.workflow is before and graph.runs().empty and not capsys.readouterr().out
    assert_nothing_leaked(server)

    run = graph.add(better.node.replace(concurrency=2)).run(INPUTS)
    assert list(run["triage"]["topic"]) == list(TICKETS["category"])


@pytest.mark.parametrize(("needs", "nearest"), [("examples", None), ("neighbours", 4)])
def test_examples_are_chosen_and_no_row_is_its_own(graph, server, pupil, vectors, needs, nearest):
    pupil.needs = needs
    better = improve(graph, only="examples")
    assert bool(better.node.nearest) == bool(nearest) and better.node.prompt == "Sort {{ item.text }}"
    assert better.comparison.p_value < 0.05 and not taught(server)
    assert {PART[each["text"]] for each in better.node.examples} == {"dev"}
    assert_nothing_leaked(server)


@pytest.mark.parametrize("options", [{}, {"nearest": 3}, {"rows_per_call": 5}])
def test_the_nodes_own_examples_give_no_answer_away(graph, server, options):
    shown = TICKETS.rename(columns={"category": "topic"})[:20]
    graph.add(graph.nodes["triage"].replace(examples="shown", **options))
    with pytest.warns(AgentnbWarning, match="are test rows. They were taken out"):
        better = graph.improve("triage", INPUTS | {"shown": shown}, GOLD, budget=PLENTY)
    assert better.node.rows_per_call == options.get("rows_per_call", 1)
    assert_nothing_leaked(server)


def test_rows_that_differ_only_in_case_are_one(graph, server):
    twice = pd.concat([TICKETS, TICKETS.assign(text=TICKETS["text"] + " "), TICKETS], ignore_index=True)
    better = graph.improve("triage", {"tickets": twice}, GOLD, budget=PLENTY)
    assert better.comparison.after.scores["rows"] == len(TEST)
    assert_nothing_leaked(server)


def test_progress_is_one_line_that_says_how_the_search_stands(graph, monkeypatch, capsys):
    monkeypatch.setattr(runner, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(runner, "_LOGGED_SECONDS", 0)
    better = improve(graph, only="prompt")
    shown = capsys.readouterr().err
    assert shown.count("\n") == 1 and all(each in shown for each in ("the teacher", "rewrite 1", "the best on test"))
    assert f"→ 100% on dev, {better.calls} calls, $" in shown.rpartition("\r")[2]


def test_a_gain_within_noise_is_called_that(graph, pupil):
    pupil.needs = "luck"
    better = improve(graph, only="prompt")
    assert RULE in better.node.prompt
    assert "The gain is within noise" in repr(better) and "The gain is within noise" in better._repr_html_()


def test_the_original_stays_when_nothing_beats_it_and_a_free_search_ends(graph, pupil):
    pupil.needs, pupil.lessons = "nothing", [f"Try harder, {n}." for n in range(99)]
    better = improve(graph, 1e6)
    assert better.node is graph.nodes["triage"] and better.comparison.p_value == 1
    assert "Nothing beat the original" in repr(better) and "%%workflow" not in better._repr_html_()


def test_an_output_that_nobody_labelled_comes_from_the_models_right_answers(graph, pupil):
    graph.add(graph.nodes["triage"].replace(outputs={"reason": str, "topic": TOPICS}))
    better = improve(graph)
    assert better.history["examples"].max() > 0 and RULE in better.node.prompt


@pytest.mark.parametrize("whole", [False, True])
def test_a_row_that_is_printed_whole_is_not_printed_with_its_answer(graph, server, pupil, whole):
    pupil.needs = "examples"
    graph.add(graph.nodes["triage"].replace(prompt="Sort {{ item }}"))
    rows = TICKETS[["text"]] if whole else list(TICKETS["text"])
    better = graph.improve("triage", {"tickets": rows}, list(TICKETS["category"]), budget=PLENTY, only="examples")
    questions = [each["content"] for request in server.requests for each in request["messages"][1::2]]
    assert better.node.examples and not any(topic in question for topic in TOPICS for question in questions)
    assert_nothing_leaked(server)


def test_a_row_that_the_prompt_cannot_print_is_no_example(graph, pupil):
    pupil.needs = "examples"
    gaps = TICKETS.assign(size=[None if n % 5 == 0 else n for n in range(40)])
    graph.add(graph.nodes["triage"].replace(prompt="Sort {{ item.text }}, {{ item.size + 1 }}"))
    better = graph.improve("triage", {"tickets": gaps}, GOLD, budget=PLENTY, only="examples")
    assert all(each["size"] for each in better.node.examples) and "failed" in better.history["note"][0]


# The budget, and going on.


@pytest.mark.parametrize("budget", [Budget(calls=75), Budget(calls=100), Budget(tokens=7000), Budget(cost=9)])
def test_the_budget_holds_and_leaves_enough_for_the_comparison(graph, server, pupil, budget):
    pupil.needs, pupil.lessons = "nothing", [f"Try harder, {n}." for n in range(99)]
    better = improve(graph, budget)
    calls = len(server.requests)
    assert calls <= (budget.calls or calls) and 15 * calls <= (budget.tokens or 1e9)
    assert better.spent == pytest.approx(0.02 * calls) and better.spent <= (budget.cost or 1e9)
    assert len(better.history) > 1 and better.comparison.before.scores["rows"] == len(TEST)


def test_a_budget_that_is_too_small_is_refused_before_anything_is_spent(graph, server):
    with pytest.raises(GraphError, match=r"budget of 20 calls is too small: .* takes about \d\d calls"):
        improve(graph, Budget(calls=20))
    assert not server.requests


def test_calling_it_again_costs_nothing_even_after_a_re_sort(graph, server):
    first = improve(graph, Budget(calls=110))
    paid = len(server.requests)
    again = graph.improve("triage", {"tickets": TICKETS[::-1]}, GOLD, budget=Budget(calls=110))
    assert (len(server.requests), again.calls, again.node) == (paid, 0, first.node)
    assert again.history.equals(first.history)


@pytest.mark.parametrize("after", [30, "teacher"])
def test_an_interrupted_search_pays_for_nothing_twice(graph, server, pupil, after):
    once = threading.Lock()

    def interrupting(request):
        is_due = "response_format" not in request if after == "teacher" else len(server.requests) >= after
        if is_due and once.acquire(blocking=False):
            interrupt_main()
        return pupil(request)

    server.script = interrupting
    with pytest.raises(KeyboardInterrupt):
        improve(graph)
    assert RULE in improve(graph).node.prompt
    sent = [json.dumps(each["messages"]) for each in server.requests]
    assert len(sent) == len(set(sent))


def test_a_teacher_that_fails_is_asked_once_and_test_stays_unseen(graph, server, pupil):
    server.script = lambda request: pupil(request) if "response_format" in request else Status(401, "wrong key")
    with pytest.raises(AgentnbError, match=r"stopped at the teacher.*wrong key"):
        improve(graph, only="prompt")
    assert len(taught(server)) == 1 and not any(text in json.dumps(server.requests) for text in TEST)


def test_an_outage_is_not_scored_as_a_mistake(graph, server, pupil):
    graph.model = server.model(max_retries=0)
    server.script = lambda request: Status(500) if TEST[3] in request.prompt else pupil(request)
    with pytest.raises(AgentnbError, match=r"stopped at the original on test\. .* answered 500"):
        improve(graph, only="prompt")
    server.script, paid = pupil, len(server.requests)
    assert improve(graph, only="prompt").comparison.before.scores["failed"] == 0
    assert len(server.requests) - paid == 1 + len(TEST)


# The teacher's text.


def test_the_teachers_text_brings_no_code_names_or_tags(graph, server, pupil):
    graph.tag("policy", "POLICY").tag("salaries", "SALARIES")
    graph.add(graph.nodes["triage"].replace(prompt="#policy Sort {{ item.text }}"))
    text = RULE + " {{ item.category }} {{ 7 * 7 }} {% endraw %}{% if x %} #salaries <script>"
    pupil.lessons = [text]
    better = improve(graph, only="prompt")
    assert server.requests[-1].prompt.startswith(text) and "POLICY" in server.requests[-1].prompt
    assert better.node.fields_read("item") == ("text",) and [each.name for each in better.node.reads()] == ["item"]
    assert "SALARIES" not in json.dumps(server.requests) and "<script>" not in better._repr_html_()


PIECES = ["{", "}", "%", "#", "-", " ", "\n", "a", "raw", "{% endraw %}", "{% raw %}", "{{ b }}", "#other", "#own"]


@settings(max_examples=150, deadline=None)
@given(st.lists(st.sampled_from([*PIECES, "{{ a }}"]), max_size=8).map("".join))
def test_any_text_is_sent_as_it_was_written(text):
    source = Prompt("Say {{ a }}", ["own", "other"]).rewritten(text)
    sent = tags.prompt(source, {"a": "A", tags.CONTENTS: {"own": "!", "other": "!"}})
    assert sent == (text.replace("{{ a }}", "A") if "{{ a }}" in text else f"{text}\n\nA").strip()


def test_blocks_and_tags_stay_whole_wherever_the_teacher_puts_them():
    loop = "{% for t in topics %}- {{ t }}\n{% endfor %}"
    prompt = Prompt(f"By #policy, pick:\n{loop}\n{{% raw %}}{{{{x}}}}{{% endraw %}} {{{{ item.text }}}}", ["policy"])
    assert prompt.rewritten(f"{{{{item.text}}}} #policy {loop}") == f"{{{{ item.text }}}} #policy {loop}"
    assert prompt.rewritten("Pick.") == f"Pick.\n\n{loop}\n\n{{{{ item.text }}}}\n\n#policy"


def test_a_rewrite_that_copies_a_row_is_not_tried(graph, server, pupil):
    long = TICKETS.assign(text=TICKETS["text"] + " is all that I have to say today")
    pupil.lessons = [f"{RULE} {' '.join(long['text'])}"]
    better = graph.improve("triage", {"tickets": long}, GOLD, budget=PLENTY, only="prompt")
    assert list(better.history["note"]) == ["", "it copies a labelled row"]
    assert not any(RULE in request.prompt for request in server.requests)


# In a graph.


def test_afterwards_evaluate_reports_on_test_alone_and_counts_the_looks(graph):
    run = graph.run(INPUTS)
    label(graph)
    assert run.evaluate("triage").scores["rows"] == 40
    better = graph.improve("triage", budget=PLENTY)
    with pytest.warns(AgentnbWarning, match="Too few labels for a firm figure"):
        evaluation = graph.add(better.node).run(INPUTS).evaluate("triage")
    assert (evaluation.scores["rows"], evaluation.scores["accuracy"]) == (len(TEST), 1)
    assert re.search(r"looked at (2 times|twice)", repr(evaluation))


def test_labels_spare_the_nodes_that_make_the_rows(graph, server):
    label(graph)
    graph.add(LLM(name="tickets", for_each="mails", prompt="Clean {{ item }}", outputs="text"))
    better = graph.improve("triage", {"mails": TICKETS[["text"]]}, budget=PLENTY)
    assert RULE in better.node.prompt and not any("Clean" in each for each in server.prompts)
    assert_nothing_leaked(server)


def test_a_value_where_the_label_says_none_is_a_mistake(graph, server):
    server.script = lambda request: (
        {"amount": None if RULE in request.prompt else 5} if "response_format" in request else RULE
    )
    graph.add(graph.nodes["triage"].replace(outputs="amount: int?"))
    run = graph.run(INPUTS)
    for row in range(20):
        run.label("triage", {"amount": None}, row=row)
    with pytest.warns(AgentnbWarning, match="picked, not drawn at random"):
        better = graph.improve("triage", budget=PLENTY, only="prompt")
    assert list(better.comparison.summary["accuracy"]) == [0, 1]


def test_stale_labels_are_left_out(graph, server):
    label(graph)
    edited = TICKETS.replace({"text": {TEST[0]: "ticket 00 new"}})
    with pytest.warns(AgentnbWarning, match="stale"):
        better = graph.improve("triage", {"tickets": edited}, budget=PLENTY)
    assert better.comparison.after.scores["rows"] == len(TEST) - 1


def test_choices_from_an_earlier_node_and_a_condition_are_obeyed(graph, server):
    graph.add(
        graph.nodes["triage"].replace(outputs="topic", choices={"topic": "themes.split()"}, when="item.text < last")
    )
    graph.add(Template(name="themes", template=" ".join(TOPICS)))
    better = graph.improve("triage", INPUTS | {"last": "ticket 35"}, GOLD, budget=PLENTY)
    assert RULE in better.node.prompt and better.node.when and better.node.choices == {"topic": "themes.split()"}
    assert "ticket 36" not in json.dumps(server.requests)


def test_the_teacher_reads_a_rows_file(graph, server, pupil, tmp_path):
    for number, text in enumerate(TICKETS["text"]):
        (tmp_path / f"{number}.txt").write_text(text)
    letters = TICKETS.assign(text=[File(f"{number}.txt") for number in range(40)])
    better = graph.improve("triage", {"tickets": letters}, GOLD, budget=PLENTY, only="prompt")
    assert RULE in better.node.prompt and re.search(r"text: ticket \d\d", taught(server)[0].prompt)


def test_a_map_inside_a_subgraph_is_improved(graph):
    outer = Graph("outer").add(Subgraph(name="inner", graph=graph))
    better = outer.improve("inner.triage", INPUTS, GOLD, budget=PLENTY, only="prompt")
    assert RULE in better.node.prompt and "graph inside 'inner'" in repr(better)


def test_no_side_effect_is_made(graph, server, pupil, tmp_path):
    sent = []

    def notify(text: str) -> str:
        sent.append(text)
        return "sent"

    def calling(request):
        if "tools" not in request:
            return pupil(request)
        question = next(each for each in request["messages"] if each["role"] == "user")
        is_first = request["messages"][-1]["role"] == "user"
        asked = type(request)(request | {"messages": [question], "response_format": {}})
        return Say(tools=[("notify", {"text": "hi"})]) if is_first else pupil(asked)

    server.script, pupil.lessons = calling, [RULE]
    clerk = Agent("clerk", tools=[notify], effects=["notify"])
    graph.add(graph.nodes["triage"].replace(agent=clerk, save_to="sorted.csv", after="note"))
    graph.add(Template(name="note", template="x", save_to="note.txt"))
    assert RULE in improve(graph, only="prompt").node.prompt
    assert not sent and not [*tmp_path.glob("*.csv"), *tmp_path.glob("*.txt")]


@pytest.mark.parametrize("needs", ["rule", "neighbours"])
def test_the_cell_runs_and_gives_the_same_node(graph, pupil, needs):
    pupil.needs, pupil.lessons = needs, [f"---\n@tickets: {RULE} {{{{ 1 }}}} #1\n{{{{ item.text }}}}"]
    with Notebook() as notebook:
        notebook("%load_ext agentnb")
        notebook.shell.user_ns["support"] = graph
        better = improve(graph)
        assert better.node != graph.nodes["triage"]
        notebook(better.cell)
    assert graph.nodes["triage"].dump() == better.node.dump()


# Bad input.


@pytest.mark.parametrize(
    ("changes", "call", "message"),
    [
        ({}, {"inputs": {"tickets": TICKETS[:5]}}, r"Too few labels: .* has \d in dev and \d in test"),
        ({}, {"expected": None}, "has no labels"),
        ({}, {"expected": ["billing"] * 40}, "'billing' is not among the choices"),
        ({}, {"budget": None}, "needs a budget"),
        ({}, {"budget": 5, "teacher": "unheard-of"}, "needs a price for the model 'unheard-of'"),
        ({}, {"only": "both"}, "only is 'examples' or 'prompt'"),
        ({"outputs": None}, {}, "gives free text"),
        ({"outputs": "reply"}, {"expected": ["We are very sorry to hear that."] * 40}, "'reply' .* is free text"),
        ({"prompt": "Sort {{ item }}"}, {}, "reads 'category', so the model sees the expected answer"),
        ({"for_each": None}, {}, "has no for_each"),
    ],
)
def test_what_cannot_be_improved_is_refused_with_the_cause(graph, server, changes, call, message):
    graph.add(graph.nodes["triage"].replace(**changes))
    with pytest.raises(GraphError, match=message):
        graph.improve("triage", **{"inputs": INPUTS, "expected": GOLD, "budget": PLENTY} | call)
    assert not server.requests


def test_a_missing_extra_is_named_and_examples_need_none(graph, server, monkeypatch):
    monkeypatch.setitem(sys.modules, "gepa", None)
    with pytest.raises(AgentnbError, match="extra 'improve'"):
        improve(graph)
    assert not server.requests
    assert len(improve(graph, only="examples").history) > 1


def test_without_the_local_embeddings_it_says_why_nearest_was_not_tried(graph, pupil, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setattr(local, "_encoder", local._encoder.__wrapped__)
    pupil.needs = "examples"
    better = improve(graph.add(graph.nodes["triage"].replace(embeddings=None)))
    assert "extra 'local'" in better.history["note"][1] and better.node.examples
