PYTHON_VERSION := $(shell cat .python-version)
NO_PYTHON = No Python $(PYTHON_VERSION) was found or could be downloaded: install it, or run make PYTHON=/path/to/python
INTERPRETER = $(or $(shell tools/find-python.sh "$(PYTHON)"),$(error $(NO_PYTHON)))
BIN := .venv/bin
READY := .venv/.installed
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: install demo test test-slow test-slurm lint reference

# Another number of threads acts like another seed, so the tests take the same on every machine.
test test-slow test-slurm: export OMP_NUM_THREADS = 1

install: $(READY)

# An environment of another Python version is recreated.
$(READY): pyproject.toml .python-version
	@test -x $(BIN)/pip -a -x $(BIN)/python$(PYTHON_VERSION) || "$(INTERPRETER)" -m venv --clear .venv
	$(BIN)/pip install -e ".[dev]"
	touch $@

demo: $(READY)
	$(BIN)/pixpoint run demo --out runs/demo

test: $(READY)
	$(PYTEST) -m "not slow and not slurm"

test-slow: $(READY)
	$(PYTEST) -m slow --durations=10 --ignore tests/speed

test-slurm: $(READY)
	$(BIN)/pytest -m slurm

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: $(READY)
	tools/build-reference.sh .venv
