"""The reference is current, and the site builds."""

import re

import pytest

from scripts import reference, site
from tests.support.machine import ROOT


def test_the_reference_is_what_the_docstrings_say():
    assert reference.PAGE.read_text("utf-8") == reference.page(), "Run: python -m scripts.reference"


def test_every_page_is_in_the_readme():
    listed = {page for job in site.navigation() for pages in job.values() for each in pages for page in each.values()}
    assert listed == {f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")}


@pytest.mark.slow
def test_the_site_builds_and_loads_nothing_from_elsewhere(tmp_path):
    site.make(tmp_path / "site")
    assert "rows_per_call" in (tmp_path / "site" / "docs" / "reference.html").read_text("utf-8")
    for page in (tmp_path / "site").rglob("*.html"):
        assert not re.search(r'<(script|link|img)[^>]+(src|href)="(https?:)?//', page.read_text("utf-8")), page
