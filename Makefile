PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test lint docs bench peers gpu-check

run: $(VENV)/installed
	$(BIN)/python train.py

test: $(VENV)/installed
	$(BIN)/python -m pytest -n 2 --dist worksteal

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed
	$(BIN)/mkdocs build --strict

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@

bench: peers $(VENV)/installed
	$(BIN)/python -m pip install -e ".[bench]"
	$(BIN)/python benchmarks/speed.py $(ARGS)

# A GPU machine often has its own torch and no network, so this installs nothing.
gpu-check:
	HF_HUB_OFFLINE=1 PYTHONPATH="$(CURDIR):$$PYTHONPATH" $(firstword $(wildcard $(BIN)/python) $(PYTHON)) benchmarks/gpu_check.py $(ARGS)

peers: .venv-peers/installed

# LibMultiLabel's thresholding fails with the SciPy that mlx needs.
.venv-peers/installed:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install "libmultilabel==0.10.*" "scipy==1.13.*"
	touch $@
