PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
LOWEST = .venv-lowest
INSTALL ?= $(BIN)/python -m pip install --quiet
PYTEST = $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder
QUICK = quick or not (slow or cluster)

.PHONY: demo test test-slow test-page test-hosts test-slurm test-lowest lint benchmark gpu-check

demo: $(VENV)/.has-core
	$(BIN)/kmeans demo

test: $(VENV)/.has-test
	$(PYTEST) -m '$(QUICK)' $(ARGS)

test-slow: $(VENV)/.has-test
	$(PYTEST) -m 'not ($(QUICK))' $(ARGS)

test-page: $(VENV)/.has-test
	$(BIN)/pytest --require-programs tests/monitoring/page_in_use.py $(ARGS)

test-hosts: $(VENV)/.has-test
	tests/isolated/run $(BIN)/pytest --require-programs tests/isolated/between_hosts.py $(ARGS)

test-slurm: $(VENV)/.has-test
	tests/isolated/run $(BIN)/pytest --require-programs tests/isolated/on_slurm.py $(ARGS)

# Two versions of Numba would keep replacing each other's compiled kernels.
test-lowest: $(LOWEST)/.has-test
	NUMBA_CACHE_DIR=$(abspath $(LOWEST))/kernels $(MAKE) test test-slow VENV=$(LOWEST)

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

# Every dependency that pyproject.toml names, at its lower bound.
$(LOWEST)/.has-test: pyproject.toml
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet uv
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --upgrade --resolution lowest-direct \
		--editable '.[test]'
	touch $@
