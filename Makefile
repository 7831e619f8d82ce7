# Every target sets up .venv first. PYTHON=... uses that environment instead, and installs nothing.

VENV := .venv
BASE := python3
INSTALL := $(VENV)/bin/python -m pip install --quiet --disable-pip-version-check

ifeq ($(origin PYTHON),undefined)
PYTHON := $(VENV)/bin/python
PRODUCT := $(VENV)/.product
TOOLS := $(VENV)/.tools
endif

GDLAB := $(PYTHON) -m gdlab
EXPERIMENTS := $(basename $(notdir $(wildcard experiments/[a-z]*.py)))
# Each "name>=version" in pyproject.toml, as 'name==version'.
LOWEST = $(shell grep -oE '"[][a-z0-9_-]+>=[0-9.]+"' pyproject.toml | sed "s/>=/==/; s/\"/'/g" | sort -u)
NEWEST := --upgrade --upgrade-strategy eager

.PHONY: demo test test-lowest test-newest test-install lint experiments bench clean

demo: $(PRODUCT)
	@mkdir -p results
	$(GDLAB) fit sales
	$(GDLAB) sweep sales --lr 0.001,0.01,0.1,0.5,0.9,1.01 --steps 200 --report results/demo.html

test: $(TOOLS)
	$(PYTHON) -m pytest --numprocesses auto --maxprocesses 4 $(TEST)

# The two ends of what pyproject.toml allows. PYENV_VERSION matters only where pyenv holds the Pythons.
test-lowest:
	PYENV_VERSION=3.11 $(MAKE) test VENV=.venv-lowest BASE=python3.11 VERSIONS="$(LOWEST)"

test-newest:
	rm -f .venv-newest/.tools
	PYENV_VERSION=3.13 $(MAKE) test VENV=.venv-newest BASE=python3.13 VERSIONS="$(NEWEST)"

test-install:
	bash .ci/install

lint: $(TOOLS)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(PYTHON) -c "from importlinter.cli import lint_imports_command as check; check()" --no-logo

experiments: $(TOOLS)
	@set -e; for name in $(EXPERIMENTS); do \
		printf '\n==== %s ====\n' $$name; $(PYTHON) -m experiments.$$name; \
	done

bench: $(TOOLS)
	$(PYTHON) -m experiments.bench $(BENCH)

clean:
	rm -rf .venv .venv-lowest .venv-newest results

$(VENV)/pyvenv.cfg:
	@$(BASE) -c "import sys; sys.version_info >= (3, 11) or sys.exit('gdlab needs Python 3.11 or later')"
	$(BASE) -m venv $(VENV) || { rm -rf $(VENV); exit 1; }

$(VENV)/.product: pyproject.toml | $(VENV)/pyvenv.cfg
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.tools: pyproject.toml | $(VENV)/pyvenv.cfg
	$(INSTALL) --editable '.[dev]' $(VERSIONS)
	@touch $@ $(VENV)/.product
