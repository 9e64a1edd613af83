PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# uv installs several times as fast as pip. Compiled bytecode halves Prefect's first start.
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt
BENCHMARKS := arena panels fev mixtures effects totals monitoring protocol subspace mixed_speed model_speed ingest start times scale peers uncertainty guarantees

.PHONY: demo test test-quick lint test-slow test-s3 test-cluster test-pages test-install test-lowest test-edges test-awkward reproduce prior benchmarks options constraints $(BENCHMARKS:%=benchmark-%)

demo: $(VENV)/.examples
	$(BIN)/lifelong run --config data/exam.toml

# Side by side, since the linters use one core only.
test: $(VENV)/.test
	$(MAKE) --jobs 2 lint test-quick

test-quick: $(VENV)/.test
	@# Many tests start a process, and each would compile the sources again.
	$(BIN)/python -m compileall -q lifelong_dask flows
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@# The linter must find the flows where they are installed. Only sources are copied: the tests write bytecode meanwhile.
	rm -rf build/layers && mkdir -p build/layers
	find lifelong_dask flows -name __pycache__ -prune -o -name '*.py' -print | tar -cf - -T - | tar -xf - -C build/layers
	mv build/layers/flows build/layers/lifelong_dask
	cd build/layers && $(abspath $(BIN))/lint-imports --config ../../pyproject.toml --no-cache
	$(BIN)/mypy

test-slow: $(VENV)/.test
	$(BIN)/pytest -m slow --numprocesses 2 --dist worksteal

test-s3: $(VENV)/.test
	$(BIN)/pytest -m s3

test-cluster: $(VENV)/.test
	$(BIN)/pytest -m cluster --capture=no

test-pages: $(VENV)/.pages
	$(BIN)/pytest -m browser

test-install: $(VENV)/.test
	$(BIN)/pytest -m install

# The lowest versions that pyproject.toml allows, in an environment of their own.
test-lowest: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/lowest
	$(BIN)/uv pip install --quiet --python build/lowest/bin/python --resolution lowest-direct --editable .
	$(BIN)/uv pip install --quiet --python build/lowest/bin/python --editable ".[test]"
	build/lowest/bin/pytest --numprocesses 2 --dist worksteal

test-edges: $(VENV)/.test
	$(BIN)/python -m tests.edges 50

test-awkward: $(VENV)/.test
	$(BIN)/python -m tests.awkward 500

reproduce: $(VENV)/.examples
	$(BIN)/lifelong reproduce --out runs/figure-1

prior: $(VENV)/.examples
	$(BIN)/python -c 'from lifelong_dask.flows.pretrain import pretrain_flow as flow; flow("lifelong_dask/models/series/pretrained/weights.npz")'

# One after the other even under -j, because most of them measure time.
benchmarks: $(VENV)/.benchmarks
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || exit 1; done

$(BENCHMARKS:%=benchmark-%): benchmark-%: $(VENV)/.benchmarks
	$(BIN)/python -m benchmarks.$*

options: $(VENV)/.test
	$(BIN)/python docs/make_options.py > docs/options.md

constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		--output-file constraints.txt pyproject.toml

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt uv

$(VENV)/.examples $(VENV)/.test $(VENV)/.pages $(VENV)/.benchmarks: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable ".[$*]"
	touch $@
