PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadgroup
BENCH_PIP := .venv-bench/bin/python -m pip install --quiet
# A fresh name each time, because a run file is never overwritten.
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: demo test test-guards test-slow lint docs bench

demo: .venv/installed
	$(BIN)/sojourn train examples/shop.py:shop --algo search --decisions 200000 --horizon 2000 \
		--keep none --against none --out $(DEMO).db
	$(BIN)/sojourn compare examples/shop.py:shop earliest_due_date=examples/shop.py:earliest_due_date \
		learned=$(DEMO).db --scenarios 32 --measure tardiness --out $(DEMO).html

test: .venv/installed-dev
	$(PYTEST)

test-guards: .venv/installed-dev
	$(PYTEST) -m "guard and not slow"

test-slow: .venv/installed-dev
	$(PYTEST) -m "guard or slow"

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# A broken link, a page that the README does not list or a faulty docstring fails the build.
docs: .venv/installed-dev
	$(BIN)/python -m mkdocs build --strict

# The peers get a venv of their own. Choose jobs with: make bench JOBS="gae replay"
bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks $(JOBS)

.venv/pyvenv.cfg .venv-bench/pyvenv.cfg:
	$(PYTHON) -m venv $(@D)

.venv/installed: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) ".[dev]"
	touch $@ .venv/installed

.venv-bench/installed: pyproject.toml benchmarks/requirements.txt | .venv-bench/pyvenv.cfg
	$(BENCH_PIP) --constraint constraints.txt --requirement benchmarks/requirements.txt --editable .
	$(BENCH_PIP) --no-deps tianshou==2.1.0
	touch $@
