PYTHON ?= python3
# Half of the workers start with the tests that wait on a broker; see tests/slow_first.py.
WORKERS ?= 4
BIN := .venv/bin
QUIX := benchmarks/peers/quix

.PHONY: demo test lint install bench pins docs test-wheel

demo: .venv/.product
	$(BIN)/streamreg demo $(ARGS)

# Idle BLAS threads spin, and the other workers need the cores.
test: .venv/.dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n $(WORKERS) $(ARGS)

test-wheel:
	$(PYTHON) -m tests.installation $(ARGS)

docs: .venv/.product
	$(BIN)/python -m docs.generate

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/.product

bench: .venv/.bench .venv/.quix
	$(BIN)/python -m benchmarks.race $(ARGS)

# Needs uv. It takes the latest release of each dependency that the others allow.
pins:
	uv pip compile --quiet --universal --upgrade --all-extras --no-header \
		--no-annotate pyproject.toml -o constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e .
	@touch $@

.venv/.dev .venv/.bench: .venv/.%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e '.[$*]'
	@touch $@

.venv/.quix: $(QUIX)/requirements.txt $(QUIX)/.python-version | $(BIN)/pip
	cd $(QUIX) && python$$(cat .python-version) -m venv --clear "$(CURDIR)/.venv/quix"
	.venv/quix/bin/pip install --quiet -r $<
	@touch $@
