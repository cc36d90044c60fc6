# PYTHON=python3.13 picks the interpreter. SERVER=redis-6.2, redis-7.2, redis-latest or valkey picks a server from conda-forge.
PYTHON ?= python3
SERVER ?= default
ARGS ?=

VENV := $(if $(filter python3,$(PYTHON)),.venv,.venv-$(notdir $(PYTHON)))
CYTHON := $(shell find src -name '*.pyx' -o -name '*.pxd')
SPEC_redis-6.2 := redis-server=6.2
SPEC_redis-7.2 := redis-server=7.2.4
SPEC_redis-latest := redis-server
SPEC_valkey := valkey-server
RUN := PATH="$(CURDIR)/$(VENV)/bin:$(CURDIR)/.tools/$(SERVER)/bin:$$PATH"
# ARGS may select nothing from one of the two passes, which pytest reports as status 5.
OR_NONE_SELECTED := $(if $(ARGS),|| [ $$? = 5 ])
# What `make test-cluster` runs: the Cluster's own tests, the guarantees, and each feature's main tests.
ON_CLUSTER := tests/cluster tests/operating/test_admin.py \
	$(patsubst %,tests/guarantees/test_%.py,crashes endings moves_model stops) \
	$(patsubst %,tests/jobs/test_%.py,cron handles retries) \
	$(patsubst %,tests/locks_and_limits/test_%.py,limits unique) \
	$(patsubst %,tests/ordering/test_%.py,debounce expiry schedules turns) \
	$(patsubst %,tests/workflows/test_%.py,batches cancelling checkpoints on_finish)

.PHONY: demo test test-long test-huge test-cluster lint test-sidekiq test-browser test-django test-upgrade chaos bench check-install setup dev server

demo: setup
	@$(RUN) python examples/demo/run.py

# Most tests wait on processes, so they run well with more runners than cores. Bytecode spares each process a compilation.
test: dev
	$(RUN) python -m compileall -q src
	$(RUN) pytest -m "not (alone or long)" -n 6 --dist worksteal $(ARGS) $(OR_NONE_SELECTED)
	$(RUN) pytest -m "alone and not long" $(ARGS) $(OR_NONE_SELECTED)

test-long: dev
	$(RUN) pytest -m "long and not alone" -n 6 --dist worksteal $(ARGS) $(OR_NONE_SELECTED)
	$(RUN) pytest -m "long and alone and not huge" $(ARGS) $(OR_NONE_SELECTED)

test-huge: dev
	$(RUN) pytest -m huge $(ARGS)

# Atomic slot migration is tested on the newest Redis and Valkey, whatever SERVER is.
test-cluster: dev
	@$(MAKE) --no-print-directory server SERVER=redis-latest
	@$(MAKE) --no-print-directory server SERVER=valkey
	$(RUN) pytest --cluster -m "not (alone or long or single_server)" -n 5 --dist worksteal $(ON_CLUSTER) $(ARGS)

lint: dev
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) cython-lint $(CYTHON)
	$(RUN) mypy

test-sidekiq: dev
	$(RUN) pytest -n 3 tests/sidekiq $(ARGS)

test-browser: dev
	$(RUN) pytest -n 3 tests/dashboard $(ARGS)

test-django: server
	$(RUN) scripts/test-django $(ARGS)

test-upgrade: dev
	$(RUN) python -m harness.release
	$(RUN) pytest -n 4 --dist worksteal tests/upgrading $(ARGS)

chaos: dev
	$(RUN) python -m chaos $(ARGS)

bench: dev
	$(RUN) python -m benchmarks $(ARGS)

check-install: dev
	$(RUN) scripts/check-install

setup: $(VENV)/built server
dev: $(VENV)/dev server

server:
	@$(if $(filter default,$(SERVER))$(SPEC_$(SERVER)),,$(error SERVER must be redis-6.2, redis-7.2, redis-latest or valkey))
	@scripts/get-server "$(CURDIR)/.tools/$(SERVER)" $(SPEC_$(SERVER))

$(VENV)/built: pyproject.toml setup.py $(CYTHON)
	test -d $(VENV) || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable .
	touch $@

# redis-py imports OpenTelemetry's SDK wherever it finds it, which would slow and swell every process under test.
$(VENV)/dev: pyproject.toml setup.py $(CYTHON)
	test -d $(VENV) || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable ".[dev,django,metrics,reload,testing,web]"
	$(VENV)/bin/pip install --quiet --upgrade --target $(VENV)/for-recipes opentelemetry-sdk
	touch $(VENV)/built $@
