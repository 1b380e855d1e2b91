# Each target sets up the environment that it needs. Pass flags with ARGS: make serve ARGS="--port 8001"
PYTHON ?= python3
# The release that the tests run on. Where it has no wheel, the newest that has one is taken.
TORCH ?= torch==2.13.0

SERVER_TESTS = -m 'not slow' tests/server tests/cli/test_serve.py

.PHONY: serve check test lint test-slow test-fronts test-newest test-clients test-sglang test-ray test-deploy soak

serve check: .venv/.serve
	.venv/bin/streamtts $@ $(ARGS)

# A file's tests share servers and models, so each file stays with one worker.
# Lint is no prerequisite, or `make --jobs` would start this, the longest suite, last.
test: .venv/.dev
	$(MAKE) lint
	OMP_NUM_THREADS=1 .venv/bin/python -m pytest --numprocesses 2 --dist loadfile -m 'not slow' --ignore tests/integrations $(ARGS)

test-slow: .venv/.dev
	.venv/bin/python -m pytest -m slow --ignore tests/integrations $(ARGS)

lint: .venv/.dev
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/lint-imports --no-logo
	.venv/bin/mypy

test-fronts: .venv/.dev
	STREAMTTS_TEST_FRONTS=2 .venv/bin/python -m pytest $(SERVER_TESTS) $(ARGS)

test-newest: .venv-newest/.installed
	.venv-newest/bin/python -m pytest $(SERVER_TESTS) tests/session/audio tests/session/voices $(ARGS)

test-clients: .venv/.dev .venv-clients/.installed .venv-clients/.npm
	.venv/bin/python -m pytest tests/integrations $(ARGS)

test-sglang: .venv-sglang/.installed
	.venv-sglang/bin/python -m pytest tests/device/sglang $(ARGS)

test-ray: .venv-ray/.installed
	. configs/ray.env && tools/loopback_only.sh .venv-ray/bin/python -m pytest tests/ray_serve $(ARGS)

# Without tests/conftest.py, which needs torch.
test-deploy: .venv-deploy/.installed
	.venv-deploy/bin/python -m pytest --noconftest tests/deploy $(ARGS)

soak: .venv/.dev
	.venv/bin/python tools/soak.py $(ARGS)

.venv/.torch .venv-sglang/.torch .venv-ray/.torch:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("streamtts needs Python 3.11 or later: name one, as in make serve PYTHON=python3.12")'
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install '$(TORCH)' || $(@D)/bin/pip install torch
	touch $@

# With Whisper, for `streamtts check`.
.venv/.serve: .venv/.torch pyproject.toml
	$(@D)/bin/pip install -e '.[bench]'
	touch $@

.venv/.dev: .venv/.torch pyproject.toml
	$(@D)/bin/pip install -e '.[dev]'
	touch $@

# conda-forge has a torch without CUDA's gigabytes, and a Python that is built unlike any distribution's.
.venv-newest/.installed: pyproject.toml
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge python=3.13 pytorch-cpu pip
	$(@D)/bin/python -m pip install -e '.[bench]' httpx pytest pytest-asyncio pytest-timeout trustme
	touch $@

.venv-deploy/.installed: tests/deploy/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -r $<
	touch $@

.venv-clients/.installed: tests/integrations/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -r $<
	touch $@

.venv-clients/.npm: tests/integrations/package.json | .venv-clients/.installed
	cp $< $(@D)
	cd $(@D) && npm install --ignore-scripts --no-audit --no-fund
	touch $@

# Without its dependencies, which are gigabytes of CUDA libraries that a CPU has no use for.
.venv-sglang/.installed: .venv-sglang/.torch pyproject.toml tests/device/sglang/requirements.txt
	$(@D)/bin/pip install -e . -r tests/device/sglang/requirements.txt
	$(@D)/bin/pip install --no-deps sglang==0.5.23 compressed-tensors==0.18.0
	touch $@

.venv-ray/.installed: .venv-ray/.torch pyproject.toml
	$(@D)/bin/pip install -e '.[ray]' httpx psutil pytest pytest-asyncio pytest-timeout
	touch $@
