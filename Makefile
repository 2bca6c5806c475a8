PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: run test test-devices test-torch test-platforms lint bench

run: $(VENV)/.installed-all
	$(BIN)/qinspect $(MODEL)

test: $(VENV)/.installed-test
	$(BIN)/pytest --numprocesses auto --dist loadfile --ignore tests/devices --ignore tests/language --ignore tests/pytorch

test-devices: $(VENV)/.installed-test-devices
	$(BIN)/pytest tests/devices

test-torch: $(VENV)/.installed-test-torch
	$(BIN)/pytest tests/language tests/pytorch

test-platforms: $(VENV)/.installed-platforms
	PATH="$(abspath $(BIN)):$$PATH" tests/platforms/run $(PLATFORMS)

lint: $(VENV)/.installed-test $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks $(NAMES)

$(VENV)/.installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[$*]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
