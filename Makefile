# Every target sets up its Python tools under .venv/ and builds under build/. test-asan and
# test-tsan also need Clang, and test-arm a cross-compiler: .ci/run lists the Debian packages.
PYTHON ?= python3
export CLANG ?= clang++
VENV := $(CURDIR)/.venv
export PATH := $(VENV)/bin:$(PATH)
CXX_FILES = $(shell git ls-files '*.cpp' '*.hpp')
# The deprecated call that this hides is inside libstdc++ 12's stable_sort.
TIDY = clang-tidy --quiet --extra-arg=-Wno-deprecated-declarations \
  --extra-arg=-idirafter$(shell $(CXX) -print-file-name=include)
SANITIZED_TESTS = errors groups memory matmul moe

define build_and_test
	cmake --preset $(1)
	cmake --build --preset $(1)
	ctest --preset $(1)
endef

.PHONY: demo test test-packaging test-asan test-tsan test-arm lint format \
  extension configure test-tools clean

demo: extension
	$(VENV)/bin/cubemm demo

test: extension test-tools
	cmake --build --preset dev
	ctest --preset dev
	pytest

test-packaging: test-tools
	pytest tests/packaging

# Archer tells ThreadSanitizer about OpenMP's barriers.
test-tsan: export OMP_TOOL_LIBRARIES = $(shell $(CLANG) -print-file-name=libarcher.so)
test-tsan: $(VENV)/build.stamp
	$(call build_and_test,tsan)

# Between them, these two files hold all of the Arm code.
test-arm: $(VENV)/build.stamp $(VENV)/lint.stamp
	$(call build_and_test,arm)
	$(TIDY) -p build/arm src/cpu/isa/neon_bf16.cpp src/cpu/instruction_sets.cpp

# Python itself is not instrumented, so it needs the runtime preloaded and its leaks ignored.
# -S hides the editable install, whose extension is the ordinary one.
test-asan: test-tools
	$(call build_and_test,asan)
	git ls-files python/cubemm | xargs cp --parents --target-directory build/asan
	LD_PRELOAD="$$($(CLANG) -print-file-name=libclang_rt.asan-$$(uname -m).so) libstdc++.so.6" \
	ASAN_OPTIONS=detect_leaks=0:allow_addr2line=1 PYTHONMALLOC=malloc \
	PYTHONPATH=build/asan/python:$$(echo $(VENV)/lib/*/site-packages) \
	python -S -m pytest --capture=sys $(SANITIZED_TESTS:%=tests/python/test_%.py)

# clang-tidy reads the files that the build compiles, which leaves out other CPUs' kernels.
lint: configure $(VENV)/lint.stamp
	clang-format --dry-run --Werror $(CXX_FILES)
	ruff format --check
	ruff check
	mypy
	git ls-files '*.cpp' | grep -Fof - build/compile_commands.json | sort -u | \
	  xargs -n 1 -P $$(nproc) $(TIDY) -p build

format: $(VENV)/lint.stamp
	clang-format -i $(CXX_FILES)
	ruff check --fix-only --quiet
	ruff format

test-tools: $(VENV)/build.stamp $(VENV)/test.stamp

extension: configure
	cmake --build --preset dev --target _core

configure: $(VENV)/build.stamp
	cmake --preset dev -DCUBEMM_TESTS=$(if $(filter test lint,$(MAKECMDGOALS)),ON,OFF) \
	  -DCUBEMM_LLAMA=OFF

$(VENV)/pip.stamp:
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet 'pip>=25.1'
	touch $@

# An editable install without its compile step: CMake puts the extension beside the sources.
$(VENV)/build.stamp: pyproject.toml $(VENV)/pip.stamp
	$(VENV)/bin/pip install --quiet --group build
	$(VENV)/bin/pip install --quiet --no-build-isolation --editable . \
	  -C wheel.cmake=false -C editable.mode=inplace
	touch $@

$(VENV)/%.stamp: pyproject.toml $(VENV)/pip.stamp
	$(VENV)/bin/pip install --quiet --no-compile --group $*
	touch $@

clean:
	rm -rf build $(VENV) python/cubemm/*.so

include integrations/ggml/llama.mk
