PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCES := $(sort $(shell find app codegen models solvers symbolic -name '*.py' -o -name '*.toml'))

.PHONY: demo test lint bench clean

demo: $(VENV)/run.installed
	$(BIN)/feasym map braking --horizon 2,5,10,20 --trajectory 9,9

test: $(VENV)/test.installed
	$(BIN)/python -m pytest -q -n 2

lint: $(VENV)/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p feasym | tee $(VENV)/mypy.log
	grep -q "no issues found in $(words $(filter %.py,$(SOURCES))) source files" $(VENV)/mypy.log
	$(BIN)/lint-imports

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
