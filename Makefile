PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: checksums demo docs test lint thesis bench soak slurm

$(INSTALLED): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	directory=multirun/demo_$$(date +%Y-%m-%d_%H-%M-%S) && \
	$(BIN)/python -m osr_bench -m approach=softmax,eos,openmax,evm,proser hydra.sweep.dir=$$directory && \
	$(BIN)/python -m osr_bench report $$directory

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(INSTALLED)
	$(BIN)/mkdocs build --strict

# After a change to numerical code that keeps its results, so that stored results stay in use.
checksums: $(INSTALLED)
	$(BIN)/python -m osr_bench.config.source_hash

# These take options as ARGS="...".
thesis: $(INSTALLED)
	$(BIN)/python -m osr_bench thesis $(ARGS)

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)

soak: $(INSTALLED)
	$(BIN)/python tests/soak.py $(ARGS)

slurm: $(INSTALLED)
	tests/slurm.sh $(ARGS)
