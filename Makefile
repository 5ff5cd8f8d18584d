PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: run test test-postgres test-slow lint bench browser

run: .venv/.app
	$(BIN)/glassdesk serve $(ARGS)

test: browser
	$(BIN)/pytest -n 2 $(ARGS)

test-postgres: browser
	$(BIN)/pytest -n 2 --database=postgres $(ARGS)

test-slow: browser
	$(BIN)/pytest -n 2 -m slow $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: browser
	$(BIN)/python -m benchmarks $(ARGS)

browser: .venv/.dev
	$(BIN)/python tests/support/chromium.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.app: pyproject.toml package-lock.json hatch_build.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	$(BIN)/python -m compileall -q webapp migrations
	touch $@

.venv/.dev: pyproject.toml package-lock.json hatch_build.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	$(BIN)/python -m compileall -q webapp migrations
	touch $@ .venv/.app
