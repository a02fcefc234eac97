PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL ?= $(BIN)/python -m pip install --quiet

.PHONY: demo test lint benchmark gpu-check

demo: $(VENV)/.has-core
	$(BIN)/kmeans demo

test: $(VENV)/.has-test
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(VENV)/.has-lint $(VENV)/.has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/.has-benchmark
	$(BIN)/python -m benchmarks $(ARGS)

# Installs nothing, as the machine may have no network: see docs/contributing/gpu-kernels.md.
gpu-check:
	$(BIN)/python -m benchmarks.gpu

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable '.$(if $(filter core,$*),,[$*])'
	touch $@
