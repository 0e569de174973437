PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint envs/constraints.txt

.PHONY: demo test test-slow lint bench docs

demo: .venv/installed
	$(BIN)/snakemake --quiet rules host

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2

# One at a time, because each takes every core.
test-slow: .venv/installed-dev
	$(BIN)/pytest -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(BIN)/python benchmarks/transducer_loss.py

docs: .venv/installed
	$(BIN)/python scripts/config_reference.py > docs/config.md

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml envs/constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/installed-dev: pyproject.toml envs/constraints.txt | $(BIN)/python
	$(PIP) --editable '.[dev]'
	touch $@ .venv/installed
