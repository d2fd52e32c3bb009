PYTHON ?= python3
NAME ?= in_memory
BIN := .venv/bin
INSTALLED := .venv/.installed
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python
# For the tests of tensors. pip installs it, because pip can be configured to take a CPU build.
TORCH ?= torch==2.13.0

.PHONY: demo test lint bench gpu-check

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

$(INSTALLED): pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable ".[dev]"
	$(BIN)/python -m pip install --quiet --disable-pip-version-check $(TORCH)
	touch $@

demo: | $(BIN)/uv
	$(INSTALL) --editable ".[all]"
	$(BIN)/python examples/demo.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# OpenBLAS's idle threads would otherwise spin on the cores that the other test processes need.
test: lint
	OPENBLAS_THREAD_TIMEOUT=4 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# Where these two variables pin an older BLAS kernel, they halve its speed for every contender.
bench: $(INSTALLED)
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks.$(NAME) $(ARGS)

# The tests that need a GPU, then its benchmark. It installs nothing: see docs/gpu.md.
GPU_PYTHON ?= $(firstword $(wildcard $(BIN)/python) $(PYTHON))
# A failing test does not stop the benchmark, but fails the target. Status 4 means there is no GPU.
gpu-check:
	$(GPU_PYTHON) -m pytest --gpu -m gpu -q tests/gpu tests/engine; tests=$$?; \
	[ $$tests != 4 ] && $(GPU_PYTHON) -m benchmarks.gpu $(ARGS) && exit $$tests
