# Each target sets up what it needs in .venv. Choose the interpreter with `make PYTHON=python3.12`.
PYTHON ?= python3
TORCH := torch==2.13.0
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
BIN := .venv/bin
PINS := build/pins
CORE := $(wildcard distill/backends/native/core/*.[ch])
VERSIONS := $(patsubst tests/versions/%.txt,.venv/versions/%/installed.txt,$(wildcard tests/versions/*.txt))

# On Linux, PyPI's torch is the CUDA build of several gigabytes, so it comes last: after a wheel
# that is installed or that pip finds locally, and after PyTorch's own index of CPU builds.
install_torch = \
	$(1) --quiet --no-deps --no-index $(TORCH) 2>/dev/null \
	|| $(1) --no-deps --retries 0 --timeout 10 --index-url $(TORCH_INDEX) $(TORCH) \
	|| $(1) --no-deps $(TORCH) \
	|| { printf '%s\n' >&2 '' \
		'Could not install $(TORCH). If the network works, it has no wheel for this machine:' \
		'- With a very new Python, use an older one: rm -r .venv && make PYTHON=python3.11' \
		'- On an Intel Mac, or macOS 13 or earlier, use the container image.' \
		'docs/containers.md has the commands.'; exit 1; }

.PHONY: demo test test-slow test-sanitized test-package lint install install-dev versions pins

demo: .venv/runtime.stamp
	$(BIN)/python examples/demo.py

test: .venv/dev.stamp
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

# Those that wait out real timeouts, or are long for another reason.
test-slow: .venv/dev.stamp
	$(BIN)/python -m pytest -m slow --numprocesses 2 --dist loadfile

# The native core's tests, on a build of it under AddressSanitizer and UBSan. It needs GCC.
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-wrapv -g
test-sanitized: .venv/dev.stamp
	rm -rf build/sanitized
	CC=gcc CFLAGS='$(SANITIZERS) -Wall -Wextra -Werror' $(BIN)/python setup.py --quiet build \
		--build-base build/sanitized --build-lib build/sanitized
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so.6)" \
		ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc $(BIN)/python -m pytest --capture=sys \
		--override-ini 'pythonpath=build/sanitized .' tests/distill/native

# Builds a wheel, installs it elsewhere, and runs the service from there. It downloads nothing.
test-package: .venv/dev.stamp
	$(BIN)/python -m pytest -m package tests/test_package.py

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: .venv/runtime.stamp

install-dev: .venv/dev.stamp

# Other releases of some packages, for the tests that check them. See tests/versions/__init__.py.
versions: $(VERSIONS)

# Pin the newest versions that pyproject.toml allows. Both files come from one environment, so
# that they agree.
pins:
	$(PYTHON) -m venv --clear $(PINS)
	$(call install_torch,$(PINS)/bin/pip install --no-compile)
	$(PINS)/bin/pip install --quiet --no-compile --editable . $(TORCH)
	$(PINS)/bin/pip freeze --all | sed -n 's/==.*//p' > $(PINS)/runtime
	$(PINS)/bin/pip install --quiet --no-compile --editable '.[dev]' $(TORCH)
	$(PINS)/bin/pip freeze --all --exclude pip --exclude-editable | sed 's/+cpu$$//' > $(PINS)/all
	echo '# What gp-distill needs to run. Written by `make pins`.' > requirements.txt
	echo '# What tests and checks need beyond requirements.txt. Written by `make pins`.' > requirements-dev.txt
	awk -F== 'NR == FNR { runtime[$$0]; next } \
		{ print >> ($$1 in runtime ? "requirements.txt" : "requirements-dev.txt") }' \
		$(PINS)/runtime $(PINS)/all
	rm -r $(PINS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/runtime.stamp: requirements.txt pyproject.toml setup.py $(CORE) | $(BIN)/pip
	@echo "Installing into .venv. The first time, this takes a few minutes."
	@$(call install_torch,$(BIN)/pip install)
	$(BIN)/pip install --quiet --requirement requirements.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	@touch $@

.venv/dev.stamp: requirements-dev.txt .venv/runtime.stamp
	$(BIN)/pip install --quiet --requirement requirements.txt --requirement requirements-dev.txt
	@touch $@

.venv/versions/%/installed.txt: tests/versions/%.txt | $(BIN)/pip
	rm -rf $(@D)
	$(BIN)/pip install --quiet --no-deps --target $(@D) --requirement $<
	@cp $< $@
