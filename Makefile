PORT ?= 8000
PREFIXWATCH_DATA_DIR ?= .data
export PREFIXWATCH_DATA_DIR
# The tests start hundreds of processes, and each would compile the whole source anew.
unexport PYTHONDONTWRITEBYTECODE

BIN := .venv/bin
SDK_TESTS := engine hooks proxy replay transcripts wire
IS_RECENT := import sys; sys.exit(sys.version_info < (3, 11))
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$name -c '$(IS_RECENT)' 2>/dev/null && echo $$name && exit; done; echo python3)

.PHONY: help install demo test test-services lint format constraints clean

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-15s %s\n", $$1, $$2 }' Makefile

install: .venv/installed ## Fill .venv with the server, the SDKs that it hooks and the development tools

# The demo needs only the server, which is a fraction of the download.
.venv/installed: EXTRAS := [dev,lint]
.venv/installed .venv/server-installed: pyproject.toml constraints.txt
	@$(PYTHON) -c '$(IS_RECENT)' 2>/dev/null || { \
		echo "Prefixwatch needs Python 3.11 or newer, and '$(PYTHON)' is: $$($(PYTHON) --version 2>&1)"; \
		echo "Install one, or name it: make $(MAKECMDGOALS) PYTHON=/path/to/python3.11"; exit 1; }
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing into .venv. The first time, this takes a minute or two."
	@$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.$(EXTRAS)'
	@touch $@ .venv/server-installed

demo: .venv/server-installed ## Serve a sample project and print a sign-in link (PORT=8000; data in .data)
	@exec $(BIN)/prefixwatch-server serve --demo --port $(PORT)

test: install ## Run the tests, on SQLite
	$(BIN)/pytest -q -n 3 --dist loadfile --no-loadscope-reorder

test-services: install ## Run the server's tests on a PostgreSQL and a Redis of their own (needs both installed)
	$(BIN)/python -m tests.support.services $(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder $(SDK_TESTS:%=--ignore=tests/%)

lint: install ## Run ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install ## Format the code and apply ruff's fixes
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

constraints: ## Pin the newest versions that install together
	rm -rf .venv-pin && $(PYTHON) -m venv .venv-pin
	.venv-pin/bin/pip install --quiet --disable-pip-version-check --no-compile --editable '.[dev,lint]'
	.venv-pin/bin/pip freeze --exclude-editable > constraints.txt
	rm -rf .venv-pin

clean: ## Remove .venv and caches, but not the demo's data
	rm -rf .venv .ci/scratch .hypothesis .*_cache
