import re
import threading
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agentnb import (
    LLM,
    AgentnbWarning,
    Budget,
    File,
    Files,
    Graph,
    GraphError,
    Python,
    Reduce,
    RunFailed,
    Split,
    Subgraph,
)
from agentnb.documents import ocr
from agentnb.values.codec import digest_text
from tests.support import documents as make
from tests.support.server import Status
from tests.support.vendors import Vendor

LINES = "{% for each in items %}{{ each }}\n{% endfor %}"
FORTY = {"given": [f"item {n:04}" for n in range(40)]}
"""Four to a call, in a size of 40."""
ON_ONE_SERVER = settings(max_examples=30, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])


def reducing(prompt=LINES, size=40, **options):
    return Graph("digest").add(Reduce(name="digest", over="given", prompt=prompt, size=size, **options))


def label(prompt):
    return f"<{digest_text(prompt)[:7]}>"


@pytest.fixture
def server(server):
    """Each answer names its request, so that the tree can be walked from its root."""
    server.script = lambda request: label(request.prompt)
    return server


def leaves(answer, prompts):
    asked = {label(prompt): prompt for prompt in prompts}
    below = re.findall(r"<\w{7}>", asked[answer])
    return [leaf for each in below for leaf in leaves(each, prompts)] if below else [asked[answer]]


@given(st.lists(st.integers(0, 90), min_size=1, max_size=30), st.integers(30, 120), st.integers(0, 150), st.booleans())
@ON_ONE_SERVER
@pytest.mark.slow
def test_every_item_is_passed_on_exactly_once_in_order_and_within_size(server, lengths, size, padding, as_table):
    server.requests.clear()
    server.script = lambda request: label(request.prompt) + "." * padding * (len(request["messages"]) == 1)
    items = [chr(0x4E00 + n) * (length + 1) for n, length in enumerate(lengths)]
    prompt = "{% for row in items %}{{ row.text }}\n{% endfor %}" if as_table else LINES
    given = pd.DataFrame({"text": items}) if as_table else items

    answer = reducing(prompt, size, combine=LINES).run({"given": given}, store=False)["digest"]

    reached = leaves(answer[:9], server.prompts)
    reached = [prompt for prompt in reached if not prompt.isascii()]  # Not the padding of a long answer.
    assert "".join(reached).replace("\n", "") == "".join(items)
    assert len(reached) == sum(not prompt.isascii() for prompt in server.prompts)
    assert max(map(len, server.prompts)) <= size


@given(st.text("ab .\n", min_size=1).filter(str.strip), st.integers(22, 50))
@ON_ONE_SERVER
def test_every_character_of_a_text_is_passed_on_exactly_once(server, text, size):
    server.requests.clear()
    answer = reducing("[{{ items }}]", size).run({"given": text * 9}, store=False)["digest"]

    assert "".join(prompt[1:-1] for prompt in leaves(answer, server.prompts)) == text * 9
    assert max(map(len, server.prompts)) <= size + 2


def test_what_fits_is_one_call(server):
    reducing("Sum up: {{ items }}", 500).run({"given": pd.DataFrame({"a": [1, 2]})})
    assert server.prompts == ["Sum up: | a |\n| --- |\n| 1 |\n| 2 |"]


def test_the_header_of_a_table_counts_towards_size(server):
    reducing("{{ items }}", 70).run({"given": pd.DataFrame(FORTY)})
    assert 60 < max(map(len, server.prompts)) <= 70


@pytest.mark.slow
def test_a_row_added_at_the_end_pays_for_one_path(server):
    table, graph = (
        pd.DataFrame({"given": [f"item {n:04}" for n in range(264)]}),
        reducing(combine=LINES, prompt="{{ items.given | join(' ') }}"),
    )
    graph.run({"given": table.head(250)})
    assert len(server.requests) == 63 + 16 + 4 + 1

    for rows in range(251, 265):
        server.requests.clear()
        graph.run({"given": table.head(rows)})
        assert 1 <= len(server.requests) <= 4 + (rows > 256)


