PYTHON ?= python3
BIN := .venv/bin

.PHONY: install run test lint benchmark

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch==2.13.0
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,server]'
	touch $@

run: install
	$(BIN)/tuner run search_spaces/heat_paraboloid.yaml

# Two files at a time. A second thread in each would spin against the other process.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=core:tuner $(BIN)/lint-imports --no-cache

benchmark: install
	$(BIN)/python benchmarks/run.py $(PARTS)
