WINDOWS = $(filter Windows_NT,$(OS))
PYTHON ?= $(if $(WINDOWS),py -3.14,python3.14)
BIN = .venv/$(if $(WINDOWS),Scripts,bin)
SETUP = .venv/.installed-dev

.PHONY: demo test test-demo test-slow lint setup

demo: .venv/.installed-all
	$(BIN)/burstport demo

test: $(SETUP)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

test-demo: $(SETUP)
	$(BIN)/pytest -m slow tests/test_commands.py::test_the_demo

test-slow: $(SETUP)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 -m slow

lint: $(SETUP)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	.ci/typecheck

setup: $(SETUP)

.venv/.installed-%: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[$*]"
	touch $@

include devices.mk
