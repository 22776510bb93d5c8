PYTHON ?= python3
DEVICE ?= cuda
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo test lint test-slurm benchmark gpu-check recipes sieve-fit sieve-score

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

.venv/.peers: .venv/.installed benchmarks/requirements.txt
	$(BIN)/pip install --quiet --no-deps --requirement benchmarks/requirements.txt
	touch $@

demo: .venv/.installed
	$(BIN)/pda demo

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test: lint
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup

test-slurm: .venv/.installed
	$(BIN)/pytest -m slurm

benchmark: .venv/.peers
	$(BIN)/python -m benchmarks

# The search starts from recipes.toml alone, so that it repeats.
SEARCHED := pda_cli/methods/lookup/searched.toml
recipes: .venv/.installed
	: > $(SEARCHED)
	$(BIN)/pda sweep development --runs runs/development
	$(BIN)/pda report --runs runs/development --select oracle --settings-out $(SEARCHED)

sieve-fit sieve-score: sieve-%: .venv/.installed
	$(BIN)/python -m benchmarks.sieve $*

# The GPU tests, the GPU benchmark and a fine-tuned A → W. DEVICE=cpu rehearses it at tiny sizes.
REHEARSAL := $(filter cpu,$(DEVICE))
gpu-check: .venv/.peers
	$(BIN)/pytest -m gpu --quiet
	$(BIN)/python -m benchmarks --device $(DEVICE) --only gpu $(if $(REHEARSAL),--quick) $(if $(WEIGHTS),--weights $(WEIGHTS))
	$(BIN)/pda sweep --tasks amazon:webcam --methods source-only,san,arpm --tune full --device $(DEVICE) --runs runs/gpu-check \
		$(if $(REHEARSAL),--steps 2 --set image_size=32 --set evaluations=1 --set critic_steps=2) $(if $(WEIGHTS),--weights $(WEIGHTS))
	$(BIN)/pda report --runs runs/gpu-check --select oracle
