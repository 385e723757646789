PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs test test-lowest lint

demo: .venv/installed
	$(BIN)/svmqp demo

docs: .venv/installed-dev
	$(BIN)/mkdocs build --strict

test: .venv/installed-dev
	$(BIN)/python -m pytest -n auto

# The tests, with each dependency at the lowest version that pyproject.toml allows.
# Two versions of Numba cannot share compiled code, so this one has its own cache.
test-lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	grep -oE '"[a-z-]+>=[0-9.]+"' pyproject.toml | tr -d '"' | sed 's/>=/==/' \
		| grep -v setuptools > .venv-lowest/lowest.txt
	.venv-lowest/bin/python -m pip install --quiet -c .venv-lowest/lowest.txt -e ".[dev]"
	NUMBA_CACHE_DIR=$(CURDIR)/.venv-lowest/numba \
		.venv-lowest/bin/python -m pytest -n auto -W ignore::DeprecationWarning

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[plot]"
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile -e ".[dev]"
	$(BIN)/python -m pip install --quiet libsvm-official \
		|| echo "LIBSVM needs a C++ compiler. The tests against it will be skipped."
	touch $@ .venv/installed
