PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
READY := .venv/.ready

.PHONY: help demo test lint types bench lock

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / {printf "  make %-6s %s\n", $$1, $$2}' Makefile

demo: $(READY) ## Convert, split, stream and train, with no download
	$(BIN)/fedtf demo

test: $(READY) ## Run the tests
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: $(READY) ## Check all code with ruff
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy cannot follow package_dir, so it reads the folders through links laid out as installed.
types: $(READY) ## Check the source with mypy
	@set -e; tree=$$(mktemp -d); trap 'rm -rf $$tree' EXIT; \
	cp -Rs $(CURDIR)/fedtf $$tree/; cp -Rs $(CURDIR)/records $(CURDIR)/pipelines $$tree/fedtf/; \
	cd $$tree; $(CURDIR)/$(BIN)/mypy --config-file $(CURDIR)/pyproject.toml \
		--cache-dir $(CURDIR)/.mypy_cache -p fedtf

bench: $(READY) .venv-peers/.ready ## Time fedtf beside the alternatives (ONLY=name for one group)
	$(BIN)/python benchmarks/run.py $(ONLY)

lock: $(READY) ## Write the installed versions to requirements.lock
	$(BIN)/pip freeze --exclude-editable > requirements.lock

$(READY): .python-version setup.py requirements.lock
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dask,gcp,dev]'
	touch $@

.venv-peers/.ready: benchmarks/peers/requirements.txt .python-version
	$(PYTHON) -m venv --clear .venv-peers
	.venv-peers/bin/pip install --quiet --no-deps --requirement $<
	touch $@
