PYTHON ?= python3
BIN := .venv/bin
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo paper quick test lint docs

install: .venv/.installed

.venv/.installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(PIP_FLAGS) -r requirements.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

demo: install
	PATH="$(CURDIR)/$(BIN):$$PATH" sh examples/demo.sh

# The paper's 50 epochs on ICEWS14, for a GPU. After an interruption, it goes on where it stopped.
paper: install
	$(BIN)/stoke-prep build --dataset icews14 --out artifacts/icews14-paper
	$(BIN)/stoke-train --shards artifacts/icews14-paper --preset paper --out artifacts/runs/icews14-paper --resume

quick: install
	$(BIN)/pytest -q -n 2 -m "not slow"

test: install
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=pipeline:trainer:apps $(BIN)/lint-imports --no-cache

docs: install
	$(BIN)/python docs/reference.py --check
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . artifacts/site
	cp artifacts/site/README.html artifacts/site/index.html
