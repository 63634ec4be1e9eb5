PYTHON ?= python3
EXTRAS ?= all,dev
BIN := .venv/bin
# Only the modules in use are compiled, each once. The tests start hundreds of processes.
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs test lint quick-tests test-slow test-servers lock

demo: .venv/for-demo
	$(BIN)/agentguard demo $(ARGS)

test: lint quick-tests

lint: .venv/for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/mkdocs build

quick-tests: .venv/for-tests
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 3 --dist loadfile -rfEs

test-slow: .venv/for-tests
	$(INSTALL) --editable '.[alfworld]'
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 -rfEs -m slow

docs: .venv/for-tests
	$(BIN)/python scripts/reference.py
	$(BIN)/mkdocs build

test-servers: .venv/for-tests
	$(BIN)/pytest -m servers

.venv/for-demo: EXTRAS = local,langgraph,server
.venv/for-demo .venv/for-tests: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) torch
	$(INSTALL) --editable '.[$(EXTRAS)]'
	touch $@

# Pins whatever .venv holds.
lock:
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt
