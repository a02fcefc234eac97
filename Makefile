PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
LOWEST = .venv-lowest
ARM = .venv-arm
INSTALL ?= $(BIN)/python -m pip install --quiet
PYTEST = $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder
QUICK = quick or not (slow or cluster)

.PHONY: demo test test-slow test-page test-hosts test-slurm test-lowest test-arm test-nvrtc
.PHONY: test-stand-in lint benchmark gpu-check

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

test-arm: $(VENV)/.has-test $(ARM)/.has-test
	$(BIN)/python -m tests.arm.fits $(ARM)/x86-64.pickle
	KMEANS_TEST_EXAMPLES=10 tests/arm/python $(ARM) \
		-m pytest --timeout=0 tests/arm/on_aarch64.py $(ARGS)

test-nvrtc: $(VENV)/.has-test
	$(INSTALL) uv
	$(BIN)/python -m tests.kernels.gpu.across_nvrtc $(ARGS)

# CuPy is kept off the other tests' path, as each of their processes would import it.
test-stand-in: $(VENV)/.has-test
	$(INSTALL) --upgrade --target $(VENV)/real-cupy 'cupy-cuda12x>=14'
	PYTHONPATH=$(VENV)/real-cupy $(BIN)/pytest tests/kernels/gpu/beside_cupy.py $(ARGS)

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

# An aarch64 Python and C library from conda-forge, and the dependencies' aarch64 wheels.
$(ARM)/.has-test: MINOR = $(shell $(BIN)/python -c 'import sys; print(sys.version_info.minor)')
$(ARM)/.has-test: pyproject.toml | $(BIN)/python
	micromamba create --yes --quiet --prefix $(abspath $(ARM)) --platform linux-aarch64 \
		--channel conda-forge python=3.$(MINOR) libstdcxx sysroot_linux-aarch64=2.28
	$(INSTALL) uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --python-platform aarch64-manylinux_2_28 \
		--only-binary :all: --compile-bytecode --target $(ARM)/lib/python3.$(MINOR)/site-packages \
		--editable . hypothesis pytest pytest-timeout
	touch $@
