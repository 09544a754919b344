import pytest
from playwright.sync_api import expect

from tests.support import documents as make
from tests.support.lab import lab  # noqa: F401

pytestmark = pytest.mark.slow


def test_the_grid_shows_a_thumbnail_and_a_click_shows_the_page(lab, tmp_path):  # noqa: F811
    make.pdf("inbox/a.pdf", "one", make.picture((20, 40, "Total due 98.50"), colour="khaki"))
    make.image("inbox/b.png", "teal", size=(300, 200))
    make.written("inbox/c.txt", "only text")
    notebook = lab.open(
        f"import agentnb, os; os.chdir({str(tmp_path)!r})\n"
        "agentnb.Files; agentnb.documents.ocr.is_installed = lambda: False\n"
        "graph = agentnb.Graph().add(agentnb.Files(name='letters', pattern='inbox/*', by='page'))\n"
        "graph.run().debug()",
        width=1000,
    )
    notebook.run(0)
    cell = notebook.cell(0)
    cell.locator('g.node[data-node="letters"] .name').click()
    expect(cell.locator("img.thumbnail")).to_have_count(3)
    cell.locator("img.thumbnail").nth(1).click()
    expect(cell.get_by_alt_text("inbox/a.pdf, page 2")).to_be_visible()
    assert notebook.refused == []
