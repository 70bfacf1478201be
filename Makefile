# Every target sets up what it needs under .venv/ and build/.
PYTHON ?= python3
VENV := $(CURDIR)/.venv
export PATH := $(VENV)/bin:$(PATH)
CXX_FILES = $(shell git ls-files '*.cpp' '*.hpp')

.PHONY: demo test lint format extension configure clean

demo: extension
	$(VENV)/bin/cubemm demo

test: extension $(VENV)/test.stamp
	cmake --build --preset dev
	ctest --preset dev
	pytest

lint: configure $(VENV)/lint.stamp
	clang-format --dry-run --Werror $(CXX_FILES)
	ruff format --check
	ruff check
	mypy
	echo $(filter %.cpp,$(CXX_FILES)) | xargs -n 1 -P $(shell nproc) clang-tidy --quiet -p build

format: $(VENV)/lint.stamp
	clang-format -i $(CXX_FILES)
	ruff check --fix-only --quiet
	ruff format

extension: configure
	cmake --build --preset dev --target _core

configure: $(VENV)/build.stamp
	cmake --preset dev -DCUBEMM_TESTS=$(if $(filter test lint,$(MAKECMDGOALS)),ON,OFF)

$(VENV)/pip.stamp:
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet 'pip>=25.1'
	touch $@

# An editable install without its compile step: CMake puts the extension beside the sources.
$(VENV)/build.stamp: pyproject.toml $(VENV)/pip.stamp
	$(VENV)/bin/pip install --quiet --group build
	$(VENV)/bin/pip install --quiet --no-build-isolation -C wheel.cmake=false --editable .
	touch $@

$(VENV)/%.stamp: pyproject.toml $(VENV)/pip.stamp
	$(VENV)/bin/pip install --quiet --group $*
	touch $@

clean:
	rm -rf build $(VENV) python/cubemm/*.so
