# Every target sets up .venv first. PYTHON=... uses that environment instead, and installs nothing.

ifeq ($(origin PYTHON),undefined)
PYTHON := .venv/bin/python
PRODUCT := .venv/.product
TOOLS := .venv/.tools
endif

GDLAB := $(PYTHON) -m gdlab
EXPERIMENTS := $(basename $(notdir $(wildcard experiments/[a-z]*.py)))

.PHONY: demo test lint experiments bench clean

demo: $(PRODUCT)
	@mkdir -p results
	$(GDLAB) fit sales
	$(GDLAB) sweep sales --lr 0.001,0.01,0.1,0.5,0.9,1.01 --steps 200 --report results/demo.html

test: $(TOOLS)
	$(PYTHON) -m pytest --numprocesses auto --maxprocesses 4 $(TEST)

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

.venv/pyvenv.cfg:
	@python3 -c "import sys; sys.version_info >= (3, 11) or sys.exit('gdlab needs Python 3.11 or later')"
	python3 -m venv .venv || { rm -rf .venv; exit 1; }

.venv/.product: pyproject.toml | .venv/pyvenv.cfg
	.venv/bin/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/.tools: pyproject.toml | .venv/pyvenv.cfg
	.venv/bin/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/.product
