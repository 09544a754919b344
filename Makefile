# Each target sets up what it needs in .venv. `make test PYTHON=python3.13` picks the Python for a new .venv.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := pytest -n 2 --dist loadfile --no-loadscope-reorder
# Called with the folder of a virtual environment.
INSTALL ?= $(1)/bin/pip install --disable-pip-version-check
ON_COLAB := tests/engine tests/store tests/values tests/tables --ignore tests/engine/test_cluster.py
QUICK ?= $(addprefix tests/,engine nodes prompting pycode spec store templates values views test_*.py)

.PHONY: lab test quick colab lint notebooks site bench

lab: .venv/installed-all  ## Open JupyterLab on the quickstart
	$(BIN)/jupyter lab --allow-root notebooks/01_quickstart.ipynb $(ARGS)

test: lint colab  ## Everything that CI checks
	$(BIN)/$(PYTEST) $(ARGS)

quick: .venv/installed-dev  ## The core's quick tests. QUICK=tests/widgets takes those of another part
	$(BIN)/$(PYTEST) -m "not slow and not hypothesis" $(QUICK) $(ARGS)

colab: .venv-colab/installed  ## The core's tests and the main job, on the versions that Google Colab has
	.venv-colab/bin/$(PYTEST) -q -m "not slow" $(ON_COLAB)
	.venv-colab/bin/pytest -q tests/test_main_job.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

notebooks: .venv/installed-dev  ## Run the tutorials and save their outputs. ARGS=01 picks one
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m scripts.run_notebooks $(ARGS)

site: .venv/installed-dev  ## The manual and its reference as HTML, in site/
	$(BIN)/python -m scripts.reference
	$(BIN)/python -m scripts.site

bench: .venv/installed-all .venv/installed-bench  ## agentnb beside its peers
	$(BIN)/python -m benchmarks $(ARGS)

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(call INSTALL,.venv) --quiet --editable ".[$*]"
	touch $@

.venv-colab/installed: pyproject.toml tests/colab.txt | $(BIN)/pip
	$(BIN)/python -m venv .venv-colab
	$(call INSTALL,.venv-colab) --quiet --requirement tests/colab.txt --editable ".[documents,improve,shortcut,sql,trace]"
	touch $@

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("agentnb needs Python 3.11 or later. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
