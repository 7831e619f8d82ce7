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

.PHONY: demo test test-install lint experiments bench clean

demo: $(PRODUCT)
	@mkdir -p results
	$(GDLAB) fit sales
	$(GDLAB) sweep sales --lr 0.001,0.01,0.1,0.5,0.9,1.01 --steps 200 --report results/demo.html

test: $(TOOLS)
	$(PYTHON) -m pytest --numprocesses auto --maxprocesses 4 $(TEST)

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
	rm -rf .venv results

$(VENV)/pyvenv.cfg:
	@$(BASE) -c "import sys; sys.version_info >= (3, 15) or sys.exit('gdlab needs Python 3.15 or later')"
	$(BASE) -m venv $(VENV) || { rm -rf $(VENV); exit 1; }

$(VENV)/.product: pyproject.toml | $(VENV)/pyvenv.cfg
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.tools: pyproject.toml | $(VENV)/pyvenv.cfg
	$(INSTALL) --editable '.[dev]'
	@touch $@ $(VENV)/.product