def test_a_row_longer_than_size_is_sent_in_pieces_with_its_short_cells(server):
    table = pd.DataFrame({"id": ["r1"], "one": ["a " * 40], "two": ["b " * 40], "unread": ["c" * 900]})
    prompt = "{% for row in items %}{{ row.id }}: {{ row.one }}{{ row.two }}{% endfor %}"

    answer = reducing(prompt, combine=LINES).run({"given": table})["digest"]

    assert "".join(each.split("r1: ")[1] for each in leaves(answer, server.prompts)) == "a " * 40 + "b " * 40


@pytest.mark.filterwarnings("error::agentnb.AgentnbWarning")
def test_long_partial_answers_are_asked_for_briefly_and_nothing_is_cut(server):
    server.script = lambda request: label(request.prompt) + "." * 20 * (len(request["messages"]) == 1)
    run = reducing().run(FORTY)
    assert "".join(leaves(run["digest"][:9], server.prompts)).splitlines() == FORTY["given"]


@pytest.mark.parametrize(
    ("outputs", "reply"), [(None, "word " * 30), ("about: str, all: list[str]", {"about": "x" * 99, "all": ["y"] * 9})]
)
def test_answers_that_stay_too_long_are_an_error_and_are_kept(server, outputs, reply):
    server.replies(reply)
    with pytest.raises(RunFailed, match=r"too long to merge within size=100.*combine="):
        reducing(size=100, outputs=outputs).run(FORTY)
    assert max(map(len, server.prompts)) <= 100
    server.requests.clear()

    reducing(size=100, outputs=outputs, combine="Merge {{ items | length }}").run(FORTY)

    assert server.prompts == ["Merge 4"]


def test_an_answer_longer_than_size_is_shortened_in_pieces_and_loses_nothing(server):
    def script(request):
        is_first = "item" in request.prompt
        return label(request.prompt) + " and so on" * 9 * is_first + f" end{request.prompt[7:9]}" * is_first

    server.script = script
    answer = reducing(size=60).run(FORTY)["digest"]
    asked, reached = {label(prompt): prompt for prompt in server.prompts}, [answer]
    for text in reached:
        reached += [asked[each] for each in re.findall(r"<\w{7}>", text)]
    assert sorted(re.findall(r"end\d+", "".join(reached))) == [f"end{n:02}" for n in range(0, 40, 6)]


def test_combine_reads_the_outputs_of_partial_answers(server):
    server.script = lambda request: {"total": sum(map(int, re.findall(r"\d+", request.prompt)))}
    graph = reducing(size=12, outputs="total: int", combine="{{ items.total | join('+') }}")
    assert graph.run({"given": list(range(101))})["digest"] == {"total": 5050}


@pytest.mark.parametrize(
    "rows",
    [
        "{% for row in items %}{{ row.text }}\n{% endfor %}",
        "{% for row in items %}{{ row.text | default('') }}\n{% endfor %}",
        "{{ items.text | join(' ') }}",
    ],
)
def test_a_prompt_that_picks_columns_still_merges_without_combine(server, rows):
    prompt = "Find themes.\n" + rows
    answer = reducing(prompt).run({"given": pd.DataFrame({"text": FORTY["given"]})})["digest"]

    assert len(leaves(answer, server.prompts)) == 10
    assert server.prompts[-1].startswith("Find themes.") and "Merge them" in server.prompts[-1]


def test_a_prompt_that_cannot_merge_is_refused_before_anything_is_paid(server):
    with pytest.raises(RunFailed, match="Give combine="):
        reducing("{{ items[0].text }} {{ items }}", 60).run({"given": pd.DataFrame({"text": FORTY["given"]})})
    assert not server.requests


def test_each_group_is_a_row_that_fails_and_is_retried_by_itself(server):
    table = pd.DataFrame({"shop": ["b", "a"] * 20, "text": FORTY["given"]})
    graph = reducing("{{ item.shop }}: {{ items.text | join(' ') }}", group_by="shop", combine=LINES)
    server.script = lambda request: Status(400) if "item 0038" in request.prompt else label(request.prompt)
    with pytest.raises(RunFailed, match="1 of 2 rows failed"):
        graph.run({"given": table})
    server.script = lambda request: label(request.prompt)

    digests = graph.last_run.resume().wait()["digest"]

    for shop, answer in zip("ab", digests.digest, strict=True):
        sent = " ".join(leaf.removeprefix(f"{shop}: ") for leaf in leaves(answer, server.prompts))
        assert sent == " ".join(table.text[table.shop == shop])
    assert digests.shop.tolist() == ["a", "b"] and len(server.prompts) == len(set(server.prompts)) + 1
    assert graph.nodes[0].replace(over="other").for_each == "other"


