"""Every package that we import is named in pyproject.toml, and not just brought along by another."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
FOR_USERS = [extra for extra in EXTRAS if extra not in ("dev", "bench")]


def imports(file):
    """Each top-level name that is imported: by a statement, on first use, or by `require`."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("require", "import_module"):
            yield from (each.value.partition(".")[0] for each in node.args[:1] if isinstance(each, ast.Constant))


def undeclared(folder, extras):
    required = [*PROJECT["dependencies"], *(each for extra in extras for each in EXTRAS[extra])]
    declared = {canonicalize_name(Requirement(each).name) for each in required}
    files = sorted(folder.rglob("*.py"))
    own = {"agentnb", "tests", "benchmarks", "scripts", *sys.stdlib_module_names}
    providers = {"burr": ["apache-burr"]} | packages_distributions()
    return {
        name: file.name
        for file in files
        for name in imports(file)
        if name not in own and not file.with_name(f"{name}.py").exists()
        # One that is not installed here is taken to be named after its package.
        if declared.isdisjoint(map(canonicalize_name, providers.get(name, [name])))
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "extras"),
    [("agentnb", FOR_USERS), ("tests", [*FOR_USERS, "dev"]), ("benchmarks", EXTRAS)],
    ids=["agentnb", "tests", "benchmarks"],
)
def test_every_import_is_declared(folder, extras):
    assert undeclared(ROOT / folder, extras) == {}


def test_an_import_that_only_tests_may_use_is_found(tmp_path):
    (tmp_path / "a.py").write_text(
        "import pandas, json\ndef f():\n    from hypothesis import given\n    require('xlwt', 'x')"
    )
    assert undeclared(tmp_path, FOR_USERS) == {"hypothesis": "a.py", "xlwt": "a.py"}
