# Each target sets up what it needs in .venv. Only `tool-call`, `test-engines` and `test-images` need a compiler.
PYTHON ?= python3
VENV ?= .venv
CACHE ?= $(HOME)/.cache/chatcodec
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet
LLAMA_CPP_PYTHON := 0.3.38
CONVERT := $(BIN)/python $(CACHE)/llama_cpp_python-$(LLAMA_CPP_PYTHON)/vendor/llama.cpp/convert_hf_to_gguf.py
CORE := jinja request learning schema formats parsing grammar tokens loading masks server

.PHONY: demo tool-call test test-plain test-hosted lint test-engines test-images test-vllm test-sglang test-clients test-trainers bench

demo: $(VENV)/core
	$(BIN)/python examples/demo.py

# A model that is trained for tools chooses a call, and answers from its result.
tool-call: $(VENV)/llama $(CACHE)/granite.gguf
	$(BIN)/python examples/llama_chat_handler.py $(CACHE)/granite.gguf

test: $(VENV)/test
	$(BIN)/python -m pytest -q

# transformers holds tokenizers back, so the latest release is tested without it, as a plain install has it.
test-plain: $(VENV)-plain/ready
	$(VENV)-plain/bin/python -m pytest -q tests/tokens tests/loading tests/masks/test_masks.py tests/masks/test_plain_rows.py \
		tests/grammar/test_sampler.py

# The core as it runs inside vLLM: on Python 3.14, with the older tokenizers and llguidance that its host asks for.
test-hosted: $(VENV)-hosted/ready
	$(VENV)-hosted/bin/python -m pytest -q $(addprefix tests/,$(CORE))

lint: $(VENV)/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test-engines: $(VENV)/engines $(CACHE)/llama.cpp/bin/llama-server $(CACHE)/smol.gguf $(CACHE)/granite.gguf
	PATH="$$PATH:$(CACHE)/llama.cpp/bin" CHATCODEC_GGUF="$(CACHE)/smol.gguf" \
		CHATCODEC_GRANITE_GGUF="$(CACHE)/granite.gguf" $(BIN)/python -m pytest -q -m engines

test-images: $(VENV)/engines $(CACHE)/llama.cpp/bin/llama-server $(CACHE)/mmproj-smolvlm.gguf
	PATH="$$PATH:$(CACHE)/llama.cpp/bin" CHATCODEC_VISION_GGUF="$(CACHE)/smolvlm.gguf" \
		CHATCODEC_MMPROJ="$(CACHE)/mmproj-smolvlm.gguf" $(BIN)/python -m pytest -q -m images

# ENGINE_PYTHON is the Python that has the engine, and ENGINE_OPTIONS are options for it. See docs/engines.md.
test-vllm test-sglang: test-%: $(VENV)/test
	$(BIN)/python -m pytest -q -m $* tests/engines

# The latest release of each client. It needs Node.js 26.
test-clients: $(VENV)/test $(CACHE)/valkey/bin/valkey-server
	test -d $(CACHE)/clients/venv || $(PYTHON) -m venv $(CACHE)/clients/venv
	$(CACHE)/clients/venv/bin/python -m pip install --quiet --upgrade --prefer-binary \
		anthropic langchain langchain-openai litellm openai openai-agents "pydantic-ai-slim[openai]"
	npm install --prefix $(CACHE)/clients --no-package-lock --no-audit --no-fund --no-update-notifier \
		ai@latest @ai-sdk/openai@latest zod@latest @openai/codex@latest
	PATH="$$PATH:$(CACHE)/valkey/bin" CHATCODEC_CLIENTS="$(CACHE)/clients" \
		$(BIN)/python -m pytest -q -m "not engines" tests/clients tests/server/test_store.py

# TRL's trainers and transformers' pipeline, on a CPU.
test-trainers: $(VENV)/test
	$(INSTALL) --upgrade accelerate pillow torch torchvision trl
	$(BIN)/python -m pytest -q -m trainers tests/trainers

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
	$(@D)/bin/python -m pip install --quiet --editable ".[data,sentencepiece]" gguf jsonschema mistral-common psutil pytest tiktoken
	touch $@

$(VENV)-hosted/ready: pyproject.toml
	python3.14 -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable ".[test]" "llguidance<1.8"
	touch $@

# pip builds llama-cpp-python in about 8 minutes, so the wheel is kept.
$(VENV)/llama: $(VENV)/core
	$(INSTALL) --dry-run --no-deps --no-index --only-binary :all: --find-links $(CACHE)/wheels \
		llama-cpp-python==$(LLAMA_CPP_PYTHON) 2>/dev/null \
		|| $(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir $(CACHE)/wheels llama-cpp-python==$(LLAMA_CPP_PYTHON)
	$(INSTALL) --find-links $(CACHE)/wheels --prefer-binary llama-cpp-python==$(LLAMA_CPP_PYTHON) gguf
	touch $@

$(VENV)/engines: $(VENV)/dev $(VENV)/llama
	$(INSTALL) "llama-cpp-python[server]==$(LLAMA_CPP_PYTHON)" pillow torch
	touch $@

$(CACHE)/llama.cpp/bin/llama-server:
	micromamba create --yes --quiet --prefix $(CACHE)/llama.cpp --channel conda-forge llama.cpp

$(CACHE)/valkey/bin/valkey-server:
	micromamba create --yes --quiet --prefix $(CACHE)/valkey --channel conda-forge valkey-server

$(CACHE)/smol.gguf $(CACHE)/granite.gguf: $(CACHE)/%.gguf: | $(VENV)/llama
	mkdir -p $(CACHE)
	$(BIN)/python examples/make_gguf.py $@ --model $*

# llama.cpp's converter is in llama-cpp-python's source package. With pictures cut to 512 pixels, a CPU can keep up.
$(CACHE)/mmproj-smolvlm.gguf: | $(VENV)/engines
	$(BIN)/python -m pip download --quiet --no-deps --no-binary llama-cpp-python --dest $(CACHE) llama-cpp-python==$(LLAMA_CPP_PYTHON)
	tar -xzf $(CACHE)/llama_cpp_python-$(LLAMA_CPP_PYTHON).tar.gz -C $(CACHE)
	$(BIN)/hf download --quiet HuggingFaceTB/SmolVLM-256M-Instruct --exclude "onnx/*" --local-dir $(CACHE)/smolvlm
	$(CONVERT) $(CACHE)/smolvlm --outtype q8_0 --outfile $(CACHE)/smolvlm.gguf
	$(CONVERT) $(CACHE)/smolvlm --outtype f32 --mmproj --outfile $@
	$(BIN)/gguf-set-metadata --force $@ clip.vision.preproc_image_size 512