def test_each_row_can_reduce_its_own_text(server):
    graph = Graph().add(Reduce(name="gist", for_each="docs", over="item.text", prompt="{{ items }}", size=40))
    gists = graph.run({"docs": pd.DataFrame({"text": ["word " * 30, "short"]})})["gist"].gist
    assert ["".join(leaves(each, server.prompts)) for each in gists] == ["word " * 30, "short"]


@pytest.mark.parametrize(
    ("given", "prompt"),
    [
        ([1, 0, 2], LINES),
        (pd.DataFrame({"n": [1, 0, 2]}), LINES.replace("{{ each", "{{ each.half")),
        (pd.DataFrame({"n": [1, 0, 2]}), "{{ items.half | join('\n') }}{{ '\n' }}"),
        (pd.DataFrame({"n": [1, 0, 2]}), LINES.replace("{{ each", "{{ each.half + 0")),
    ],
    ids=["list", "table", "column", "number"],
)
@pytest.mark.filterwarnings("ignore:.*went on with gaps")
def test_rows_that_failed_above_are_left_out_with_a_warning(server, given, prompt):
    graph = Graph().add(
        Python(name="half", for_each="given", function=lambda item: 2 // getattr(item, "n", item), on_error="continue"),
        Reduce(name="digest", over="half", prompt=prompt, size=40),
    )
    with pytest.warns(AgentnbWarning, match="left out 1 of 3 items"):
        graph.run({"given": given})
    assert server.prompts == ["2\n1\n"]


@pytest.mark.parametrize("nothing", [[], " ", pd.DataFrame({"a": []})], ids=["list", "text", "table"])
def test_nothing_is_skipped_and_costs_nothing(server, nothing):
    summary = reducing().run({"given": nothing}).summary()
    assert (summary.status.tolist(), server.requests) == (["skipped"], [])


@pytest.mark.slow
def test_a_document_whose_text_is_printed_is_not_sent_twice(server):
    Path("a.txt").write_text("One two three. Four five six.")
    graph = Graph().add(
        Files(name="docs", pattern="*.txt"),
        Split(name="passages", over="docs", size=16),
        Reduce(name="digest", over="passages", prompt="{{ items }} {{ items[0].file.name }}", size=500),
    )
    with pytest.warns(AgentnbWarning, match="only the paths of the files"):
        graph.run()
    assert [prompt.count("Four five") for prompt in server.prompts] == [1]


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["file", "list", "table"])
def test_a_printed_document_gives_its_text_in_pieces(server, shape):
    file = File(make.written("a.txt", text := " ".join(FORTY["given"])))
    given = {"file": file, "list": [file], "table": pd.DataFrame({"id": [7], "letter": [file]})}[shape]
    each = "each.letter" if shape == "table" else "each"
    prompt = "{% for each in items %}{{ EACH.name }}:{{ EACH }}{% endfor %}".replace("EACH", each)

    answer = reducing(prompt, combine=LINES).run({"given": given})["digest"]

    assert "".join(leaf.removeprefix("a.txt:") for leaf in leaves(answer, server.prompts)) == text
    assert max(map(len, server.prompts)) <= 40


