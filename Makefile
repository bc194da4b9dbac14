PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint install

demo: install
	$(BIN)/actionrec demo

# SLOW=1 adds the slow tests. Those that start servers run where only loopback exists.
PYTEST = $(BIN)/python -m pytest $(if $(SLOW),,-m "not slow")
test: install
	$(PYTEST) --ignore tests/cluster
	tests/support/loopback.sh $(PYTEST) tests/cluster

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --requirement requirements.txt --editable .
	touch $@
