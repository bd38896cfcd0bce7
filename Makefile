PYTHON ?= python3
SETUP = .venv/.installed-dev

.PHONY: demo test test-slow lint setup

demo: .venv/.installed-all
	.venv/bin/burstport demo

test: $(SETUP)
	OMP_NUM_THREADS=1 .venv/bin/pytest -n auto --maxprocesses 4 --dist loadfile

test-slow: $(SETUP)
	OMP_NUM_THREADS=1 .venv/bin/pytest -n auto --maxprocesses 4 -m slow

lint: $(SETUP)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.ci/typecheck

setup: $(SETUP)

.venv/.installed-%: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --constraint constraints.txt --editable ".[$*]"
	touch $@

include devices.mk
