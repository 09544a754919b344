"""Build the manual as a site that needs no network, to build or to read: python -m scripts.site [FOLDER]"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

from mkdocs.commands.build import build
from mkdocs.config import load_config

ROOT = Path(__file__).parents[1]


def navigation():
    """The README's table of the manual is the one list of its pages."""
    manual = (ROOT / "README.md").read_text("utf-8").partition("## Manual")[2]
    rows = re.findall(r"^\| \*\*(.+?)\*\* \|(.*)", manual, re.MULTILINE)
    return [
        {job: [{title: page} for title, page in re.findall(r"\[(.+?)\]\((docs/.+?\.md)\)", links)]}
        for job, links in rows
    ]


def make(folder):
    with tempfile.TemporaryDirectory() as temporary:
        pages = Path(temporary, "pages")  # Laid out as in the repository, so that links hold in both.
        for name in ("docs", "examples", "notebooks"):
            shutil.copytree(ROOT / name, pages / name, ignore=shutil.ignore_patterns(".*", "output", "__pycache__"))
        for name in ("README.md", "LICENSE"):
            shutil.copy(ROOT / name, pages)
        (settings := Path(temporary, "mkdocs.yml")).write_text("site_name: agentnb")
        config = load_config(
            str(settings),
            docs_dir=str(pages),
            site_dir=str(Path(folder).absolute()),
            nav=navigation(),
            theme={"name": "mkdocs", "highlightjs": False, "color_mode": "auto"},  # It would come from a CDN.
            use_directory_urls=False,
            validation={"anchors": "warn"},
            strict=True,
        )
        build(config)


if __name__ == "__main__":
    make(folder := (sys.argv[1:] or ["site"])[0])
    print(f"Open {Path(folder, 'index.html')}")
