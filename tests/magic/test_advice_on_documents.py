from pathlib import Path

import pytest

from agentnb.base.errors import listing


@pytest.mark.parametrize("source", ["letters", "passages", "alike"])
def test_the_columns_that_are_advised_before_a_run_are_those_that_it_gives(notebook, source):
    pytest.importorskip("loky")
    Path("a.txt").write_text("Apples are red. Apples are round.")
    notebook("%workflow files letters --pattern *.txt")
    notebook("%workflow split passages --over letters --size 20")
    notebook("%workflow pairs alike --left letters --right ['apples'] --on name")
    columns = notebook("%workflow run")[source].columns
    assert f"A row has {listing(columns)}." in notebook.error(
        f"%%workflow llm a --run --for-each {source}\n{{{{ row }}}}"
    )
