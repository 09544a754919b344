import textwrap
from pathlib import Path

import pytest

import agentnb

FILES = {
    "config.yml": """
        defaults: {database: local}
        databases:
          - {name: local, type: duckdb, dataset: tables/, key_path: None}
          - {name: kept, type: duckdb, path: kept.duckdb}
          - {name: cloud, type: bigquery, key_path: absent.key, dataset: unused}
        models:
          - {name: small, vendor: openai, model_ref: gpt-4o-mini, key_var: OPENAI_API_KEY}
    """,
    "agents/plain.agent.yml": "name: helper\nmodel: small\nsystem_instructions: Be brief.\noutput_format: file",
    "tables/stock.csv": "item,qty\nnail,40\nO'Ring,\n",
}


class Project:
    """An Oxy project in a folder that is not the working one."""

    root = Path("project")

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")

    def read(self, name):
        return (self.root / name).read_text(encoding="utf-8")

    def load(self, text, trust=True):
        self.write("workflows/w.workflow.yml", text)
        return agentnb.load(self.root / "workflows/w.workflow.yml", trust=trust)

    def run(self, text, inputs=None, **options):
        return self.load(text).run(inputs, **options)


@pytest.fixture
def project(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    project = Project()
    for name, text in FILES.items():
        project.write(name, text)
    return project
