PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint

install: .venv/.installed

.venv/.installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

demo: install
	$(BIN)/stoke-prep build --dataset demo --strategy wide --overwrite
	$(BIN)/stoke-train --shards artifacts/demo --preset fast --out artifacts/runs/demo --overwrite
	$(BIN)/python examples/demo_events.py artifacts/synthetic-events.csv
	$(BIN)/stoke-forecast artifacts/synthetic-events.csv --ahead 7 --html artifacts/synthetic-report.html

test: install
	$(BIN)/pytest -q -n 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=pipeline:trainer $(BIN)/lint-imports --no-cache
