# Every target sets up its own environment. Options for the command go in ARGS:
#   make bench ARGS="--method ntm-mann --task 5w1s"
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# learn2learn and timm import torchvision. Its dependencies would replace torch and numpy.
TORCHVISION := $(BIN)/python -c "import torchvision" 2>/dev/null || $(INSTALL) --no-deps torchvision==0.16.2

.PHONY: bench leaderboard publish test speed lint learn2learn

bench: $(VENV)/.core
	@$(BIN)/kshotbench run $(ARGS)

# Every format and figure, unless ARGS asks for one format or file.
leaderboard: $(VENV)/.core
	@$(BIN)/kshotbench report $(if $(filter --format% --out%,$(ARGS)),,--format all) $(ARGS)

# The tables and figures of results/published, and the pages that quote them.
publish: $(VENV)/.core
	@$(BIN)/python -m kshotbench.bench.commands.publish

test: $(VENV)/.dev
	$(BIN)/pytest $(if $(ARGS),$(ARGS),--numprocesses auto --maxprocesses 4 --dist worksteal)

# The allocator's settings must be there from a process's start, as they are for a run's workers.
speed: $(VENV)/.dev
	@$(BIN)/python -c "import os, sys; from kshotbench.bench.run.workers import fast_environment; \
	os.execve(sys.argv[1], sys.argv[1:], os.environ | fast_environment())" \
	$(BIN)/pytest tests/benchmarks --benchmark-columns=median,iqr,rounds $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# learn2learn goes in without its dependencies, which would replace torch and numpy.
learn2learn: $(VENV)/.core
	$(INSTALL) --no-deps learn2learn==0.2.0 --config-settings=--build-option=build_ext
	$(INSTALL) --no-deps gym==0.26.2 gym-notices tqdm
	$(TORCHVISION)
	$(BIN)/python -c "from kshotbench.methods.l2l import algorithms; algorithms()"

$(VENV)/.core: pyproject.toml constraints.txt
	@echo "Installing into $(VENV). The first time takes a few minutes." >&2
	@$(PYTHON) -m venv $(VENV)
	@$(INSTALL) --editable . >&2
	@touch $@

$(VENV)/.dev: $(VENV)/.core
	@$(INSTALL) --editable ".[dev,dask,hub,parquet,tensorboard,tune]" >&2
	@$(TORCHVISION) >&2
	@$(INSTALL) --no-deps timm >&2
	@touch $@
