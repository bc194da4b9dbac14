PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-local test-cluster test-installed lint install

demo: install
	$(BIN)/actionrec demo

# SLOW=1 adds the slow tests. Those that start servers run where only loopback exists.
PYTEST = $(BIN)/python -m pytest $(if $(SLOW),,-m "not slow")
test: test-local test-cluster

test-local: install
	$(PYTEST) --ignore tests/cluster --ignore tests/test_installed.py

test-cluster: install
	tests/support/loopback.sh $(PYTEST) tests/cluster

# What a user gets today: the wheel in an empty environment, with the newest versions that pyproject.toml allows.
test-installed: install
	rm -rf build/installed
	$(PYTHON) -m venv build/installed
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir build/installed .
	build/installed/bin/python -m pip install --quiet --no-compile build/installed/*.whl
	ACTIONREC_TEST_INSTALLED=build/installed $(BIN)/python -m pytest tests/test_installed.py
	rm -rf build/installed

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
