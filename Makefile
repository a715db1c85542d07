# Every target makes .venv first if it is missing. docs/usage.md explains CUDA=cu12.
PYTHON ?= python3
CUDA ?= cu13
JOBS ?= auto
BIN := .venv/bin
READY := .venv/.ready-$(CUDA)
LIGHT := .venv/.light
# The demo takes the light install, unless there is an NVIDIA driver or a full install already.
FOR_DEMO := $(if $(wildcard .venv/.ready-*)$(shell command -v nvidia-smi),$(READY),$(LIGHT))

.PHONY: demo test test-course quick lint lessons site serve

demo: $(FOR_DEMO)
	$(BIN)/gpulearn demo

test: lint
	$(BIN)/pytest -n $(JOBS) --dist worksteal -m "not slow" $(PYTEST_FLAGS)

test-course: $(READY)
	$(BIN)/pytest -n $(JOBS) --dist worksteal -m slow $(PYTEST_FLAGS)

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

define make_venv
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gpulearn needs Python 3.11 or newer: try make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip
endef

$(LIGHT): pyproject.toml
	$(make_venv)
	@echo "Installing PyTorch's CPU build and the GPU compilers: about 3 GB, and a few minutes."
	.ci/cpu-torch $(BIN)/python || echo "The CPU build could not be fetched. Taking the default build."
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(READY): pyproject.toml
	$(make_venv)
	test ! -e $(LIGHT) || { $(BIN)/python -m pip uninstall --quiet --yes torch && rm $(LIGHT); }
	@echo "Installing PyTorch's CUDA build, the GPU compilers and the test tools: about 7 GB, and a few minutes the first time."
	$(BIN)/python -m pip install --quiet --editable ".[$(CUDA),dev]"
	touch $@
