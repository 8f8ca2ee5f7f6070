# Each target sets up what it needs in .venv. Only `test-engines` needs a compiler.
PYTHON ?= python3
VENV ?= .venv
CACHE ?= $(HOME)/.cache/chatcodec
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet
LLAMA_CPP_PYTHON := 0.3.38
CORE := jinja request learning formats parsing grammar tokens loading masks server

.PHONY: demo test test-plain test-hosted lint test-engines test-clients bench

demo: $(VENV)/core
	$(BIN)/python examples/demo.py

test: $(VENV)/test
	$(BIN)/python -m pytest -q

# transformers holds tokenizers back, so the latest release is tested without it, as a plain install has it.
test-plain: $(VENV)-plain/ready
	$(VENV)-plain/bin/python -m pytest -q tests/tokens tests/loading tests/masks tests/grammar/test_sampler.py

# The core as it runs inside vLLM: on Python 3.14, with the older tokenizers and llguidance that its host asks for.
test-hosted: $(VENV)-hosted/ready
	$(VENV)-hosted/bin/python -m pytest -q $(addprefix tests/,$(CORE))

lint: $(VENV)/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test-engines: $(VENV)/engines $(CACHE)/llama.cpp/bin/llama-server $(CACHE)/smol.gguf
	PATH="$$PATH:$(CACHE)/llama.cpp/bin" CHATCODEC_GGUF="$(CACHE)/smol.gguf" $(BIN)/python -m pytest -q -m engines

# The latest release of each client. It needs Node.js 26.
test-clients: $(VENV)/test $(CACHE)/valkey/bin/valkey-server
	test -d $(CACHE)/clients/venv || $(PYTHON) -m venv $(CACHE)/clients/venv
	$(CACHE)/clients/venv/bin/python -m pip install --quiet --upgrade --prefer-binary \
		anthropic langchain langchain-openai litellm openai openai-agents "pydantic-ai-slim[openai]"
	npm install --prefix $(CACHE)/clients --no-package-lock --no-audit --no-fund --no-update-notifier \
		ai@latest @ai-sdk/openai@latest zod@latest @openai/codex@latest
	PATH="$$PATH:$(CACHE)/valkey/bin" CHATCODEC_CLIENTS="$(CACHE)/clients" \
		$(BIN)/python -m pytest -q -m "not engines" tests/clients tests/server/test_store.py

bench: $(VENV)/dev
	$(BIN)/python benchmarks/run.py $(PARTS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/core: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/test $(VENV)/dev: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable ".[$(@F)]"
	touch $@

$(VENV)-plain/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable . gguf jsonschema pytest
	touch $@

$(VENV)-hosted/ready: pyproject.toml
	python3.14 -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable ".[test]" "llguidance<1.8"
	touch $@

# pip builds llama-cpp-python in about 8 minutes, so the wheel is kept.
$(VENV)/engines: $(VENV)/dev
	$(INSTALL) --dry-run --no-deps --no-index --only-binary :all: --find-links $(CACHE)/wheels \
		llama-cpp-python==$(LLAMA_CPP_PYTHON) 2>/dev/null \
		|| $(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir $(CACHE)/wheels llama-cpp-python==$(LLAMA_CPP_PYTHON)
	$(INSTALL) --find-links $(CACHE)/wheels --prefer-binary llama-cpp-python==$(LLAMA_CPP_PYTHON) torch
	touch $@

$(CACHE)/llama.cpp/bin/llama-server:
	micromamba create --yes --quiet --prefix $(CACHE)/llama.cpp --channel conda-forge llama.cpp

$(CACHE)/valkey/bin/valkey-server:
	micromamba create --yes --quiet --prefix $(CACHE)/valkey --channel conda-forge valkey-server

$(CACHE)/smol.gguf: | $(VENV)/dev
	mkdir -p $(CACHE)
	$(BIN)/python examples/make_gguf.py $@
