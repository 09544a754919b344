# Each target sets up what it needs in .venv. `make test PYTHON=python3.13` picks the Python for a new .venv.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder
INSTALL ?= $(BIN)/pip install --disable-pip-version-check

.PHONY: site lab test quick lint notebooks bench

lab: .venv/installed-all  ## Open JupyterLab on the quickstart
	$(BIN)/jupyter lab --allow-root notebooks/01_quickstart.ipynb $(ARGS)

test: lint  ## Everything that CI checks
	$(PYTEST) $(ARGS)

quick: .venv/installed-dev  ## The tests that need no browser, model or server program
	$(PYTEST) -m "not slow" $(ARGS)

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
	$(INSTALL) --quiet --editable ".[$*]"
	touch $@

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("agentnb needs Python 3.11 or later. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
