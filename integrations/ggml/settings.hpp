// The plug-in's environment variables, which are read once.
#pragma once

#include <ggml-backend.h>

#include <span>

namespace cubemm::ggml {

enum class Mode : uint8_t {
  kPacked,   // weights are copied into the kernels' order as they load
  kInPlace,  // they stay as GGUF stores them, mapped from the file
};

struct Settings {
  /// Throws ValueError for a value that means nothing.
  static const Settings& get();

  Mode mode;
  bool rounds_activations;
};

/// The GPUs that the host has.
std::span<const ggml_backend_dev_t> gpus();

}  // namespace cubemm::ggml
