# Each target sets up the environment that it needs. Pass flags with ARGS: make serve ARGS="--port 8001"
PYTHON ?= python3
# The release that the tests run on. Any from 2.11 will do.
TORCH ?= torch==2.13.0

.PHONY: serve test lint test-clients test-sglang test-ray soak

serve: .venv/.serve
	.venv/bin/streamtts serve $(ARGS)

test: lint
	.venv/bin/python -m pytest --ignore tests/integrations $(ARGS)

lint: .venv/.dev
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/lint-imports --no-logo
	.venv/bin/mypy

test-clients: .venv/.dev .venv-clients/.installed
	.venv/bin/python -m pytest tests/integrations $(ARGS)

test-sglang: .venv-sglang/.installed
	.venv-sglang/bin/python -m pytest tests/backbones/sglang $(ARGS)

test-ray: .venv-ray/.installed
	tools/loopback_only.sh .venv-ray/bin/python -m pytest tests/ray_serve $(ARGS)

soak: .venv/.dev
	.venv/bin/python tools/soak.py $(ARGS)

.venv/.torch .venv-sglang/.torch .venv-ray/.torch:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install '$(TORCH)'
	touch $@

.venv/.serve: .venv/.torch pyproject.toml
	$(@D)/bin/pip install -e .
	touch $@

.venv/.dev: .venv/.torch pyproject.toml
	$(@D)/bin/pip install -e '.[dev]'
	touch $@

.venv-clients/.installed: tests/integrations/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -r $<
	touch $@

# Without its dependencies, which are gigabytes of CUDA libraries that a CPU has no use for.
.venv-sglang/.installed: .venv-sglang/.torch pyproject.toml tests/backbones/sglang/requirements.txt
	$(@D)/bin/pip install -e . -r tests/backbones/sglang/requirements.txt
	$(@D)/bin/pip install --no-deps sglang==0.5.23 compressed-tensors==0.18.0
	touch $@

.venv-ray/.installed: .venv-ray/.torch pyproject.toml
	$(@D)/bin/pip install -e '.[ray]' httpx psutil pytest pytest-asyncio pytest-timeout
	touch $@
