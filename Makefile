PYTHON ?= python3
BIN ?= .venv/bin
# Where torch is already installed, as on a GPU machine: make test-gpu BIN=<folder of that python> READY=
READY ?= .venv/ready

.PHONY: demo test test-gpu lint docs bench bench-gpu

demo: $(READY)
	$(BIN)/python -m torchseg_metrics demo

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

test-gpu: $(READY)
	$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('No CUDA device.')"
	$(BIN)/python -m pytest -m cuda tests

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(READY)
	$(BIN)/mkdocs build --strict

bench: $(READY)
	$(BIN)/python -m benchmarks

bench-gpu: $(READY)
	$(BIN)/python -m benchmarks --device cuda

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable ".[dev]"
	touch $@
