PYTHON ?= python3
BIN ?= .venv/bin
READY ?= .venv/ready
# The GPU targets install nothing: without .venv they use the machine's own Python and torch.
GPU_PYTHON ?= $(if $(wildcard $(READY)),$(BIN)/python,$(PYTHON))
# Their own pins would hold NumPy and other packages back. What they need is in the dev extra.
PINNING_PEERS = cityscapesscripts panoptica pysodmetrics

.PHONY: demo test test-gpu lint docs bench bench-gpu cuda

demo: $(READY)
	$(BIN)/python -m torchseg_metrics demo

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

test-gpu: cuda
	$(GPU_PYTHON) -m pytest -m cuda -ra tests

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(READY)
	$(BIN)/mkdocs build --strict

bench: $(READY)
	$(BIN)/python -m benchmarks

bench-gpu: cuda
	$(GPU_PYTHON) -m benchmarks --device cuda

cuda:
	@$(GPU_PYTHON) -c "import torch" 2>/dev/null || { echo "$(GPU_PYTHON) has no torch: run make .venv/ready." >&2; false; }
	@$(GPU_PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('No CUDA device.')"

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable ".[dev]"
	.venv/bin/pip install --quiet --no-deps $(PINNING_PEERS)
	touch $@
