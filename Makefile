PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup run test lint

setup: .venv/.installed

.venv/.installed: pyproject.toml clusters/requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint clusters/requirements.txt --editable '.[dev]'
	touch $@

run: setup
	$(BIN)/python -m dash_ray.tune --trials 12 --epochs 10 --out runs/digits

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
