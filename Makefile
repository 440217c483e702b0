PYTHON_VERSION := $(file < .python-version)
PYTHON ?= python$(PYTHON_VERSION)
REQUIRE_VERSION := import sys; sys.exit(not sys.version.startswith("$(PYTHON_VERSION)."))
BIN := .venv/bin
PYTHON_310 := .venv/python310
BENCH := $(BIN)/pytest -q --benchmark-columns=median,max,rounds
WITH_CUDA_COMPILER := PYTHONPATH=.venv/cuda JAX_PLATFORMS=cpu TRITON_INTERPRET=0
NATIVE := $(wildcard rtcore/native/* drivers/yam/*.pyx drivers/yam/*.pxd)

.PHONY: FORCE demo test lint bench bench-model browser gpu jitter-check kernels ray safety vcan

demo: .venv/installed
	$(BIN)/rtcore demo

test: .venv/installed $(PYTHON_310)/installed
	$(BIN)/pytest -q --numprocesses 2 --dist loadgroup

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

# The CUDA compiler is kept off JAX's usual path, where it would log an error at every start.
kernels: .venv/cuda/installed
	$(WITH_CUDA_COMPILER) $(BIN)/pytest -q --numprocesses 2 tests/kernels/compilation.py bench/kernel_count.py

bench: .venv/installed
	$(BENCH) bench --ignore bench/model; status=$$?; $(MAKE) bench-model && exit $$status

# Each step is a process of its own, with the model's memory to itself. A miss stops none of them.
bench-model: .venv/installed
	status=0; for step in bench/model/test_*.py; do $(BENCH) $$step || status=1; done; exit $$status

browser: .venv/installed
	$(BIN)/pip install --editable ".[browser]"
	command -v chromium || $(BIN)/playwright install chromium --only-shell
	$(BIN)/pytest -q tests/browser/in_chromium.py

gpu: .venv/installed
	$(BIN)/pip install --editable ".[cuda]"
	$(BIN)/python -c "import policy.device; policy.device.select('gpu')"
	$(BIN)/pytest -q tests/kernels
	$(BIN)/python -m bench.gpu

safety: .venv/installed
	RTCORE_FUZZ_ROUNDS=2000000 $(BIN)/pytest -q tests/native/thorough.py tests/rtcore/test_fuzz.py
	RTCORE_EVENT_COUNT=100000 $(BIN)/pytest -q --numprocesses 2 tests/rtcore/daemon/test_random_events.py

# In a network of its own, since Ray listens on every interface.
ray: .venv/installed
	$(BIN)/pip install --editable ".[ray]"
	unshare --map-root-user --net $(BIN)/pytest -q tests/ray/on_cluster.py

vcan: .venv/installed
	$(BIN)/pytest -q tests/vcan/on_socketcan.py

jitter-check: .venv/installed
	$(BIN)/pytest -q bench/test_jitter.py -k keeps_up --benchmark-disable

.venv/installed: pyproject.toml setup.py $(NATIVE) .venv/pyvenv.cfg
	$(BIN)/pip install --editable ".[dev]"
	touch $@

.venv/cuda/installed: .venv/installed
	$(BIN)/pip install --upgrade --target .venv/cuda nvidia-cuda-nvcc nvidia-nvvm \
	  jax-cuda13-plugin==$$($(BIN)/python -c 'import jaxlib; print(jaxlib.__version__)')
	touch $@

# The tests run the BEHAVIOR adapter with OmniGibson's versions of Python and NumPy. Without a
# source for Python 3.10 they are skipped. PYENV_VERSION enables pyenv's shim, if that is the one.
$(PYTHON_310)/installed: | .venv/installed
	@rm -rf $(@D); \
	if PYENV_VERSION=3.10 python3.10 -m venv $(@D) >/dev/null 2>&1 || \
	  { rm -rf $(@D); command -v uv >/dev/null && uv venv --quiet --seed --python 3.10 $(@D); } || \
	  { rm -rf $(@D); command -v micromamba >/dev/null && micromamba create --quiet --yes \
	    --prefix "$(abspath $(@D))" --override-channels --channel conda-forge python=3.10 pip; }; \
	then $(@D)/bin/python -m pip install --quiet "numpy<2" msgspec && touch $@; \
	else echo "no python3.10, uv or micromamba: the tests that need Python 3.10 will be skipped" >&2; \
	fi

# This runs every time, and changes the file only if .venv is missing or has another version.
.venv/pyvenv.cfg: FORCE
	@if $(BIN)/python -c '$(REQUIRE_VERSION)' 2>/dev/null; then :; \
	elif $(PYTHON) -c '$(REQUIRE_VERSION)' 2>/dev/null; then $(PYTHON) -m venv --clear .venv; \
	elif command -v uv >/dev/null; then uv venv --clear --seed --python $(PYTHON_VERSION) .venv; \
	else echo "rtcore needs python$(PYTHON_VERSION): install it, or uv (pipx install uv), which gets it" >&2; exit 1; \
	fi
