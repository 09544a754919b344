import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from xml.etree import ElementTree

import pytest

from agentnb import LLM, Approval, Graph, Python, Subgraph, Template
from agentnb.views import graphviz_wasm
from agentnb.views.picture import to_svg
from tests.support.machine import until
from tests.support.server import Status

AWKWARD = [
    "<img src=x onerror=alert(1)>",
    "<b>",
    'a"b',
    "a:b",
    "back\\",
    r"\N\l",
    "&amp;",
    "node",
    "#1",
    "cluster_x",
    "日本",
]


def parts(svg, attribute="data-node"):
    return {part.get(attribute): part for part in ElementTree.fromstring(svg).iter() if part.get(attribute)}


def lines(part):
    return ["".join(each.itertext()) for each in part if each.tag.endswith("text")]


def state(part):
    return part.get("class").split()[1]


def corners(part):
    x, y = map(float, re.findall(r"-?\d+", part.get("transform")))
    box = next(each for each in part if each.get("class") == "box")
    return x, y, x + float(box.get("width")), y + float(box.get("height"))


def critique_loop():
    graph = Graph("replying").add(Template(name="draft", template="{{ item }}"))
    graph.add(Python(name="critique", function=lambda draft: {"ok": False}))
    return graph.connect("critique", "draft", when="not critique.ok", max_iterations=3)


def test_each_status_has_its_own_glyph_and_a_place_in_the_legend():
    graph = Graph().add(
        Template(name="done", template="x"),
        Template(name="passed", template="x", when="false"),
        Python(name="broken", function=lambda: 1 / 0),
        Template(name="later", template="{{ broken }}"),
        Approval(name="asked", question="Well?"),
    )
    run = graph.start()
    until(lambda: run.status == "failed")
    svg = graph.to_svg(run)
    nodes = parts(svg)
    assert {name: state(part) for name, part in nodes.items()} == run.statuses
    assert len({lines(part)[0] for part in nodes.values()}) == len(set(run.statuses.values())) == 5
    assert all(f">{status}</text>" in svg for status in [*run.statuses.values(), "running", "stale"])
    assert "ZeroDivisionError" in nodes["broken"][0].text


def test_a_map_shows_how_many_rows_are_done_and_failed():
    graph = Graph().add(Python(name="inverse", function=lambda item: 1 / item, for_each="xs", on_error="continue"))
    run = graph.run({"xs": list(range(50))})
    assert "49/50, 1 failed" in lines(parts(graph.to_svg(run))["inverse"])
    assert "49/50, 1 failed" in graph.to_dot(run)


def test_a_retry_is_shown_while_it_is_waited_for(server):
    server.replies(Status(429, "slow down", {"retry-after": "50"}))
    graph = Graph().add(LLM(name="one", prompt="x"), LLM(name="many", prompt="{{ item }}", for_each="[1, 2]"))
    run = graph.start()
    until(lambda: "0/2, 2 retrying" in graph.to_svg(run))
    until(lambda: "llm · retrying" in lines(parts(graph.to_svg(run))["one"]))
    assert "slow down" in parts(graph.to_svg(run))["one"][0].text
    run.stop()


def test_conditions_label_their_edges_and_a_loop_counts_its_passes():
    graph = critique_loop().add(Template(name="send", template="x")).connect("critique", "send", when="critique.ok")
    assert "if critique.ok" in graph.to_svg()
    assert lines(parts(graph.to_svg(), "data-loop")["critique→draft"]) == ["while not critique.ok", "at most 3 passes"]
    outer = Graph().add(Subgraph(name="inner", graph=graph, for_each="['a']"))
    run = outer.start(breakpoints=["inner.critique"]).wait().resume().wait()
    assert lines(parts(outer.to_svg(run), "data-loop")["inner.critique→draft"])[-1] == "pass 2 of 3"


def test_a_subgraph_is_a_cluster_around_its_nodes():
    graph = Graph().add(Template(name="rows", template="x"), Subgraph(name="s", graph=critique_loop(), for_each="rows"))
    nodes = parts(graph.to_svg())
    left, top, right, bottom = corners(nodes["s"])
    inside = {
        name for name, part in nodes.items() if left < corners(part)[0] < right and top < corners(part)[1] < bottom
    }
    assert inside == {"s.draft", "s.critique"}
    assert "cluster" in graph.to_dot()


def test_a_name_that_nothing_writes_is_drawn_as_an_input():
    svg = ElementTree.fromstring(Graph().add(Template(name="hello", template="{{ who }}")).to_svg())
    assert [lines(part) for part in svg.iter() if part.get("class") == "input"] == [["who"]]


def test_any_name_or_description_stays_text():
    graph = Graph('"<g>\\').add(*(Template(name=name, template="x", description=f"{name}\0") for name in AWKWARD))
    for source, target in pairwise(AWKWARD):
        graph.connect(source, target, when="'<i>\\\\' != '\"'")
    nodes = parts(graph.to_svg())
    assert {name: lines(part)[1] for name, part in nodes.items()} == {name: name for name in AWKWARD}
    by_graphviz = ElementTree.fromstring(graphviz_wasm.render(graph.to_dot(), "svg"))
    assert {each.text for each in by_graphviz.iter() if each.tag.endswith("text")} >= set(AWKWARD)


def test_a_secret_in_a_failure_is_not_drawn(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "marker-0123456789")
    run = Graph().add(Python(name="n", function=lambda: int("marker-0123456789"), on_error="continue")).run()
    assert "[secret]" in run.graph.to_svg(run)
    assert "marker-" not in run.graph.to_svg(run) + run.graph.to_dot(run)


def test_a_half_written_graph_is_drawn():
    assert "no nodes yet" in Graph().to_svg()
    graph = Graph().add(Template(name="a", template="{{ b }}"), Template(name="b", template="{{ a }}"))
    graph.add(Subgraph(name="lost", graph="nowhere.json"), Subgraph(name="empty", graph=Graph())).connect("a", "typo")
    assert parts(graph.to_svg()).keys() == {"a", "b", "lost", "empty"}


def test_a_picture_that_centres_on_a_node_stays_small_in_a_large_graph():
    graph = Graph().add(*(Template(name=f"n{n + 1}", template=f"{{{{ n{n} }}}}") for n in range(200)))
    svg = to_svg(graph.plan, None, focus="n200")
    assert parts(svg).keys() == {f"n{n}" for n in range(197, 201)}
    assert "196 more" in svg
    assert len(svg) < 12_000


def tangle(rng, depth=0):
    graph, names = Graph(), [f"n{number}" for number in range(rng.randint(1, 5))]
    for name in names:
        inner = depth < 2 and rng.random() < 0.3
        graph.add(Subgraph(name=name, graph=tangle(rng, depth + 1)) if inner else Template(name=name, template="x"))
    for _ in range(rng.randint(0, 7)):
        source, target = rng.choice(names), rng.choice(names)
        graph.connect(source, target, when=rng.choice([None, "true"]), max_iterations=2 if source >= target else None)
    return graph


@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_are_drawn_whole_also_from_many_threads(seed):
    rng = random.Random(seed)
    graphs, together = [tangle(rng) for _ in range(24)], threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        drawn = list(pool.map(lambda graph: (together.wait(), graph.to_svg())[1], graphs))
    for graph, svg in zip(graphs, drawn, strict=True):
        plans = {holder for _, holder, _ in graph.plan.walk()}
        assert parts(svg).keys() == {path for path, _, _ in graph.plan.walk()}
        assert svg.count('class="tip"') == sum(len(plan.edges) for plan in plans)
