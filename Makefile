PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCES := $(sort $(shell find app codegen models solvers symbolic -type f ! -name '*.pyc'))

.PHONY: demo test test-forever test-convex test-sets lint docs bench clean

demo: $(VENV)/run.installed
	$(BIN)/feasym map braking --horizon 2,5,10,20 --trajectory 9,9

test: $(VENV)/test.installed
	$(BIN)/python -m pytest -q -n 2 --dist worksteal

# Random hard loops, each of whose endless states a plain loop follows for 100,000 steps. `test` draws only a few.
test-forever: $(VENV)/test.installed
	FEASYM_LOOPS=525 $(BIN)/python -m pytest -q -n 2 tests/solvers/test_forever.py

# Random convex programs beside IPOPT. `test` draws only a few of these too.
test-convex: $(VENV)/test.installed
	FEASYM_PROBLEMS=200 $(BIN)/python -m pytest -q -n 2 tests/solvers/test_mpc_solver.py -k convex

# An adversary against the sets and filters of 24 hard plants, in Python and in C. `test` takes three, briefly.
test-sets: $(VENV)/test.installed
	FEASYM_PLANTS=all $(BIN)/python -m pytest -q -n 2 tests/solvers/test_robust_sets.py

docs: $(VENV)/docs.installed
	$(BIN)/mkdocs build --strict

lint: $(VENV)/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p feasym | tee $(VENV)/mypy.log
	grep -q "no issues found in $(words $(filter %.py,$(SOURCES))) source files" $(VENV)/mypy.log
	$(BIN)/lint-imports

bench: export CVXOPT_BUILD_GLPK = 1
bench: $(VENV)/bench.installed
	$(BIN)/python benchmarks/run.py

clean:
	rm -rf $(VENV) build *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# mypy sees the folders as one package only through a strict editable install, which links each file by name.
$(VENV)/%.installed: pyproject.toml $(SOURCES) | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".$(if $(filter run,$*),,[$*])" --config-settings editable_mode=strict
	touch $@
