"""`split`, `reduce` and `pairs`, through every door."""

import json
from pathlib import Path

import agentnb
from tests.support.notebook import Notebook, rebuilt

CELLS = [
    "import pandas as pd\nnotes = pd.DataFrame({'shop': ['a', 'b'], 'note': ['One two. Three four.', 'One too.']})",
    "story = 'Once upon a time. The end.'",
    "%%workflow split passages --column note --size 12 --overlap 2\nnotes",
    "%workflow split lines --over @story --size 20",
    "%%workflow reduce digest --over passages --size 99 --group-by shop\n"
    "---\ncombine: Merge {{ items }}\n---\n{{ item.shop }}: {{ items.text | join('|') }}",
    "%%workflow pairs alike --left @notes --right passages --k 1\nnote=text",
]


def test_the_three_kinds_are_declared_in_cells_and_travel_in_an_untrusted_export(server):
    with Notebook() as notebook:
        for cell in CELLS:
            notebook(cell)
        graph, inputs = notebook.graph, {name: notebook[name] for name in ("notes", "story")}
        run = graph.run(inputs)
        graph.save("graph.json")

    assert run["digest"].digest[1] == "echo: b: One too." and run["alike"].right_shop[1] == "b"
    assert run["lines"].text.tolist() == ["Once upon a time. ", "The end."]
    assert "for_each" not in json.loads(Path("graph.json").read_text())["nodes"][2]
    again = agentnb.load("graph.json").run(inputs)
    assert all(again[name].equals(run[name]) for name in notebook.names) and len(server.requests) == 2
    assert [each.dump() for each in rebuilt(graph).nodes] == [each.dump() for each in graph.nodes]
