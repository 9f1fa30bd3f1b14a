# Every target sets up what it needs, given Python 3.10+ and make.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
BUILD := build/$(notdir $(VENV))
NATIVE_SOURCES = $(shell find delegate java native runner schemas tests -name '*.cc' -o -name '*.[ch]')
export PATH := $(BIN):$(PATH)

.PHONY: build demo test wheel-aarch64 arm-corpus sanitizers fuzz fuzz-programs fuzz-files fixture lint format clean

build: $(BUILD)/installed
	@flock $(BUILD) $(BIN)/cmake --build $(BUILD)
	@flock $(BUILD) $(BIN)/cmake --install $(BUILD) --prefix $(VENV)/lib/python3*/site-packages >/dev/null

demo: build
	$(BIN)/ulna bench

test: build
	$(BIN)/pytest -n auto $(PYTEST_FLAGS)

DIST ?= dist
wheel-aarch64: $(BUILD)/installed
	$(BIN)/pip wheel -q --no-deps --no-build-isolation -w $(DIST) . --config-settings=build-dir=$(BUILD)-aarch64 \
	  --config-settings=cmake.define.ULNA_TARGET=aarch64-linux --config-settings=wheel.tags=py3-none-manylinux_2_17_aarch64

# Every model in ULNA_MODELS through aarch64 LiteRT under QEMU, converted and unconverted, on a core of each tier.
RIG ?= build/arm-rig
arm-corpus: build wheel-aarch64
	@test -d "$$ULNA_MODELS" || { echo "ULNA_MODELS must name a folder of models" >&2; exit 2; }
	benchmarks/arm/setup.sh $(RIG)
	ULNA_ARM_RIG=$(RIG) ULNA_ARM_WHEEL=$$(ls -t $(DIST)/ulna-*_aarch64.whl | head -1) ULNA_ARM_WHOLE_CORPUS=1 \
	  $(BIN)/pytest -n auto tests/product/test_arm.py -k whole_model $(PYTEST_FLAGS)

# For tests/safety, which finds them through ULNA_SANITIZERS.
CLANG ?= clang-19
SANITIZERS ?= build/sanitizers
sanitizers: $(BUILD)/installed
	for kind in address,undefined thread; do \
	  $(BIN)/cmake -S tests/native -B $(SANITIZERS)/$${kind%,*} -GNinja -DSANITIZE=$$kind -DCMAKE_C_COMPILER=$(CLANG) \
	    -DCMAKE_CXX_COMPILER=$(subst clang,clang++,$(CLANG)) && $(BIN)/cmake --build $(SANITIZERS)/$${kind%,*} || exit; \
	done

# Each fuzzer runs for FUZZ_SECONDS of CPU time. A program that fails is saved in build/fuzz.
FUZZ_SECONDS ?= 1200
fuzz: fuzz-programs fuzz-files
fuzz-programs: build sanitizers
	PYTHONPATH=tests $(BIN)/python -m safety.fuzz_programs $(SANITIZERS)/address/fuzz-programs build/fuzz $(FUZZ_SECONDS)
fuzz-files: build
	PYTHONPATH=tests $(BIN)/python -m safety.fuzz_files $(FUZZ_SECONDS)

# The converted model that the tests keep for the present format version.
fixture: build
	PYTHONPATH=tests $(BIN)/python -m safety.fixture

lint: $(BUILD)/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES)

format: build
	$(BIN)/python tests/product/report_schemas.py
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(NATIVE_SOURCES)

clean:
	rm -rf build dist

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The build tools live in the environment rather than in pip's temporary one, so that later builds are incremental.
$(BUILD)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q scikit-build-core cffi cmake ninja $(shell grep -om1 'ziglang==[0-9.]*' $<)
	$(BIN)/python -m pip install -q --no-build-isolation -e '.[dev]' \
	  --config-settings=build-dir=$(BUILD) --config-settings=cmake.define.ULNA_WERROR=$(or $(WERROR),OFF)
	touch $@
