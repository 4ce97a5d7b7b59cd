PYTHON ?= python3
VENV ?= .venv
PYTEST_ARGS ?=
# More than there are cores, because many tests wait. 0 runs them in pytest's own process.
WORKERS ?= 6
# With `test,nemo`, the tests and benchmarks that need nemo-run run too.
EXTRAS ?= test

BIN := $(abspath $(VENV))/bin
# Tests and tasks find `launcher` and `python` as they would in an activated environment.
ACTIVATED := PATH="$(BIN):$$PATH"

# Shell files are known by their name or their first line.
SHELL_FILES = $(shell git ls-files --cached --others --exclude-standard | while read -r file; do \
	[ -f "$$file" ] && { [ "$${file%.sh}" != "$$file" ] || head -n 1 "$$file" | grep -Eq '^.!.*[/ ](ba)?sh( |$$)'; } \
	&& echo "$$file"; done)

.PHONY: install demo test test-examples lint docs bench soak

install: $(VENV)/.installed

demo: $(VENV)/.installed
	$(ACTIVATED) launcher run examples/hello.yaml

test: $(VENV)/.installed-$(EXTRAS)
	$(ACTIVATED) pytest -n $(WORKERS) --dist worksteal $(PYTEST_ARGS)

test-examples: $(VENV)/.installed-$(EXTRAS)
	$(ACTIVATED) pytest -m heavy $(PYTEST_ARGS)

lint: $(VENV)/.installed-lint
	@command -v shellcheck >/dev/null || { echo "make lint needs shellcheck (apt-get install shellcheck)" >&2; exit 1; }
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	shellcheck --external-sources $(SHELL_FILES)
	"$(BIN)/lint-imports"

docs: $(VENV)/.installed-docs
	"$(BIN)/mkdocs" build

bench: $(VENV)/.installed-$(EXTRAS)
	$(ACTIVATED) python -m benchmarks

soak: $(VENV)/.installed-$(EXTRAS)
	$(ACTIVATED) python -m benchmarks.soak

# Debian and Ubuntu ship venv without ensurepip; the system's pip can stand in for it.
$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Python 3.11 or newer is needed. Name one: make PYTHON=python3.11" >&2; exit 1; }
	@if $(PYTHON) -c 'import ensurepip' 2>/dev/null; then \
		$(PYTHON) -m venv "$(VENV)"; \
	elif $(PYTHON) -m pip --version >/dev/null 2>&1; then \
		$(PYTHON) -m venv --without-pip "$(VENV)" && $(PYTHON) -m pip --python "$(BIN)/python" install --quiet pip; \
	else \
		echo "$(PYTHON) has neither ensurepip nor pip. On Debian or Ubuntu: apt-get install python3-venv" >&2; exit 1; \
	fi

$(VENV)/.installed: pyproject.toml | $(VENV)/bin/pip
	"$(BIN)/python" -m pip install --quiet --editable .
	@touch "$@"

$(VENV)/.installed-%: pyproject.toml | $(VENV)/bin/pip
	"$(BIN)/python" -m pip install --quiet --editable '.[$*]'
	@touch "$@" "$(VENV)/.installed"
