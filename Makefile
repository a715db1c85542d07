# Every target makes .venv first if it is missing. docs/usage.md explains CUDA=cu12.
PYTHON ?= python3
CUDA ?= cu13
JOBS ?= auto
BIN := .venv/bin
READY := .venv/.ready-$(CUDA)

.PHONY: demo test quick lint lessons site serve

demo: $(READY)
	$(BIN)/gpulearn demo

test: lint
	$(BIN)/pytest -n $(JOBS) --dist worksteal

quick: $(READY)
	$(BIN)/pytest -n $(JOBS) -m "not slow" -q

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lessons: $(READY)
	$(BIN)/gpulearn lessons

site: $(READY)
	$(BIN)/mkdocs build --strict

serve: $(READY)
	$(BIN)/mkdocs serve

$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gpulearn needs Python 3.11 or newer: try make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip
	@echo "Installing PyTorch and the GPU compilers: about 6 GB, and a few minutes the first time."
	$(BIN)/python -m pip install --quiet --editable ".[$(CUDA),dev]"
	touch $@
