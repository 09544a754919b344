"""The manual's snippets run, and its links lead somewhere."""

import re

import pytest

from tests.support.machine import ROOT
from tests.support.notebook import Notebook

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def fitting(schema, root):
    """The simplest value that a JSON Schema allows."""
    if "$ref" in schema:
        return fitting(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if "anyOf" in schema:
        return fitting(schema["anyOf"][0], root)
    if "enum" in schema or "const" in schema:
        return schema["enum"][0] if "enum" in schema else schema["const"]
    kind = schema.get("type", "string")
    match kind[0] if isinstance(kind, list) else kind:
        case "object":
            return {name: fitting(field, root) for name, field in schema.get("properties", {}).items()}
        case "array":
            return [fitting(schema.get("items", {}), root)]
        case "integer" | "number":
            return schema.get("minimum", 1)
        case other:
            return {"boolean": True, "string": "Some text", "null": None}[other]


def reply_to(request):
    schema = request.get("response_format", {}).get("json_schema", {}).get("schema")
    return fitting(schema, schema) if schema else "A scripted reply."


@every_page
def test_the_snippets_run(page, server):
    """Each `python` block is a notebook cell. A `py` block is an excerpt that needs the reader's own things."""
    server.script = reply_to
    with Notebook() as notebook:
        for cell in re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE):
            notebook(cell)


def headings(page):
    titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@every_page
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        file, _, heading = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not heading or heading in headings(target), link


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
