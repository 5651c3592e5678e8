# Every target installs what it needs, into .venv/ and build/. `make` alone lists them.

PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
BUILD := build/python
export PATH := $(BIN):$(PATH)
# Packages are compiled as they are first imported: most of their modules never are.
PIP := $(BIN)/pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

CXX_FILES = $(shell find bench bindings examples include src tests \
  -name '*.h' -o -name '*.cpp' -o -name '*.cuh' -o -name '*.cu')
SANITIZERS = $(or $(PARTS),asan tsan)
PYTHONS = $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_python_version())')
PEERS := llama.cpp openvino transformers
JOBS := $(shell getconf _NPROCESSORS_ONLN)

# One build folder serves the extension, the C++ tests and the benchmark, and CMake
# remembers its options, so each target compiles only what the ones before it did not.
INSTALL := $(PIP) --no-build-isolation --editable . -C build-dir=$(BUILD)
options = $(foreach option,$(1),-C cmake.define.$(option)=ON)
ON_EVERY_CORE := --numprocesses $(JOBS) --dist worksteal

.PHONY: help demo wheel test test-sanitized test-cuda test-cluster test-emulated test-installs oracle fuzz
.PHONY: test-amx test-gguf test-clients check-all bench prepare-bench-cuda bench-peers bench-gguf lint lint-each format clean
.PHONY: build build-examples build-bench build-all build-sanitized
.NOTPARALLEL:

help:
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/make \1\t\2/p' Makefile | expand -t 24

demo: build ## Ask a small model about a contract
	$(BIN)/kvfork ask examples/contract.txt --questions examples/questions.txt \
	  --model HuggingFaceTB/SmolLM2-360M-Instruct

wheel: .venv/.has-wheel ## Build a manylinux wheel in dist/; PYTHONS="3.10 3.13" builds one for each
	scripts/build-wheel.sh $(PYTHONS)

test: build-all .venv/.has-test lint ## Run the linters, GoogleTest and pytest
	$(BIN)/ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure --no-tests=error
	scripts/require.sh chromium curl
	$(BIN)/pytest $(ON_EVERY_CORE)

check-all: ## Run .ci/run, and then every slower check
	.ci/run --all

test-sanitized: build-sanitized ## Run the C++ tests under the sanitizers; PARTS=asan or tsan picks one
	scripts/test-sanitized.sh $(SANITIZERS)

test-cuda: .venv/.created ## Compile and test the CUDA backend, with a GPU or without
	scripts/test-cuda.sh $(PARTS)

test-cluster: build .venv/.has-cluster ## Test the Ray stages and --ray on a local two-node cluster
	$(BIN)/pytest tests/cluster

test-clients: build .venv/.has-server .venv-clients/.has-clients ## Test the server with openai, LangChain, litellm, DSPy and pydantic-ai
	.venv-clients/bin/python -m pytest tests/clients

test-emulated: build-all ## Test the Arm kernels, and x86 without AVX-512, under qemu
	scripts/require.sh emulation
	$(BIN)/cmake --preset arm64 -G Ninja -Wno-deprecated --log-level=WARNING
	$(BIN)/cmake --build --preset arm64
	$(BIN)/ctest --test-dir build/arm64 -R share_no_symbols --output-on-failure --no-tests=error
	scripts/test-emulated.sh $(BUILD)/tests/cpp/kvfork_tests build/arm64/tests/cpp/kvfork_tests

test-amx: build-all .venv-oracle/.has-oracle ## Test AMX's instructions on a processor without them, by trapping them
	scripts/test-amx.sh $(BUILD) .venv-oracle/bin/python

test-installs: build .venv/.has-test ## Install a wheel, an sdist, a git URL and the CMake package, each afresh
	scripts/require.sh clang googletest
	PYTHON=$(PYTHON) scripts/check-installs.sh
	scripts/check-cmake-package.sh
	$(BIN)/pytest tests/installs
	scripts/check-layers.sh

fuzz: .venv/.has-build ## Fuzz the parsers of weights, configs, GGUF and prefix files; SECONDS=600 each
	scripts/fuzz.sh $(SECONDS)

