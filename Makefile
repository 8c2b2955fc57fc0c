# Every target sets up what it needs in .venv. Choose the interpreter with `make PYTHON=python3.12`.
PYTHON ?= python3
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test quick lint format docs fuzz check-install benchmarks setup

demo: .venv/.core
	$(BIN)/rlgauge run examples/acrobot/ppo.zip random --env Acrobot-v1 --out runs/demo --replace

test: setup
	$(BIN)/pytest -n auto

quick: setup
	$(BIN)/pytest -n auto -m "not slow"

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: setup
	$(BIN)/python docs/generate.py

fuzz: setup
	$(BIN)/python -m fuzz

check-install: setup
	bash .ci/check-install

benchmarks: setup .venv/rliable
	$(BIN)/python -m benchmarks.throughput
	$(BIN)/python -m benchmarks.small_jobs
	$(BIN)/python -m benchmarks.simulators
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.offline
	$(BIN)/python -m benchmarks.compiled
	$(BIN)/python -m benchmarks.training
	$(BIN)/python -m benchmarks.reports
	$(BIN)/python -m benchmarks.decisions --rliable .venv/rliable/bin/python

# A peer whose pins conflict with ours.
.venv/rliable:
	$(PYTHON) -m venv $@
	$@/bin/python -m pip install --quiet rliable "pandas<3" "arch<8"

setup: .venv/.dev

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "rlgauge needs Python 3.11 or newer. Name one with: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

# torch goes first and alone, so that no other package's range pulls in a different build.
.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet torch==2.13.0
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	@touch .venv/.core $@
