PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint results

demo: .venv/.installed
	$(BIN)/torchreid-occ demo

test: .venv/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The full-size table, for a GPU. Give it again to go on after a stop.
ENTRIES ?= $(sort $(basename $(notdir $(wildcard configs/ablations/airhf_*.yaml)))) airhf_lean vit_market \
	dafe_market dafe_no_views dafe_no_resnet dafe_no_rfe dafe_no_daf resnet50 best_market
results: .venv/.installed
	$(BIN)/torchreid-occ compare $(ENTRIES) --root "$(or $(ROOT),$(error Give the data folder as ROOT=..))" \
		-s market1501 -t market1501 partial_reid partial_reid_occluded partial_ilids --output log/results $(KEYS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml setup.py | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml setup.py | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/.installed