oracle: build-examples .venv-oracle/.has-oracle ## Compare with transformers and PEFT; run the manual's examples
	@# torch's threads spin while they wait, and would take the other workers' cores.
	OMP_NUM_THREADS=1 .venv-oracle/bin/python -m pytest $(ON_EVERY_CORE) tests/oracle

test-gguf: build .venv-oracle/.has-oracle build/peers/llama.cpp.installed ## Test on files that llama.cpp's tools make
	PYTHONPATH=tests/oracle .venv-oracle/bin/python -m pytest tests/gguf

ifeq ($(DEVICE),cuda)
bench:
	scripts/bench-cuda.sh run $(PARTS) $(FLAGS)
else
bench: build-bench .venv/.has-server .venv/.has-tables ## Measure speed and memory; PARTS="read ask16" picks some
	$(BIN)/python -m bench --tools $(BUILD)/bench \
	  $(if $(PARTS),,--page docs/performance.md) $(PARTS) $(FLAGS)
endif

prepare-bench-cuda: .venv/.created ## Fetch all that `make bench DEVICE=cuda` needs, so that it runs offline
	scripts/bench-cuda.sh prepare

bench-peers: build-bench $(PEERS:%=build/peers/%.installed) ## Time other engines beside kvfork
	$(BIN)/python -m bench.peers --tools $(BUILD)/bench \
	  --page docs/performance.md $(FLAGS)

bench-gguf: build-bench build/peers/llama.cpp.installed build/peers/transformers.installed ## Measure a 3B GGUF file's memory and loading
	$(BIN)/python -m bench.peers.gguf --tools $(BUILD)/bench --page docs/performance.md $(FLAGS)

lint: build-all .venv/.has-lint .venv/.has-server ## Check format, style, layers and types
	@$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/lint-imports --no-cache
	$(BIN)/python -m nanobind.stubgen --quiet -m kvfork._native -o python/kvfork/_native.pyi
	$(BIN)/mypy
	scripts/clang-tidy.sh together

lint-each: .venv/.has-build .venv/.has-lint ## Run clang-tidy on each C++ file alone, which is slow
	scripts/clang-tidy.sh each

format: .venv/.has-lint ## Rewrite all code in the project's format
	@$(BIN)/clang-format -i $(CXX_FILES)
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format

clean: ## Delete the builds and the environments
	rm -rf build .venv .venv-oracle .venv-clients

build: .venv/.has-build
	$(INSTALL)

build-examples: .venv/.has-build
	$(INSTALL) $(call options,KVFORK_BUILD_EXAMPLES)

build-bench: .venv/.has-build
	$(INSTALL) $(call options,KVFORK_BUILD_BENCH)

build-all: .venv/.has-build
	scripts/require.sh googletest
	$(INSTALL) $(call options,KVFORK_BUILD_TESTS KVFORK_BUILD_EXAMPLES KVFORK_BUILD_BENCH \
	  KVFORK_WARNINGS_AS_ERRORS KVFORK_COMPILE_TOGETHER)

build-sanitized: .venv/.has-build
	scripts/require.sh googletest
	for preset in $(SANITIZERS); do \
	  $(BIN)/cmake --preset $$preset -G Ninja --log-level=WARNING && \
	  $(BIN)/cmake --build --preset $$preset || exit; \
	done

# pip reads dependency groups from release 25.1 on.
.venv/.created:
	PYTHON=$(PYTHON) scripts/require.sh compiler python
	$(PYTHON) -m venv .venv
	$(PIP) 'pip>=25.1'
	@touch $@

.venv/.has-%: pyproject.toml .venv/.created
	$(PIP) --group $*
	@touch $@

.venv-oracle/.has-oracle: pyproject.toml scripts/create-oracle-env.sh .venv/.created
	scripts/create-oracle-env.sh .venv .venv-oracle
	@touch $@

# It needs no kvfork: the server is the one in .venv, which is first on the PATH.
.venv-clients/.has-clients: pyproject.toml .venv/.created
	$(BIN)/python -m venv --without-pip .venv-clients
	$(BIN)/pip --python .venv-clients/bin/python install --quiet --no-compile --group clients
	@touch $@

build/peers/%.installed: scripts/create-peer-env.sh | .venv/.has-build
	scripts/create-peer-env.sh .venv build/peers $*
	@touch $@
