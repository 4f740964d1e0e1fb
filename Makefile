PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --editable
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: tune test quick lint driver

# The budget matters only on drivers that compile for every size, as PoCL does.
tune: driver
	$(BIN)/lwstune tune mobilenet-v1 --budget 90

test: $(VENV)/has-test driver
	$(BIN)/python -m compileall -q tuner
	$(PYTEST) $(PYTEST_ARGS)

# The tests of pure logic, and those on the fake device. tests/conftest.py marks them.
quick: $(VENV)/has-test
	$(PYTEST) -m quick $(PYTEST_ARGS)

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Intel's CPU runtime is a large download, so it is fetched only where no driver works.
driver: $(VENV)/has-core
	@$(BIN)/lwstune devices >/dev/null 2>&1 || { \
	  echo "No OpenCL device works here: installing Intel's CPU runtime (about 280 MB)." >&2; \
	  $(INSTALL) '.[cpu]'; }

$(VENV)/has-core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) .
	@touch $@

$(VENV)/has-test $(VENV)/has-dev: $(VENV)/has-%: $(VENV)/has-core
	$(INSTALL) '.[$*]'
	@touch $@
