# This Python only installs uv, if uv is missing. uv then provides the one in .python-version.
PYTHON ?= python3
LOCAL_UV := .uv/bin/uv
# A uv inside .venv does not count, since replacing .venv would delete it.
UV := $(if $(shell command -v uv | grep -vF /.venv/),uv,$(LOCAL_UV))
NEEDS_UV := $(filter $(LOCAL_UV),$(UV))
BIN := .venv/bin
READY := .venv/.installed
INSTALL_FLAGS ?= --compile-bytecode
INSTALL_SOURCES ?= wheel git

.PHONY: install demo test test-fast lint check-install check-deployment schemas constraints

install: $(READY)

# Inside the checkout, pyenv's python3 fails unless pyenv has the version in .python-version.
$(LOCAL_UV):
	checkout=$$PWD && cd / && $(PYTHON) -m venv --clear "$$checkout/.uv"
	.uv/bin/python -m pip install --quiet uv

$(READY): .python-version pyproject.toml constraints.txt | $(NEEDS_UV)
	@$(BIN)/python --version 2>/dev/null | grep -qF "Python $$(cat .python-version)." || \
	  $(UV) venv --clear --seed .venv
	@echo 'Installing into .venv. The first install downloads several GB, most of it PyTorch.'
	$(UV) pip install --quiet --python .venv $(INSTALL_FLAGS) --constraints constraints.txt --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/midface demo

# Where PYTHONDONTWRITEBYTECODE is set, every Ray worker would otherwise compile the source again.
# Each test process gets one thread, so that its idle threads do not starve the other's Ray workers.
test: $(READY)
	$(BIN)/python -m compileall -q pipeline
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

test-fast: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not ray and not slow'

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-install: | $(NEEDS_UV)
	UV=$(UV) tests/install/check-install $(INSTALL_SOURCES)

# These tests run with no network but loopback.
check-deployment: $(READY)
	tools=$$(mktemp -d) && trap 'rm -rf "$$tools"' EXIT && \
	$(UV) pip install --quiet --python .venv --constraints constraints.txt --editable '.[azure,gcs]' gcp-storage-emulator && \
	npm install --silent --prefix "$$tools" azurite && \
	PATH="$$tools/node_modules/.bin:$$PATH" unshare --net --map-root-user \
	  sh -c 'ip link set lo up && $(BIN)/pytest tests/deployment'

schemas: $(READY)
	$(BIN)/python -m midface.store.published_schemas schemas

# Pins the newest versions that resolve together. PyTorch chooses its CUDA packages by platform.
constraints: | $(NEEDS_UV)
	pins=$$($(UV) pip compile --quiet --no-header --no-annotate --extra dev --extra azure --extra gcs pyproject.toml) && \
	{ echo '# The tested versions. Written by `make constraints`.'; \
	  echo "$$pins" | grep -vE '^(nvidia-|cuda-|triton)'; } > constraints.txt