@pytest.mark.slow
def test_pictures_and_pages_are_attached_once_each_and_count_towards_size(server, monkeypatch):
    monkeypatch.setattr(ocr, "is_installed", lambda: False)
    make.pdf("in/a.pdf", "one", "two", "three")
    make.image("in/b.png"), make.image("in/c.png", "blue")
    server.script = lambda request: "ok"
    prompt = "{% for row in items %}{{ row.name }} {{ row.file }}{% endfor %}"
    graph = Graph().add(
        Files(name="docs", pattern="in/*"),
        Reduce(name="digest", over="docs", prompt=prompt, size=11_000, concurrency=1),
    )
    with pytest.warns(AgentnbWarning, match="no text in scans"):
        graph.run(), graph.run()

    kinds = [[part["type"] for part in prompt if part["type"] != "text"] for prompt in server.prompts[:-1]]
    assert kinds == [["file", "file"], ["file"], ["image_url", "image_url"]]
    with pytest.raises(RunFailed, match=r"too small for.*b.png.*A picture or a page counts as 5,000"):
        reducing().run({"given": [[File("in/b.png")]]})


def test_calls_are_made_side_by_side(server):
    together = threading.Barrier(10)
    server.script = lambda request: ("item" in request.prompt and together.wait(60), "ok")[1]
    assert reducing().run(FORTY)["digest"] == "ok"


def test_a_sample_reads_its_rows_and_never_stands_in_for_the_whole(server):
    graph = Graph().add(Subgraph(name="inner", graph=reducing(), cache=True))
    drawn = Graph().add(LLM(name="each", for_each="given", prompt="{{ item }}")).run(FORTY, sample=3, seed=5)
    server.requests.clear()

    graph.run(FORTY, sample=3, seed=5)

    assert server.prompts[0].splitlines() == [each[-1]["content"] for each in drawn.calls().sort_values("row").messages]
    graph.run(FORTY)
    assert len(server.requests) == 1 + 14


def test_an_estimate_counts_the_tree_and_then_only_the_path(server):
    graph = reducing(model=server.model(price=(1, 2)))
    assert 11 <= graph.estimate(FORTY).calls[0] <= 14 and not server.requests
    graph.run(FORTY)

    more = {"given": [*FORTY["given"][:-1], "item 9999"]}
    estimate = graph.estimate(more)

    assert (estimate.calls[0], estimate.cached[0], estimate.cost[0] > 0) == (3, 9, True)
    assert (~graph.run(more).calls().cached).sum() == 3


def test_the_calls_of_a_sample_are_not_taken_for_those_of_the_whole(server):
    graph = Graph().add(
        LLM(name="each", for_each="given", prompt="{{ item }}"), Reduce(name="all", over="each", prompt=LINES, size=40)
    )
    graph.run(FORTY, sample=2)
    assert graph.estimate(FORTY).basis[1].startswith("unknown")


def test_a_budget_pauses_it_and_nothing_is_paid_twice(server):
    run = reducing().run(FORTY, budget=Budget(calls=6))
    assert (run.status, len(server.requests)) == ("paused", 6)

    run.resume(budget=Budget(calls=14)).wait()

    assert (run.status, len(server.requests)) == ("completed", 14)


def test_a_replay_needs_no_server(server):
    run = reducing().run(FORTY)
    run.record("calls.json")
    assert reducing().run(FORTY, replay="calls.json", store=False)["digest"] == run["digest"]
    assert len(server.requests) == 14


@pytest.mark.slow
def test_each_level_goes_as_one_batch():
    vendor = Vendor("chat")
    vendor.script = lambda heard: label(heard.prompt)
    try:
        run = reducing(model=vendor.model(), concurrency=2).run(FORTY, batch=True)
        for _ in range(3):
            vendor.finish()
            run.resume().wait()
        assert (run.status, [len(job.requests) for job in vendor.jobs.values()]) == ("completed", [10, 3, 1])
    finally:
        vendor.close()


def test_a_prompt_that_ignores_the_items_is_refused():
    with pytest.raises(GraphError, match="prompt does not read `items`"):
        reducing("Sum up {{ given }}")


@pytest.mark.parametrize(
    ("given", "prompt", "message"),
    [
        ([10**50], LINES, "size=40 is too small.*52 characters"),
        (5, LINES, "'given' is an int"),
        (pd.DataFrame({"text": ["a"], "b": [None]}), "{{ items.txt }}", "no column 'txt'. Did you mean 'text'"),
    ],
)
def test_what_cannot_be_reduced_is_named_before_anything_is_paid(server, given, prompt, message):
    with pytest.raises(RunFailed, match=message):
        reducing(prompt).run({"given": given})
    assert not server.requests
