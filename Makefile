# Every target sets up its own environment. Options for the command go in ARGS:
#   make bench ARGS="--method ntm-mann --task 5w1s"
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: bench leaderboard test lint

bench: $(VENV)/.core
	@$(BIN)/kshotbench run $(ARGS)

leaderboard: $(VENV)/.core
	@$(BIN)/kshotbench report $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/.core: pyproject.toml constraints.txt
	@echo "Installing into $(VENV). The first time takes a few minutes." >&2
	@$(PYTHON) -m venv $(VENV)
	@$(INSTALL) --editable . >&2
	@touch $@

$(VENV)/.dev: $(VENV)/.core
	@$(INSTALL) --editable ".[dev]" >&2
	@touch $@
