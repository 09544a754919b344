"""The main job, through the magic and in a real kernel with its widgets. `make colab` runs it on Colab's versions."""

import json
from pathlib import Path

import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

from tests.support.tutorials import WIDGET

CELLS = [
    "%load_ext agentnb",
    "import agentnb\ntickets = agentnb.read_table('tickets.csv')",
    "%%workflow sql recent\nselect * from tickets where day >= '2026-03-01'",
    '%%workflow llm triage --for-each recent --outputs "topic: refund|login"\n'
    "Topic? {{ item.text }} {{ item.note | default(0) }}",
    "%%workflow python shout\ndef shout(triage):\n    triage.loc[:, 'topic'] = triage.topic.str.upper()\n    return 1",
    "%%workflow approval checked --for-each triage --after shout --when \"item.topic == 'refund'\"\n{{ item.text }}?",
    "%%workflow template report --save-to report.txt\n"
    "{% for row in checked %}{{ row.id }} {{ row.topic }} {{ row.approved | default('') }};{% endfor %}",
    "graph.display()",
    "run = graph.run()\nrun.questions()",
    "run.debug()",
    "run.answer('checked', True).resume().wait()",
    "run.evaluate('triage', expected={'topic': 'right'})",
    "graph.setup()",
    "graph.save('triage.json')\ngraph.run()",
]
TICKETS = """id,day,text,note,right
1,2026-02-27,Too old,,login
2,2026-03-02,My money back,,refund
3,2026-03-04,No password,again,login
"""


@pytest.mark.slow
def test_a_table_is_triaged_approved_scored_and_exported_in_a_kernel(server):
    server.script = lambda request: {"topic": "refund" if "money" in request.prompt else "login"}
    Path("tickets.csv").write_text(TICKETS)
    client = NotebookClient(new_notebook(cells=list(map(new_code_cell, CELLS))), kernel_name="python3")
    with client.setup_kernel():
        for position, cell in enumerate(client.nb.cells):
            client.execute_cell(cell, position)
        typed = "%%workflow llm reply --for-each tri"
        completed = client.wait_for_reply(client.kc.complete(typed))["content"]
        client.set_widgets_metadata()

    assert sorted(prompt.strip() for prompt in server.prompts) == ["Topic? My money back 0", "Topic? No password again"]
    assert Path("report.txt").read_text().startswith("2 refund True;3 login")
    assert [node["name"] for node in json.loads(Path("triage.json").read_text())["nodes"]][:2] == ["recent", "triage"]
    assert f"{typed}age" in [typed[: completed["cursor_start"]] + match for match in completed["matches"]]

    outputs = dict(zip(CELLS, (cell.outputs for cell in client.nb.cells), strict=True))
    (models,) = (each["state"] for each in client.nb.metadata.widgets.values())
    for source in ("graph.display()", "run.debug()", "graph.setup()"):
        (view,) = (each.data[WIDGET] for each in outputs[source] if WIDGET in each.get("data", ()))
        assert view["model_id"] in models
    assert "accuracy 100.0%" in outputs[CELLS[-3]][-1].data["text/plain"]
    said = [each.text for cell in outputs.values() for each in cell if each.get("name") == "stderr"]
    assert not [text for text in said if "Warning" in text or "Traceback" in text]
