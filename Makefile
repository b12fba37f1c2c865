# Each target installs what it needs into .venv. Only Python 3.11+ and make are assumed.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

# Tests start hundreds of processes, and each would compile Onward again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-agents simulate faults bad-input lint bench constraints

demo: .venv/installed
	$(BIN)/onward demo

# Pass options to pytest with, for example, ARGS="-k claim".
test: .venv/installed-dev
	$(BIN)/pytest -n auto $(ARGS)

# The real Claude Code and Codex CLIs against a scripted model on loopback. Needs npm, and no account.
AGENTS := @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4
test-agents: .venv/installed-dev
	npm install --prefix .cache/agents --no-audit --no-fund $(AGENTS)
	PATH="$(CURDIR)/.cache/agents/node_modules/.bin:$$PATH" $(BIN)/pytest -m real_agents tests/agents $(ARGS)

# A million simulated operations under faults. Replay one seed with ARGS="--seed 7".
simulate: .venv/installed-dev
	$(BIN)/python -m tests.simulation $(ARGS)

# Kills, outages and overload at full length. The full disk needs root, and the wrong clocks libfaketime.
faults: .venv/installed-dev
	ONWARD_TEST_LONG=1 $(BIN)/pytest tests/faults --capture=no --verbose $(ARGS)

# Generated requests, calls, command lines and backups at full length.
bad-input: .venv/installed-dev
	ONWARD_TEST_REQUESTS=5000 ONWARD_TEST_SEEDS=4 ONWARD_TEST_EXAMPLES=25 $(BIN)/pytest tests/input --capture=no $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Choose comparisons with, for example, ARGS=rest-sqlite.
bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

# Follows pyproject.toml and keeps the other pins. ARGS=--upgrade moves them all.
constraints: | $(BIN)/pip
	$(INSTALL) uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file constraints.txt $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Onward needs Python 3.11 or newer. Name one with: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --constraint constraints.txt --editable .
	@touch $@

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --constraint constraints.txt --editable '.[$*]'
	@touch $@
