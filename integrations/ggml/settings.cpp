#include "settings.hpp"

#include <cstdlib>
#include <cubemm/core/error.hpp>
#include <string_view>
#include <vector>

namespace cubemm::ggml {

namespace {

/// Whether the variable says `yes`, or `fallback` if it is not set.
bool choice(const char* name, std::string_view yes, std::string_view no, bool fallback) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return fallback;
  if (value != yes && value != no) fail(name, " is '", value, "'; expected ", yes, " or ", no);
  return value == yes;
}

}  // namespace

const Settings& Settings::get() {
  static const Settings kSettings{
      choice("CUBEMM_GGML_WEIGHTS", "packed", "in-place", gpus().empty()) ? Mode::kPacked
                                                                          : Mode::kInPlace,
      choice("CUBEMM_GGML_ACTIVATIONS", "int8", "exact", true)};
  return kSettings;
}

std::span<const ggml_backend_dev_t> gpus() {
  // ggml loads GGML_BACKEND_PATH after its own back ends.
  static const std::vector<ggml_backend_dev_t> kGpus = [] {
    std::vector<ggml_backend_dev_t> found;
    for (size_t index = 0; index < ggml_backend_dev_count(); ++index) {
      const enum ggml_backend_dev_type type = ggml_backend_dev_type(ggml_backend_dev_get(index));
      if (type == GGML_BACKEND_DEVICE_TYPE_GPU || type == GGML_BACKEND_DEVICE_TYPE_IGPU) {
        found.push_back(ggml_backend_dev_get(index));
      }
    }
    return found;
  }();
  return kGpus;
}

}  // namespace cubemm::ggml
