ENV := $(CURDIR)/.venv
PYTHON_VERSION := $(strip $(file < .python-version))
PYTHON ?= python$(PYTHON_VERSION)
export PATH := $(ENV)/bin:$(PATH)
export PYTHONNOUSERSITE := 1

.PHONY: run test bench ablations install

run: install
	"$(ENV)/bin/ovd" validate
	"$(ENV)/bin/dvc" repro
	@"$(ENV)/bin/ovd" results

test: install
	"$(ENV)/bin/ruff" check .
	"$(ENV)/bin/ruff" format --check .
	"$(ENV)/bin/mypy"
	"$(ENV)/bin/lint-imports" --no-cache
	OMP_NUM_THREADS=1 "$(ENV)/bin/pytest" --numprocesses=2

bench ablations: export OVD_TEST_DATA ?= $(wildcard ../shared/data)
bench: install
	@"$(ENV)/bin/python" -m benchmarks $(ONLY)

ablations: install
	@"$(ENV)/bin/python" -m $(if $(filter quick,$(ONLY)),benchmarks.quick_ablations,benchmarks.ablations $(ONLY))

install: .venv/.installed

.venv/bin/pip$(PYTHON_VERSION):
	@"$(PYTHON)" -c 'import sys; sys.exit(not sys.version.startswith("$(PYTHON_VERSION)."))' 2>/dev/null || \
	  { echo "ovd needs Python $(PYTHON_VERSION). Install it, or give its path: make PYTHON=/path/to/python" >&2; exit 1; }
	"$(PYTHON)" -m venv --clear .venv

# pip compiles bytecode on one core, and compileall on all. It exits with 1 for packages that ship invalid test files.
.venv/.installed: pyproject.toml | .venv/bin/pip$(PYTHON_VERSION)
	@echo "Installing into .venv. The first installation takes a few minutes and 7 GB."
	"$(ENV)/bin/python" -m pip install --quiet --no-compile --editable ".[dev]"
	"$(ENV)/bin/python" -W ignore -m compileall -qq -j 0 .venv/lib || true
	"$(ENV)/bin/ovd" setup
	touch $@

# Datumaro and Label Studio's converter read the exports in tests. Their pins would hold back ovd's libraries.
test: .importers/.installed
.importers/.installed: tests/importers/requirements.txt | .venv/bin/pip$(PYTHON_VERSION)
	"$(ENV)/bin/python" -m venv --clear .importers
	.importers/bin/python -m pip install --quiet --no-compile --requirement $<
	touch $@
