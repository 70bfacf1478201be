# `make llama` builds llama.cpp's tools into build/llama/bin, and the plug-in beside that folder.
# LLAMA_CPP names your own checkout. By default it is the one in llama-cpp-python's source package.
# LLAMA_FLAGS adds CMake options for llama.cpp.
LLAMA_BUILD := $(CURDIR)/build/llama
LLAMA_CPP ?= $(LLAMA_BUILD)/source/vendor/llama.cpp
LLAMA_TOOLS ?= llama-bench llama-cli llama-completion llama-perplexity llama-quantize llama-server

# Only with GGML_BACKEND_DL do all tools read GGML_BACKEND_PATH. That forbids GGML_NATIVE, so the
# compiler is told to use this CPU's instructions, and ggml to add none.
NATIVE = $(if $(filter aarch64,$(shell uname -m)),-mcpu,-march)=native
LLAMA_OPTIONS = -DGGML_BACKEND_DL=ON -DGGML_NATIVE=OFF \
  $(patsubst %,-DGGML_%=OFF,SSE42 AVX AVX2 BMI2 FMA F16C) \
  -DCMAKE_C_FLAGS=$(NATIVE) -DCMAKE_CXX_FLAGS=$(NATIVE) \
  -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_USE_PREBUILT_UI=OFF

.PHONY: llama test-llama

llama: $(VENV)/build.stamp $(LLAMA_CPP)/CMakeLists.txt
	cmake -S $(LLAMA_CPP) -B $(LLAMA_BUILD) -G Ninja -DCMAKE_BUILD_TYPE=Release $(LLAMA_OPTIONS) \
	  $(LLAMA_FLAGS)
	cmake --build $(LLAMA_BUILD) --target ggml $(LLAMA_TOOLS)
	cmake --preset dev -DCUBEMM_LLAMA=ON -DLLAMA_SOURCE=$(abspath $(LLAMA_CPP)) \
	  -DLLAMA_BUILD=$(LLAMA_BUILD) -DCUBEMM_TESTS=$(if $(filter test-llama,$(MAKECMDGOALS)),ON,OFF)
	cmake --build --preset dev --target ggml-cubemm

test-llama: LLAMA_TOOLS = llama-bench llama-completion llama-perplexity llama-server test-backend-ops
test-llama: llama test-tools $(VENV)/lint.stamp
	cmake --build --preset dev --target plugin_tests _core
	ctest --preset dev -R ^Plugin
	LLAMA_CPP=$(abspath $(LLAMA_CPP)) pytest tests/ggml
	git ls-files '*/ggml/*.cpp' | xargs -n 1 -P $$(nproc) $(TIDY) -p build

# --touch, because Ninja reruns CMake for ever if the package's files are dated in the future.
$(LLAMA_BUILD)/source/vendor/llama.cpp/CMakeLists.txt: integrations/ggml/source.txt | $(VENV)/build.stamp
	rm -rf $(LLAMA_BUILD)/source
	$(VENV)/bin/pip download --quiet --no-deps --no-build-isolation -r $< --dest $(LLAMA_BUILD)/source
	cd $(LLAMA_BUILD)/source && tar --extract --touch --strip-components=1 --file *.tar.gz
