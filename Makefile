PYTHON ?= python3
BIN := .venv/bin
BENCH := .venv-bench/bin

.PHONY: bench demo test

demo: .venv/.installed
	$(BIN)/dynamend demo -o dynamend-demo

test: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

bench: .venv-bench/.installed
	$(BENCH)/python -m compileall -q src benchmarks
	set -f; $(BENCH)/python -m benchmarks.speed $(if $(DATA),--data "$(DATA)") $(if $(ONLY),--only $(ONLY)) \
		$(if $(RESUME),--resume) $(if $(MINUTES),--minutes $(MINUTES))

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[dev]"
	touch $@ .venv/.installed

$(BENCH)/python:
	$(PYTHON) -m venv .venv-bench

.venv-bench/.installed: pyproject.toml | $(BENCH)/python
	$(BENCH)/python -m pip install -q -e ".[explain,onnx,peers]"
	touch $@
